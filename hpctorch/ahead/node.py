"""One node's part: it takes files from the board for as long as there are any."""

from __future__ import annotations

import contextlib
import gc
import multiprocessing
import os
import shutil
import tempfile
from collections.abc import Callable, Iterator, Mapping, Sequence
from concurrent.futures import FIRST_COMPLETED, Future, ProcessPoolExecutor, wait
from dataclasses import dataclass
from pathlib import Path

from hpctorch.ahead import jobs, schedule
from hpctorch.ahead.board import NOTICE, Board, Work
from hpctorch.ahead.costs import Cost
from hpctorch.ahead.schedule import Job, Queue
from hpctorch.ahead.sets import FileSet
from hpctorch.data import table
from hpctorch.host import files
from hpctorch.host.allowance import allowance
from hpctorch.host.executor import Executor
from hpctorch.text import size

FAILED = "failed"

_worker: jobs.Worker  # set before the pool forks


@dataclass(frozen=True)
class Agenda:
    costs: Mapping[int, Cost]  # of the files to compile
    sets: Sequence[FileSet]
    owners: Mapping[int, int]  # the node that should take each


class Node:
    def __init__(self, board: Board, executor: Executor, rank: int, say: Callable[[str], None]) -> None:
        self.board = board
        self.work: Work = board.read("work")
        self.executor = executor.with_env({"PATH": f"{executor.env['PATH']}:{board.folder}"})
        self.rank = rank
        self.say = say
        granted = allowance(executor.env)
        self.slots, self.memory = schedule.room(self.work.settings.most_jobs or granted.cpus, granted.memory)

    def scan(self) -> None:
        count = len(self.work.commands)
        start = count * self.rank // (len(self.work.settings.helpers) + 1)
        with self._pool(min(self.slots, count)) as (pool, _):
            list(pool.map(_scan, [*range(start, count), *range(start)]))

    def compile(self, on_result: Callable[[int, jobs.Result], None]) -> None:
        agenda: Agenda = self.board.read("agenda")
        with self._pool(min(self.slots, len(agenda.costs))) as (pool, tmp):
            _Shift(self, agenda, pool, tmp, on_result).run()

    @contextlib.contextmanager
    def _pool(self, workers: int) -> Iterator[tuple[ProcessPoolExecutor, Path]]:
        """Processes and not threads, since reading preprocessed text would make one core the limit."""
        global _worker
        parent = self.executor.env.get("TMPDIR", "/tmp")
        is_new = not os.path.isdir(parent)  # the step made it on its own node
        os.makedirs(parent, 0o700, exist_ok=True)
        tmp = Path(tempfile.mkdtemp(prefix="ahead-", dir=parent))
        _worker = jobs.Worker(self.work, self.board, self.executor, tmp)
        gc.set_threshold(100_000)  # the workers make many tuples and no cycles
        try:
            with ProcessPoolExecutor(workers, multiprocessing.get_context("fork")) as pool:
                yield pool, tmp
        finally:
            files.remove(Path(parent) if is_new else tmp)


def _scan(file: int) -> None:
    _worker.scan(file)


def _precompile(file: int, header: Path, includes: bytes) -> jobs.Result:
    return _worker.precompile(file, header, includes)


def _compile(file: int, header: Path | None) -> jobs.Result:
    return _worker.compile(file, header)


@dataclass(eq=False)
class _Header:
    """A set's precompiled header on this node. It is made for its first file and deleted after its last."""

    files: FileSet
    path: Path
    left: set[int]
    is_made: bool = False

    @property
    def disk(self) -> int:
        return int(self.files.size * table("compile")["precompiled"]["growth"])


class _Shift:
    def __init__(
        self,
        node: Node,
        agenda: Agenda,
        pool: ProcessPoolExecutor,
        tmp: Path,
        on_result: Callable[[int, jobs.Result], None],
    ) -> None:
        self.node, self.board, self.pool, self.on_result = node, node.board, pool, on_result
        limits = table("compile")["precompiled"]
        self.disk = shutil.disk_usage(tmp).free * limits["disk_share"]
        self.queue = Queue(node.slots, node.memory)
        self.running: dict[Future[jobs.Result], Job] = {}
        self.header_of: dict[int, _Header] = {}  # by file
        self.making: dict[Job, _Header] = {}
        self.on_disk: set[_Header] = set()
        done = self.board.numbers("results")
        todo = {
            file: Job(file, *cost, is_foreign=agenda.owners[file] != node.rank)
            for file, cost in agenda.costs.items()
            if file not in done
        }
        for number, chosen in enumerate(agenda.sets):
            header = _Header(chosen, tmp / f"set-{number}/precompiled.h", {*chosen.files} & {*todo})
            if header.left and header.disk <= self.disk:
                self.header_of.update(dict.fromkeys(header.left, header))
                first = min((todo[file] for file in header.left), key=lambda job: (job.is_foreign, -job.seconds))
                job = Job(first.name, first.seconds, int(limits["memory"] * 2**30), first.is_foreign)
                self.making[job] = header
        self.queue.add(*self.making, *todo.values())

    def run(self) -> None:
        while True:
            while not self.board.read(FAILED) and (job := self.queue.take(self._is_ready)):
                if future := self._make(job) if job in self.making else self._start(job):
                    self.running[future] = job
                else:
                    self.queue.running.remove(job)
            if not self.running:
                return
            for future in wait(self.running, return_when=FIRST_COMPLETED).done:
                self._finish(self.running.pop(future), future.result())

    def _is_ready(self, job: Job) -> bool:
        if job in self.making:
            is_room = sum(header.disk for header in self.on_disk) + self.making[job].disk <= self.disk
            return is_room and len(self.on_disk) <= self.queue.slots
        return job.name not in self.header_of or self.header_of[job.name].is_made

    def _make(self, job: Job) -> Future[jobs.Result] | None:
        header = self.making[job]
        if len(header.left - self.board.numbers("compiling")) <= table("compile")["precompiled"]["cost"]:
            self._drop(header)  # other nodes have taken its files
            return None
        self.on_disk.add(header)
        return self.pool.submit(_precompile, job.name, header.path, header.files.includes)

    def _start(self, job: Job) -> Future[jobs.Result] | None:
        if not job.kills and not self.board.claim(f"compiling/{job.name}"):
            self._release(job.name)
            return None
        header = self.header_of.get(job.name)
        return self.pool.submit(_compile, job.name, header.path if header else None)

    def _finish(self, job: Job, result: jobs.Result) -> None:
        self.queue.running.remove(job)
        source = self.node.work.commands[job.name].source
        if job in self.making:
            header = self.making[job]
            header.is_made = not result.code
            outcome = "could not precompile" if result.code else f"precompiled in {result.seconds:.0f} s"
            self.node.say(f"{outcome} the common headers of {source} and {len(header.left) - 1} more")
            if result.code:
                self._drop(header)
        elif result.was_killed and self.queue.retry(job, result.peak_memory):
            self.node.say(
                f"{NOTICE}the compiler of {source} was killed; trying again with {size(job.memory)} set aside"
            )
        else:
            self.board.post(f"results/{job.name}", result)
            if result.code:
                self.board.post(FAILED, [job.name])
            self._release(job.name)
            self.on_result(job.name, result)

    def _release(self, file: int) -> None:
        if header := self.header_of.pop(file, None):
            header.left.remove(file)
            if not header.left:
                self._drop(header)

    def _drop(self, header: _Header) -> None:
        for file in header.left:
            del self.header_of[file]
        self.on_disk.discard(header)
        files.remove(header.path.parent)
