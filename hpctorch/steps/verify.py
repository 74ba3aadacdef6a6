"""Prove the build the way a job will use it, and only then make it current."""

from __future__ import annotations

import json
import re
import shlex
import tempfile
from collections import deque
from collections.abc import Mapping, Sequence
from pathlib import Path

from hpctorch import probes
from hpctorch.data import table
from hpctorch.diagnose.doctor import loading, survey
from hpctorch.diagnose.finding import FAULT, OK, Finding, faults
from hpctorch.errors import CommandFailed, Diagnosed
from hpctorch.host import shell, slurm, toolchain
from hpctorch.host.executor import Executor
from hpctorch.plan.variables import is_on
from hpctorch.steps import activation, manifest, publish, reuse
from hpctorch.steps.activation import activated
from hpctorch.steps.compile import wheel_of
from hpctorch.steps.context import Step
from hpctorch.steps.workspace import MANIFEST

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
        activate = activation.write(build, build.plan.folder)
        gpu, plan = site.gpu, build.plan
        expected: dict[str, object] = {
            "prefix": str(plan.prefix),
            "version": plan.torch.version,
            "gpu": bool(gpu),
            "gpu_devices": gpu and GPU_DEVICES[gpu.kind],
            "nccl": is_on(plan.torch.variables["USE_NCCL"]),
        }
        env = slurm.without_lost_nodes(shell.scrubbed(build.caller))
        clean = Executor({**table("variables")["launch"], **env}, build.run.log)
        alone, on_ranks = self._of_extras()
        expected["programs"] = alone | on_ranks
        together = ["mpi", *on_ranks, *(["gpu-mpi"] if site.mpi.gpu_aware else []), "nccl"]
        findings = []
        for checks, launcher in (
            ([*checks_alone(bool(site.torchvision)), *alone], []),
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
        manifest.write(build, findings)
        reuse.keep(build)
        publish.serve(build, plan.id)

    def _of_extras(self) -> tuple[dict[str, str], dict[str, str]]:
        """Programs to run alone and on two ranks, by the names of their checks."""
        from hpctorch.host import wheels  # slow to load

        alone, on_ranks = {}, {}
        for extra in self.build.site.extras:
            known = table("extras").get(extra.name, {})
            stated = extra.imports or known.get("import")
            modules = [stated] if stated else wheels.modules_in(wheel_of(self.build.plan.packages[extra.name]))
            alone[f"extra {extra.name}"] = f"import {', '.join(['torch', *modules])}\n{known.get('alone', '')}"
            if "on_ranks" in known:
                on_ranks[f"extra {extra.name} on ranks"] = known["on_ranks"]
        return alone, on_ranks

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
