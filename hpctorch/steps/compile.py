"""Compile a package into a wheel, carrying on from wherever the last run stopped."""

import re
from collections.abc import Sequence
from functools import partial
from pathlib import Path

from hpctorch import data
from hpctorch.cluster import toolchain
from hpctorch.diagnose import configured
from hpctorch.envs import wheels
from hpctorch.envs.private_mpi4py import PrivateMpi4py
from hpctorch.errors import CommandFailed, Diagnosed
from hpctorch.plan.facts import SETUPTOOLS
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.variables import JOB_COUNTS, memory_per_job
from hpctorch.prefill import shim
from hpctorch.prefill.commands import Workload
from hpctorch.steps.base import Step
from hpctorch.system import files
from hpctorch.system.executor import Executor
from hpctorch.text import size
from hpctorch.workspace.wheel_folder import COMPLETE, EDITABLE, STORABLE, has_wheel, mark_complete

_NINJA_STATUS = re.compile(r"\s*\[(\d+)/(\d+)\] (?:([\d.]+)% )?")


class Compile(Step):
    stage = "compile"

    def fingerprint(self) -> str:
        return self.planned.fingerprint

    def is_needed(self) -> bool:
        return not has_wheel(self.planned)

    def run(self) -> None:
        host, planned, nodes = self.context.host, self.planned, self._other_nodes()
        jobs = planned.most_jobs or host.allowance.cpus
        where = f"{host.allowance.cpus} CPU(s) and {size(host.allowance.memory)}"
        if nodes:
            where += f", and on {', '.join(nodes)}"
        elif self.site.nodes > 1:
            where += "; other nodes can help only in a job that has them, and not in a container"
        self.say(f"compiling {planned.title}: up to {jobs} job(s) on {where}")
        self.tree.watch(partial(self._make_wheel, jobs, nodes))
        if toolchain.probe(self.site, host.shell) != host.toolchain:
            raise Diagnosed("the compiler or the MPI changed during the compile; run the same command again")
        if not self.tree.inventory.listing.is_presumed:
            files.write_text(planned.wheel_folder / STORABLE, "")
        lacks = configured.lacking(planned.tree / "build", self.site, planned.version) if planned.configure else ()
        mark_complete(planned, lacks)

    def _other_nodes(self) -> list[str]:
        """A batch job of ours uses all of its nodes, and any other allocation as many as were asked for."""
        job = self.context.host.job
        others = [] if self.site.container else job.other_nodes()
        return others if job.is_batch else others[: self.site.nodes - 1]

    def _make_wheel(self, jobs: int, nodes: list[str]) -> None:
        planned = self.planned
        # setuptools would keep a file that a kill or a full disk had cut short, since it is newer than its original.
        copies = [path for each in ("build/lib.*", "build/bdist.*", "*.egg-info") for path in planned.tree.glob(each)]
        for path in (*copies, planned.wheel_folder / COMPLETE, *planned.wheel_folder.glob("*.whl")):
            files.remove(path)
        executor = self.context.compiling(planned).with_env(planned.compile.variables)
        self._compile(planned.compile.argv, executor, jobs, nodes)

    def _compile(self, command: Sequence[str], executor: Executor, jobs: int, nodes: list[str]) -> None:
        """After the kernel has killed a compiler or a linker, it goes on with half as many."""
        memory, self.saw_a_kill = self.context.host.allowance.memory, False
        # One node with memory for every job needs nothing but Ninja.
        prefills = (nodes or jobs * memory_per_job(self.site) > memory) and "CCACHE_DISABLE" not in executor.env
        self.workload = Workload(self.planned.tree / "build")
        try:
            armed = shim.arm(self.layout, executor, jobs, memory, nodes) if prefills else executor
            armed.run(command, self.planned.tree, self._note)
        except CommandFailed:
            jobs = int(executor.env["MAX_JOBS"]) // 2 if self.saw_a_kill else 0
            if not jobs:
                raise
            self.say(f"a compiler or linker was killed, probably for lack of memory; continuing with {jobs} job(s)")
            self._compile(command, executor.with_env(dict.fromkeys(JOB_COUNTS, str(jobs))), jobs, nodes)

    def _note(self, line: str) -> None:
        if found := _NINJA_STATUS.match(line):
            self.context.run.has_compiled |= bool(found[3])
            share = float(found[3]) / 100 if found[3] else self.workload.share_after(line.rpartition(" ")[2])
            self.context.run.show(self.name, int(found[1]), int(found[2]), share)
        elif shim.NOTICE in line:
            self.say(line.partition(shim.NOTICE)[2])
            self.context.run.show(self.name)  # the last count was of another phase
        elif any(sign in line for sign in data.compiling().killed):
            self.saw_a_kill = True


class CompileEditable(Compile):
    """After an edit to C++ alone, Ninja runs without pip, and the last wheel gets the files that have changed."""

    def run(self) -> None:
        planned = self.planned
        shape = fingerprint(planned.configuration, self.context.plan.facts.checkouts[self.package].frame)
        others = {marker.parent for marker in self.layout.wheels.glob(f"{self.package}-*/{EDITABLE}")}
        others -= {planned.wheel_folder}
        alike = (each for each in others if files.text_of(each / EDITABLE) == shape and (each / COMPLETE).exists())
        self.last_wheel = next((each / files.text_of(each / COMPLETE) for each in alike), None)
        files.write_text(planned.wheel_folder / EDITABLE, shape)
        files.write_text(self.layout.uncompressed, "[bdist_wheel]\ncompression = stored\n")
        for command in planned.after_an_edit:
            work = partial(self.context.compiling(planned).run, command.argv, planned.tree)
            self.tree.watch(work, rewrites_sources=command.rewrites_sources)
        super().run()
        for folder in others:
            files.remove(folder)  # or each edit would leave a wheel behind

    def _make_wheel(self, jobs: int, nodes: list[str]) -> None:
        planned, last = self.planned, self.last_wheel
        if last and last.is_file() and planned.front_end == SETUPTOOLS:  # which installs among the sources
            command = ["cmake", "--build", "build", "--target", "install"]
            self._compile(command, self.context.compiling(planned), jobs, nodes)
            from_tree = wheels.refresh(last, planned.tree, planned.wheel_folder / last.name)
            linked = {
                each.name for each in planned.tree.glob("build/*/*.so") if each.stat().st_mtime > last.stat().st_mtime
            }
            if linked <= {Path(name).name for name in from_tree}:  # setup.py renames some libraries as it packs them
                self.context.has_refreshed = True
                return
        super()._make_wheel(jobs, nodes)


class CompileBackend(Compile):
    """Puts mpi4py into the tree of hpctorch's MPI backend, and then compiles the glue."""

    advice = "The MPI backend does not compile against this torch. A source build can use --set mpi.backend=upstream"

    def _other_nodes(self) -> list[str]:
        return []  # there is one file

    def _make_wheel(self, jobs: int, nodes: list[str]) -> None:
        context = self.context
        mpi4py = PrivateMpi4py(self.layout.extra(self.package), context.plan.environment.prefix)
        mpi4py.put_into(self.planned.tree, context.compiling(self.planned), context.tmp)
        super()._make_wheel(jobs, nodes)
