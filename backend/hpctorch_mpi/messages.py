"""Messages from one rank to another: send and recv.

A message is a header and a payload. The header goes over the group's communicator with the user's tag, so MPI's rules
for matching and order apply. It gives the payload's size and type, which the receiver checks before it takes any data.
"""

from __future__ import annotations

import math
import struct
import time
from collections.abc import Sequence

import torch
from mpi4py import MPI
from torch import Tensor

from hpctorch_mpi import transfers
from hpctorch_mpi.collective import describe_values
from hpctorch_mpi.communicator import Communicator
from hpctorch_mpi.errors import describe_timeout, make_error
from hpctorch_mpi.staging import HOST, Staging, find_device, get_memory
from hpctorch_mpi.work import Callback, Work

# The payload's tag and its size in bytes, and a text that describes the message.
HEADER = struct.Struct("qq80s")
# A wait that lasts this long begins to ask whether the peer has left.
SUSPICION_SECONDS = 1.0


class Message(Work):
    """A send or a recv. It is a task, so it goes on while the program computes, and it keeps its tensor alive."""

    def __init__(self, communicator: Communicator, description: str, tensor: Tensor, tag: int, timeout: float) -> None:
        super().__init__(description, communicator.name)
        if communicator.message_failure is not None:
            problem = f"was not started, because an earlier message failed: {communicator.message_failure!r}"
            raise make_error(description, communicator.name, problem)
        if tag < 0:
            raise ValueError(f"The MPI backend needs a tag of 0 or more, but got {tag}.")
        self._communicator = communicator
        self._world = communicator.world
        self._timeout = timeout
        # An MPI may allow as few as 32768 tags. Since the header has the real tag, two that collide are an error.
        self._mpi_tag = 1 + tag % self._world.largest_tag
        self._contents = f"{describe_values([tensor.numel()], tensor.dtype)} with tag {tag}"
        self._staging = Staging(find_device([tensor]), communicator.may_use_gpu)
        self._staging.wait_for_inputs()
        self._requests: list[MPI.Request] = []
        # The group's timeout runs only while the program waits. Polling is no wait: it may be for an optional message.
        self._awaited_since = math.inf

    def wait(self, timeout: float) -> None:
        # After a timeout that was given to wait(), the program may wait again.
        if not timeout:
            self._note_wait()
        progress = self._world.progress
        with progress.turn:
            if not progress.wait_until(self._has_ended, timeout or math.inf):
                raise make_error(self.description, self.group_name, describe_timeout(timeout))
        super().wait(0)

    def add_callback(self, callback: Callback) -> None:
        self._note_wait()
        super().add_callback(callback)

    def is_completed(self) -> bool:
        self._has_ended()
        return super().is_completed()

    def advance(self) -> bool:
        """Take the next step if it is ready, and tell whether the message has ended."""
        try:
            if self._step():
                return True
            self._check_for_hope()
        except Exception as error:
            self.error = error
            if any(self._requests):
                # The message may still come, and a later recv would then take it for its own.
                self._communicator.message_failure = error
                self._world.note_failure(self)
            return True
        return False

    def _step(self) -> bool:
        raise NotImplementedError

    def _list_awaited_ranks(self) -> Sequence[int]:
        """List the ranks of the group that must all have left before this message is hopeless."""
        raise NotImplementedError

    def _note_wait(self) -> None:
        self._awaited_since = min(self._awaited_since, time.monotonic())

    def _has_ended(self) -> bool:
        if not self.is_finishing():
            self._world.progress.advance()
        return self.is_finishing()

    def _check_for_hope(self) -> None:
        """Raise if the program has waited for too long, or waits for a rank that has left."""
        waited = time.monotonic() - self._awaited_since
        if waited > self._timeout:
            raise make_error(self.description, self.group_name, describe_timeout(self._timeout))
        # A rank that is itself leaving asks nobody any more.
        if waited < SUSPICION_SECONDS or self._world.refusal:
            return
        awaited = self._list_awaited_ranks()
        world_ranks = self._communicator.world_ranks
        if awaited and all(self._world.departures.has_left(world_ranks[rank]) for rank in awaited):
            problem = "cannot complete, because the other rank has left the job."
            raise make_error(self.description, self.group_name, problem)


class Send(Message):
    """A message to one rank. It has ended when its tensor may be changed again."""

    def __init__(self, communicator: Communicator, tensor: Tensor, peer: int, tag: int, timeout: float) -> None:
        description = f"send of {describe_values([tensor.numel()], tensor.dtype)} to rank {peer}"
        super().__init__(communicator, description, tensor, tag, timeout)
        self._peer = peer
        with self._staging.activate():
            self._flat = self._staging.read([tensor])
            parts = [get_memory(part) for part in split_payload(self._flat)]
        payload_tag = next(self._world.payload_numbers) % self._world.largest_tag
        header = HEADER.pack(payload_tag, self._flat.nbytes, self._contents.encode())
        self._requests.append(communicator.comm.Isend((header, MPI.BYTE), peer, self._mpi_tag))
        world_rank = communicator.world_ranks[peer]
        for part in parts:
            self._requests.append(self._world.payloads.Isend((part, MPI.BYTE), world_rank, payload_tag))

    def _step(self) -> bool:
        return MPI.Request.Testall(self._requests)

    def _list_awaited_ranks(self) -> Sequence[int]:
        return [self._peer]


class Receive(Message):
    """A message from one rank, or from any rank if `peer` is None."""

    def __init__(self, communicator: Communicator, tensor: Tensor, peer: int | None, tag: int, timeout: float) -> None:
        sender = "any rank"
        self._source = MPI.ANY_SOURCE
        if peer is not None:
            sender = f"rank {peer}"
            self._source = peer
        description = f"recv of {describe_values([tensor.numel()], tensor.dtype)} from {sender}"
        super().__init__(communicator, description, tensor, tag, timeout)
        with self._staging.activate():
            self._flat = self._staging.write([tensor])
        self._header = bytearray(HEADER.size)
        self._status = MPI.Status()
        self._has_header = False
        self._sent_contents = ""
        self._requests.append(communicator.comm.Irecv((self._header, MPI.BYTE), self._source, self._mpi_tag))

    def get_source_rank(self) -> int:
        return self._source

    def _step(self) -> bool:
        if not self._has_header:
            if not self._requests[0].Test(self._status):
                return False
            self._receive_payload()
        if not MPI.Request.Testall(self._requests):
            return False
        if self._sent_contents != self._contents:
            problem = f"failed, because the ranks disagree: rank {self._source} sent {self._sent_contents}."
            raise make_error(self.description, self.group_name, problem)
        with self._staging.activate():
            self._staging.copy_back()
        return True

    def _receive_payload(self) -> None:
        self._has_header = True
        self._source = self._status.Get_source()
        payload_tag, size, contents = HEADER.unpack(self._header)
        self._sent_contents = contents.rstrip(b"\0").decode()
        if self._sent_contents != self._contents:
            # The payload is taken all the same, so that the sender does not hang and later messages still match.
            self._flat = torch.empty(size, dtype=torch.uint8, device=HOST)
        world_rank = self._communicator.world_ranks[self._source]
        with self._staging.activate():
            for part in split_payload(self._flat):
                self._requests.append(self._world.payloads.Irecv((get_memory(part), MPI.BYTE), world_rank, payload_tag))

    def _list_awaited_ranks(self) -> Sequence[int]:
        if self._has_header:
            return []
        if self._source != MPI.ANY_SOURCE:
            return [self._source]
        # Each rank begins with its successor, so that not all of them ask rank 0.
        rank = self._communicator.rank
        return [*range(rank + 1, self._communicator.size), *range(rank)]


def split_payload(flat: Tensor) -> Sequence[Tensor]:
    """Cut a flat buffer into parts whose size in bytes fits an int."""
    parts: Sequence[Tensor] = flat.view(torch.uint8).split(transfers.LARGEST_CALL_BYTES)
    return parts
