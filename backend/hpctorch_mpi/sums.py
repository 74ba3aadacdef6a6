"""The algorithms that reduce flat buffers. docs/backend.md gives the messages and memory of each."""

from __future__ import annotations

import itertools
from collections.abc import Iterator, Sequence

import torch
from mpi4py import MPI
from torch import Tensor

from hpctorch_mpi.arithmetic import Arithmetic, Floats
from hpctorch_mpi.collective import SMALL_BYTES
from hpctorch_mpi.communicator import Communicator

# A large buffer is reduced in pieces. Each stays in the CPU's cache, needs no large temporary buffer in MPI, and has a
# count that fits an int. A piece grows with the number of ranks, so that the messages it is cut into stay large.
PIECE_BYTES_PER_RANK = 768 * 1024
LARGEST_PIECE_BYTES = 64 * 1024 * 1024
# Up to this many ranks may each send to every other. That lets half types cross the network at their own width.
MOST_RANKS_FOR_EXCHANGE = 16


def cut_into_pieces(communicator: Communicator, count: int, bytes_per_element: int) -> Iterator[slice]:
    """Cut a range of elements into pieces. Every rank cuts in the same places."""
    piece_bytes = min(PIECE_BYTES_PER_RANK * communicator.size, LARGEST_PIECE_BYTES)
    if communicator.has_gpu_buffers:
        piece_bytes = LARGEST_PIECE_BYTES
    length = max(1, piece_bytes // bytes_per_element)
    for start in range(0, count, length):
        yield slice(start, start + length)


def is_exchanged(communicator: Communicator, values: Tensor, arithmetic: Arithmetic) -> bool:
    """Tell whether torch adds these values, after the ranks have exchanged them, instead of MPI."""
    is_narrow = isinstance(arithmetic, Floats) and values.dtype != arithmetic.wire
    is_plain_sum = arithmetic.name in ("SUM", "AVG")
    is_small_group = communicator.size <= MOST_RANKS_FOR_EXCHANGE
    return is_narrow and is_plain_sum and is_small_group and values.nbytes > SMALL_BYTES


def all_reduce(communicator: Communicator, flat: Tensor, arithmetic: Arithmetic) -> None:
    """Replace a buffer by its reduction over all ranks."""
    values = arithmetic.view(flat)
    if is_exchanged(communicator, values, arithmetic):
        all_reduce_by_exchange(communicator, values, arithmetic)
        return
    for piece in cut_into_pieces(communicator, len(values), arithmetic.wire.itemsize):
        part = values[piece]
        wire = arithmetic.encode(part)
        communicator.call("Allreduce", MPI.IN_PLACE, (communicator.lend(wire), arithmetic.datatype), arithmetic.op)
        arithmetic.decode(wire, part)


def all_reduce_by_exchange(communicator: Communicator, values: Tensor, arithmetic: Arithmetic) -> None:
    """Let each rank sum one block of each piece, and then share the sums, so that all ranks get the same bits."""
    for piece in cut_into_pieces(communicator, len(values), values.element_size()):
        part = values[piece]
        blocks = part.tensor_split(communicator.size)
        add_blocks(communicator, blocks, blocks[communicator.rank], arithmetic)
        counts = [block.nbytes for block in blocks]
        offsets = list(itertools.accumulate(counts[:-1], initial=0))
        communicator.call("Allgatherv", MPI.IN_PLACE, (communicator.lend(part), counts, offsets, MPI.BYTE))


def add_blocks(communicator: Communicator, blocks: Sequence[Tensor], output: Tensor, arithmetic: Arithmetic) -> None:
    """Send each rank its block, and write the float32 sum of the blocks for this rank to the output."""
    rank = communicator.rank
    size = communicator.size
    own = blocks[rank]
    incoming = torch.empty_like(own)
    if size == 2 and arithmetic.name == "SUM" and own.element_size() == 2:
        # torch computes a single addition of half types in float32 by itself.
        communicator.exchange(blocks[1 - rank], 1 - rank, incoming, 1 - rank)
        torch.add(own, incoming, out=output)
        return
    total = arithmetic.encode(own)
    for step in range(1, size):
        destination = (rank + step) % size
        communicator.exchange(blocks[destination], destination, incoming, (rank - step) % size)
        total.add_(arithmetic.encode(incoming))
    arithmetic.decode(total, output)


def reduce(communicator: Communicator, flat: Tensor, arithmetic: Arithmetic, root: int) -> None:
    """Replace the root's buffer by the reduction over all ranks. The other ranks' buffers stay as they are."""
    values = arithmetic.view(flat)
    for piece in cut_into_pieces(communicator, len(values), arithmetic.wire.itemsize):
        part = values[piece]
        wire = arithmetic.encode(part)
        # The result has a buffer of its own, because MPICH 4 can crash on MPI_IN_PLACE at a root other than 0.
        reduced = torch.empty_like(wire)
        sent = (communicator.lend(wire), arithmetic.datatype)
        received = (communicator.lend(reduced), arithmetic.datatype)
        communicator.call("Reduce", sent, received, arithmetic.op, root)
        if communicator.rank == root:
            arithmetic.decode(reduced, part)


def reduce_scatter(communicator: Communicator, output: Tensor, flat: Tensor, arithmetic: Arithmetic) -> None:
    """Reduce a buffer of one equal block for each rank, and write this rank's block to the output."""
    results = arithmetic.view(output)
    blocks = arithmetic.view(flat).view(communicator.size, len(results))
    if is_exchanged(communicator, blocks, arithmetic):
        for piece in cut_into_pieces(communicator, len(results), blocks.element_size() * communicator.size):
            add_blocks(communicator, blocks[:, piece].unbind(), results[piece], arithmetic)
        return
    for piece in cut_into_pieces(communicator, len(results), arithmetic.wire.itemsize * communicator.size):
        part = results[piece]
        wire = arithmetic.encode(blocks[:, piece]).contiguous()
        reduced = part
        if part.dtype != arithmetic.wire:
            reduced = torch.empty_like(part, dtype=arithmetic.wire)
        sent = (communicator.lend(wire), arithmetic.datatype)
        received = (communicator.lend(reduced), arithmetic.datatype)
        communicator.call("Reduce_scatter_block", sent, received, arithmetic.op)
        arithmetic.decode(reduced, part)
