"""From Ninja's list of stale files to a ccache that holds them all."""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from pathlib import Path

from hpctorch.ahead import commands, costs, jobs
from hpctorch.ahead.board import NOTICE, Board, Settings, Work
from hpctorch.ahead.commands import Command
from hpctorch.ahead.costs import Cost
from hpctorch.ahead.node import FAILED, Node
from hpctorch.host import files, slurm
from hpctorch.host.executor import Executor
from hpctorch.text import duration

# How long a silent node is waited for, beyond three times the longest file so far.
PATIENCE = 600


class Engine:
    def __init__(self, settings: Settings, executor: Executor, folder: Path, say: Callable[[str], None]) -> None:
        self.settings = settings
        self.executor = executor
        self.folder = folder
        self.say = say

    def run(self, arguments: Sequence[str]) -> bool:
        """With the arguments that Ninja was given. False if Ninja itself has failed."""
        stale = self.stale(arguments)
        ninja = [self.settings.ninja, "-j", self.executor.env.get("MAX_JOBS", "1")]
        if first := self._generators(stale):
            if self.executor.start([*ninja, *first], self.folder).wait():
                return False
            stale = self.stale(arguments)
        failed = self.compile(stale) if stale else None
        # Ninja has the last word on a failure, and reports it in its usual way.
        return not failed or not self.executor.start([*ninja, failed.output], self.folder).wait()

    def stale(self, arguments: Sequence[str]) -> list[Command]:
        # Under its own name, a dry run would stop at the rule that regenerates the manifest.
        wrapper = Path(self.settings.scratch, "dry-run.ninja")
        wrapper.write_text("include build.ninja\n")
        words = shlex.join([self.settings.ninja, "-f", str(wrapper), "-n", "-v", *arguments])
        listing = os.fsdecode(self.executor.measure(f"NINJA_STATUS= {words}", self.folder).output)
        return list(
            filter(None, (commands.parse(line, self.settings.cached_compilers) for line in listing.split("\n")))
        )

    def _generators(self, stale: Sequence[Command]) -> list[str]:
        """CMake's names for all that must be there before these files compile, such as generated headers."""
        owners = {found[1] for command in stale if (found := re.search(r"CMakeFiles/([^/]+)\.dir/", command.output))}
        if not owners:
            return []
        listing = self.executor.measure(f"{shlex.quote(self.settings.ninja)} -t targets all", self.folder).output
        targets = re.findall(r"^(cmake_object_order_depends_target_(\S+)): ", os.fsdecode(listing), re.MULTILINE)
        return [target for target, owner in targets if owner in owners]

    def compile(self, stale: Sequence[Command]) -> Command | None:
        """Returns the command that failed, if one did."""
        with tempfile.TemporaryDirectory(prefix="ahead-", dir=self.settings.scratch) as folder:
            board = Board(Path(folder))
            board.post("work", Work(self.settings, self.folder, stale))
            node = Node(board, self.executor, self.say)
            self.say(f"{NOTICE}looking up {len(stale)} files in ccache")
            measured = files.read_record(Path(self.settings.costs)).get("files", {})
            expected = {file: costs.expected(stale[file], measured) for file in node.uncached()}
            self._report(stale, expected, self._work_through(board, node, expected) if expected else {})
            return next((stale[file] for file in board.read(FAILED) or ()), None)

    def _work_through(self, board: Board, node: Node, expected: Mapping[int, Cost]) -> dict[int, jobs.Result]:
        results: dict[int, jobs.Result] = {}
        whole = sum(cost.seconds for cost in expected.values()) or 1

        def note(file: int, result: jobs.Result) -> None:
            results[file] = result
            share = sum(expected[each].seconds for each in results) / whole
            self.say(f"[{len(results)}/{len(expected)}] {share:.2%} {node.work.commands[file].source}")

        def catch_up(*_: object) -> None:
            for file in board.numbers("results") - set(results):
                note(file, board.read(f"results/{file}"))

        board.post("agenda", expected)
        # A step for each node, so that losing one does not end the others.
        steps = [
            self.executor.start([*slurm.step_on(name), *self.settings.start, "compile", board.folder], "/")
            for name in self.settings.helpers
        ]
        node.compile(catch_up if steps else note)
        deadline = time.monotonic() + PATIENCE + 3 * max((result.seconds for result in results.values()), default=0)
        for step in steps:
            try:
                step.wait(max(0, deadline - time.monotonic()))
            except subprocess.TimeoutExpired:
                step.terminate()
        catch_up()
        if len(results) < len(expected) and not board.read(FAILED):
            self.say(f"{NOTICE}compiling here what another node left unfinished")
            files.remove(board.folder / "compiling")
            node.compile(note)
        return results

    def _report(
        self, stale: Sequence[Command], expected: Mapping[int, Cost], results: Mapping[int, jobs.Result]
    ) -> None:
        done = {file: result for file, result in results.items() if not result.code and not result.was_cached}
        cached = len(stale) - len(expected) + sum(result.was_cached for result in results.values())
        if done:
            path = Path(self.settings.costs)
            measured = {stale[file].source: (round(each.seconds, 2), each.peak_memory) for file, each in done.items()}
            with files.locked(path):
                files.write_record(path, {"files": {**files.read_record(path).get("files", {}), **measured}})
        self.say(
            f"{NOTICE}{cached} of {len(stale)} files were in ccache; {len(done)} took"
            f" {duration(sum(result.seconds for result in done.values()))} of CPU time"
        )
