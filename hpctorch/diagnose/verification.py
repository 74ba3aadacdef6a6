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
from hpctorch.finding import FAULT, OK, UNCHECKED, Finding, select_faults
from hpctorch.site import mpi_backend
from hpctorch.slurm import ranks
from hpctorch.slurm.client import JobEnvironment
from hpctorch.slurm.launching import WRAPPER
from hpctorch.system.executor import Executor

PROBE = Path(probes.__file__).with_name("verify.py")
TIME_LIMIT = 600
# Each of these checks uses libraries that torch loads only on first use.
GPU_CHECKS = ("gpu", "convolution", "attention", "solver", "compile")


@dataclass(frozen=True)
class Expectations:
    """What a build must be able to do. The manifest keeps this, so that the build can be verified without a profile."""

    version: str
    torchvision: bool = False
    images: Sequence[str] = ()  # the formats that torchvision decodes, beside JPEG
    gpu: str = ""  # cuda or rocm
    nccl: bool = False
    gpu_aware: bool = False
    backend: str = ""  # hpctorch or upstream
    subgroup: bool = False
    launcher: str = "mpirun"
    srun_plugin: str = ""  # the plugin with which srun starts this MPI; empty if none works, or none could be tried
    has_wrapper: bool = False
    alone: Mapping[str, str] = field(default_factory=dict)  # the extras' single-process programs, by check name
    on_ranks: Mapping[str, str] = field(default_factory=dict)  # the extras' programs for two ranks, by check name
    libraries: Mapping[str, Sequence[str]] = field(default_factory=dict)  # where each role's library must come from

    @property
    def launch_words(self) -> list[str]:
        """Return the words that go in front of a user's command."""
        if self.srun_plugin:
            # srun takes the number of ranks from the job.
            return ["srun", WRAPPER]
        words = shlex.split(self.launcher)
        is_open_mpi = any("libopen-pal" in path for path in self.libraries.get("mpi", ()))
        is_mpirun = Path(words[0]).name.startswith(("mpirun", "mpiexec"))
        if is_open_mpi and is_mpirun and not re.search("-(bind-to|map-by)", self.launcher):
            # Open MPI would bind each of up to two ranks to a single core.
            words += ["--bind-to", "none"]
        return [*words, WRAPPER]


@dataclass(frozen=True)
class Verifier:
    executor: Executor
    enter: Sequence[str]  # a command prefix that activates the build
    prefix: Path  # where torch must be found
    expected: Expectations
    scratch: Path  # a folder that every node of the job can see
    python: str = "python"

    def run_all_checks(self) -> list[Finding]:
        """Run every check, and stop at the first fault."""
        findings = self.run_single_process_checks()
        if not select_faults(findings):
            findings += self._run_two_rank_checks()
        if self.expected.has_wrapper and not select_faults(findings):
            findings += self._check_launch_line()
        if not select_faults(findings):
            findings += self.loaded()
        return findings

    def run_quick_checks(self) -> list[Finding]:
        """Run the few checks that suffice after an edit to a build which has passed all checks.

        To save time, torch is imported only once, on both ranks together.
        """
        checks = ["import", "blas", "linalg", "mpi"]
        if self.expected.gpu:
            checks.append("gpu")
        return self._run_probe([*ranks.make_two_rank_prefix(self.expected.launcher), self.python], checks)

    def run_single_process_checks(self) -> list[Finding]:
        """Run the checks that need only a single process."""
        checks = ["import", "optimiser", "blas", "linalg", "rendezvous"]
        if self.expected.gpu:
            checks.extend(GPU_CHECKS)
        if self.expected.torchvision:
            checks.extend(["nms", "jpeg"])
        checks.extend(self.expected.images)
        checks.extend(self.expected.alone)
        return self._run_probe([self.python], checks)

    def loaded(self) -> list[Finding]:
        """Check that torch loads the intended libraries, and that nothing is wrong with them."""
        (seen,) = survey.run_survey(self.executor, [*self.enter, self.python], cwd=self.scratch, timeout=TIME_LIMIT)
        return [*loading.check_library_locations(seen, self.expected.libraries), *loading.find_build_problems(seen)]

    def _run_two_rank_checks(self) -> list[Finding]:
        expected = self.expected
        has_our_backend = expected.backend == mpi_backend.OURS
        checks = ["mpi", *expected.on_ranks]
        if has_our_backend:
            checks.append("backend")
        if expected.subgroup:
            checks.append("subgroup")
        if expected.gpu_aware:
            checks.append("gpu-mpi")
        if has_our_backend and expected.gpu:
            checks.append("gpu-stream")
        checks.append("nccl")
        return self._run_probe([*ranks.make_two_rank_prefix(expected.launcher), self.python], checks)

    def _check_launch_line(self) -> list[Finding]:
        """Try the launch line that users are given."""
        if not self.expected.srun_plugin:
            return self._run_probe(
                [*ranks.make_two_rank_prefix(self.expected.launcher), WRAPPER, self.python], ["launch"]
            )
        if not JobEnvironment(self.executor.env).allocation:
            return [Finding("launch", UNCHECKED, "srun can be tried only inside a job")]
        return self._run_probe([*ranks.TWO_UNDER_SRUN, WRAPPER, self.python], ["launch"])

    def _run_probe(self, python: Sequence[str], checks: Sequence[str]) -> list[Finding]:
        """Run the named checks of probes/verify.py with the command `python`, which may begin with a launcher."""
        with tempfile.TemporaryDirectory(prefix="verify-", dir=self.scratch) as results:
            settings = self._make_probe_settings()
            # The probe is copied, because a container may not see hpctorch's files.
            probe = shutil.copy(PROBE, results)
            arguments = [probe, results, ",".join(checks), json.dumps(settings)]
            command = [*self.enter, *ranks.make_launch_prefix(), *python, *arguments]

            failure = ""
            output_tail: deque[str] = deque(maxlen=6)
            try:
                self.executor.run(command, results, output_tail.append, timeout=TIME_LIMIT)
            except CommandFailed as error:
                # Name the launcher or Python in the message, and not the program that activates the build.
                failure = re.sub(f"^{Path(self.enter[0]).name}", Path(python[0]).name, str(error))
            return _collect_findings(Path(results), checks, failure, "\n".join(output_tail))

    def _make_probe_settings(self) -> dict[str, object]:
        expected = self.expected
        gpu_devices = None
        if expected.gpu:
            gpu_devices = data.machines().gpus[expected.gpu].devices
        return {
            "prefix": str(self.prefix),
            "version": expected.version,
            "gpu_devices": gpu_devices,
            "nccl": expected.nccl,
            "programs": {**expected.alone, **expected.on_ranks},
        }


def _collect_findings(results: Path, checks: Sequence[str], failure: str, output: str) -> list[Finding]:
    """Read the worst report of any rank for each check, and stop at the first fault.

    `failure` says how the probe's command failed, and is empty if the command succeeded.
    """
    findings = []
    for name in checks:
        reports = [Finding(name, **json.loads(path.read_bytes())) for path in results.glob(f"{name}.*.json")]
        if reports:
            worst = min(reports, key=_order_by_urgency)
        else:
            reason = failure or "mpi.launcher started nothing"
            worst = Finding(name, FAULT, f"it never ran: {reason}", output)
        findings.append(worst)
        if worst.level == FAULT:
            return findings
    if failure:
        findings.append(Finding("exit", FAULT, f"every check passed, but then {failure}"))
    return findings


def _order_by_urgency(report: Finding) -> tuple[bool, bool, bool]:
    """Return a sort key that puts faults first and passes last.

    A rank that raised an error comes first, because it says more than a rank that the launcher then killed.
    """
    return report.level != FAULT, report.level == OK, "Error" not in report.summary
