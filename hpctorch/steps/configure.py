"""Configure a package, and stop if a feature that was asked for has been dropped."""

from __future__ import annotations

import shlex
import shutil
from functools import partial
from pathlib import Path

from hpctorch import data
from hpctorch.diagnose import configured
from hpctorch.diagnose.finding import faults
from hpctorch.errors import CommandFailed, Diagnosed
from hpctorch.host import access, files
from hpctorch.host.checkout import text_of
from hpctorch.host.pip import UNGUARDED
from hpctorch.plan.build import Command, pip
from hpctorch.plan.facts import SCIKIT_BUILD
from hpctorch.plan.identity import fingerprint
from hpctorch.steps import trees
from hpctorch.steps.compile import Compile, wheel_of
from hpctorch.steps.context import Step


class Configure(Step):
    stage = "configure"

    @property
    def marker(self) -> Path:
        return self.planned.tree / trees.CONFIGURED

    def fingerprint(self) -> str:
        return fingerprint(self.planned.configuration, self.build.site.paths.cache)

    def is_intact(self) -> bool:
        return self.marker.exists()

    def is_needed(self) -> bool:
        return Compile(self.build, self.package).is_needed() and super().is_needed()

    def run(self) -> None:
        # CMake's cache would win over changed variables.
        inventory = trees.confirm(self.build, self.package)
        inventory.remove_products()
        inventory.undo_rewrites()
        access.close(inventory.tree)  # CMake records the values of build variables there
        if self.package == "torch":
            self._configure_torch()
        else:
            self._stage_torch()
        files.write_text(self.marker, "")

    def _configure_torch(self) -> None:
        build, planned = self.build, self.planned
        shutil.copyfile(data.FOLDER / build.layout.cmake_hook.name, build.layout.cmake_hook)
        output: list[str] = []
        for command in planned.configure:
            trees.watch(build, "torch", partial(self._run, command, output), rewrites_sources=command.rewrites_sources)
        findings = list(
            configured.compare(
                planned.tree / "build", {**build.toolchain.inherited, **planned.variables}, "\n".join(output)
            )
        )
        if dropped := faults(findings):
            names = ", ".join(finding.name for finding in dropped)
            raise Diagnosed(
                "\n".join([f"stopped before the compile: {names} would be missing or wrong", *map(str, dropped)])
            )
        build.run.say("in effect: " + ", ".join(f"{finding.name} ({finding.summary})" for finding in findings))

    def _run(self, command: Command, output: list[str]) -> None:
        planned = self.planned
        files.remove(planned.tree / "build")  # on a second try, setup.py would take it for configured
        try:
            self.build.compiling(planned).with_env(command.variables).run(command.argv, planned.tree, output.append)
        except CommandFailed:
            # Packing the empty wheel may fail for want of what was not compiled.
            if planned.front_end != SCIKIT_BUILD or not any("Generating done" in line for line in output):
                raise
            if any("CMake Error" in line for line in output):
                raise

    def _stage_torch(self) -> None:
        """At a fixed path, for ccache's sake, and outside the environment, which may be the user's."""
        build, layout = self.build, self.build.layout
        needed = {layout.staged: [wheel_of(build.plan.torch)]}
        needed[layout.extra(self.package) / "installed"] = sorted(layout.extra(self.package).glob("build/*.whl"))
        for target, wheels in needed.items():
            stamp, wanted = (
                target / "hpctorch-wheels",
                fingerprint([(each, each.stat().st_mtime_ns) for each in wheels]),
            )
            if wheels and text_of(stamp) != wanted:
                files.remove(target)
                build.executor.with_env(UNGUARDED).run(
                    pip(build.plan.environment.prefix, "install", "--no-compile", "--target", target, *wheels)
                )
                files.write_text(stamp, wanted)
        for compiler in (build.toolchain.cc, build.toolchain.cxx, f"{build.toolchain.gpu_home}/bin/nvcc"):
            script = f'#!/bin/sh\nexec {shlex.join([str(layout.tools_bin / "ccache"), compiler])} "$@"\n'
            files.write_text(layout.cached_compilers / Path(compiler).name, script, 0o777)
