"""Times `hpctorch repeat` against `pip install -r` of the same packages, with warm caches.

VENV is a venv on a build, for example with transformers and Lightning. Both sides start without a venv, and compile
bytecode. pip's side gets its venv for free.
"""

import argparse
import shutil
import statistics
import subprocess
import sys
import tempfile
import time
from pathlib import Path

parser = argparse.ArgumentParser(description=__doc__)
parser.add_argument("venv", type=Path)
parser.add_argument("--repeats", type=int, default=3)
options = parser.parse_args()
HPCTORCH = Path(sys.executable).with_name("hpctorch")
build = (options.venv / "hpctorch-build").readlink()
workspace = ["--workspace", build.parent.parent]


def run(*command):
    return subprocess.run(list(map(str, command)), check=True, capture_output=True, text=True).stdout


def measure(*command):
    start = time.monotonic()
    run(*command)
    return time.monotonic() - start


def time_repeat(venv):
    return measure(HPCTORCH, "repeat", scratch / "record", venv, *workspace)


def time_pip(venv):
    run(HPCTORCH, "venv", venv, *workspace, "--build", build.name)
    return measure(venv / "bin/pip", "install", "-r", scratch / "requirements.txt")


with tempfile.TemporaryDirectory(dir=options.venv.parent) as folder:
    scratch = Path(folder)
    print(f"record: {measure(HPCTORCH, 'record', options.venv, '--out', scratch / 'record'):.1f} s")
    pins = run(options.venv / "bin/pip", "freeze", "--local")
    (scratch / "requirements.txt").write_text(pins)
    seconds = {time_repeat: [], time_pip: []}
    # The first round fills the caches.
    for _ in range(options.repeats + 1):
        for side, times in seconds.items():
            times.append(side(scratch / "venv"))
            shutil.rmtree(scratch / "venv")
    ours, pips = (statistics.median(times[1:]) for times in seconds.values())
    print(f"{len(pins.splitlines())} packages: repeat {ours:.1f} s, pip {pips:.1f} s, {pips / ours:.2f}x")
