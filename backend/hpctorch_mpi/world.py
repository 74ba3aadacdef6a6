"""What all groups of a process share: MPI itself, the thread that watches over the job, and the way the job ends."""

from __future__ import annotations

import array
import collections
import itertools
import math
import os
import sys
import threading
import time
from typing import NoReturn, Protocol

from mpi4py import MPI

from hpctorch_mpi.departures import Departures
from hpctorch_mpi.exits import ExitWatcher
from hpctorch_mpi.progress import Progress

# How often the monitor looks at pending messages, and at everything else.
BUSY_TICK_SECONDS = 0.002
IDLE_TICK_SECONDS = 0.25
# After an uncaught exception, the program's exit handlers and other threads get this long before the job is aborted.
FAILURE_GRACE_SECONDS = 5.0
# A rank that exits with a failure waits this long for ranks that may never notice, and then aborts the job.
PATIENCE_AFTER_FAILURE_SECONDS = 10.0
# An abort makes srun drop the output that is still on its way, which would include the traceback.
OUTPUT_SECONDS = 1.0


class Member(Protocol):
    """What the world needs to know of a group."""

    def close(self) -> None:
        """Start no more operations, and free the group once those that were started have ended."""

    def describe_blockage(self) -> str | None:
        """Say which call has been blocked in MPI for longer than its timeout, if any has."""


class World:
    """This process's part in the MPI job. It uses duplicates of COMM_WORLD, which stays the user's."""

    def __init__(self) -> None:
        # mpi4py finalises only an MPI that it started itself.
        self._must_finalize = not MPI.Is_initialized()
        if self._must_finalize:
            MPI.Init_thread(MPI.THREAD_MULTIPLE)
        self.size = MPI.COMM_WORLD.Get_size()
        self.rank = MPI.COMM_WORLD.Get_rank()
        self.control = MPI.COMM_WORLD.Dup()
        self.control.Set_errhandler(MPI.ERRORS_RETURN)
        self.payloads = self.control.Dup()
        self.largest_tag: int = MPI.COMM_WORLD.Get_attr(MPI.TAG_UB) or 32767
        self.payload_numbers = itertools.count()
        # How often each set of ranks has met to make a group, by the hash of those ranks.
        self.meetings: collections.Counter[int] = collections.Counter()
        self._thread_level = self._agree_on_thread_level()
        self.progress = Progress(is_threaded=self._thread_level == MPI.THREAD_MULTIPLE)
        self.departures = Departures(self.control, self.progress)
        # The groups that may still call MPI, apart from their farewells.
        self.groups: set[Member] = set()
        # MPI may still write to the buffers of a request that timed out, so these are never freed.
        self._abandoned: dict[int, object] = {}
        # Whether Gloo or NCCL connects this rank too. Nobody can tell whether another rank waits for it there.
        self.has_other_backends = False
        # Why this process can no longer use MPI.
        self.refusal: str | None = None
        self._exit = ExitWatcher()
        self._monitor = threading.Thread(target=self._watch, name="hpctorch-mpi monitor", daemon=True)
        self._is_watching = self.progress.is_threaded
        if self._is_watching:
            self._monitor.start()
        self._watch_for_exit()

    def check_caller(self) -> None:
        """Raise if the calling process or thread must not use MPI."""
        if self.refusal:
            raise RuntimeError(f"The MPI backend cannot be used {self.refusal}.")
        if self._thread_level < MPI.THREAD_SERIALIZED and not MPI.Is_thread_main():
            raise RuntimeError(
                "The MPI backend cannot be used from this thread, because MPI was started for one thread only. "
                "Start it with MPI_THREAD_MULTIPLE, which is mpi4py's default."
            )

    def note_failure(self, buffers: object) -> None:
        """Keep for ever whatever holds the buffers of a failed operation, since MPI may still use them."""
        self._abandoned[id(buffers)] = buffers

    def leave(self) -> None:
        """End this rank's part in the job: abort the job if the program failed, and otherwise wait for the others."""
        if self.refusal:
            return
        self.refusal = "after the program has begun to exit, or after MPI has been finalised"
        if self._exit.raised_at < math.inf and self.size > 1:
            self._abort_for_exception()
        try:
            with self.progress.turn:
                self._wait_for_other_ranks()
        except KeyboardInterrupt:
            self.abort("it was interrupted while it waited for the other ranks to exit")
        self._is_watching = False
        self.progress.has_tasks.set()
        if self._monitor.is_alive():
            self._monitor.join()
        self.progress.stop()

    def finalize(self) -> None:
        """Finalise MPI, unless mpi4py or the user's program is responsible for that."""
        if self._must_finalize and not MPI.Is_finalized():
            MPI.Finalize()

    def abort(self, reason: str, status: int = 1) -> NoReturn:
        """End every rank of the job."""
        try:
            sys.stdout.flush()
            sys.stderr.write(f"Rank {self.rank} aborts the MPI job, because {reason}.\n")
            sys.stderr.flush()
            time.sleep(OUTPUT_SECONDS)
        finally:
            MPI.COMM_WORLD.Abort(status)

    def _agree_on_thread_level(self) -> int:
        """Find the lowest level of all ranks, since they must all use the same kind of MPI call."""
        level = array.array("i", [MPI.Query_thread()])
        self.control.Allreduce(MPI.IN_PLACE, level, MPI.MIN)
        return level[0]

    def _watch_for_exit(self) -> None:
        """Notice a fork, and a call of MPI_Finalize by the user's program."""

        def note_fork() -> None:
            self.refusal = "in a forked process, such as a worker of a DataLoader"
            self._must_finalize = False

        os.register_at_fork(after_in_child=note_fork)
        # MPI_Finalize begins by deleting the attributes of COMM_SELF.
        key = MPI.Comm.Create_keyval(delete_fn=lambda comm, key, value: self.leave())
        MPI.COMM_SELF.Set_attr(key, True)

    def _abort_for_exception(self) -> NoReturn:
        """Abort the job, and give the program's uncaught exception as the reason."""
        self.abort("its program raised an exception")

    def _watch(self) -> None:
        """Keep messages moving while the program computes, and abort a job that cannot end by itself."""
        while self._is_watching:
            if self.progress.has_tasks.wait(IDLE_TICK_SECONDS):
                time.sleep(BUSY_TICK_SECONDS)
                self.progress.advance()
                self.progress.note_if_idle()
            if time.monotonic() - self._exit.raised_at > FAILURE_GRACE_SECONDS and self.size > 1:
                self._abort_for_exception()
            for group in list(self.groups):
                blockage = group.describe_blockage()
                if blockage:
                    self.abort(blockage)

    def _wait_for_other_ranks(self) -> None:
        """Finish what was started, and answer those who wait for this rank, until every rank is leaving."""
        patience = math.inf
        if self._exit.status and (self._abandoned or self.has_other_backends):
            patience = PATIENCE_AFTER_FAILURE_SECONDS
        for group in list(self.groups):
            group.close()
        barrier: list[MPI.Request] = []

        def have_all_left() -> bool:
            """Answer other ranks, enter the exit barrier once this rank is done, and tell whether all have."""
            self.departures.answer_questions()
            if not barrier and not self.groups and self.departures.are_all_answered():
                barrier.append(self.control.Ibarrier())
            return bool(barrier) and barrier[0].Test()

        if not self.progress.wait_until(have_all_left, patience):
            self.abort(f"it exits with status {self._exit.status}, and other ranks do not follow", self._exit.status)
        self.progress.wait_until(self._are_tasks_done, timeout=0.1)

    def _are_tasks_done(self) -> bool:
        """Advance the pending operations once, and tell whether none is left."""
        self.progress.advance()
        self.progress.note_if_idle()
        return not self.progress.has_tasks.is_set()
