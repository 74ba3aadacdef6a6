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
PATIENCE = 600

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
    def __init__(self, settings: Settings, executor: Executor, build: Path, say: Callable[[str], object]) -> None:
        self.settings, self.build, self.say = settings, build, say
        self.executor = executor.with_env({"PWD": str(build)})

    def run(self, arguments: Sequence[str]) -> bool:
        """With the arguments that Ninja was given. False if Ninja itself has failed."""
        stale = self._stale(arguments)
        if first := self._generators(stale):
            if not self._ninja(*first):
                return False
            stale = self._stale(arguments)
        failed = self._fill(sorted(stale, key=lambda each: -each.cost.seconds)) if stale else []
        return not failed or self._ninja(*failed)  # it has the last word on a failure, and reports it in its usual way

    def _ninja(self, *targets: str) -> bool:
        jobs = self.executor.env.get("MAX_JOBS", "1")
        return not self.executor.start([self.settings.ninja, "-j", jobs, *targets], self.build).wait()

    def _ask_ninja(self, *arguments: str) -> str:
        quiet = self.executor.with_env({"NINJA_STATUS": ""})
        return quiet.capture(self.settings.ninja, *arguments, cwd=self.build, timeout=None).out

    def _stale(self, arguments: Sequence[str]) -> list[Command]:
        # Under its own name, a dry run would stop at the rule that regenerates the manifest.
        wrapper = Path(self.settings.scratch, "dry-run.ninja")
        wrapper.write_text("include build.ninja\n")
        lines = self._ask_ninja("-f", str(wrapper), "-n", "-v", *arguments).split("\n")
        return list(filter(None, (commands.parse(line, self.settings.cached_compilers) for line in lines)))

    def _generators(self, stale: Sequence[Command]) -> list[str]:
        """CMake's names for all that must be there before these files compile, such as generated headers."""
        owners = {found[1] for command in stale if (found := re.search(r"CMakeFiles/([^/]+)\.dir/", command.output))}
        listing = self._ask_ninja("-t", "targets", "all") if owners else ""
        targets = re.findall(r"^(cmake_object_order_depends_target_(\S+)): ", listing, re.MULTILINE)
        return [target for target, owner in targets if owner in owners]

    def _fill(self, stale: Sequence[Command]) -> list[str]:
        """Returns the output of a file that does not compile, if there is one."""
        self.say(f"{NOTICE}compiling {len(stale)} files into ccache")
        with tempfile.TemporaryDirectory(dir=self.settings.scratch) as shared:
            script = self._write_scripts(stale, Path(shared))
            # A job step for each node, so that losing one does not end the others.
            steps = [self.executor.start([*client.step_on(node), *script], "/") for node in self.settings.other_nodes]
            with self.executor.start(script, "/", piped=True) as here:
                self._report(stale, here)
            deadline = time.monotonic() + PATIENCE + 3 * stale[0].cost.seconds
            for step in steps:
                try:
                    step.wait(max(0, deadline - time.monotonic()))
                except subprocess.TimeoutExpired:
                    step.terminate()
            return [stale[int(number)].output for number in files.text_of(Path(shared, "failed")).split()]

    def _write_scripts(self, stale: Sequence[Command], shared: Path) -> list[str]:
        """Returns the command for a node."""
        settings, known = self.settings, data.compiling()
        seconds: dict[float, list[float]] = {}
        for command in stale:
            seconds.setdefault(command.cost.memory, []).append(command.cost.seconds)
        gigabytes = settings.memory / 2**30
        for number, depths in enumerate(pools.rounds(seconds, settings.jobs, gigabytes - known.overhead)):
            lines = [f"rule compile\n command = sh {shared}/file.sh $out $line\n description = finished $out"]
            lines += [f"pool gb{size}\n depth = {depth}" for size, depth in depths.items()]
            for index, command in enumerate(stale):
                if command.cost.memory in depths:
                    line = shlex.quote(command.redirected).replace("$", "$$")
                    lines.append(f"build {index}: compile\n pool = gb{command.cost.memory}\n line = {line}")
            files.write_text(shared / f"{number}.ninja", "\n".join([*lines, ""]), files.PRIVATE)
        names = {"shared": shared, "build": shlex.quote(str(self.build)), "ninja": shlex.quote(settings.ninja)}
        files.write_text(shared / "file.sh", _FILE_SCRIPT.format(**names))
        files.write_text(shared / "node.sh", _NODE_SCRIPT.format(**names, jobs=settings.jobs))
        files.write_text(shared / "killed", "\n".join(known.killed))
        (shared / "claimed").mkdir()
        return ["sh", str(shared / "node.sh")]

    def _report(self, stale: Sequence[Command], ninja: "subprocess.Popen[bytes]") -> None:
        """This node passes over the files that others have claimed, so its count stands for all."""
        count, done, whole = 0, 0.0, sum(command.cost.seconds for command in stale)
        for line in map(os.fsdecode, ninja.stdout or ()):
            event, _, number = line.strip().partition(" ")
            if event == "finished":
                count, done = count + 1, done + stale[int(number)].cost.seconds
            elif event == "compiled":  # and not a cache hit
                self.say(f"[{count}/{len(stale)}] {done / whole:.2%} {stale[int(number)].source}")
