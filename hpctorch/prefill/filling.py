"""From Ninja's list of stale files to a ccache that holds them all.

Every node runs the same generated Ninja files, longest file first, and skips a file that another node has claimed.
"""

import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Sequence
from pathlib import Path

from hpctorch import data
from hpctorch.prefill import commands, pools
from hpctorch.prefill.commands import Command
from hpctorch.prefill.shim import NOTICE, Settings
from hpctorch.slurm import client
from hpctorch.system import files
from hpctorch.system.executor import Executor

# How long a silent node is waited for, beyond three times the longest file.
PATIENCE_SECONDS = 600

# Takes a file's number and its command. mkdir is atomic on every cluster file system.
# A compile error stops all nodes. A killed compiler does not: its file is left to the real Ninja.
_FILE_SCRIPT = """\
[ ! -e {shared}/failed ] && mkdir {shared}/claimed/$1 2>/dev/null || exit 0
work=$PWD/$1
if (cd {build} && export CCACHE_STATSLOG="$work.stats" && eval "$2") >"$work.log" 2>&1; then
  ! grep -qsx cache_miss "$work.stats" || echo compiled $1
elif [ $? -lt 128 ] && ! grep -qFf {shared}/killed "$work.log"; then
  echo $1 >{shared}/failed
fi
rm -f "$work".*
"""
_NODE_SCRIPT = """\
made=
[ -d "${{TMPDIR:=/tmp}}" ] || {{ mkdir -p -m 700 "$TMPDIR" && made=$TMPDIR; }}
own=$(mktemp -d) && cd "$own" || exit
trap 'rm -rf "$own"; [ -z "$made" ] || rmdir "$made"' EXIT
for round in {shared}/*.ninja; do NINJA_STATUS= {ninja} -k 0 -j {jobs} -f "$round"; done
"""


class Prefill:
    """Compiles the stale files of one Ninja build into ccache."""

    def __init__(self, settings: Settings, executor: Executor, build: Path, say: Callable[[str], object]) -> None:
        self.settings = settings
        self.executor = executor.with_env({"PWD": str(build)})
        self.build = build
        self.say = say

    def run(self, arguments: Sequence[str]) -> bool:
        """Fill ccache with what Ninja would compile for these arguments. Return False if Ninja itself has failed."""
        stale = self._list_stale_commands(arguments)
        prerequisites = self._list_prerequisites(stale)
        if prerequisites:
            if not self._build_with_ninja(prerequisites):
                return False
            stale = self._list_stale_commands(arguments)
        if not stale:
            return True
        longest_first = sorted(stale, key=lambda command: -command.cost.seconds)
        failed_outputs = self._compile_on_all_nodes(longest_first)
        if not failed_outputs:
            return True
        # Ninja has the last word on a failure, and reports the failure in its usual way.
        return self._build_with_ninja(failed_outputs)

    def _build_with_ninja(self, targets: Sequence[str]) -> bool:
        """Let the real Ninja build the targets, and tell whether that succeeded."""
        jobs = self.executor.env.get("MAX_JOBS", "1")
        process = self.executor.start([self.settings.ninja, "-j", jobs, *targets], self.build)
        return process.wait() == 0

    def _query_ninja(self, *arguments: str) -> str:
        quiet_executor = self.executor.with_env({"NINJA_STATUS": ""})
        return quiet_executor.capture(self.settings.ninja, *arguments, cwd=self.build, timeout=None).out

    def _list_stale_commands(self, arguments: Sequence[str]) -> list[Command]:
        """List the compile commands that a dry run of Ninja shows."""
        # A dry run of build.ninja itself would stop at the rule that regenerates that file.
        wrapper = Path(self.settings.scratch, "dry-run.ninja")
        wrapper.write_text("include build.ninja\n")
        stale = []
        for line in self._query_ninja("-f", str(wrapper), "-n", "-v", *arguments).split("\n"):
            command = commands.parse(line, self.settings.cached_compilers)
            if command:
                stale.append(command)
        return stale

    def _list_prerequisites(self, stale: Sequence[Command]) -> list[str]:
        """List the Ninja targets for all that must exist before the stale files compile, such as generated headers."""
        cmake_targets = set()
        for command in stale:
            match = re.search(r"CMakeFiles/([^/]+)\.dir/", command.output)
            if match:
                cmake_targets.add(match[1])
        if not cmake_targets:
            return []
        listing = self._query_ninja("-t", "targets", "all")
        pairs = re.findall(r"^(cmake_object_order_depends_target_(\S+)): ", listing, re.MULTILINE)
        return [ninja_target for ninja_target, cmake_target in pairs if cmake_target in cmake_targets]

    def _compile_on_all_nodes(self, stale: Sequence[Command]) -> list[str]:
        """Run the commands, which come longest first. Return the output of a file that does not compile, if any."""
        self.say(f"{NOTICE}compiling {len(stale)} files into ccache")
        with tempfile.TemporaryDirectory(dir=self.settings.scratch) as folder:
            shared = Path(folder)
            self._write_ninja_files(stale, shared)
            self._write_scripts(shared)
            node_command = ["sh", str(shared / "node.sh")]
            # Each node gets a separate job step, so that losing one node does not end the others.
            job_steps = []
            for node in self.settings.other_nodes:
                job_steps.append(self.executor.start([*client.make_node_prefix(node), *node_command], "/"))
            with self.executor.start(node_command, "/", piped=True) as local_process:
                self._report_progress(stale, local_process)
            _wait_or_terminate(job_steps, PATIENCE_SECONDS + 3 * stale[0].cost.seconds)
            failed_indexes = files.read_text_or_empty(shared / "failed").split()
            return [stale[int(index)].output for index in failed_indexes]

    def _write_ninja_files(self, stale: Sequence[Command], shared: Path) -> None:
        """Write a Ninja file for each round, with pools that keep the compilers within a node's memory."""
        seconds_by_size: dict[float, list[float]] = {}
        for command in stale:
            seconds_by_size.setdefault(command.cost.memory, []).append(command.cost.seconds)
        usable_gigabytes = self.settings.memory / 2**30 - data.compiling().overhead
        for number, depths in enumerate(pools.plan_rounds(seconds_by_size, self.settings.jobs, usable_gigabytes)):
            files.write_text(shared / f"{number}.ninja", _render_ninja_file(stale, depths, shared), files.PRIVATE)

    def _write_scripts(self, shared: Path) -> None:
        """Write the script for a node and the script for a file, and create what the two scripts expect."""
        file_script = _FILE_SCRIPT.format(shared=shared, build=shlex.quote(str(self.build)))
        node_script = _NODE_SCRIPT.format(
            shared=shared, ninja=shlex.quote(self.settings.ninja), jobs=self.settings.jobs
        )
        files.write_text(shared / "file.sh", file_script)
        files.write_text(shared / "node.sh", node_script)
        files.write_text(shared / "killed", "\n".join(data.compiling().killed))
        (shared / "claimed").mkdir()

    def _report_progress(self, stale: Sequence[Command], ninja: "subprocess.Popen[bytes]") -> None:
        """Report each file that this node compiles, until this node's Ninja ends.

        This node also passes over the files that other nodes have claimed, so its count stands for all nodes.
        """
        total_seconds = sum(command.cost.seconds for command in stale)
        done_seconds = 0.0
        done_count = 0
        for line in ninja.stdout or ():
            event, _, index = os.fsdecode(line).strip().partition(" ")
            if event == "finished":
                done_count += 1
                done_seconds += stale[int(index)].cost.seconds
            elif event == "compiled":  # and not a cache hit
                self.say(f"[{done_count}/{len(stale)}] {done_seconds / total_seconds:.2%} {stale[int(index)].source}")


def _render_ninja_file(stale: Sequence[Command], depths: pools.Depths, shared: Path) -> str:
    """Render one round's Ninja file. Each target is a command's index in `stale`."""
    lines = [f"rule compile\n command = sh {shared}/file.sh $out $line\n description = finished $out"]
    for size, depth in depths.items():
        lines.append(f"pool gb{size}\n depth = {depth}")
    for index, command in enumerate(stale):
        if command.cost.memory in depths:
            escaped_line = shlex.quote(command.redirected).replace("$", "$$")
            lines.append(f"build {index}: compile\n pool = gb{command.cost.memory}\n line = {escaped_line}")
    return "\n".join([*lines, ""])


def _wait_or_terminate(processes: "Sequence[subprocess.Popen[bytes]]", seconds: float) -> None:
    """Wait for the processes, and terminate those that are still running after `seconds` in all."""
    deadline = time.monotonic() + seconds
    for process in processes:
        try:
            process.wait(max(0, deadline - time.monotonic()))
        except subprocess.TimeoutExpired:
            process.terminate()
