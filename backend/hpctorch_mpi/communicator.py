"""Runs a group's collectives on its MPI communicator, one at a time.

Every collective begins with a handshake, a nonblocking sum of a few numbers, which is polled with the timeout. One of
the numbers is a hash of the collective's description, so ranks that disagree find out before any data moves. Because
the handshake always has the same size, it is a valid MPI call whatever the other ranks are doing.
"""

from __future__ import annotations

import array
import struct
import time
import zlib
from collections.abc import Sequence
from typing import Any, NoReturn

from mpi4py import MPI
from torch import Tensor

from hpctorch_mpi import staging
from hpctorch_mpi.collective import Collective
from hpctorch_mpi.errors import describe_timeout, make_error
from hpctorch_mpi.world import World

# The handshake's slots: the hash, three counts of ranks, and the collective's own values.
HASH, LEAVING, LARGE, GPU_BUFFERS, FIRST_VALUE = range(5)
MOST_VALUES = 8
HANDSHAKE = struct.Struct(f"{FIRST_VALUE + MOST_VALUES}d")
ZEROS = (0.0,) * MOST_VALUES
# The backend's own exchanges have this tag. The tags of the user's messages are moved up by one.
EXCHANGE_TAG = 0
DESCRIPTION_BYTES = 300
# One call may move a gigabyte, so a short timeout alone is no reason to abort the job.
SHORTEST_BLOCKAGE_SECONDS = 10.0


class Communicator:
    """An MPI communicator, and the state of the collective that is running on it."""

    def __init__(self, world: World, comm: MPI.Intracomm, world_ranks: Sequence[int], name: str) -> None:
        self.world = world
        self.comm = comm
        self.world_ranks = world_ranks
        self.name = name
        self.rank = comm.Get_rank()
        self.size = comm.Get_size()
        # Nonblocking collectives, which are all that can be used without threads, take no GPU memory in Open MPI.
        self.may_use_gpu = staging.is_gpu_aware() and world.progress.is_threaded
        # Whether any rank passes GPU memory to MPI in the running collective.
        self.has_gpu_buffers = False
        # After a failure the ranks may be out of step, and a later collective could combine the wrong tensors.
        self.failure: BaseException | None = None
        self.message_failure: BaseException | None = None
        self._handshake = bytearray(HANDSHAKE.size)
        self._handshake_message = (self._handshake, MPI.DOUBLE)
        self._request = MPI.Request()
        self._hash = 0
        self._description = ""
        self._timeout = 0.0
        self._is_blocking = False
        self._blocked_since: float | None = None
        # MPI has only the addresses of these, and must find them alive even after a timeout.
        self._collective: Collective | None = None
        self._buffers: list[object] = []

    def begin(self, collective: Collective, timeout: float) -> None:
        """Start a collective's handshake."""
        if self.failure is not None:
            problem = f"was not started, because an earlier operation of that group failed: {self.failure!r}"
            raise make_error(collective.description, self.name, problem)
        self._description = collective.description
        self._hash = zlib.crc32(collective.description.encode())
        self._timeout = timeout
        self._collective = collective
        if collective.is_on_gpu:
            collective.wait_for_inputs()
        values = collective.list_values()
        flags = (self._hash, 0, collective.is_large, collective.has_gpu_buffers)
        HANDSHAKE.pack_into(self._handshake, 0, *flags, *values, *ZEROS[len(values) :])
        self._request = self.comm.Iallreduce(MPI.IN_PLACE, self._handshake_message)

    def have_all_arrived(self, seconds: float) -> bool:
        """Wait for the handshake for a short time, and tell whether it has ended."""
        return self.world.progress.wait_until(self._request.Test, seconds)

    def complete(self, collective: Collective) -> None:
        """Wait for the handshake, check it, and run the collective."""
        if self._request:
            self._wait(self._request)
        totals = HANDSHAKE.unpack(self._handshake)
        if totals[LEAVING]:
            self.fail("cannot complete, because another rank has left the job or destroyed the group.")
        if totals[HASH] != self._hash * self.size:
            self._report_disagreement()
        self.has_gpu_buffers = totals[GPU_BUFFERS] > 0
        self._is_blocking = totals[LARGE] > 0 and self.world.progress.is_threaded
        if self._is_blocking:
            # A rank that timed out has still sent its part of the handshake, and would never join a blocking call.
            self._wait(self.comm.Ibarrier())
        collective.run(self, totals[FIRST_VALUE:])
        self._collective = None

    def note_failure(self, error: BaseException) -> None:
        """Refuse all later collectives, and keep the buffers that MPI may still be using."""
        if self.failure is None:
            self.failure = error
        self.world.note_failure(self)

    def fail(self, problem: str) -> NoReturn:
        """Raise the error of the running collective."""
        raise make_error(self._description, self.name, problem)

    def describe_blockage(self) -> str | None:
        """Say which call has been blocked in MPI for longer than its timeout. Such a call cannot be cancelled."""
        since = self._blocked_since
        if since is None or time.monotonic() - since < max(self._timeout, SHORTEST_BLOCKAGE_SECONDS):
            return None
        return f"MPI {self._description} in {self.name} timed out while its data was moving"

    def say_farewell(self) -> MPI.Request:
        """Start a last handshake. It meets the other ranks' farewells, or fails a collective that they wait in."""
        HANDSHAKE.pack_into(self._handshake, 0, 0, 1, 0, 0, *ZEROS)
        return self.comm.Iallreduce(MPI.IN_PLACE, self._handshake_message)

    def lend(self, flat: Tensor) -> MPI.buffer:
        """Return a flat tensor's memory, and keep the tensor alive until the next call has ended."""
        self._buffers.append(flat)
        return staging.get_memory(flat)

    def call(self, name: str, *arguments: Any) -> None:
        """Call one of MPI's collectives, such as "Bcast", in the form that the ranks agreed on."""
        if self._is_blocking:
            self._blocked_since = time.monotonic()
            try:
                getattr(self.comm, name)(*arguments)
            finally:
                self._blocked_since = None
        else:
            self._buffers.append(arguments)
            self._wait(getattr(self.comm, f"I{name.lower()}")(*arguments))
        self._buffers.clear()

    def exchange(self, outgoing: Tensor, destination: int, incoming: Tensor, source: int) -> None:
        """Send one buffer to a rank while receiving another."""
        sent = (self.lend(outgoing), MPI.BYTE)
        received = (self.lend(incoming), MPI.BYTE)
        if self._is_blocking:
            self.call("Sendrecv", sent, destination, EXCHANGE_TAG, received, source, EXCHANGE_TAG)
            return
        requests = [self.comm.Irecv(received, source, EXCHANGE_TAG), self.comm.Isend(sent, destination, EXCHANGE_TAG)]
        for request in requests:
            self._wait(request)
        self._buffers.clear()

    def gather_numbers(self, number: int) -> Sequence[int]:
        """Collect one number from each rank."""
        numbers = array.array("q", [number] * self.size)
        self.call("Allgather", MPI.IN_PLACE, (numbers, MPI.INT64_T))
        return numbers

    def reduce_number(self, number: int, op: MPI.Op) -> int:
        """Reduce one number over all ranks."""
        numbers = array.array("q", [number])
        self.call("Allreduce", MPI.IN_PLACE, (numbers, MPI.INT64_T), op)
        return numbers[0]

    def _wait(self, request: MPI.Request) -> None:
        if not self.world.progress.wait_until(request.Test, self._timeout):
            self._buffers.append(request)
            self.fail(f"{describe_timeout(self._timeout)} Another rank is stuck, is slow, or has skipped this call.")

    def _report_disagreement(self) -> NoReturn:
        """Raise an error that shows the call of rank 0 and the first call that differs from it."""
        self._is_blocking = False
        first = self._share_description(0)
        candidate = self.size - 1
        if first != self._shorten_description():
            candidate = self.rank
        other_rank = self.reduce_number(candidate, MPI.MIN)
        other = self._share_description(other_rank)
        self.fail(f"failed, because the ranks disagree: rank 0 called {first}, but rank {other_rank} called {other}.")

    def _shorten_description(self) -> str:
        if len(self._description) <= DESCRIPTION_BYTES:
            return self._description
        return f"{self._description[: DESCRIPTION_BYTES - 20]}... ({self._hash:x})"

    def _share_description(self, root: int) -> str:
        text = bytearray(self._shorten_description().ljust(DESCRIPTION_BYTES).encode())
        self.call("Bcast", (text, MPI.BYTE), root)
        return text.decode().rstrip()
