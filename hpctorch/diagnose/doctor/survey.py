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
from hpctorch.text import indent_last_lines

TIMEOUT = 120
MODULES = ("binaries", "libraries", "machine", "importer", "survey")
# The probes travel on the command line, because a container or another node may not see hpctorch's files.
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
    version: str  # empty if the library does not state it
    why: str  # why this copy was loaded
    shadows: str = ""  # another copy that is on LD_LIBRARY_PATH, but was not loaded
    details: dict[str, Any] = field(default_factory=dict)


class Survey:
    """What the probes saw in one process. `facts` is the output of probes/survey.py."""

    def __init__(self, facts: dict[str, Any], complaints: str) -> None:
        self.complaints = complaints  # the end of the error output of the launcher and of all nodes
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

        role_order = ["nccl", "plugin", *data.libraries().roles]
        # A preloaded copy comes first, because it is the copy that answers the calls.
        self.libraries.sort(key=lambda library: (role_order.index(library.role), library.why != "LD_PRELOAD"))

    def all(self, role: str) -> list[Library]:
        """Return every loaded copy of the library with this role."""
        return [library for library in self.libraries if library.role == role]

    def first(self, role: str) -> Library | None:
        """Return the copy that answers the calls, or None if no library with this role is loaded."""
        copies = self.all(role)
        if not copies:
            return None
        return copies[0]

    @property
    def variables(self) -> dict[str, tuple[str, str]]:
        """Return each network variable's value, and the place where it is set."""
        key = "variables_before_2_23" if self._has_nccl_before_2_23() else "variables"
        return {name: (value, place) for name, (value, place) in self.facts[key].items()}

    def _has_nccl_before_2_23(self) -> bool:
        nccl = self.first("nccl")
        if not nccl or not nccl.version:
            return False
        version = tuple(int(part) for part in nccl.version.split("."))
        return version < (2, 23)


def run_survey(
    executor: Executor, python: Sequence[str], *, cwd: Path | str, timeout: float = TIMEOUT, root: str = ""
) -> list[Survey]:
    """Run the probes, and return a survey for each process that the command `python` starts.

    `root` stands in for / when the probes read /sys and /etc.
    """
    folder = Path(probes.__file__).parent
    sources = {name: (folder / f"{name}.py").read_text("utf-8") for name in MODULES}
    known = data.libraries()
    settings = {
        "roles": known.roles,
        "variables": known.variables,
        "plugin_folders": known.plugin_folders,
        "starter": STARTER,
        "timeout": timeout,
        "root": root,
    }
    command = [*python, "-c", STARTER, json.dumps(sources), "survey", json.dumps(settings)]
    result = executor.capture(*command, cwd=cwd, timeout=timeout + TIMEOUT)

    facts_of_each_task = _decode_facts(result.out)
    complaints = indent_last_lines(result.err)
    if not facts_of_each_task:
        raise BuildError(f"Python did not start, or is older than 3.7:\n{complaints}")
    return [Survey(facts, complaints) for facts in facts_of_each_task]


def _decode_facts(output: str) -> list[dict[str, Any]]:
    """Join the pieces of base64 that each task printed, and decode them in the order of the tasks."""
    encoded_by_task: dict[int, str] = {}
    for task_text, piece in re.findall(r"hpctorch-survey (\d+) (\S+)", output):
        task = int(task_text)
        encoded_by_task[task] = encoded_by_task.get(task, "") + piece
    return [json.loads(base64.b64decode(encoded_by_task[task])) for task in sorted(encoded_by_task)]
