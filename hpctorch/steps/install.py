"""Install a wheel into the build's own environment."""

from __future__ import annotations

import shutil
from pathlib import Path

from hpctorch.host import elf, files, runtimes
from hpctorch.host.checkout import text_of
from hpctorch.plan.build import fingerprint, pip
from hpctorch.steps import editable
from hpctorch.steps.compile import COMPLETE, wheel_of
from hpctorch.steps.context import Step
from hpctorch.steps.environment import conda_for
from hpctorch.steps.workspace import MANIFEST


class Install(Step):
    stage = "install"

    def fingerprint(self) -> str:
        # A new run of torch's install starts the environment afresh.
        after = self.package != "torch" and self.build.workspace.steps.get("install torch", {}).get("finished")
        return fingerprint(self.build.plan.id, self.build.plan.packages[self.package].fingerprint, after)

    def is_intact(self) -> bool:
        plan = self.build.plan
        name = text_of(plan.packages[self.package].wheel_folder / COMPLETE)
        installed = plan.site_packages.glob("*-{1}.dist-info".format(*name.split("-"))) if name else ()
        return (plan.folder / "wheels" / name).is_file() and any(installed)

    def run(self) -> None:
        build, plan = self.build, self.build.plan
        if build.site.torch.editable:
            (plan.folder / MANIFEST).unlink(missing_ok=True)  # until it has passed again
        if self.package == "torch":
            self._start_folder()
        wheel = wheel_of(plan.packages[self.package])
        with files.replacing(plan.folder / "wheels" / wheel.name) as fresh:
            shutil.copyfile(wheel, fresh)
        is_editable = self.package == "torch" and build.site.torch.editable
        options = ["--force-reinstall", "--no-warn-script-location", *(["--no-compile"] if is_editable else [])]
        if self.package == "torch":
            editable.unlink(build)
        needed = sorted(build.layout.extra(self.package).glob("run/*.whl"))
        build.executor.run(pip(plan.prefix, "install", *options, *needed, wheel))
        self._repoint_libraries(wheel)
        if is_editable:
            editable.link(build)

    def _start_folder(self) -> None:
        build, plan = self.build, self.build.plan
        if build.site.conda.in_place:
            # Earlier builds shared this environment, and are about to lose their torch.
            for manifest in build.layout.builds.glob(f"*/{MANIFEST}"):
                if files.read_record(manifest)["prefix"] == str(plan.prefix):
                    manifest.unlink()
            return
        if build.site.torch.editable and (plan.folder / "activate.sh").exists():
            return
        assert plan.id not in build.workspace.verified(), "jobs may be using a verified build"
        files.remove(plan.folder)
        manager = conda_for(build, build.workspace.result("environment tools")["conda"])
        manager.clone(Path(plan.environment.prefix), plan.prefix, offline=True)
        runtimes.repair(build.executor, build.toolchain.cxx, plan.prefix)

    def _repoint_libraries(self, wheel: Path) -> None:
        """CMake wrote the compile environment into their search paths, and a build must not depend on that.

        The build's own environment comes last, after the site's folders. It is an RPATH because a RUNPATH would let a
        module's older libstdc++ load first, and break the conda packages that are imported after torch.
        """
        build, plan = self.build, self.build.plan
        ours = (plan.environment.prefix, str(build.layout.sources), str(build.layout.staged))
        # A relocated MPI's wrappers may still name the place where it was first installed.
        relocated = build.unpacked_mpi.libraries if build.unpacked_mpi else ()
        for path in build.binaries_of(wheel):
            entries = elf.search_path(path)
            if entries is not None:
                kept = [entry for entry in entries if not any(Path(entry).is_relative_to(root) for root in ours)]
                search = ":".join(dict.fromkeys([*relocated, *kept, str(plan.prefix / "lib")]))
                build.executor.run([build.layout.tools_bin / "patchelf", "--force-rpath", "--set-rpath", search, path])
