"""Install a wheel into the build's environment, or repair that environment."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from hpctorch.envs import guard, prefixes, runtimes, wheels
from hpctorch.envs.guard import UNGUARDED
from hpctorch.errors import BuildError, Diagnosed
from hpctorch.plan import pip
from hpctorch.plan.identity import fingerprint
from hpctorch.steps.base import Context, Step
from hpctorch.system import checksums, elf, files, loader
from hpctorch.workspace import integrity, standing
from hpctorch.workspace.integrity import SEAL
from hpctorch.workspace.manifest import MANIFEST, UNFINISHED, Manifest
from hpctorch.workspace.wheel_folder import COMPLETE, wheel_of


class Install(Step):
    """For a package that goes on top of torch."""

    stage = "install"

    def fingerprint(self) -> str:
        plan = self.context.plan
        first = self.context.workspace.state.steps.get(f"install {plan.first.name}")  # a new run of that starts afresh
        return fingerprint(plan.id, self.planned.fingerprint, first and first.finished)

    def is_needed(self) -> bool:
        if (self.context.plan.folder / MANIFEST).exists() and not self.site.has_mutable_build:
            return bool(self._damage())  # jobs may be using it
        return super().is_needed()

    def is_intact(self) -> bool:
        plan, name = self.context.plan, files.text_of(self.planned.wheel_folder / COMPLETE)
        installed = (
            plan.site_packages(plan.trial_prefix).glob("*-{1}.dist-info".format(*name.split("-"))) if name else ()
        )
        return (plan.folder / "wheels" / name).is_file() and any(installed) and not self._is_unsealed()

    def _is_unsealed(self) -> bool:
        """Tell whether the files that this step installed differ from their seal."""
        plan = self.context.plan
        if plan.trial_prefix != plan.prefix:
            return False
        return bool(integrity.find_damage(plan.prefix, plan.folder / SEAL, [self.package]))

    def _damage(self) -> str:
        folder = self.context.plan.folder
        return standing.damage(folder, Manifest.read(folder)) if (folder / MANIFEST).exists() else ""

    def run(self) -> None:
        self._keep_wheel()
        install(self.context, self.package, self.context.plan.trial_prefix)

    def _keep_wheel(self) -> None:
        wheel = wheel_of(self.planned)
        with files.replacing(self.context.plan.folder / "wheels" / wheel.name) as fresh:
            shutil.copyfile(wheel, fresh)


class InstallTorch(Install):
    """Makes the build's own environment, and installs the first package: torch, or a prebuilt torch's backend."""

    def fingerprint(self) -> str:
        return fingerprint(self.context.plan.id, self.planned.fingerprint, False)

    def is_intact(self) -> bool:
        return super().is_intact() and not self._damage()

    def run(self) -> None:
        if damage := self._damage():
            self.say(f"repairing build {self.context.plan.id}: {damage}")
        if not self.context.plan.folder.exists():
            files.write_text(self.context.plan.folder / UNFINISHED, "")
        self._prepare()
        super().run()

    def _prepare(self) -> None:
        """Clone the environment, unless only the compiled packages need installing. The user's packages are kept."""
        context = self.context
        plan = context.plan
        prefix = plan.prefix
        earlier = prefix.with_name("env.earlier")
        seal = plan.folder / SEAL
        if self.site.has_mutable_build:
            (plan.folder / MANIFEST).unlink(missing_ok=True)  # until it has passed again
        if not earlier.exists() and integrity.read_seal(seal).has_hashes:
            damaged = integrity.find_damage(prefix, seal).files
            if damaged.keys() <= {*plan.packages, guard.PACKAGE}:
                return
        if prefix.is_dir() and not earlier.exists() and not (plan.folder / UNFINISHED).exists():
            prefix.rename(earlier)
        seal.unlink(missing_ok=True)  # so that half a repair never passes for a whole one
        context.conda().clone(Path(plan.environment.prefix), prefix, offline=True)
        runtimes.repair(context.executor, context.host.toolchain.cxx, prefix)
        self._seal_clone()
        kept, lost = prefixes.carry_over(earlier, prefix, without={*plan.protected, *self._list_extras_packages()})
        if kept:
            self.say(f"kept the packages that were installed into the build: {', '.join(kept)}")
        if lost:
            self.say(f"warning: these packages of yours could not be kept, so install them again: {', '.join(lost)}")
        files.remove(earlier)

    def _list_extras_packages(self) -> list[str]:
        """List the packages that are installed with the extras."""
        wheels = [wheel for name in self.context.plan.packages for wheel in self.layout.extra(name).glob("run/*.whl")]
        return [prefixes.name_of(wheel) for wheel in wheels]

    def _seal_clone(self) -> None:
        """Record the hashes of the new environment, once they have been compared with those of the original."""
        plan = self.context.plan
        sealed = integrity.hash_packages(plan.prefix, plan.protected, with_bytecode=False)
        original = integrity.read_seal(self.layout.environment_files)
        faults = integrity.find_copying_faults(plan.prefix, sealed, original)
        if faults or not original.has_hashes:
            problem = f"{plan.environment.prefix} has changed since it was made: {faults or 'its record is gone'}"
            raise Diagnosed(f"{problem}.\nTo make it again, run on a login node: {self.context.request.command}")
        # Publishing takes any token out of these records, so they cannot keep their hashes.
        for package in sealed.values():
            package.files = {name: entry for name, entry in package.files.items() if not prefixes.holds_urls(name)}
        repairs = [f"lib/{path.name}" for path in plan.prefix.glob("lib/hpctorch-*")]
        sealed["hpctorch-runtimes"] = integrity.SealedPackage(checksums.hash_files(plan.prefix, repairs))
        integrity.write_seal(plan.folder / SEAL, sealed)


class InstallEditable(InstallTorch):
    """Over an intact earlier install, it replaces only the files that differ."""

    def run(self) -> None:
        plan, wheel = self.context.plan, wheel_of(self.planned)
        installed, seal = plan.folder / "wheels" / wheel.name, plan.folder / SEAL
        is_intact = installed.is_file() and not integrity.find_damage(plan.prefix, seal, ["torch"])
        if not is_intact or (changed := wheels.differing(installed, wheel)) is None:
            super().run()
            return
        if self.context.has_refreshed and (plan.folder / MANIFEST).exists():
            self.context.before_the_edit = Manifest.read(plan.folder)
        (plan.folder / MANIFEST).unlink(missing_ok=True)  # until it has passed again
        site_packages = plan.site_packages(plan.prefix)
        wheels.extract(wheel, changed, site_packages)
        _repoint(self.context, filter(elf.is_elf, (site_packages / name for name in changed)))
        self.tree.link_into(site_packages)
        _seal(self.context, [wheel])
        self._keep_wheel()


class InstallTorchOnTrial(InstallTorch):
    """With conda.in_place, into a temporary venv on the user's environment."""

    def _prepare(self) -> None:
        plan = self.context.plan
        options = ["--system-site-packages", "--without-pip", "--clear"]
        self.context.executor.run([plan.prefix / "bin/python", "-I", "-m", "venv", *options, plan.trial_prefix])


class InstallInPlace(Step):
    """Into the user's own environment, once the wheels have passed verify."""

    stage = "verify"
    title = "install in place"

    def __init__(self, context: Context, environment_step: type[Step]) -> None:
        super().__init__(context)
        self.environment_step = environment_step

    def run(self) -> None:
        plan, workspace = self.context.plan, self.context.workspace
        # Earlier builds shared this environment, and are about to lose their torch.
        for build_id in workspace.verified():
            if workspace.manifest(build_id).prefix == str(plan.prefix):
                (self.layout.builds / build_id / MANIFEST).unlink()
        was_unchanged = not self.environment_step(self.context).is_needed()
        (plan.folder / SEAL).unlink(missing_ok=True)
        for name in plan.packages:
            install(self.context, name, plan.prefix)
        if was_unchanged:  # what an extra needs has just been added, and is no reason for another build
            workspace.state.steps["environment"].fingerprint = self.environment_step(self.context).fingerprint()
        files.remove(plan.trial_prefix)


def install(context: Context, package: str, prefix: Path) -> None:
    plan, layout, tree = context.plan, context.host.layout, context.trees[package]
    wheel, site_packages = wheel_of(plan.packages[package]), plan.site_packages(prefix)
    is_for_good = prefix == plan.prefix and not tree.package.editable
    options = ["--force-reinstall", "--no-warn-script-location", *([] if is_for_good else ["--no-compile"])]
    for link in filter(Path.is_symlink, site_packages.glob(f"{package}/**/*.py")):
        link.unlink()  # an editable build's, so that pip never touches the checkout
    needed = [*sorted(layout.extra(package).glob("run/*.whl")), wheel]
    for info in prefixes.distributions(prefix):
        if prefixes.name_of(info) in map(prefixes.name_of, needed) and not (info / "RECORD").exists():
            files.remove(info)  # pip would refuse to replace it
    context.executor.with_env(UNGUARDED).run(pip.offline(prefix, "install", *options, *needed))
    mismatches = checksums.list_mismatches(site_packages, checksums.read_wheel_record(wheel))
    if mismatches:
        raise BuildError(f"{site_packages / mismatches[0]} is not the file that {wheel} lists")
    # The backend is loaded after torch, and has no path of the compile environment in it.
    if tree.package is not context.host.site.backend or context.host.unpacked_mpi:
        _repoint(context, wheels.binaries_of(wheel, site_packages))
    tree.link_into(site_packages)
    if prefix == plan.prefix:
        _seal(context, needed)


def _seal(context: Context, installed: Sequence[Path]) -> None:
    """Add the packages of these wheels to the build's seal. hpctorch cannot repair the rest of a user's environment."""
    plan = context.plan
    marks = prefixes.list_marks(plan.prefix)
    for info in prefixes.distributions(plan.prefix):
        name = prefixes.name_of(info)
        is_built = name in plan.protected
        if name in map(prefixes.name_of, installed) and (is_built or not context.host.site.conda.in_place):
            mark = "" if is_built else marks.get(name, "")
            integrity.add_files(plan.prefix, plan.folder / SEAL, name, prefixes.files_of(info, plan.prefix), mark)


def _repoint(context: Context, binaries: Iterable[Path]) -> None:
    """CMake wrote the compile environment into the RPATHs, and a build must not depend on that."""
    plan, layout = context.plan, context.host.layout
    ours, mpi = (
        (Path(plan.environment.prefix), layout.sources, layout.staged, layout.aotriton),
        context.host.unpacked_mpi,
    )

    def repointed(entries: list[str]) -> list[str]:
        """An unpacked MPI's wrappers may still name the place where it was first installed."""
        kept = [entry for entry in entries if not any(Path(entry).is_relative_to(root) for root in ours)]
        kept = [entry for entry in kept if Path(entry).name != "stubs"]  # its libcuda would hide the driver's
        return [*(mpi.libraries if mpi else ()), *kept, str(plan.prefix / "lib")]

    # A RUNPATH would let a module's older libstdc++ load first, and break the conda packages that are imported later.
    for binary in binaries:
        loader.edit_rpath(context.executor, layout.tools_bin / "patchelf", binary, repointed, "--force-rpath")
