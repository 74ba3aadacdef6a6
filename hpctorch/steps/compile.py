"""Compile a package into a wheel, carrying on from wherever the last run stopped."""

from __future__ import annotations

import re
from pathlib import Path

from hpctorch.ahead.board import NOTICE
from hpctorch.data import table
from hpctorch.errors import CommandFailed
from hpctorch.host import files
from hpctorch.host.checkout import text_of
from hpctorch.host.executor import Executor
from hpctorch.plan.build import JOB_COUNTS, PackagePlan
from hpctorch.steps import ahead
from hpctorch.steps.context import Step
from hpctorch.text import size

_NINJA_STATUS = re.compile(r"\s*\[(\d+)/(\d+)\] (?:([\d.]+)% )?")
COMPLETE = "complete"
EDITABLE = "editable"
# Goes with the build tree, whoever deletes that. It holds the key for the store as it stood then.
CONFIGURED = "hpctorch-configured"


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
        if self.package == "torch" and build.site.torch.editable:
            self._start_after_an_edit()
        nodes = ahead.helpers(build)
        granted = f"{build.allowance.cpus} CPU(s) and {size(build.allowance.memory)}"
        others = f", and on {', '.join(nodes)}" if nodes else ""
        if not nodes and build.site.nodes > 1:
            others = "; other nodes can help only in a job that has them, and not in a container"
        jobs = planned.most_jobs or build.allowance.cpus
        title = f"{planned.name} {planned.version}".strip()
        build.run.say(f"compiling {title}: up to {jobs} job(s) on {granted}{others}")
        self._compile(ahead.arm(build, planned, nodes).with_env(planned.compile.variables))
        files.write_text(planned.wheel_folder / CONFIGURED, text_of(planned.tree / "build" / CONFIGURED))
        files.write_text(planned.wheel_folder / COMPLETE, wheel_of(planned).name)

    def _start_after_an_edit(self) -> None:
        build, planned = self.build, self.planned
        for marker in build.layout.wheels.glob(f"torch-*/{EDITABLE}"):
            files.remove(marker.parent)  # or each edit would leave a wheel behind
        files.write_text(planned.wheel_folder / EDITABLE, "")
        files.write_text(build.layout.uncompressed, "[bdist_wheel]\ncompression = stored\n")
        for command in planned.after_an_edit:
            build.compiling(planned).run(command.argv, planned.tree)

    def _compile(self, executor: Executor) -> None:
        """What Ninja runs itself, such as linking, may run out of memory too."""
        self.saw_a_kill = False
        try:
            executor.run(self.planned.compile.argv, self.planned.tree, self._note)
        except CommandFailed:
            jobs = int(executor.env["MAX_JOBS"]) // 2 if self.saw_a_kill else 0
            if not jobs:
                raise
            self.build.run.say(f"a compiler or linker was killed; carrying on with {jobs} at a time")
            self._compile(executor.with_env(dict.fromkeys(JOB_COUNTS, str(jobs))))

    def _note(self, line: str) -> None:
        if found := _NINJA_STATUS.match(line):
            self.build.run.show(self.name, int(found[1]), int(found[2]), float(found[3] or 0) / 100)
        elif NOTICE in line:
            self.build.run.say(line.partition(NOTICE)[2])
            self.build.run.show(self.name)  # the last count was of another phase
        elif any(sign in line for sign in table("compile")["killed"]):
            self.saw_a_kill = True
