"""The context that every check receives, and the functions with which a check makes its findings.

A check leaves the name of its findings empty, and the runner fills it in.
"""

from __future__ import annotations

import re
from dataclasses import dataclass
from pathlib import Path

from hpctorch import data
from hpctorch.cluster.description import Host
from hpctorch.diagnose import logs
from hpctorch.finding import FAULT, OK, UNCHECKED, Finding
from hpctorch.plan.facts import Toolchain
from hpctorch.plan.planner import Plan
from hpctorch.plan.variables import is_on
from hpctorch.site.model import Site
from hpctorch.system.executor import CommandResult, Executor
from hpctorch.system.files import read_text_or_empty

PROGRAMS = Path(__file__).with_name("programs")


@dataclass(frozen=True)
class CheckContext:
    host: Host
    plan: Plan
    executor: Executor  # has the environment in which torch is compiled
    scratch: Path
    tmp: Path | None  # the compile's TMPDIR, or None if this host cannot tell
    source_files: int  # the number of files in the sources

    @property
    def site(self) -> Site:
        return self.host.site

    @property
    def toolchain(self) -> Toolchain:
        return self.host.toolchain

    @property
    def tree(self) -> Path:
        return self.plan.first.tree

    @property
    def python(self) -> str:
        return f"{self.plan.environment.prefix}/bin/python"

    def capture(self, *argv: str | Path, timeout: float = 60) -> CommandResult:
        """Run a command in the scratch folder, and return its output and exit code."""
        return self.executor.capture(*argv, cwd=self.scratch, timeout=timeout)

    def is_on(self, switch: str, default: str = "1") -> bool:
        """Tell whether a build switch such as USE_CUDNN is on in the compile's environment."""
        return is_on(self.executor.env.get(switch, default))

    def read_source(self, name: str) -> str:
        """Return the text of a file in the checkout, or an empty string if there is no such file."""
        return read_text_or_empty(self.tree / name)

    def find_stated_minimum(self, name: str) -> str | None:
        """Find the oldest version of a dependency that the checkout's build files accept, if they state it."""
        for file, pattern in data.checks().minimums.get(name, {}).items():
            match = re.search(pattern, self.read_source(file))
            if match:
                return ".".join(re.findall(r"\d+", match[1]))
        return None


def ok(summary: str) -> Finding:
    return Finding("", OK, summary)


def fault(summary: str, evidence: str, fix: str) -> Finding:
    return Finding("", FAULT, summary, evidence, fix)


def defer_to_job(question: str) -> Finding:
    """Report that a question can be answered only on a compute node."""
    return Finding("", UNCHECKED, f"{question}: only a compute node can tell, so the job will check it")


def explain_failure(summary: str, result: CommandResult, fix: str) -> Finding:
    """Make a fault from a failed command. If `explain` knows the cause, its fix replaces the given one."""
    cause = logs.find_known_cause(result.text)
    if cause:
        return fault(f"{summary}. {cause.summary}", cause.evidence, cause.fix)
    lines = [line for line in result.text.splitlines() if re.search(r"\w", line)]
    error_lines = [line for line in lines if re.search("error|fatal|cannot|undefined reference", line, re.IGNORECASE)]
    evidence = error_lines or lines or [f"exit code {result.code}"]
    return fault(summary, "\n".join(evidence[:4]), fix)
