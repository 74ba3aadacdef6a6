"""Decides which thread runs a group's collectives. They always run in the order in which they were called."""

from __future__ import annotations

import collections
import queue
import sys
import threading
from dataclasses import dataclass
from typing import Callable

from hpctorch_mpi.collective import Collective
from hpctorch_mpi.communicator import Communicator
from hpctorch_mpi.work import Work

# A caller waits this long for the other ranks. Then it hands the collective to the group's thread.
SYNC_PATIENCE_SECONDS = 0.001
ASYNC_PATIENCE_SECONDS = 0.0001
# Destroying a group waits this long for collectives that are still running. They go on in the background after that.
CLOSING_SECONDS = 5.0


class InlineRunner:
    """Runs each collective to its end on the caller's thread. This is all that an MPI without threads allows."""

    def __init__(self, communicator: Communicator) -> None:
        self._communicator = communicator
        self._turn = threading.Lock()
        self._turn_holder: int | None = None

    def run(self, collective: Collective, is_async: bool, timeout: float) -> Work | None:
        """Run or queue a collective. Return its handle, or None if it has ended."""
        self._refuse_nested_call()
        with self._turn, self._communicator.world.progress.turn:
            self._turn_holder = threading.get_ident()
            try:
                self._communicator.begin(collective, timeout)
                self._communicator.complete(collective)
            except BaseException as error:
                self._communicator.note_failure(error)
                raise
            finally:
                self._turn_holder = None
        return None

    def close(self, on_closed: Callable[[], None]) -> None:
        """Call a function after the last collective."""
        on_closed()

    def _refuse_nested_call(self) -> None:
        if self._turn_holder == threading.get_ident():
            raise RuntimeError(
                f"A collective was called in {self._communicator.name} from a signal handler, in the middle of "
                "another. Set a flag in the handler, and communicate from the training loop."
            )


@dataclass(eq=False)
class Job:
    """A collective in the queue of a group's thread."""

    collective: Collective
    timeout: float
    has_begun: bool
    work: Work


class ThreadedRunner(InlineRunner):
    """Runs collectives on a thread of the group's own, except those that the caller can end at once."""

    def __init__(self, communicator: Communicator) -> None:
        super().__init__(communicator)
        # A job stays here until its callbacks have run, so that no later collective overtakes one that they start.
        self._jobs: collections.deque[Job] = collections.deque()
        # Each item is None for one more job, or the function to call at the end.
        self._signals: queue.SimpleQueue[Callable[[], None] | None] = queue.SimpleQueue()
        self._worker: threading.Thread | None = None
        self._worker_lock = threading.Lock()
        self._first_failed: Work | None = None

    def run(self, collective: Collective, is_async: bool, timeout: float) -> Work | None:
        may_run_here = not is_async or not (collective.is_large or collective.is_on_gpu)
        if may_run_here and not self._jobs and self._turn.acquire(False):
            work = self._try_here(collective, is_async, timeout)
        elif threading.current_thread() is self._worker:
            # A completion callback, such as PowerSGD's, may wait for the collective that it starts.
            return super().run(collective, is_async, timeout)
        else:
            self._refuse_nested_call()
            work = self._queue(collective, timeout, has_begun=False)
        if work is None or is_async:
            return work
        work.wait(0)
        return None

    def close(self, on_closed: Callable[[], None]) -> None:
        if self._worker is None and not self._turn.locked():
            on_closed()
            return
        worker = self._start_worker()
        self._signals.put(on_closed)
        if worker is not threading.current_thread() and not self._communicator.world.refusal:
            worker.join(CLOSING_SECONDS)

    def _try_here(self, collective: Collective, is_async: bool, timeout: float) -> Work | None:
        """Run a collective if the other ranks are ready, and otherwise queue its rest. Then give up the turn."""
        communicator = self._communicator
        try:
            self._turn_holder = threading.get_ident()
            communicator.begin(collective, timeout)
            patience = SYNC_PATIENCE_SECONDS
            if is_async:
                patience = ASYNC_PATIENCE_SECONDS
            if not communicator.have_all_arrived(patience):
                return self._queue(collective, timeout, has_begun=True)
            communicator.complete(collective)
            return None
        except BaseException as error:
            communicator.note_failure(error)
            raise
        finally:
            self._turn_holder = None
            self._turn.release()

    def _queue(self, collective: Collective, timeout: float, has_begun: bool) -> Work:
        work = Work(collective.description, self._communicator.name)
        job = Job(collective, timeout, has_begun, work)
        self._start_worker()
        if has_begun:
            self._jobs.appendleft(job)
        else:
            self._jobs.append(job)
        self._signals.put(None)
        return work

    def _start_worker(self) -> threading.Thread:
        with self._worker_lock:
            if self._worker is None:
                name = f"hpctorch-mpi {self._communicator.name}"
                self._worker = threading.Thread(target=self._serve, name=name, daemon=True)
                self._worker.start()
            return self._worker

    def _serve(self) -> None:
        """Run jobs until the group is closed."""
        while True:
            on_closed = self._signals.get()
            if on_closed is None:
                self._run_next_job()
            elif self._wait_for_caller():
                self._signals.put(on_closed)
            else:
                break
        if self._first_failed and not self._first_failed.is_observed:
            sys.stderr.write(f"Warning: nothing waited for an operation that failed. {self._first_failed.error}\n")
        on_closed()

    def _wait_for_caller(self) -> bool:
        """Wait for a collective that is running on a caller's thread, and tell whether it has left a job behind."""
        with self._turn:
            return bool(self._jobs)

    def _run_next_job(self) -> None:
        with self._turn:
            job = self._jobs[0]
            try:
                if not job.has_begun:
                    self._communicator.begin(job.collective, job.timeout)
                self._communicator.complete(job.collective)
            except Exception as error:
                self._communicator.note_failure(error)
                job.work.error = error
                self._first_failed = self._first_failed or job.work
        try:
            job.work.finish()
        finally:
            self._jobs.remove(job)
