"""One process group on this rank. The C++ glue calls its methods."""

from __future__ import annotations

from collections.abc import Sequence
from typing import Any, Callable

from mpi4py import MPI
from torch import Tensor

from hpctorch_mpi import moves, reductions
from hpctorch_mpi.collective import Collective, check_rank, get_only
from hpctorch_mpi.communicator import Communicator
from hpctorch_mpi.messages import Message, Receive, Send
from hpctorch_mpi.runners import InlineRunner, ThreadedRunner
from hpctorch_mpi.work import Batch, Work

# By the name that torch's profiler shows. Each takes the communicator and c10d's arguments, and checks those.
COLLECTIVES: dict[str, Callable[..., Collective]] = {
    "mpi:all_gather": moves.plan_all_gather,
    "mpi:all_gather_coalesced": moves.plan_all_gather_coalesced,
    "mpi:all_gather_into_tensor": moves.plan_all_gather_into_tensor,
    "mpi:all_reduce": reductions.plan_all_reduce,
    "mpi:all_to_all": moves.plan_all_to_all,
    "mpi:all_to_all_single": moves.plan_all_to_all_single,
    "mpi:barrier": lambda communicator: Collective(),
    "mpi:broadcast": moves.Broadcast,
    "mpi:gather": moves.plan_gather,
    "mpi:gather_into_tensor": moves.plan_gather_into_tensor,
    "mpi:reduce": reductions.Reduce,
    "mpi:reduce_scatter": reductions.plan_reduce_scatter,
    "mpi:reduce_scatter_tensor": reductions.plan_reduce_scatter_tensor,
    "mpi:scatter": moves.Scatter,
}


class Group:
    """A communicator, the runner of its collectives, and its messages."""

    def __init__(self, communicator: Communicator, timeout: float) -> None:
        self.communicator = communicator
        self._world = communicator.world
        self._timeout = timeout
        self._is_closed = False
        self._batch: list[Work] | None = None
        self._runner = InlineRunner(communicator)
        if self._world.progress.is_threaded:
            self._runner = ThreadedRunner(communicator)
        self._world.groups.add(self)

    def start(self, name: str, is_async: bool, timeout: float, *arguments: Any) -> Work | None:
        """Start a collective. Return its handle, or None if it has ended. A negative timeout stands for the group's."""
        self._check_usable()
        if timeout <= 0:
            timeout = self._timeout
        collective = COLLECTIVES[name](self.communicator, *arguments)
        work = self._runner.run(collective, is_async, timeout)
        if work is not None and self._batch is not None:
            self._batch.append(work)
        return work

    def send(self, tensors: Sequence[Tensor], peer: int, tag: int) -> Work:
        """Start a message to a rank of this group."""
        self._check_usable()
        check_rank("send", peer, self.communicator.size)
        with self._world.progress.turn:
            return self._follow(Send(self.communicator, get_only(tensors), peer, tag, self._timeout))

    def receive(self, tensors: Sequence[Tensor], peer: int | None, tag: int) -> Work:
        """Start to receive a message from a rank of this group, or from any of them."""
        self._check_usable()
        if peer is not None:
            check_rank("recv", peer, self.communicator.size)
        with self._world.progress.turn:
            return self._follow(Receive(self.communicator, get_only(tensors), peer, tag, self._timeout))

    def start_batch(self) -> None:
        """Begin to collect the operations of a coalescing block. Each still starts when it is called."""
        self._batch = []

    def end_batch(self) -> Work | None:
        """Return one handle for the operations since `start_batch`, or None if they have all ended."""
        parts = self._batch
        self._batch = None
        if not parts:
            return None
        return Batch(parts, self.communicator.name)

    def set_timeout(self, timeout: float) -> None:
        """Change the timeout of later operations."""
        self._timeout = timeout

    def describe_blockage(self) -> str | None:
        """Say which call has been blocked in MPI for longer than its timeout, if any has."""
        return self.communicator.describe_blockage()

    def close(self) -> None:
        """Start no more operations, and free the group once those that were started have ended."""
        if not self._is_closed:
            self._is_closed = True
            self._runner.close(self._say_farewell)

    def _check_usable(self) -> None:
        self._world.check_caller()
        if self._is_closed:
            raise RuntimeError(f"The MPI backend cannot use {self.communicator.name}, because it has been destroyed.")

    def _follow(self, message: Message) -> Work:
        self._world.progress.add(message)
        if self._batch is not None:
            self._batch.append(message)
        return message

    def _say_farewell(self) -> None:
        # After a failure, the farewell could meet a call of another kind on a rank that is further on.
        if self.communicator.failure is None:
            with self._world.progress.turn:
                self._world.progress.add(Farewell(self.communicator))
        self._world.groups.discard(self)


class Farewell:
    """The last handshake of a group. No rank waits for it, and the communicator is freed when it has ended."""

    def __init__(self, communicator: Communicator) -> None:
        self._communicator = communicator
        self._request: MPI.Request = communicator.say_farewell()

    def advance(self) -> bool:
        """Free the communicator if every rank has answered, and tell whether that is so."""
        if not self._request.Test():
            return False
        self._communicator.comm.Free()
        return True

    def finish(self) -> None:
        """Do nothing, since nobody waits for a farewell."""
