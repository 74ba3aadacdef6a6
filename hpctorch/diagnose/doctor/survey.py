"""Sends the probes into a Python, wherever that runs, and reads back what they saw."""

from __future__ import annotations

import base64
import json
import re
from collections.abc import Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hpctorch import data, probes
from hpctorch.errors import BuildError
from hpctorch.system.executor import Executor
from hpctorch.text import last_lines

TIMEOUT = 120
MODULES = ("binaries", "libraries", "machine", "importer", "survey")
# The probes travel on the command line, since a container or another node may see none of our files.
STARTER = """\
import json, sys, types
package = sys.modules["hpctorch"] = sys.modules["hpctorch.probes"] = types.ModuleType("probes")
for name, source in json.loads(sys.argv[1]).items():
    module = sys.modules["hpctorch.probes." + name] = types.ModuleType(name)
    setattr(package, name, module)
    exec(source, module.__dict__)
getattr(package, sys.argv[2]).main(sys.argv[3])
"""


@dataclass(frozen=True)
class Library:
    role: str
    path: str
    version: str  # empty if it does not say
    why: str
    shadows: str = ""  # a copy that LD_LIBRARY_PATH offers in vain
    details: dict[str, Any] = field(default_factory=dict)


class Survey:
    """probes/survey.py makes `facts`."""

    def __init__(self, facts: dict[str, Any], complaints: str) -> None:
        self.complaints = complaints  # of the launcher, or of other nodes
        self.facts = facts
        self.host: str = facts["host"]
        self.torch: dict[str, Any] = facts.get("torch", {})
        self.machine: dict[str, Any] = facts["machine"]
        self.libraries = [
            Library(entry["role"], entry["path"], entry["version"], entry["why"], entry["shadows"], entry)
            for entry in facts["libraries"]
        ]
        self.has_static_nccl = bool(self.torch.get("nccl_headers")) and not self.first("nccl")
        if self.has_static_nccl:
            version = self.torch["nccl_headers"]
            self.libraries.append(Library("nccl", self.torch["path"], version, "linked in statically"))
        if "static_mkl" in facts:
            path, version = facts["static_mkl"]
            self.libraries.append(Library("blas", path, version, "linked in statically"))
        order = ["nccl", "plugin", *data.libraries().roles]
        # Of two copies, a preloaded one answers the calls.
        self.libraries.sort(key=lambda library: (order.index(library.role), library.why != "LD_PRELOAD"))

    def all(self, role: str) -> list[Library]:
        return [library for library in self.libraries if library.role == role]

    def first(self, role: str) -> Library | None:
        return next(iter(self.all(role)), None)

    @property
    def variables(self) -> dict[str, tuple[str, str]]:
        """Each one's value, and where it is set."""
        nccl = self.first("nccl")
        is_old = nccl and nccl.version and tuple(map(int, nccl.version.split("."))) < (2, 23)
        found = self.facts["variables_before_2_23" if is_old else "variables"]
        return {name: (value, place) for name, (value, place) in found.items()}


def take(
    executor: Executor, python: Sequence[str], *, cwd: Path | str, timeout: float = TIMEOUT, root: str = ""
) -> list[Survey]:
    """One for each process that the command `python` starts. `root` stands in for / when reading /sys and /etc."""
    folder = Path(probes.__file__).parent
    sources = {name: (folder / f"{name}.py").read_text("utf-8") for name in MODULES}
    known = {key: getattr(data.libraries(), key) for key in ("roles", "variables", "plugin_folders")}
    settings = {**known, "starter": STARTER, "timeout": timeout, "root": root}
    answer = executor.capture(
        *python, "-c", STARTER, json.dumps(sources), "survey", json.dumps(settings), cwd=cwd, timeout=timeout + TIMEOUT
    )
    parts: dict[int, str] = {}
    for task, part in re.findall(r"hpctorch-survey (\d+) (\S+)", answer.out):
        parts[int(task)] = parts.get(int(task), "") + part
    if not parts:
        raise BuildError(f"Python did not start, or is older than 3.7:\n{last_lines(answer.err)}")
    return [Survey(json.loads(base64.b64decode(parts[task])), last_lines(answer.err)) for task in sorted(parts)]
