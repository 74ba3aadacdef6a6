"""Runs a finished build the way a job will, and judges what it computes and loads."""

import json
import re
import shlex
import shutil
import tempfile
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hpctorch import data, probes
from hpctorch.diagnose.doctor import loading, survey
from hpctorch.errors import CommandFailed
from hpctorch.finding import FAULT, OK, UNCHECKED, Finding, faults
from hpctorch.site import mpi_backend
from hpctorch.slurm import ranks
from hpctorch.slurm.client import JobEnvironment
from hpctorch.slurm.launching import WRAPPER
from hpctorch.system.executor import Executor

PROBE = Path(probes.__file__).with_name("verify.py")
TIME_LIMIT = 600
ON_A_GPU = (
    "gpu",
    "convolution",
    "attention",
    "solver",
    "compile",
)  # each loads its libraries only when it is first used


@dataclass(frozen=True)
class Expectations:
    """The manifest keeps these, so that a build can be verified again without its profile."""

    version: str
    torchvision: bool = False
    images: Sequence[str] = ()  # the formats that torchvision decodes, beside JPEG
    gpu: str = ""  # cuda or rocm
    nccl: bool = False
    gpu_aware: bool = False
    backend: str = ""  # hpctorch or upstream
    subgroup: bool = False
    launcher: str = "mpirun"
    srun_plugin: str = ""  # with which srun starts this MPI; empty if none does, or none could be tried
    has_wrapper: bool = False
    alone: Mapping[str, str] = field(default_factory=dict)  # the extras' programs, by the names of their checks
    on_ranks: Mapping[str, str] = field(default_factory=dict)
    libraries: Mapping[str, Sequence[str]] = field(default_factory=dict)  # where each role's must come from

    @property
    def launch_words(self) -> list[str]:
        """What goes in front of a user's command. srun takes the number of ranks from the job."""
        return [*(["srun"] if self.srun_plugin else shlex.split(self.launcher)), WRAPPER]


@dataclass(frozen=True)
class Verifier:
    executor: Executor
    enter: Sequence[str]  # runs the command that follows it, with the build active
    prefix: Path  # where torch must be found
    expected: Expectations
    scratch: Path  # every node of the job can see it
    python: str = "python"

    def all_checks(self) -> list[Finding]:
        """Up to the first fault."""
        findings = self.alone()
        if not faults(findings):
            is_ours = self.expected.backend == mpi_backend.OURS
            wanted = {
                "backend": is_ours,
                "subgroup": self.expected.subgroup,
                "gpu-mpi": self.expected.gpu_aware,
                "gpu-stream": is_ours and bool(self.expected.gpu),
            }
            checks = ["mpi", *self.expected.on_ranks, *(name for name in wanted if wanted[name]), "nccl"]
            findings += self._probe([*ranks.two_ranks(self.expected.launcher), self.python], checks)
        if self.expected.has_wrapper and not faults(findings):
            findings += self._launch()
        return findings if faults(findings) else [*findings, *self.loaded()]

    def _launch(self) -> list[Finding]:
        """The launch line that users are given."""
        if not self.expected.srun_plugin:
            return self._probe([*ranks.two_ranks(self.expected.launcher), WRAPPER, self.python], ["launch"])
        if not JobEnvironment(self.executor.env).allocation:
            return [Finding("launch", UNCHECKED, "srun can be tried only inside a job")]
        return self._probe([*ranks.TWO_UNDER_SRUN, WRAPPER, self.python], ["launch"])

    def brief(self) -> list[Finding]:
        """After an edit to a build that has passed them all. It imports torch once, on both ranks together."""
        checks = ["import", "blas", "linalg", "mpi", *(["gpu"] if self.expected.gpu else [])]
        return self._probe([*ranks.two_ranks(self.expected.launcher), self.python], checks)

    def alone(self) -> list[Finding]:
        expected = self.expected
        optional = [
            *(ON_A_GPU if expected.gpu else ()),
            *(["nms", "jpeg"] if expected.torchvision else []),
            *expected.images,
        ]
        always = ["import", "optimiser", "blas", "linalg", "rendezvous"]
        return self._probe([self.python], [*always, *optional, *expected.alone])

    def loaded(self) -> list[Finding]:
        (seen,) = survey.take(self.executor, [*self.enter, self.python], cwd=self.scratch, timeout=TIME_LIMIT)
        return [*loading.confirm(seen, self.expected.libraries), *loading.misgivings(seen)]

    def _probe(self, python: Sequence[str], checks: Sequence[str]) -> list[Finding]:
        expected = self.expected
        with tempfile.TemporaryDirectory(prefix="verify-", dir=self.scratch) as results:
            settings = {
                "prefix": str(self.prefix),
                "version": expected.version,
                "gpu_devices": data.machines().gpus[expected.gpu].devices if expected.gpu else None,
                "nccl": expected.nccl,
                "programs": {**expected.alone, **expected.on_ranks},
            }
            probe = shutil.copy(PROBE, results)  # a container may not see our own files
            command = [*self.enter, *ranks.with_launch_settings(), *python, probe, results, ",".join(checks)]
            ending, said = "", deque[str](maxlen=6)
            try:
                self.executor.run([*command, json.dumps(settings)], results, said.append, timeout=TIME_LIMIT)
            except CommandFailed as error:
                ending = re.sub(f"^{Path(self.enter[0]).name}", Path(python[0]).name, str(error))
            return _collect(Path(results), checks, ending, "\n".join(said))


def _collect(results: Path, checks: Sequence[str], ending: str, said: str) -> list[Finding]:
    """The worst that any rank reported, up to the first fault."""
    findings = []
    for name in checks:
        reports = [Finding(name, **json.loads(path.read_bytes())) for path in results.glob(f"{name}.*.json")]
        never_ran = Finding(name, FAULT, f"it never ran: {ending or 'mpi.launcher started nothing'}", said)
        findings.append(min(reports, key=_urgency, default=never_ran))
        if findings[-1].level == FAULT:
            return findings
    return [*findings, Finding("exit", FAULT, f"every check passed, but then {ending}")] if ending else findings


def _urgency(report: Finding) -> tuple[bool, bool, bool]:
    """A rank that raised an error says more than the one that the launcher then killed."""
    return report.level != FAULT, report.level == OK, "Error" not in report.summary
