"""Finds out whether the rank that a message waits for has left the job.

A rank that has waited for a while asks its peer, once, to say when it leaves. A rank that leaves therefore sends only
to those who asked. Collectives need none of this: see `Communicator.say_farewell`.
"""

from __future__ import annotations

import time

from mpi4py import MPI

from hpctorch_mpi.progress import Progress

QUESTION_TAG = 0
ANSWER_TAG = 1
# What a rank sent before it left may still be on its way for this long.
GRACE_SECONDS = 2.0
NOTHING = (b"", MPI.BYTE)


class Departures:
    """What this rank has asked its peers, and what they have answered."""

    def __init__(self, comm: MPI.Intracomm, progress: Progress) -> None:
        self._comm = comm
        self._progress = progress
        self._questions: dict[int, list[MPI.Request]] = {}
        self._answered_at: dict[int, float] = {}

    def has_left(self, peer: int) -> bool:
        """Tell whether a rank has left, so that no message can come from it any more."""
        with self._progress.lock:
            if peer in self._answered_at:
                return time.monotonic() - self._answered_at[peer] > GRACE_SECONDS
            if peer not in self._questions:
                answer = self._comm.Irecv((bytearray(), MPI.BYTE), peer, ANSWER_TAG)
                self._questions[peer] = [answer, self._comm.Isend(NOTHING, peer, QUESTION_TAG)]
            self._collect_answer(peer)
            return False

    def are_all_answered(self) -> bool:
        """Tell whether every rank that was asked has left, so that no question is still on its way."""
        with self._progress.lock:
            for peer in list(self._questions):
                self._collect_answer(peer)
            return not self._questions

    def answer_questions(self) -> None:
        """Tell every rank that has asked so far that this one has left."""
        status = MPI.Status()
        while self._comm.Iprobe(MPI.ANY_SOURCE, QUESTION_TAG, status):
            self._comm.Recv((bytearray(), MPI.BYTE), status.Get_source(), QUESTION_TAG)
            self._comm.Send(NOTHING, status.Get_source(), ANSWER_TAG)

    def _collect_answer(self, peer: int) -> None:
        if MPI.Request.Testall(self._questions[peer]):
            del self._questions[peer]
            self._answered_at[peer] = time.monotonic()
