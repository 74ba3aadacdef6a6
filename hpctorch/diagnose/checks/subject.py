"""What the checks look at, and how they report."""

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
from hpctorch.system.files import text_of

PROGRAMS = Path(__file__).with_name("programs")


@dataclass(frozen=True)
class Subject:
    host: Host
    plan: Plan
    executor: Executor  # with the environment of torch's compile
    scratch: Path
    tmp: Path | None  # the compile's, if this host can tell
    source_files: int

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
        return self.executor.capture(*argv, cwd=self.scratch, timeout=timeout)

    def is_on(self, switch: str, default: str = "1") -> bool:
        return is_on(self.executor.env.get(switch, default))

    def source(self, name: str) -> str:
        return text_of(self.tree / name)

    def stated_minimum(self, name: str) -> str:
        """The oldest version that the checkout's own build files accept, if they say."""
        for file, pattern in data.checks().minimums[name].items():
            if found := re.search(pattern, self.source(file)):
                return ".".join(re.findall(r"\d+", found[1]))
        return ""


def ok(summary: str) -> Finding:
    return Finding("", OK, summary)


def fault(summary: str, evidence: str, fix: str) -> Finding:
    return Finding("", FAULT, summary, evidence, fix)


def for_the_job(what: str) -> Finding:
    return Finding("", UNCHECKED, f"{what}: only a compute node can tell, so the job will check it")


def failed(summary: str, answer: CommandResult, fix: str) -> Finding:
    """A program's failure, explained as its log would be."""
    if known := logs.known_cause(answer.text):
        return fault(f"{summary}. {known.summary}", known.evidence, known.fix)
    said = [line for line in answer.text.splitlines() if re.search(r"\w", line)]
    errors = [line for line in said if re.search("error|fatal|cannot", line, re.IGNORECASE)]
    return fault(summary, "\n".join((errors or said or [f"exit code {answer.code}"])[:4]), fix)
