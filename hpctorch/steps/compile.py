"""Compile a package into a wheel, carrying on from wherever the last run stopped."""

from __future__ import annotations

import re
from functools import partial
from pathlib import Path

from hpctorch.ahead.board import NOTICE
from hpctorch.data import table
from hpctorch.errors import CommandFailed, Diagnosed
from hpctorch.host import files, toolchain
from hpctorch.host.checkout import text_of
from hpctorch.host.executor import Executor
from hpctorch.plan.build import JOB_COUNTS, PackagePlan
from hpctorch.steps import ahead, trees
from hpctorch.steps.context import Step
from hpctorch.text import size

_NINJA_STATUS = re.compile(r"\s*\[(\d+)/(\d+)\] (?:([\d.]+)% )?")
COMPLETE = "complete"
EDITABLE = "editable"
STORABLE = "storable"  # it was compiled here, from exactly the sources that its key names


def wheel_of(package: PackagePlan) -> Path:
    return next(package.wheel_folder.glob("*.whl"))


class Compile(Step):
    stage = "compile"

    def fingerprint(self) -> str:
        return self.planned.fingerprint

    def is_needed(self) -> bool:
        """The folder's name is the fingerprint, so a wheel also serves a return to earlier settings."""
        folder = self.planned.wheel_folder
        return not (folder / text_of(folder / COMPLETE)).is_file()

    def run(self) -> None:
        build, planned = self.build, self.planned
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
        trees.watch(build, self.package, lambda: self._make_wheel(nodes))
        if toolchain.probe(build.site, build.shell) != build.toolchain:
            raise Diagnosed("the compiler or the MPI changed during the compile; run the same command again")
        if not trees.inventory_of(build, self.package).listing.is_presumed:
            files.write_text(planned.wheel_folder / STORABLE, "")
        files.write_text(planned.wheel_folder / COMPLETE, wheel_of(planned).name)

    def _make_wheel(self, nodes: list[str]) -> None:
        planned = self.planned
        # setuptools would keep a file that a kill or a full disk had cut short, since it is newer than its original.
        leftovers = [
            path for each in ("build/lib.*", "build/bdist.*", "*.egg-info") for path in planned.tree.glob(each)
        ]
        for path in (*leftovers, planned.wheel_folder / COMPLETE, *planned.wheel_folder.glob("*.whl")):
            files.remove(path)
        self._compile(ahead.arm(self.build, planned, nodes).with_env(planned.compile.variables))

    def _start_after_an_edit(self) -> None:
        build, planned = self.build, self.planned
        for marker in build.layout.wheels.glob(f"torch-*/{EDITABLE}"):
            files.remove(marker.parent)  # or each edit would leave a wheel behind
        files.write_text(planned.wheel_folder / EDITABLE, "")
        files.write_text(build.layout.uncompressed, "[bdist_wheel]\ncompression = stored\n")
        for command in planned.after_an_edit:
            work = partial(build.compiling(planned).run, command.argv, planned.tree)
            trees.watch(build, "torch", work, rewrites_sources=command.rewrites_sources)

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
