"""torch, compiled from its sources."""

import shutil
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from hpctorch import data
from hpctorch.diagnose import configured
from hpctorch.errors import CommandFailed, Diagnosed
from hpctorch.finding import NOTE, Finding, select_faults
from hpctorch.plan import routes, versions
from hpctorch.plan.package_plan import Command
from hpctorch.plan.planner import Plan
from hpctorch.plan.variables import downloads_aotriton
from hpctorch.providers.aotriton import FetchAotriton
from hpctorch.providers.base import TorchProvider
from hpctorch.site.mpi_backend import find_reason_for_upstream
from hpctorch.steps.base import BuildStep, DownloadStep
from hpctorch.steps.compile import Compile
from hpctorch.steps.configure import Configure
from hpctorch.steps.fetch import Fetch
from hpctorch.steps.in_place import InstallOnTrial, VerifyOnTrial
from hpctorch.steps.install import Install
from hpctorch.steps.reuse import Reuse
from hpctorch.steps.verify import Verify
from hpctorch.system import files
from hpctorch.workspace.wheel_folder import has_wheel


class SourceProvider(TorchProvider):
    def list_first_downloads(self) -> list[DownloadStep]:
        return [FetchTorch(self.context, self.package)]

    def list_later_downloads(self) -> list[DownloadStep]:
        if downloads_aotriton(self.site):
            return [FetchAotriton(self.context)]
        return []

    def list_notes(self, plan: Plan) -> list[Finding]:
        site = self.site
        notes = []
        could_choose_ours = not site.mpi.backend and versions.meets_specifier(plan.torch_version, data.backend().torch)
        if not site.backend and could_choose_ours:
            summary = f"this build uses upstream's MPI backend, because {find_reason_for_upstream(site.torch)}"
            fix = "for bfloat16, AVG, FSDP2 and timeouts, add --set mpi.backend=hpctorch"
            notes.append(Finding("mpi-backend", NOTE, summary, fix=fix))
        if routes.could_be_prebuilt(site) and not has_wheel(plan.first):
            summary = "with --prebuilt, the official wheel would get its MPI backend in minutes"
            notes.append(Finding("prebuilt", NOTE, summary))
        return notes

    def list_build_steps(self, plan: Plan) -> list[BuildStep]:
        return [
            Reuse(self.context, plan, self.package),
            ConfigureTorch(self.context, plan, self.package),
            Compile(self.context, plan, self.package),
            self._make_install(plan),
        ]

    def make_verify(self, plan: Plan, earlier_steps: Sequence[BuildStep]) -> Verify:
        if self.site.conda.in_place:
            return VerifyOnTrial(self.context, plan)
        return Verify(self.context, plan)

    def _make_install(self, plan: Plan) -> Install:
        if self.site.conda.in_place:
            return InstallOnTrial(self.context, plan, self.package)
        return super()._make_install(plan)


class FetchTorch(Fetch):
    """Fetches torch, with the NCCL that its build would otherwise clone."""

    @property
    def bundles_nccl(self) -> bool:
        gpu = self.site.gpu
        return bool(gpu and gpu.kind == "cuda" and gpu.nccl == "")

    def _list_known_fixes(self) -> list[str]:
        return [cure.name for cure in data.cures()]

    def _describe_additions(self) -> object:
        return self.bundles_nccl and self.context.host.toolchain.gpu_release

    def _add_to(self, tree: Path) -> None:
        nccl = data.packages().bundled_nccl
        folder = tree / nccl.folder
        tag = self._read_nccl_tag(tree)
        if not tag or any(folder.glob("*")):
            return
        # Even an empty folder keeps the build from cloning.
        folder.mkdir(parents=True, exist_ok=True)
        if self.bundles_nccl:
            git = self.origin.git
            git.check_out(nccl.url, git.resolve(nccl.url, tag), folder)

    def _read_nccl_tag(self, tree: Path) -> str:
        """Read which NCCL the sources pin for this CUDA, if they pin one."""
        major, _, minor = self.context.host.toolchain.gpu_release.partition(".")
        for pin in data.packages().bundled_nccl.pins:
            tag = files.read_text_or_empty(
                tree / ".ci/docker/ci_commit_pins" / pin.format(major=major, minor=minor)
            ).strip()
            if tag:
                return tag
        return ""


class ConfigureTorch(Configure):
    """Runs CMake, and stops if it has dropped a feature that was asked for."""

    def is_damaged(self) -> bool:
        return not has_wheel(self.planned) and not self.layout.cmake_hook.exists()

    def _configure(self) -> None:
        for hook in (self.layout.cmake_hook, self.layout.early_cmake_hook):
            shutil.copyfile(data.FOLDER / hook.name, hook)
        output: list[str] = []
        for command in self.planned.configure:
            self.tree.watch(partial(self._run_command, command, output), rewrites_sources=command.rewrites_sources)
        self._check_features("\n".join(output))
        self._report_missing_features()

    def _run_command(self, command: Command, output: list[str]) -> None:
        tree = self.planned.tree
        # On a second try, setup.py would take the tree for configured.
        files.remove(tree / "build")
        executor = self.make_compiling_executor(self.planned).with_env(command.variables)
        try:
            executor.run(command.argv, tree, output.append)
        except CommandFailed:
            has_worked = command.proof and (tree / command.proof).exists()
            if not has_worked:
                raise

    def _check_features(self, output: str) -> None:
        asked = {**self.context.host.toolchain.inherited, **self.planned.variables}
        findings = list(configured.check_features(self.planned.tree / "build", asked, output))
        dropped = select_faults(findings)
        if dropped:
            names = ", ".join(finding.name for finding in dropped)
            problem = f"stopped before the compile: {names} would be missing or wrong"
            raise Diagnosed("\n".join([problem, *map(str, dropped)]))
        self.say("configured with " + ", ".join(f"{finding.name} ({finding.summary})" for finding in findings))

    def _report_missing_features(self) -> None:
        planned = self.planned
        installed = self.context.workspace.state.environment.packages
        missing = list(configured.list_missing_features(planned.tree / "build", self.site, planned.version))
        missing += configured.list_missing_triton(self.site, planned.version, installed)
        if missing:
            self.say(f"the official wheel has, and this build lacks: {', '.join(missing)}")
