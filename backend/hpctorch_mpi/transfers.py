"""The algorithms that move flat buffers without computing. They move bytes, so they work for every type.

MPI's counts and offsets are of type int. A buffer that is too large for them is moved in rounds, each of which takes
the next part of every rank's block.
"""

from __future__ import annotations

import itertools
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Callable

import torch
from mpi4py import MPI
from torch import Tensor

from hpctorch_mpi.communicator import Communicator

LARGEST_CALL_BYTES = 2**30


@dataclass
class Blocks:
    """A buffer of bytes that consists of one block for each rank, or of a single block."""

    data: Tensor
    sizes: Sequence[int]

    def lend_whole(self, communicator: Communicator) -> tuple[MPI.buffer, MPI.Datatype]:
        """Describe the buffer for a call whose blocks are all equal."""
        return communicator.lend(self.data), MPI.BYTE

    def lend_uneven(self, communicator: Communicator) -> tuple[object, ...]:
        """Describe the buffer for a call that takes the size and the offset of each block."""
        offsets = list(itertools.accumulate(self.sizes[:-1], initial=0))
        return communicator.lend(self.data), self.sizes, offsets, MPI.BYTE

    def list_parts(self, part: slice) -> list[Tensor]:
        """List the same part of every block."""
        return [block[part] for block in self.data.split(list(self.sizes))]


def make_blocks(flat: Tensor, counts: Sequence[int]) -> Blocks:
    """View a flat buffer as blocks with these numbers of elements."""
    return Blocks(flat.view(torch.uint8), [count * flat.element_size() for count in counts])


def move_in_rounds(
    communicator: Communicator, sent: Blocks, received: Blocks, longest: int, move: Callable[[Blocks, Blocks], None]
) -> None:
    """Call `move` on packed copies of successive parts. `longest` is the size of the largest block of any rank."""
    step = max(1, LARGEST_CALL_BYTES // communicator.size)
    for start in range(0, longest, step):
        sent_parts = sent.list_parts(slice(start, start + step))
        received_parts = received.list_parts(slice(start, start + step))
        sizes = [len(part) for part in received_parts]
        inbox = Blocks(received.data.new_empty(sum(sizes)), sizes)
        move(Blocks(torch.cat(sent_parts), [len(part) for part in sent_parts]), inbox)
        for part, arrived in zip(received_parts, inbox.data.split(sizes)):
            part.copy_(arrived)


def broadcast(communicator: Communicator, flat: Tensor, root: int) -> None:
    """Copy the root's buffer to every rank."""
    for part in flat.view(torch.uint8).split(LARGEST_CALL_BYTES):
        communicator.call("Bcast", (communicator.lend(part), MPI.BYTE), root)


def all_gather(communicator: Communicator, flat: Tensor, counts: Sequence[int]) -> None:
    """Fill in the blocks of the other ranks, in a buffer that has this rank's block in its place."""
    blocks = make_blocks(flat, counts)
    is_even = len(set(counts)) == 1

    def move(sent: Blocks | None, received: Blocks) -> None:
        own = MPI.IN_PLACE if sent is None else sent.lend_whole(communicator)
        if is_even:
            communicator.call("Allgather", own, received.lend_whole(communicator))
        else:
            communicator.call("Allgatherv", own, received.lend_uneven(communicator))

    if flat.nbytes <= LARGEST_CALL_BYTES:
        move(None, blocks)
        return
    own_block = blocks.data.split(list(blocks.sizes))[communicator.rank]
    move_in_rounds(communicator, Blocks(own_block, [len(own_block)]), blocks, max(blocks.sizes), move)


def move_at_root(communicator: Communicator, name: str, sent: Blocks, received: Blocks, size: int, root: int) -> None:
    """Call "Gather" or "Scatter" for blocks of `size` bytes. Away from the root, one of the buffers is empty."""

    def move(sent: Blocks, received: Blocks) -> None:
        communicator.call(name, sent.lend_whole(communicator), received.lend_whole(communicator), root)

    if size * communicator.size <= LARGEST_CALL_BYTES:
        move(sent, received)
    else:
        move_in_rounds(communicator, sent, received, size, move)


def all_to_all(communicator: Communicator, sent: Blocks, received: Blocks, is_even: bool, needs_rounds: bool) -> None:
    """Send each rank its block. The two flags must describe the buffers of all ranks together."""

    def move(sent: Blocks, received: Blocks) -> None:
        if is_even:
            communicator.call("Alltoall", sent.lend_whole(communicator), received.lend_whole(communicator))
        else:
            communicator.call("Alltoallv", sent.lend_uneven(communicator), received.lend_uneven(communicator))

    if needs_rounds:
        move_in_rounds(communicator, sent, received, communicator.reduce_number(max(sent.sizes), MPI.MAX), move)
    else:
        move(sent, received)
