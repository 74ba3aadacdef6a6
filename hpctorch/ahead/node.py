"""One node's part: it takes files from the board for as long as there are any."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterator, Mapping
from concurrent.futures import FIRST_COMPLETED, Future, ThreadPoolExecutor, wait
from pathlib import Path

from hpctorch.ahead import jobs, schedule
from hpctorch.ahead.board import NOTICE, Board, Work
from hpctorch.ahead.costs import Cost
from hpctorch.ahead.schedule import Job, Queue
from hpctorch.host import files
from hpctorch.host.allowance import allowance
from hpctorch.host.executor import Executor
from hpctorch.text import size

FAILED = "failed"


class Node:
    def __init__(self, board: Board, executor: Executor, say: Callable[[str], None]) -> None:
        self.board = board
        self.work: Work = board.read("work")
        self.executor = executor
        self.say = say
        granted = allowance(executor.env)
        self.slots, self.memory = schedule.room(self.work.settings.most_jobs or granted.cpus, granted.memory)

    def uncached(self) -> list[int]:
        with self._pool() as pool:
            found = pool.map(lambda each: jobs.is_cached(self.executor, self.work.folder, each), self.work.commands)
            return [file for file, is_cached in enumerate(found) if not is_cached]

    def compile(self, on_result: Callable[[int, jobs.Result], None]) -> None:
        expected: Mapping[int, Cost] = self.board.read("agenda")
        done, queue = self.board.numbers("results"), Queue(self.slots, self.memory)
        queue.add(*(Job(file, *cost) for file, cost in expected.items() if file not in done))
        running: dict[Future[jobs.Result], Job] = {}
        with self._pool() as pool:
            while True:
                while not self.board.read(FAILED) and (job := queue.take()):
                    if job.kills or self.board.claim(f"compiling/{job.name}"):
                        command = self.work.commands[job.name]
                        running[pool.submit(jobs.run, self.executor, self.work.folder, command)] = job
                    else:
                        queue.running.remove(job)
                if not running:
                    return
                for future in wait(running, return_when=FIRST_COMPLETED).done:
                    self._finish(queue, running.pop(future), future.result(), on_result)

    def _finish(
        self, queue: Queue, job: Job, result: jobs.Result, on_result: Callable[[int, jobs.Result], None]
    ) -> None:
        queue.running.remove(job)
        if result.was_killed and queue.retry(job, result.peak_memory):
            source = self.work.commands[job.name].source
            self.say(f"{NOTICE}the compiler of {source} was killed; trying again with {size(job.memory)} set aside")
            return
        self.board.post(f"results/{job.name}", result)
        if result.code:
            self.board.post(FAILED, [job.name])
        on_result(job.name, result)

    @contextlib.contextmanager
    def _pool(self) -> Iterator[ThreadPoolExecutor]:
        tmp = Path(self.executor.env.get("TMPDIR", "/tmp"))
        is_new = not tmp.is_dir()  # the step made it on its own node
        os.makedirs(tmp, 0o700, exist_ok=True)
        try:
            with ThreadPoolExecutor(self.slots) as pool:
                yield pool
        finally:
            if is_new:
                files.remove(tmp)
