"""Prove the build the way a job will use it."""

import re
import tempfile
from dataclasses import replace
from pathlib import Path

from hpctorch.cluster import shell, toolchain
from hpctorch.diagnose.verification import Expectations, Verifier
from hpctorch.envs import wheels
from hpctorch.errors import CommandFailed, Diagnosed
from hpctorch.finding import Finding, faults
from hpctorch.plan.variables import is_on
from hpctorch.plan.versions import known_extra
from hpctorch.publish import activation
from hpctorch.site import mpi_backend
from hpctorch.slurm import launching, ranks
from hpctorch.steps.base import Step
from hpctorch.system import files, loader
from hpctorch.system.executor import Executor
from hpctorch.workspace.manifest import MANIFEST, UNFINISHED, Manifest
from hpctorch.workspace.wheel_folder import wheel_of


def _find_verified_plugin(folder: Path) -> str:
    """Find the srun plugin of a build that was verified before. After a purge, only activate.sh may still have it."""
    if (folder / UNFINISHED).exists():
        return ""
    if (folder / MANIFEST).exists():
        return Manifest.read(folder).expectations.srun_plugin
    found = re.search(r"export SLURM_MPI_TYPE=(\w+)$", files.text_of(folder / "activate.sh"), re.MULTILINE)
    return found[1] if found else ""


class Verify(Step):
    stage = "verify"
    python = "python"  # as activate.sh finds it

    def run(self) -> None:
        context, host, plan = self.context, self.context.host, self.context.plan
        script, expected = plan.folder / "activate.sh", self._expectations()
        is_shared = script.exists() and plan.id in context.workspace.state.audiences  # others may be using it
        if is_shared or not expected.srun_plugin:
            # A repair outside a job cannot try srun, and keeps what a job has verified.
            expected = replace(expected, srun_plugin=_find_verified_plugin(plan.folder))
        if not is_shared:
            activation.write(replace(context.build, srun_plugin=expected.srun_plugin))
        executor = Executor(host.job.without_lost_nodes(shell.scrubbed(host.caller)), context.run.log)
        verifier = Verifier(
            executor, activation.activated(script), plan.trial_prefix, expected, plan.folder, self.python
        )
        findings = self._checks(verifier)
        if failed := faults(findings):
            # A fault with a fix needs no search through the log.
            kind, problem = (
                (Diagnosed, "loads the wrong libraries") if failed[0].fix else (CommandFailed, "does not work")
            )
            raise kind("\n".join([f"the build {problem}, {self._after_failing(failed[0])}", *map(str, failed)]))
        self.say("\n".join(map(str, findings)))
        context.verified = expected, findings

    def _checks(self, verifier: Verifier) -> list[Finding]:
        earlier, others = self.context.before_the_edit, list(self.context.plan.packages.values())[1:]
        is_only_torch = earlier and all(earlier.packages[each.name].fingerprint == each.fingerprint for each in others)
        return verifier.brief() if earlier and is_only_torch and not earlier.failure else verifier.all_checks()

    def _after_failing(self, fault: Finding) -> str:
        """Records the failure, and returns what it means for the user."""
        folder = self.context.plan.folder
        if (folder / MANIFEST).exists():
            Manifest.read(folder).after_failing(fault).write(folder)
        is_current = self.context.workspace.named_current == folder.name
        return "and `current` names it" if is_current else "so `current` has not moved"

    def _srun_plugin(self, executor: Executor, program: Path) -> str:
        job = self.context.host.job
        if self.site.container or not job.allocation:
            return ""
        env = job.without_lost_nodes({**executor.env, **self.site.run_env})
        stated = ranks.plugin_in(self.site.mpi.launcher)
        plugin = launching.srun_plugin(Executor({**env, "SLURM_MPI_TYPE": stated} if stated else env), program)
        if not plugin:
            self.say(f"srun cannot start this MPI's ranks, so jobs have to use `{self.site.mpi.launcher}`")
        return plugin

    def _images(self) -> list[str]:
        vision = self.context.plan.packages.get("torchvision")
        switches = vision.variables if vision else {}
        formats = [name for name in ("png", "webp") if is_on(switches.get(f"TORCHVISION_USE_{name.upper()}", "1"))]
        return formats if self.site.torchvision else []

    def _expectations(self) -> Expectations:
        context = self.context
        site = self.site
        executor = context.compiling(context.plan.first)
        with tempfile.TemporaryDirectory(dir=self.layout.tmp) as folder:  # where every node sees it
            program = toolchain.mpi_program(executor, context.host.toolchain.cc, Path(folder))
            libraries = {"mpi": list(loader.resolved(executor, program).values())}
            plugin = self._srun_plugin(executor, program)
        features = context.plan.features
        libraries |= {"nccl": [features.site_nccl]} if features.site_nccl else {}
        alone, on_ranks = {}, {}
        for extra in site.extras:
            known = known_extra(extra.name)
            stated = extra.imports or known.module
            modules = [stated] if stated else wheels.modules_in(wheel_of(context.plan.packages[extra.name]))
            alone[f"extra {extra.name}"] = f"import {', '.join(['torch', *modules])}\n{known.alone}"
            if known.on_ranks:
                on_ranks[f"extra {extra.name} on ranks"] = known.on_ranks
        return Expectations(
            version=features.version,
            torchvision=bool(site.torchvision),
            images=self._images(),
            gpu=site.gpu.kind if site.gpu else "",
            nccl=features.nccl,
            backend=mpi_backend.choose_backend(site.torch, site.mpi.backend),
            subgroup=bool(site.backend) or not site.torch.editable,  # an editable tree gets no cure
            gpu_aware=site.mpi.gpu_aware,
            launcher=site.mpi.launcher,
            srun_plugin=plugin,
            has_wrapper=not site.container,
            alone=alone,
            on_ranks=on_ranks,
            libraries=libraries,
        )


class VerifyOnTrial(Verify):
    """With conda.in_place, in the temporary venv."""

    def run(self) -> None:
        self.python = str(self.context.plan.trial_prefix / "bin/python")
        super().run()

    def _after_failing(self, fault: Finding) -> str:
        return f"so it was not installed into {self.context.plan.prefix}, and `current` has not moved"


class VerifyCopy(Verify):
    """With paths.scratch, on the login node. The job has run the same wheels and packages on ranks and on a GPU."""

    def _srun_plugin(self, executor: Executor, program: Path) -> str:
        return Manifest.read(Path(self.context.request.copy_of)).expectations.srun_plugin

    def _checks(self, verifier: Verifier) -> list[Finding]:
        # Some extras cannot be imported without a GPU.
        on_cpu = replace(verifier, expected=replace(verifier.expected, gpu="", alone={}))
        findings = on_cpu.alone()
        findings += () if faults(findings) else on_cpu.loaded()
        repeated = {finding.name for finding in findings}
        by_the_job = Manifest.read(Path(self.context.request.copy_of)).verify
        return [*findings, *(finding for finding in by_the_job if finding.name not in repeated)]
