"""The agent on each node. It lives as long as the job's command, so that it can clean up even after a `scancel`.

It reads one request on each line of its input, and prints each answer as JSON in short pieces.
"""

from __future__ import annotations

import contextlib
import json
import os
import queue
import signal
import subprocess
import threading
import time
from typing import Any

from . import places
from .crashes import forget_survived_crashes, report_crashes
from .folder import NodeFolder
from .processes import Rank, list_ancestors, list_ranks
from .sampling import sample_stacks

WARNINGS = (signal.SIGUSR1, signal.SIGUSR2)
STACK_REQUEST = signal.SIGURG  # a process ignores it by default, so it can be sent to a whole job
# Slurm sends SIGTERM to end a job. But a grace time begins with it too, and --signal may name any of these.
ENDINGS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGXCPU)
PIECE_LENGTH = 800  # srun mixes longer lines of several tasks
SAME_WARNING_SECONDS = 2
REMOVAL_SECONDS = 3


class Witnesses:
    """Two idle children that a warning kills. They show how far down Slurm has sent that warning.

    proctrack/cgroup signals only the tasks, proctrack/pgid their process groups, and proctrack/linuxproc every
    descendant. A rank must get the warning once, because a second one would interrupt its checkpoint.
    """

    def __init__(self) -> None:
        self._in_group = self._start(new_session=False)
        self._apart = self._start(new_session=True)

    def _start(self, *, new_session: bool) -> subprocess.Popen[bytes]:
        return subprocess.Popen("cat", stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=new_session)

    def has_reached(self, rank: Rank, number: int, ranks: list[Rank]) -> bool:
        """Tell whether Slurm's warning has reached a rank, or a program above it that handles the warning."""
        if not rank.is_in_step:
            return False
        ancestors = list_ancestors(rank.pid)
        if not ancestors or self._apart.poll() is not None:
            return True
        task = list(ancestors)[-1]
        if self._in_group.poll() is not None and os.getpgid(rank.pid) == os.getpgid(task):
            return True
        return ancestors[task].catches(number) and task not in [each.pid for each in ranks]

    def dismiss(self) -> None:
        for witness in (self._in_group, self._apart):
            witness.communicate()


class Agent:
    def __init__(self, kill_wait: float) -> None:
        self.kill_wait = kill_wait
        self.requests: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()
        self.folder = NodeFolder()
        self.witnesses = Witnesses()
        self.warned_at: dict[int, float] = {}
        self.output = threading.Lock()
        self.leave_by: float | None = None

    def answer(self, kind: str, content: object = None) -> None:
        text = json.dumps([kind, content]).encode().hex()
        pieces = [text[start : start + PIECE_LENGTH] for start in range(0, len(text), PIECE_LENGTH)]
        with self.output:
            for piece in [*pieces, "end"]:
                os.write(1, f"{places.ANSWER_MARK} {places.get_node_name()} {piece}\n".encode())

    def wait_for_ranks(self) -> None:
        """Leave the copy to ranks that save their work on SIGTERM, until shortly before Slurm kills this process."""
        self._prepare_to_leave()
        while not self._must_leave():
            time.sleep(0.1)

    def _prepare_to_leave(self) -> None:
        if self.leave_by is None:
            self.leave_by = time.monotonic() + self.kill_wait - REMOVAL_SECONDS

    def _must_leave(self) -> bool:
        if self.leave_by is None:
            return False
        return time.monotonic() >= self.leave_by or not list_ranks(self.folder.path)

    def _stay(self) -> None:
        """Go on after a signal that has not ended the job. That signal may have killed the witnesses."""
        self.leave_by = None
        self.witnesses.dismiss()
        self.witnesses = Witnesses()

    def pass_warning_on(self, number: int, *, is_from_slurm: bool) -> None:
        """Send a warning to each rank that does not have it yet."""
        self.answer("warned")
        time.sleep(0.2)  # Slurm signals one process after the other
        is_repeated = time.monotonic() < self.warned_at.get(number, 0) + SAME_WARNING_SECONDS
        self.warned_at[number] = time.monotonic()
        ranks = list_ranks(self.folder.path)
        for rank in ranks:
            with contextlib.suppress(ProcessLookupError):
                if not is_repeated and not (is_from_slurm and self.witnesses.has_reached(rank, number, ranks)):
                    os.kill(rank.pid, number)
        self.witnesses.dismiss()
        self.witnesses = Witnesses()
        forget_survived_crashes(self.folder.path, ranks)

    def _answer_with_stacks(self, seconds: float) -> None:
        self.answer("stacks", sample_stacks(self.folder.path, seconds))

    def read_requests(self) -> None:
        # Python cannot exit while a thread holds the lock of sys.stdin.
        for line in open(0, "rb", buffering=0):  # noqa: SIM115
            self.requests.put(json.loads(line))
        self.requests.put(["stop"])

    def serve(self) -> None:
        self.answer("started")
        while not self._must_leave():
            try:
                kind, *arguments = self.requests.get(timeout=None if self.leave_by is None else 0.1)
            except queue.Empty:
                continue
            if kind == "unpack":
                self.folder.unpack(*arguments)
            elif kind == "provide":
                self.answer("unpacked", self.folder.provide_copy(*arguments))
            elif kind == "warn":
                self.pass_warning_on(arguments[0], is_from_slurm=arguments[1])
            elif kind == "ask for stacks":
                self.answer("stacks wanted")
            elif kind == "sample":
                threading.Thread(target=self._answer_with_stacks, args=arguments, daemon=True).start()
            elif kind == "prepare to leave":
                self._prepare_to_leave()
                self.answer("leaving")
            elif kind == "stay":
                self._stay()
            elif kind == "report":
                self.answer("crashed", report_crashes(self.folder.path))
            else:
                return


def main(kill_wait: str) -> None:
    agent = Agent(float(kill_wait))
    for number in WARNINGS:
        signal.signal(number, lambda number, _: agent.requests.put(["warn", number, True]))
    signal.signal(STACK_REQUEST, lambda *_: agent.requests.put(["ask for stacks"]))
    for number in ENDINGS:
        signal.signal(number, lambda *_: agent.requests.put(["prepare to leave"]))
    threading.Thread(target=agent.read_requests, daemon=True).start()
    try:
        agent.folder.make()
        agent.serve()
    finally:
        agent.wait_for_ranks()
        agent.folder.remove()
