"""Waits without blocking in MPI, so that timeouts and Ctrl-C work, and keeps messages moving meanwhile."""

from __future__ import annotations

import collections
import contextlib
import threading
import time
from typing import Callable, Protocol

# A wait polls without a pause for this long. After that it sleeps, for a small part of the time that it has waited.
SPIN_SECONDS = 0.001
SLEEP_FRACTION = 1 / 32
LONGEST_SLEEP_SECONDS = 0.001


class Task(Protocol):
    """Something that must go on although no thread may be waiting for it, such as an irecv."""

    def advance(self) -> bool:
        """Take the next step if it is ready, and tell whether the task has ended. The caller holds the lock."""

    def finish(self) -> None:
        """Tell those who wait for the task that it has ended."""


class Progress:
    """The tasks of this process."""

    def __init__(self, is_threaded: bool) -> None:
        self.is_threaded = is_threaded
        self.lock = threading.Condition()
        self.has_tasks = threading.Event()
        self._tasks: dict[Task, None] = {}
        self._ended: collections.deque[Task] = collections.deque()
        self._sleepers: set[int] = set()
        self._is_stopped = False
        # Without MPI_THREAD_MULTIPLE, a thread holds the lock for as long as it is in the backend and not asleep.
        self.turn: contextlib.AbstractContextManager[object] = self.lock
        if is_threaded:
            self.turn = contextlib.nullcontext()

    def add(self, task: Task) -> None:
        """Keep a task, and all its buffers, until it has ended."""
        with self.lock:
            self._tasks[task] = None
            if not self.has_tasks.is_set():
                self.has_tasks.set()

    def advance(self) -> None:
        """Advance every task once."""
        with self.lock:
            for task in list(self._tasks):
                if task.advance():
                    del self._tasks[task]
                    self._ended.append(task)
        # Callbacks run outside the lock. One that waits for another ended task finishes that task through this queue.
        while self._ended:
            try:
                task = self._ended.popleft()
            except IndexError:
                return
            task.finish()

    def note_if_idle(self) -> None:
        """Clear `has_tasks` if no task is left."""
        with self.lock:
            if not self._tasks:
                self.has_tasks.clear()

    def wait_until(self, is_done: Callable[[], bool], timeout: float) -> bool:
        """Poll until a condition holds. Return False if the time is up first."""
        if is_done():
            return True
        start = time.monotonic()
        spin = min(timeout, SPIN_SECONDS)
        while time.monotonic() - start < spin:
            if is_done():
                return True
        if timeout <= SPIN_SECONDS:
            return False
        self._sleepers.add(threading.get_ident())
        try:
            while not is_done():
                waited = time.monotonic() - start
                if waited > timeout:
                    return False
                self.advance()
                self._sleep(min(waited * SLEEP_FRACTION, LONGEST_SLEEP_SECONDS))
        finally:
            self._sleepers.discard(threading.get_ident())
        return True

    def stop(self) -> None:
        """Put the daemon threads that still wait to sleep for ever, before MPI and Python end.

        A thread that wakes inside one of torch's calls while Python exits aborts the process.
        """
        self.lock.acquire()
        self._is_stopped = True
        deadline = time.monotonic() + 1
        while self._sleepers and time.monotonic() < deadline:
            self.lock.wait(LONGEST_SLEEP_SECONDS)

    def _sleep(self, seconds: float) -> None:
        """Sleep, and let other threads use MPI meanwhile."""
        with self.lock:
            self.lock.wait(seconds)
            while self._is_stopped:
                self._sleepers.discard(threading.get_ident())
                self.lock.wait()
