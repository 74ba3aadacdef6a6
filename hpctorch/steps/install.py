"""Install a wheel into the build's own environment, or repair that environment."""

from __future__ import annotations

import shutil
from pathlib import Path

from hpctorch.host import elf, files, prefixes, runtimes
from hpctorch.host.checkout import text_of
from hpctorch.host.pip import UNGUARDED
from hpctorch.plan.build import pip
from hpctorch.plan.identity import fingerprint
from hpctorch.steps import editable
from hpctorch.steps.compile import COMPLETE, wheel_of
from hpctorch.steps.context import Build, Step
from hpctorch.steps.environment import MakeEnvironment, conda_for
from hpctorch.workspace import integrity, standing
from hpctorch.workspace.integrity import SEAL
from hpctorch.workspace.manifest import MANIFEST, Manifest


def target_of(build: Build) -> Path:
    """Where the wheels go first. A user's own environment gets them only once they have passed in a venv on it."""
    return build.plan.folder / "trial" if build.site.conda.in_place else build.plan.prefix


class Install(Step):
    stage = "install"

    def fingerprint(self) -> str:
        # A new run of torch's install starts the environment afresh.
        after = self.package != "torch" and self.build.workspace.steps.get("install torch", {}).get("finished")
        return fingerprint(self.build.plan.id, self.build.plan.packages[self.package].fingerprint, after)

    def is_needed(self) -> bool:
        site = self.build.site
        if (self.build.plan.folder / MANIFEST).exists() and not (site.torch.editable or site.conda.in_place):
            return bool(self._damage())  # jobs may be using it
        return super().is_needed() or (self.package == "torch" and bool(self._damage()))

    def is_intact(self) -> bool:
        plan = self.build.plan
        name = text_of(plan.packages[self.package].wheel_folder / COMPLETE)
        site_packages = plan.site_packages(target_of(self.build))
        installed = site_packages.glob("*-{1}.dist-info".format(*name.split("-"))) if name else ()
        return (plan.folder / "wheels" / name).is_file() and any(installed)

    def _damage(self) -> str:
        folder = self.build.plan.folder
        return standing.damage(folder, Manifest.read(folder)) if (folder / MANIFEST).exists() else ""

    def run(self) -> None:
        build, plan = self.build, self.build.plan
        if self.package == "torch":
            if damage := self._damage():
                build.run.say(f"repairing build {plan.id}: {damage}")
            self._prepare()
        wheel = wheel_of(plan.packages[self.package])
        with files.replacing(plan.folder / "wheels" / wheel.name) as fresh:
            shutil.copyfile(wheel, fresh)
        put_into(build, self.package, target_of(build))

    def _prepare(self) -> None:
        build, plan = self.build, self.build.plan
        if build.site.conda.in_place:
            files.remove(target_of(build))
            options = ["--system-site-packages", "--without-pip"]
            build.executor.run([plan.prefix / "bin/python", "-I", "-m", "venv", *options, target_of(build)])
            return
        if build.site.torch.editable:
            (plan.folder / MANIFEST).unlink(missing_ok=True)  # until it has passed again
        seal = plan.folder / SEAL
        if not seal.exists() or not (plan.prefix / "bin/python").exists() or integrity.damage(plan.prefix, seal).others:
            self._clone_environment()

    def _clone_environment(self) -> None:
        """Packages that the user has added to a verified build are carried over."""
        build, prefix = self.build, self.build.plan.prefix
        earlier, seal = prefix.with_name("env.earlier"), build.plan.folder / SEAL
        if prefix.is_dir() and not earlier.exists() and (seal.exists() or (build.plan.folder / MANIFEST).exists()):
            prefix.rename(earlier)
        seal.unlink(missing_ok=True)  # so that half a repair never passes for a whole one
        manager = conda_for(build, build.workspace.result("environment tools")["conda"])
        manager.clone(Path(build.plan.environment.prefix), prefix, offline=True)
        runtimes.repair(build.executor, build.toolchain.cxx, prefix)
        if kept := prefixes.carry_over(earlier, prefix, without=build.plan.packages):
            build.run.say(f"kept the packages that were installed into the build: {', '.join(kept)}")
        files.remove(earlier)


def put_into(build: Build, package: str, prefix: Path) -> None:
    wheel, site_packages = wheel_of(build.plan.packages[package]), build.plan.site_packages(prefix)
    is_editable = package == "torch" and build.site.torch.editable
    is_for_good = prefix == build.plan.prefix and not is_editable
    options = ["--force-reinstall", "--no-warn-script-location", *([] if is_for_good else ["--no-compile"])]
    if package == "torch":
        editable.unlink(site_packages)
    wheels = [*sorted(build.layout.extra(package).glob("run/*.whl")), wheel]
    names = {prefixes.name_of(each) for each in wheels}
    for info in prefixes.distributions(prefix):
        if prefixes.name_of(info) in names and not (info / "RECORD").exists():
            files.remove(info)  # pip would refuse to replace it
    build.executor.with_env(UNGUARDED).run(pip(prefix, "install", *options, *wheels))
    _repoint_libraries(build, build.binaries_of(wheel, prefix))
    if is_editable:
        editable.link(build, site_packages)


def put_in_place(build: Build) -> None:
    """Into the user's own environment, once the wheels have passed."""
    plan, workspace = build.plan, build.workspace
    # Earlier builds shared this environment, and are about to lose their torch.
    for folder in (build.layout.builds / name for name in workspace.verified()):
        if Manifest.read(folder).prefix == str(plan.prefix):
            (folder / MANIFEST).unlink()
    was_unchanged = not MakeEnvironment(build).is_needed()
    for name in plan.packages:
        put_into(build, name, plan.prefix)
    if was_unchanged:  # what an extra needs has just been added, and is no reason for another build
        workspace.steps["environment"]["fingerprint"] = MakeEnvironment(build).fingerprint()
    files.remove(target_of(build))


def _repoint_libraries(build: Build, binaries: list[Path]) -> None:
    """CMake wrote the compile environment into their search paths, and a build must not depend on that.

    The build's own environment comes last, after the site's folders. It is an RPATH because a RUNPATH would let a
    module's older libstdc++ load first, and break the conda packages that are imported after torch.
    """
    plan = build.plan
    ours = (plan.environment.prefix, str(build.layout.sources), str(build.layout.staged))
    # A relocated MPI's wrappers may still name the place where it was first installed.
    relocated = build.unpacked_mpi.libraries if build.unpacked_mpi else ()
    for path in binaries:
        entries = elf.search_path(path)
        if entries is not None:
            kept = [entry for entry in entries if not any(Path(entry).is_relative_to(root) for root in ours)]
            search = ":".join(dict.fromkeys([*relocated, *kept, str(plan.prefix / "lib")]))
            build.executor.run([build.layout.tools_bin / "patchelf", "--force-rpath", "--set-rpath", search, path])
