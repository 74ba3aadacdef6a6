"""torch.editable: one build that follows the user's checkout, and repeats as little as it can after an edit."""

from __future__ import annotations

from collections.abc import Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from hpctorch.diagnose.verification import Verifier
from hpctorch.envs import wheels
from hpctorch.finding import Finding
from hpctorch.plan.facts import SETUPTOOLS, Checkout
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.planner import Plan
from hpctorch.providers.source import ConfigureTorch, FetchTorch, SourceProvider
from hpctorch.sources import checkout
from hpctorch.steps.base import BuildStep, Context, DownloadStep
from hpctorch.steps.compile import Compile
from hpctorch.steps.in_place import InstallOnTrial
from hpctorch.steps.install import Install, InstallFirst
from hpctorch.steps.reuse import Reuse
from hpctorch.steps.verify import Verify
from hpctorch.system import elf, files
from hpctorch.workspace import integrity
from hpctorch.workspace.editable import EditableTree
from hpctorch.workspace.manifest import MANIFEST, Manifest
from hpctorch.workspace.wheel_folder import COMPLETE, EDITABLE, find_wheel

# No other package is compiled against these files.
IMPLEMENTATION = (".c", ".cc", ".cpp", ".cu", ".hip", ".md", ".rst")
# After an edit to one of these files, Ninja alone can bring the build up to date.
FOR_NINJA = (".cc", ".cpp", ".cu", ".cuh", ".h", ".hip", ".hpp")


class EditableProvider(SourceProvider):
    tree_type = EditableTree

    def list_first_downloads(self) -> list[DownloadStep]:
        return [FetchEditable(self.context, self.package)]

    def list_build_steps(self, plan: Plan) -> list[BuildStep]:
        compile_step = CompileEditable(self.context, plan, self.package)
        install: Install = InstallEditable(self.context, plan, compile_step)
        if self.site.conda.in_place:
            install = InstallEditableOnTrial(self.context, plan, self.package)
        return [
            Reuse(self.context, plan, self.package),
            ConfigureTorch(self.context, plan, self.package),
            compile_step,
            install,
        ]

    def make_verify(self, plan: Plan, earlier_steps: Sequence[BuildStep]) -> Verify:
        if self.site.conda.in_place:
            return super().make_verify(plan, earlier_steps)
        install = next(step for step in earlier_steps if isinstance(step, InstallEditable))
        return VerifyEditable(self.context, plan, install)

    def is_current(self, plan: Plan, manifest: Manifest) -> bool:
        # The build's id stays the same through all edits.
        made = {name: package.fingerprint for name, package in manifest.packages.items()}
        return made == {name: package.fingerprint for name, package in plan.packages.items()}


class FetchEditable(FetchTorch):
    """Copies the files that have changed in the user's checkout."""

    def fingerprint(self) -> str:
        return fingerprint(super().fingerprint(), "editable")

    def run(self) -> Checkout:
        tree = self.tree
        assert isinstance(tree, EditableTree)
        # The state is read before the copy, so that a later edit is seen.
        _ = self.state
        identity = fingerprint("editable", self.origin.path, self.describe_changes())
        # hipify changes Python files too, so it must not get links into the checkout.
        tree.follow(identity, self.origin.skipped, self._add_to, links=not self.is_hipified)
        stamps = tree.inventory.listing.stamps
        live = set(tree.inventory.listing.live)
        compiled = {name: name in live or stamp for name, stamp in stamps.items()}
        shared = {name: stamps[name] for name in stamps if name not in live and not name.endswith(IMPLEMENTATION)}
        frame = {name: name.endswith(FOR_NINJA) or stamp for name, stamp in compiled.items()}
        commit = self.origin.git.head(Path(self.origin.source.location))
        found = checkout.read(self.package, tree.folder, fingerprint(identity, compiled), commit)
        return replace(found, interface=fingerprint(identity, shared), frame=fingerprint(identity, frame))


class CompileEditable(Compile):
    """After an edit to C++ alone, runs Ninja without pip, and gives the last wheel the files that have changed."""

    has_used_only_ninja = False

    def run(self) -> None:
        planned = self.planned
        shape = fingerprint(planned.configuration, self.plan.facts.checkouts[self.package].frame)
        others = {marker.parent for marker in self.layout.wheels.glob(f"{self.package}-*/{EDITABLE}")}
        others.discard(planned.wheel_folder)
        self._last_wheel: Path | None = None
        for folder in others:
            if files.read_text_or_empty(folder / EDITABLE) == shape and (folder / COMPLETE).exists():
                self._last_wheel = folder / files.read_text_or_empty(folder / COMPLETE)
        files.write_text(planned.wheel_folder / EDITABLE, shape)
        files.write_text(self.layout.uncompressed, "[bdist_wheel]\ncompression = stored\n")
        for command in planned.after_an_edit:
            work = partial(self.make_compiling_executor(planned).run, command.argv, planned.tree)
            self.tree.watch(work, rewrites_sources=command.rewrites_sources)
        super().run()
        # Otherwise each edit would leave a wheel behind.
        for folder in others:
            files.remove(folder)

    def _make_wheel(self, jobs: int, nodes: list[str]) -> None:
        last = self._last_wheel
        # Only setuptools installs among the sources, from where the last wheel is refreshed.
        if last and last.is_file() and self.planned.front_end == SETUPTOOLS:
            self.has_used_only_ninja = self._refresh_wheel(last, jobs, nodes)
        if not self.has_used_only_ninja:
            super()._make_wheel(jobs, nodes)

    def _refresh_wheel(self, last: Path, jobs: int, nodes: list[str]) -> bool:
        """Run Ninja and copy the last wheel with the new files. Tell whether it got every new library."""
        planned = self.planned
        command = ["cmake", "--build", "build", "--target", "install"]
        self._compile(command, self.make_compiling_executor(planned), jobs, nodes)
        from_tree = wheels.copy_with_tree_files(last, planned.tree, planned.wheel_folder / last.name)
        packed_at = last.stat().st_mtime
        linked = {path.name for path in planned.tree.glob("build/*/*.so") if path.stat().st_mtime > packed_at}
        # setup.py renames some libraries as it packs them.
        return linked <= {Path(name).name for name in from_tree}


class InstallEditable(InstallFirst):
    """Over an intact earlier install, replaces only the files that differ."""

    def __init__(self, context: Context, plan: Plan, compile_step: CompileEditable) -> None:
        super().__init__(context, plan, compile_step.package)
        self._compile_step = compile_step
        # The build's manifest, if Ninja alone has made the files that have replaced some of that build's.
        self.before_the_edit: Manifest | None = None

    def run(self) -> None:
        plan = self.plan
        wheel = find_wheel(self.planned)
        changed = self._list_changed_files(wheel)
        if changed is None:
            super().run()
            return
        if self._compile_step.has_used_only_ninja and (plan.folder / MANIFEST).exists():
            self.before_the_edit = Manifest.read(plan.folder)
        # The build is not verified until it has passed again.
        (plan.folder / MANIFEST).unlink(missing_ok=True)
        site_packages = plan.site_packages(plan.prefix)
        wheels.extract(wheel, changed, site_packages)
        self._rewrite_rpaths(site_packages / name for name in changed if elf.is_elf(site_packages / name))
        self.tree.link_into(site_packages)
        self._seal([wheel])
        self._keep_wheel()

    def _list_changed_files(self, wheel: Path) -> list[str] | None:
        """List the files in which the wheel differs from the installed one. Return None if all must be installed."""
        plan = self.plan
        installed = plan.folder / "wheels" / wheel.name
        if not installed.is_file() or integrity.find_damage(plan.prefix, plan.folder / integrity.SEAL, ["torch"]):
            return None
        return wheels.list_changed_members(installed, wheel)

    def _wants_bytecode(self, prefix: Path) -> bool:
        return False


class InstallEditableOnTrial(InstallOnTrial):
    """With conda.in_place, an editable torch is always installed whole."""

    def _wants_bytecode(self, prefix: Path) -> bool:
        return False


class VerifyEditable(Verify):
    """Runs only the quick checks if a few of torch's libraries are all that has changed in a sound build."""

    def __init__(self, context: Context, plan: Plan, install: InstallEditable) -> None:
        super().__init__(context, plan)
        self._install = install

    def _run_checks(self, verifier: Verifier) -> list[Finding]:
        earlier = self._install.before_the_edit
        if earlier is None or earlier.failure:
            return verifier.run_all_checks()
        for package in list(self.plan.packages.values())[1:]:
            if earlier.packages[package.name].fingerprint != package.fingerprint:
                return verifier.run_all_checks()
        return verifier.run_quick_checks()
