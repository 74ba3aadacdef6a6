"""Compiles a package into a wheel, carrying on from wherever the last run stopped."""

import re
from collections.abc import Sequence
from functools import partial

from hpctorch import data
from hpctorch.cluster import toolchain
from hpctorch.diagnose import configured
from hpctorch.errors import CommandFailed, Diagnosed
from hpctorch.plan.variables import JOB_COUNTS, estimate_memory_per_job
from hpctorch.prefill import shim
from hpctorch.prefill.commands import Workload
from hpctorch.steps.base import BuildStep
from hpctorch.system import files
from hpctorch.system.executor import Executor
from hpctorch.text import format_size
from hpctorch.workspace.wheel_folder import COMPLETE, STORABLE, has_wheel, mark_complete

# The steps that are done, their total, and Ninja's own estimate of the share of the time, if it has one.
_NINJA_STATUS = re.compile(r"\s*\[(\d+)/(\d+)\] (?:([\d.]+)% )?")


class Compile(BuildStep):
    stage = "compile"

    def fingerprint(self) -> str:
        return self.planned.fingerprint

    def is_needed(self) -> bool:
        return not has_wheel(self.planned)

    def run(self) -> None:
        host = self.context.host
        planned = self.planned
        nodes = self._list_other_nodes()
        jobs = planned.most_jobs or host.allowance.cpus
        self.say(f"compiling {planned.title}: up to {jobs} job(s) on {self._describe_resources(nodes)}")
        self.tree.watch(partial(self._make_wheel, jobs, nodes))
        if toolchain.probe(self.site, host.shell) != host.toolchain:
            raise Diagnosed("the compiler or the MPI changed during the compile; run the same command again")
        if not self.tree.inventory.listing.is_presumed:
            files.write_text(planned.wheel_folder / STORABLE, "")
        lacks: Sequence[str] = ()
        if planned.configure:
            lacks = configured.list_missing_features(planned.tree / "build", self.site, planned.version)
        mark_complete(planned, lacks)

    def _describe_resources(self, nodes: list[str]) -> str:
        allowance = self.context.host.allowance
        here = f"{allowance.cpus} CPU(s) and {format_size(allowance.memory)}"
        if nodes:
            return f"{here}, and on {', '.join(nodes)}"
        if self.site.nodes > 1:
            return f"{here}; other nodes can help only in a job that has them, and not in a container"
        return here

    def _list_other_nodes(self) -> list[str]:
        """List the nodes that help. Our batch job uses all of its nodes, and another allocation those asked for."""
        if self.site.container:
            return []
        job = self.context.host.job
        if job.is_batch:
            return job.other_nodes()
        return job.other_nodes()[: self.site.nodes - 1]

    def _make_wheel(self, jobs: int, nodes: list[str]) -> None:
        planned = self.planned
        stale = [planned.wheel_folder / COMPLETE, *planned.wheel_folder.glob("*.whl")]
        # setuptools would keep a file that a kill or a full disk had cut short, since it is newer than its original.
        for pattern in ("build/lib.*", "build/bdist.*", "*.egg-info"):
            stale += planned.tree.glob(pattern)
        for path in stale:
            files.remove(path)
        executor = self.make_compiling_executor(planned).with_env(planned.compile.variables)
        self._compile(planned.compile.argv, executor, jobs, nodes)

    def _compile(self, command: Sequence[str], executor: Executor, jobs: int, nodes: list[str]) -> None:
        """Run the compile. After the kernel has killed a compiler or a linker, go on with half as many."""
        memory = self.context.host.allowance.memory
        self._saw_a_kill = False
        self._workload = Workload(self.planned.tree / "build")
        # One node with memory for every job needs nothing but Ninja.
        needs_prefill = bool(nodes) or jobs * estimate_memory_per_job(self.site) > memory
        try:
            armed = executor
            if needs_prefill and "CCACHE_DISABLE" not in executor.env:
                armed = shim.install_ninja_shim(self.layout, executor, jobs, memory, nodes)
            armed.run(command, self.planned.tree, self._follow_output)
        except CommandFailed:
            if not self._saw_a_kill or int(executor.env["MAX_JOBS"]) < 2:
                raise
            jobs = int(executor.env["MAX_JOBS"]) // 2
            self.say(f"a compiler or linker was killed, probably for lack of memory; continuing with {jobs} job(s)")
            self._compile(command, executor.with_env(dict.fromkeys(JOB_COUNTS, str(jobs))), jobs, nodes)

    def _follow_output(self, line: str) -> None:
        """Show the progress that a line of the compile's output reports, or note that it reports a kill."""
        run = self.context.run
        status = _NINJA_STATUS.match(line)
        if status:
            done, total, percent = status.groups()
            if percent:
                run.has_compiled = True
                share = float(percent) / 100
            else:
                share = self._workload.record_finished_file(line.rpartition(" ")[2])
            run.show(self.name, int(done), int(total), share)
        elif shim.NOTICE in line:
            self.say(line.partition(shim.NOTICE)[2])
            # The last count was of another phase.
            run.show(self.name)
        elif any(sign in line for sign in data.compiling().killed):
            self._saw_a_kill = True
