"""Compile a package into a wheel, carrying on from wherever the last run stopped."""

from __future__ import annotations

import re
from pathlib import Path

from hpctorch.host import files
from hpctorch.plan.build import PackagePlan
from hpctorch.steps.context import Step
from hpctorch.text import size

_NINJA_STATUS = re.compile(r"\s*\[(\d+)/(\d+)\] ")
COMPLETE = "complete"


def wheel_of(package: PackagePlan) -> Path:
    return next(package.wheel_folder.glob("*.whl"))


class Compile(Step):
    stage = "compile"

    @property
    def planned(self) -> PackagePlan:
        return self.build.plan.packages[self.package]

    def fingerprint(self) -> str:
        return self.planned.fingerprint

    def is_needed(self) -> bool:
        """The folder's name is the fingerprint, so a wheel also serves a return to earlier settings."""
        return not (self.planned.wheel_folder / COMPLETE).exists()

    def run(self) -> None:
        build, planned = self.build, self.planned
        # setuptools would keep a file that a kill or a full disk had cut short, since it is newer than its original.
        for pattern in ("build/lib.*", "build/bdist.*", "*.egg-info"):
            for leftover in planned.tree.glob(pattern):
                files.remove(leftover)
        files.remove(planned.wheel_folder)
        granted = f"{build.allowance.cpus} CPUs and {size(build.allowance.memory)}"
        build.run.say(f"compiling {planned.name} {planned.version}: {planned.variables['MAX_JOBS']} jobs on {granted}")
        build.compiling(planned).run(planned.compile.argv, planned.tree, self._note_progress)
        files.write_text(planned.wheel_folder / COMPLETE, wheel_of(planned).name)

    def _note_progress(self, line: str) -> None:
        if found := _NINJA_STATUS.match(line):
            self.build.run.show(self.name, int(found[1]), int(found[2]))
