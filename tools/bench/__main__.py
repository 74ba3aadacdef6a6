"""Prints the table of docs/figures.md. It needs the workspace that `make demo` leaves, and an idle machine."""

import argparse
import tempfile
from pathlib import Path

import explain
import levers
import nodes
import official
import prebuilt
import rebuilds
from common import LAB, Lab, note

# In an order that leaves each case what it needs. The last one rebuilds the tree.
CASES = {
    "prebuilt": (prebuilt.run, "`--prebuilt`"),
    "official": (official.run, "The build's speed, against the official wheel"),
    "nodes": (nodes.run, "`--nodes 2`, against one node"),
    "levers": (levers.run, "Linkers, compression and nvcc's threads"),
    "store": (rebuilds.second_workspace, "A second workspace, from the store"),
    "nothing": (rebuilds.nothing_to_do, "Nothing to do"),
    "explain": (explain.run, "`explain` on a 1 GB log"),
    "clean": (rebuilds.after_clean, "After `clean`, with one more patch and too little memory for every job"),
}

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("workspace", type=Path)
parser.add_argument("cases", nargs="*", metavar="CASE", help=f"of: {', '.join(CASES)}; default: all")
parser.add_argument("--profile", type=Path, default=LAB / "lab.yaml")
parser.add_argument("--keep", type=Path, help="leave each case's files in this folder")
arguments = parser.parse_args()
lab, rows, details = Lab(arguments.workspace.resolve(), arguments.profile), [], []
if not (lab.build_folder / "build.ninja").exists():
    parser.error(f"{lab.workspace} has no build tree; run `make demo` first")
for name in arguments.cases or CASES:
    run, title = CASES[name]
    note(f"{title} ...")
    with tempfile.TemporaryDirectory(prefix="bench-", dir=lab.workspace.parent) as temporary:
        scratch = arguments.keep.resolve() / name if arguments.keep else Path(temporary)
        scratch.mkdir(parents=True, exist_ok=True)
        figures, lines = run(lab, scratch)
    rows.append(f"| {title} | {figures} |")
    details += [f"{name}: {line}" for line in lines]
print("| Case | Measured |\n|---|---|", *rows, "", *details, sep="\n")
