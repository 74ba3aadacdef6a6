"""Prove the build the way a job will use it, and only then publish it."""

from __future__ import annotations

import json
import re
import shlex
import tempfile
import time
from collections import deque
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path

from hpctorch import __version__, probes
from hpctorch.data import table
from hpctorch.diagnose.doctor import loading, survey
from hpctorch.diagnose.finding import FAULT, OK, Finding, faults
from hpctorch.errors import CommandFailed, Diagnosed
from hpctorch.host import files, shell, slurm, toolchain
from hpctorch.host.executor import Executor
from hpctorch.plan.variables import is_on
from hpctorch.steps import activation, reuse
from hpctorch.steps.activation import activated
from hpctorch.steps.compile import wheel_of
from hpctorch.steps.context import Step
from hpctorch.steps.workspace import MANIFEST
from hpctorch.text import redact

PROBE = Path(probes.__file__).with_name("verify.py")
TIME_LIMIT = 600
GPU_DEVICES = {"cuda": "/dev/nvidia[0-9]*", "rocm": "/dev/kfd"}


class Verify(Step):
    stage = "verify"

    def fingerprint(self) -> str:
        return self.build.plan.id

    def is_intact(self) -> bool:
        return (self.build.plan.folder / MANIFEST).exists()

    def run(self) -> None:
        build, site = self.build, self.build.site
        activate = activation.write(build)
        gpu, plan = site.gpu, build.plan
        expected = {
            "prefix": str(plan.prefix),
            "version": plan.torch.version,
            "gpu": bool(gpu),
            "gpu_devices": gpu and GPU_DEVICES[gpu.kind],
            "nccl": is_on(plan.torch.variables["USE_NCCL"]),
        }
        env = slurm.without_lost_nodes(shell.scrubbed(build.caller))
        clean = Executor({**table("variables")["launch"], **env}, build.run.log)
        together = ["mpi", *(["gpu-mpi"] if site.mpi.gpu_aware else []), "nccl"]
        findings = []
        for checks, launcher in (
            (checks_alone(bool(site.torchvision)), []),
            (together, [*shlex.split(site.mpi.launcher), "-n", "2"]),
        ):
            findings += probe(clean, plan.folder, [*launcher, "python"], checks, expected)
            if failed := faults(findings):
                raise CommandFailed(
                    "\n".join(["the build does not work, so `current` has not moved", *map(str, failed)])
                )
        findings += self._loaded(activate)
        if failed := faults(findings):
            raise Diagnosed(
                "\n".join(["the build loads the wrong libraries, so `current` has not moved", *map(str, failed)])
            )
        build.run.say("\n".join(map(str, findings)))
        self._publish(findings)
        reuse.keep(build)

    def _loaded(self, activate: Path) -> list[Finding]:
        build, gpu = self.build, self.build.site.gpu
        clean = Executor(shell.scrubbed(build.caller))
        (seen,) = survey.take(clean, [*activated(activate), "python"], cwd=activate.parent, timeout=TIME_LIMIT)
        compiling = build.compiling(build.plan.torch)
        intended = {"mpi": toolchain.linked_mpi(compiling, build.toolchain.cc, build.tmp)}
        if (
            gpu
            and isinstance(gpu.nccl, str)
            and gpu.nccl
            and is_on(compiling.env["USE_NCCL"])
            and is_on(compiling.env["USE_SYSTEM_NCCL"])
        ):
            intended["nccl"] = [gpu.nccl]
        return [*loading.confirm(seen, intended), *loading.misgivings(seen)]

    def _publish(self, findings: list[Finding]) -> None:
        build, plan = self.build, self.build.plan
        manifest = {
            "id": plan.id,
            "site": build.site.name,
            "hpctorch": __version__,
            "verified": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
            "prefix": str(plan.prefix),
            "modules": build.toolchain.modules,
            "environment": build.workspace.result("environment")["packages"],
            "packages": {
                name: {
                    "version": package.version,
                    "source": redact(package.source.location),
                    "ref": package.source.ref,
                    "commit": build.facts.checkouts[name].commit,
                    "wheel": wheel_of(package).name,
                    "fingerprint": package.fingerprint,
                }
                for name, package in plan.packages.items()
            },
            "verify": [asdict(finding) for finding in findings],
        }
        files.write_record(plan.folder / MANIFEST, manifest)
        build.workspace.make_current(plan.id)


def checks_alone(has_torchvision: bool) -> list[str]:
    return ["import", "optimiser", "linalg", *(["nms", "jpeg"] if has_torchvision else [])]


def probe(
    executor: Executor, folder: Path, python: Sequence[str], checks: Sequence[str], expected: Mapping[str, object]
) -> list[Finding]:
    """Run probes/verify.py through the activate.sh in `folder`."""
    # In the workspace, which every node of the job can see.
    with tempfile.TemporaryDirectory(prefix="verify-", dir=folder) as results:
        settings = json.dumps({**expected, "meeting_file": f"{results}/nccl-store"})
        command = [*activated(folder / "activate.sh"), *python, str(PROBE), results, ",".join(checks), settings]
        ending, said = "", deque[str](maxlen=6)
        try:
            executor.run(command, results, said.append, timeout=TIME_LIMIT)
        except CommandFailed as error:
            ending = re.sub("^sh", Path(python[0]).name, str(error))
        return _collect(Path(results), checks, ending, "\n".join(said))


def _collect(results: Path, checks: Sequence[str], ending: str, said: str) -> list[Finding]:
    """The worst that any rank reported, up to the first fault."""
    findings = []
    for name in checks:
        reports = [Finding(name, *json.loads(path.read_bytes())) for path in results.glob(f"{name}.*.json")]
        never_ran = Finding(name, FAULT, f"it never ran: {ending or 'mpi.launcher started nothing'}", said)
        findings.append(min(reports, key=_urgency, default=never_ran))
        if findings[-1].level == FAULT:
            return findings
    return [*findings, Finding("exit", FAULT, f"every check passed, but then {ending}")] if ending else findings


def _urgency(report: Finding) -> tuple[bool, bool, bool]:
    """A rank that raised an error says more than the one that the launcher then killed."""
    return report.level != FAULT, report.level == OK, "Error" not in report.summary
