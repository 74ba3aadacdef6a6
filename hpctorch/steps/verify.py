"""Proves the build, in the way that a job will use it."""

import re
import tempfile
from dataclasses import dataclass, replace
from pathlib import Path

from hpctorch.cluster import shell, toolchain
from hpctorch.diagnose.verification import Expectations, Verifier
from hpctorch.envs import wheels
from hpctorch.errors import CommandFailed, Diagnosed
from hpctorch.finding import Finding, select_faults
from hpctorch.plan.variables import is_on
from hpctorch.plan.versions import get_extra_recipe
from hpctorch.publish import activation
from hpctorch.site import mpi_backend
from hpctorch.slurm import launching, ranks
from hpctorch.steps.base import BuildStep
from hpctorch.system import files, loader
from hpctorch.system.executor import Executor
from hpctorch.workspace.manifest import MANIFEST, UNFINISHED, Manifest
from hpctorch.workspace.wheel_folder import find_wheel


@dataclass(frozen=True)
class Verification:
    """What a build has passed. It is never recorded as it is, because it can hold secrets."""

    expected: Expectations
    findings: list[Finding]


class Verify(BuildStep):
    stage = "verify"
    # Set by `run`, for the step that publishes.
    result: Verification

    def run(self) -> None:
        context = self.context
        folder = self.plan.folder
        script = folder / "activate.sh"
        expected = self._make_expectations()
        is_used_by_others = script.exists() and self.plan.id in context.workspace.state.audiences
        if is_used_by_others or not expected.srun_plugin:
            # A repair outside a job cannot try srun, and keeps what a job has verified.
            expected = replace(expected, srun_plugin=_find_verified_plugin(folder))
        if not is_used_by_others:
            activation.write(replace(context.describe_build(self.plan), srun_plugin=expected.srun_plugin))
        env = context.host.job.exclude_lost_nodes(shell.scrub_environment(context.host.caller))
        executor = Executor(env, context.run.log)
        enter = activation.make_activating_command(script)
        verifier = Verifier(executor, enter, self.plan.trial_prefix, expected, folder, self._get_python())
        findings = self._run_checks(verifier)
        self._raise_on_faults(findings)
        self.say("\n".join(map(str, findings)))
        self.result = Verification(expected, findings)

    def _get_python(self) -> str:
        """Return the Python to verify. By default, activate.sh finds it."""
        return "python"

    def _run_checks(self, verifier: Verifier) -> list[Finding]:
        return verifier.run_all_checks()

    def _raise_on_faults(self, findings: list[Finding]) -> None:
        failed = select_faults(findings)
        if not failed:
            return
        consequence = self._record_failure(failed[0])
        details = "\n".join(map(str, failed))
        # A fault with a fix needs no search through the log.
        if failed[0].fix:
            raise Diagnosed(f"the build loads the wrong libraries, {consequence}\n{details}")
        raise CommandFailed(f"the build does not work, {consequence}\n{details}")

    def _record_failure(self, fault: Finding) -> str:
        """Record a failure in the manifest, if there is one, and say what it means for the user."""
        folder = self.plan.folder
        if (folder / MANIFEST).exists():
            Manifest.read(folder).after_failing(fault).write(folder)
        if self.context.workspace.named_current == folder.name:
            return "and `current` names it"
        return "so `current` has not moved"

    def _find_srun_plugin(self, executor: Executor, program: Path) -> str:
        """Find the plugin with which srun starts this MPI. It is empty if none does, or if none can be tried."""
        job = self.context.host.job
        if self.site.container or not job.allocation:
            return ""
        env = job.exclude_lost_nodes({**executor.env, **self.site.run_env})
        stated = ranks.parse_srun_plugin(self.site.mpi.launcher)
        if stated:
            env = {**env, "SLURM_MPI_TYPE": stated}
        plugin = launching.find_srun_plugin(Executor(env), program)
        if not plugin:
            self.say(f"srun cannot start this MPI's ranks, so jobs have to use `{self.site.mpi.launcher}`")
        return plugin

    def _list_image_formats(self) -> list[str]:
        """List the formats that torchvision must decode, beside JPEG."""
        if not self.site.torchvision:
            return []
        vision = self.plan.packages.get("torchvision")
        switches = vision.variables if vision else {}
        return [name for name in ("png", "webp") if is_on(switches.get(f"TORCHVISION_USE_{name.upper()}", "1"))]

    def _write_programs_for_extras(self) -> tuple[dict[str, str], dict[str, str]]:
        """Write the programs that try the extras: those for one process, and those for two ranks."""
        alone = {}
        on_ranks = {}
        for extra in self.site.extras:
            known = get_extra_recipe(extra.name)
            modules = [extra.imports or known.module]
            if not modules[0]:
                modules = wheels.list_top_level_modules(find_wheel(self.plan.packages[extra.name]))
            if not known.starts_mpi:
                alone[f"extra {extra.name}"] = f"import {', '.join(['torch', *modules])}\n{known.alone}"
            if known.on_ranks:
                on_ranks[f"extra {extra.name} on ranks"] = known.on_ranks
        return alone, on_ranks

    def _make_expectations(self) -> Expectations:
        site = self.site
        features = self.plan.features
        executor = self.make_compiling_executor(self.plan.first)
        # Every node sees the workspace.
        with tempfile.TemporaryDirectory(dir=self.layout.tmp) as folder:
            program = toolchain.compile_mpi_test_program(executor, self.context.host.toolchain.cc, Path(folder))
            libraries = {"mpi": list(loader.resolve_libraries(executor, program).values())}
            plugin = self._find_srun_plugin(executor, program)
        if features.site_nccl:
            libraries["nccl"] = [features.site_nccl]
        alone, on_ranks = self._write_programs_for_extras()
        return Expectations(
            version=features.version,
            torchvision=bool(site.torchvision),
            images=self._list_image_formats(),
            gpu=site.gpu.kind if site.gpu else "",
            nccl=features.nccl,
            backend=mpi_backend.choose_backend(site.torch, site.mpi.backend),
            # Upstream's backend hangs in a group that leaves a rank out, and an editable tree gets no source fixes.
            subgroup=bool(site.backend) or not site.torch.editable,
            gpu_aware=site.mpi.gpu_aware,
            launcher=site.mpi.launcher,
            srun_plugin=plugin,
            has_wrapper=not site.container,
            alone=alone,
            on_ranks=on_ranks,
            libraries=libraries,
        )


def _find_verified_plugin(folder: Path) -> str:
    """Find the srun plugin of a build that was verified before. After a purge, only activate.sh may still have it."""
    if (folder / UNFINISHED).exists():
        return ""
    if (folder / MANIFEST).exists():
        return Manifest.read(folder).expectations.srun_plugin
    found = re.search(r"export SLURM_MPI_TYPE=(\w+)$", files.read_text_or_empty(folder / "activate.sh"), re.MULTILINE)
    if found is None:
        return ""
    return found[1]
