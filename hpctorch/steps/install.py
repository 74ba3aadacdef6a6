"""Installs a wheel into the build's environment, and makes or repairs that environment."""

import shutil
from collections.abc import Iterable, Sequence
from pathlib import Path

from hpctorch.envs import guard, prefixes, runtimes, wheels
from hpctorch.envs.guard import UNGUARDED
from hpctorch.errors import BuildError, Diagnosed
from hpctorch.plan import pip
from hpctorch.plan.identity import fingerprint
from hpctorch.steps.base import BuildStep
from hpctorch.system import checksums, files, loader
from hpctorch.workspace import integrity, standing
from hpctorch.workspace.integrity import SEAL
from hpctorch.workspace.manifest import MANIFEST, UNFINISHED, Manifest
from hpctorch.workspace.wheel_folder import COMPLETE, find_wheel


class Install(BuildStep):
    """Installs a package into an environment that the first package's step has made."""

    stage = "install"

    def fingerprint(self) -> str:
        # A new run of the first install starts afresh.
        first = self.context.workspace.state.steps.get(f"install {self.plan.first.name}")
        return fingerprint(self.plan.id, self.planned.fingerprint, first and first.finished)

    def is_needed(self) -> bool:
        if (self.plan.folder / MANIFEST).exists() and not self.site.has_mutable_build:
            # Jobs may be using the build, so only damage is a reason to touch it.
            return bool(self._describe_damage())
        return super().is_needed()

    def is_intact(self) -> bool:
        plan = self.plan
        wheel_name = files.read_text_or_empty(self.planned.wheel_folder / COMPLETE)
        if not wheel_name or not (plan.folder / "wheels" / wheel_name).is_file():
            return False
        version = wheel_name.split("-")[1]
        if not any(plan.site_packages(plan.trial_prefix).glob(f"*-{version}.dist-info")):
            return False
        # A trial environment has no seal.
        if plan.trial_prefix != plan.prefix:
            return True
        return not integrity.find_damage(plan.prefix, plan.folder / SEAL, [self.package])

    def run(self) -> None:
        self._keep_wheel()
        self.install_into(self.plan.trial_prefix)

    def install_into(self, prefix: Path) -> None:
        """Install the wheel and what it needs, and compare the installed files with the wheel's hashes."""
        wheel = find_wheel(self.planned)
        site_packages = self.plan.site_packages(prefix)
        needed = [*sorted(self.layout.extra(self.package).glob("run/*.whl")), wheel]
        self._clear_the_way(prefix, needed)
        options = ["--force-reinstall", "--no-warn-script-location"]
        if not self._wants_bytecode(prefix):
            options.append("--no-compile")
        self.context.executor.with_env(UNGUARDED).run(pip.make_offline_command(prefix, "install", *options, *needed))
        mismatches = checksums.list_mismatches(site_packages, checksums.read_wheel_record(wheel))
        if mismatches:
            raise BuildError(f"{site_packages / mismatches[0]} is not the file that {wheel} lists")
        # The backend is loaded after torch, and has no path of the compile environment in it.
        if self.tree.package is not self.site.backend or self.context.host.unpacked_mpi:
            self._rewrite_rpaths(wheels.list_wheel_binaries(wheel, site_packages))
        self.tree.link_into(site_packages)
        if prefix == self.plan.prefix:
            self._seal(needed)

    def _wants_bytecode(self, prefix: Path) -> bool:
        return prefix == self.plan.prefix

    def _describe_damage(self) -> str:
        folder = self.plan.folder
        if not (folder / MANIFEST).exists():
            return ""
        return standing.describe_damage(folder, Manifest.read(folder))

    def _keep_wheel(self) -> None:
        wheel = find_wheel(self.planned)
        with files.replacing(self.plan.folder / "wheels" / wheel.name) as fresh:
            shutil.copyfile(wheel, fresh)

    def _clear_the_way(self, prefix: Path, needed: Sequence[Path]) -> None:
        """Remove what would mislead pip: links into a user's checkout, and packages that have lost their RECORD."""
        for path in self.plan.site_packages(prefix).glob(f"{self.package}/**/*.py"):
            if path.is_symlink():
                path.unlink()
        names = {prefixes.parse_name(wheel) for wheel in needed}
        for info in prefixes.list_distributions(prefix):
            if prefixes.parse_name(info) in names and not (info / "RECORD").exists():
                files.remove(info)

    def _seal(self, installed: Sequence[Path]) -> None:
        """Add the packages of these wheels to the build's seal."""
        plan = self.plan
        marks = prefixes.list_marks(plan.prefix)
        names = {prefixes.parse_name(wheel) for wheel in installed}
        if self.site.conda.in_place:
            # hpctorch cannot repair the rest of a user's environment.
            names &= set(plan.protected)
        for info in prefixes.list_distributions(plan.prefix):
            name = prefixes.parse_name(info)
            if name not in names:
                continue
            mark = "" if name in plan.protected else marks.get(name, "")
            integrity.add_files(
                plan.prefix, plan.folder / SEAL, name, prefixes.list_record_files(info, plan.prefix), mark
            )

    def _rewrite_rpaths(self, binaries: Iterable[Path]) -> None:
        """Take the compile environment, which CMake wrote there, out of the RPATHs."""
        patchelf = self.layout.tools_bin / "patchelf"
        # A RUNPATH would let a module's older libstdc++ load first, and break conda packages that are imported later.
        for binary in binaries:
            loader.edit_rpath(self.context.executor, patchelf, binary, self._make_rpath, "--force-rpath")

    def _make_rpath(self, entries: list[str]) -> list[str]:
        layout = self.layout
        temporary = (Path(self.plan.environment.prefix), layout.sources, layout.staged, layout.aotriton)
        rpath: list[str] = []
        # An unpacked MPI's wrappers may still name the place where it was first installed.
        if self.context.host.unpacked_mpi:
            rpath += self.context.host.unpacked_mpi.libraries
        for entry in entries:
            is_temporary = any(Path(entry).is_relative_to(root) for root in temporary)
            # The libcuda among CUDA's stubs would hide the driver's.
            if not is_temporary and Path(entry).name != "stubs":
                rpath.append(entry)
        return [*rpath, str(self.plan.prefix / "lib")]


class InstallFirst(Install):
    """Makes the build's own environment, and installs the first of the compiled packages."""

    def fingerprint(self) -> str:
        return fingerprint(self.plan.id, self.planned.fingerprint, False)

    def is_intact(self) -> bool:
        return super().is_intact() and not self._describe_damage()

    def run(self) -> None:
        damage = self._describe_damage()
        if damage:
            self.say(f"repairing build {self.plan.id}: {damage}")
        if not self.plan.folder.exists():
            files.write_text(self.plan.folder / UNFINISHED, "")
        self._make_environment()
        super().run()

    def _make_environment(self) -> None:
        """Clone the compile environment, unless only the compiled packages need installing."""
        plan = self.plan
        earlier = plan.prefix.with_name("env.earlier")
        seal = plan.folder / SEAL
        if self.site.has_mutable_build:
            # The build is not verified until it has passed again.
            (plan.folder / MANIFEST).unlink(missing_ok=True)
        if not earlier.exists() and integrity.read_seal(seal).has_hashes:
            damaged = integrity.find_damage(plan.prefix, seal).files
            if damaged.keys() <= {*plan.packages, guard.PACKAGE}:
                return
        if plan.prefix.is_dir() and not earlier.exists() and not (plan.folder / UNFINISHED).exists():
            plan.prefix.rename(earlier)
        # Half a repair must never pass for a whole one.
        seal.unlink(missing_ok=True)
        self.context.make_conda().clone(Path(plan.environment.prefix), plan.prefix, offline=True)
        runtimes.repair(self.context.executor, self.context.host.toolchain.cxx, plan.prefix)
        self._seal_clone()
        self._keep_users_packages(earlier)
        files.remove(earlier)

    def _seal_clone(self) -> None:
        """Record the hashes of the new environment, once they have been compared with those of the original."""
        plan = self.plan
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

    def _keep_users_packages(self, earlier: Path) -> None:
        """Copy the packages that the user had added to the damaged environment, and name those that are lost."""
        installed_later = set(self.plan.protected)
        for name in self.plan.packages:
            installed_later.update(prefixes.parse_name(wheel) for wheel in self.layout.extra(name).glob("run/*.whl"))
        kept, lost = prefixes.carry_over(earlier, self.plan.prefix, without=installed_later)
        if kept:
            self.say(f"kept the packages that were installed into the build: {', '.join(kept)}")
        if lost:
            self.say(f"warning: these packages of yours could not be kept, so install them again: {', '.join(lost)}")
