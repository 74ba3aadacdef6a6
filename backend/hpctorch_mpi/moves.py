"""The collectives that only move data: broadcast, all_gather, gather, scatter and all_to_all."""

from __future__ import annotations

import math
import struct
import zlib
from collections.abc import Sequence

from torch import Tensor

from hpctorch_mpi import transfers
from hpctorch_mpi.collective import (
    Coalesced,
    Collective,
    TensorCollective,
    check_count,
    check_one_for_each_rank,
    check_rank,
    count_values,
    describe_blocks,
    describe_values,
    get_only,
)
from hpctorch_mpi.communicator import Communicator
from hpctorch_mpi.staging import is_plain
from hpctorch_mpi.transfers import make_blocks

CHECKSUM_MODULUS = 2**31 - 1


class Broadcast(TensorCollective):
    """A copy of the root's tensor on every rank."""

    def __init__(self, communicator: Communicator, tensors: Sequence[Tensor], root: int) -> None:
        tensor = get_only(tensors)
        check_rank("broadcast", root, communicator.size)
        values = describe_values([tensor.numel()], tensor.dtype)
        super().__init__(communicator, f"broadcast of {values} from rank {root}", tensors)
        self._tensors = tensors
        self._root = root

    def transfer(self, communicator: Communicator, totals: Sequence[float]) -> None:
        if communicator.rank == self._root:
            flat = self.staging.read(self._tensors)
        else:
            flat = self.staging.write(self._tensors)
        transfers.broadcast(communicator, flat, self._root)


class AllGather(TensorCollective):
    """The tensors of all ranks on every rank. `counts` has the size of each rank's tensor."""

    def __init__(self, communicator: Communicator, outputs: Sequence[Tensor], own: Tensor, counts: list[int]) -> None:
        check_count("all_gather", "its input", own.numel(), counts[communicator.rank])
        super().__init__(communicator, f"all_gather of {describe_blocks(counts, own.dtype)}", [own, *outputs])
        self._outputs = outputs
        self._own = own
        self._counts = counts

    def transfer(self, communicator: Communicator, totals: Sequence[float]) -> None:
        flat = self.staging.write(self._outputs)
        start = sum(self._counts[: communicator.rank])
        own_block = flat[start : start + self._counts[communicator.rank]]
        # FSDP passes the rank's block of the output itself.
        if not is_same_memory(self._own, own_block):
            own_block.copy_(self.staging.read([self._own], apart_from=own_block))
        transfers.all_gather(communicator, flat, self._counts)


def plan_all_gather(
    communicator: Communicator, output_lists: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor]
) -> Collective:
    """Make the all_gather into a list with one tensor for each rank."""
    outputs = output_lists[0]
    check_one_for_each_rank("all_gather", outputs, communicator.size)
    return AllGather(communicator, outputs, get_only(inputs), count_values(outputs))


def plan_all_gather_coalesced(
    communicator: Communicator, output_lists: Sequence[Sequence[Tensor]], inputs: Sequence[Tensor]
) -> Collective:
    """Make the all_gathers of several tensors. Each rank has a list of outputs, which has one for each input."""
    for outputs in output_lists:
        if len(outputs) != len(inputs):
            raise ValueError(f"MPI all_gather_coalesced needs {len(inputs)} outputs for each rank, not {len(outputs)}.")
    parts = []
    for index, own in enumerate(inputs):
        parts.append(plan_all_gather(communicator, [[outputs[index] for outputs in output_lists]], [own]))
    return Coalesced(parts)


def plan_all_gather_into_tensor(
    communicator: Communicator, outputs: Sequence[Tensor], inputs: Sequence[Tensor]
) -> Collective:
    """Make the all_gather into one tensor, or those of a coalesced call."""
    parts = []
    for output, own in zip(outputs, inputs):
        check_count("all_gather_into_tensor", "its output", output.numel(), own.numel() * communicator.size)
        parts.append(AllGather(communicator, [output], own, [own.numel()] * communicator.size))
    return Coalesced(parts)


class Gather(TensorCollective):
    """The tensors of all ranks at the root. Only the root has outputs."""

    def __init__(self, communicator: Communicator, outputs: Sequence[Tensor], own: Tensor, root: int) -> None:
        check_rank("gather", root, communicator.size)
        values = describe_blocks([own.numel()], own.dtype)
        super().__init__(communicator, f"gather of {values} to rank {root}", [own, *outputs])
        self._outputs = outputs
        self._own = own
        self._root = root

    def transfer(self, communicator: Communicator, totals: Sequence[float]) -> None:
        count = self._own.numel()
        if communicator.rank == self._root:
            flat = self.staging.write(self._outputs)
            own = self.staging.read([self._own], apart_from=flat)
            received = make_blocks(flat, [count] * communicator.size)
        else:
            own = self.staging.read([self._own])
            received = make_blocks(own[:0], [0])
        transfers.move_at_root(communicator, "Gather", make_blocks(own, [count]), received, own.nbytes, self._root)


def plan_gather(
    communicator: Communicator, outputs: Sequence[Tensor], inputs: Sequence[Tensor], root: int
) -> Collective:
    """Make the gather into a list with one tensor for each rank."""
    own = get_only(inputs)
    if communicator.rank == root:
        check_equal_blocks("gather", outputs, own, communicator.size)
    return Gather(communicator, outputs, own, root)


def plan_gather_into_tensor(communicator: Communicator, output: Tensor, own: Tensor, root: int) -> Collective:
    """Make the gather into one tensor."""
    if communicator.rank != root:
        return Gather(communicator, [], own, root)
    check_count("gather", "its output", output.numel(), own.numel() * communicator.size)
    return Gather(communicator, [output], own, root)


class Scatter(TensorCollective):
    """One of the root's tensors for each rank. Only the root has inputs."""

    def __init__(
        self, communicator: Communicator, outputs: Sequence[Tensor], inputs: Sequence[Tensor], root: int
    ) -> None:
        own = get_only(outputs)
        check_rank("scatter", root, communicator.size)
        if communicator.rank == root:
            check_equal_blocks("scatter", inputs, own, communicator.size)
        values = describe_blocks([own.numel()], own.dtype)
        super().__init__(communicator, f"scatter of {values} from rank {root}", [own, *inputs])
        self._own = own
        self._inputs = inputs
        self._root = root

    def transfer(self, communicator: Communicator, totals: Sequence[float]) -> None:
        count = self._own.numel()
        own = self.staging.write([self._own])
        if communicator.rank == self._root:
            sent = make_blocks(self.staging.read(self._inputs, apart_from=own), [count] * communicator.size)
        else:
            sent = make_blocks(own[:0], [0])
        transfers.move_at_root(communicator, "Scatter", sent, make_blocks(own, [count]), own.nbytes, self._root)


class AllToAll(TensorCollective):
    """A block from every rank for every rank. Each side is a list of tensors and the size of each rank's block."""

    def __init__(
        self,
        communicator: Communicator,
        outputs: Sequence[Tensor],
        output_counts: list[int],
        inputs: Sequence[Tensor],
        input_counts: list[int],
    ) -> None:
        super().__init__(communicator, f"all_to_all of {inputs[0].dtype}", [*outputs, *inputs])
        self._rank = communicator.rank
        self._outputs = outputs
        self._output_counts = output_counts
        self._inputs = inputs
        self._input_counts = input_counts

    def list_values(self) -> Sequence[float]:
        """List a checksum, and whether this rank's blocks are uneven and too large for one call.

        No rank knows all sizes. Each block's sender adds its hash and its receiver subtracts it, so they cancel.
        """
        checksum = 0
        for peer, (sent, received) in enumerate(zip(self._input_counts, self._output_counts)):
            checksum += hash_block(self._rank, peer, sent) - hash_block(peer, self._rank, received)
        is_uneven = len({*self._input_counts, *self._output_counts}) > 1
        most_bytes = max(sum(self._input_counts), sum(self._output_counts)) * self._inputs[0].element_size()
        return checksum % CHECKSUM_MODULUS, is_uneven, most_bytes > transfers.LARGEST_CALL_BYTES

    def transfer(self, communicator: Communicator, totals: Sequence[float]) -> None:
        checksum, uneven_ranks, oversized_ranks = totals[:3]
        if checksum % CHECKSUM_MODULUS:
            communicator.fail(
                f"failed, because the ranks disagree about its sizes. Rank {self._rank} sends {self._input_counts} "
                f"values and expects {self._output_counts}."
            )
        flat = self.staging.write(self._outputs)
        sent = make_blocks(self.staging.read(self._inputs, apart_from=flat), self._input_counts)
        received = make_blocks(flat, self._output_counts)
        transfers.all_to_all(communicator, sent, received, is_even=uneven_ranks == 0, needs_rounds=oversized_ranks > 0)


def plan_all_to_all(communicator: Communicator, outputs: Sequence[Tensor], inputs: Sequence[Tensor]) -> Collective:
    """Make the all_to_all of two lists with one tensor for each rank."""
    check_one_for_each_rank("all_to_all", outputs, communicator.size)
    check_one_for_each_rank("all_to_all", inputs, communicator.size)
    return AllToAll(communicator, outputs, count_values(outputs), inputs, count_values(inputs))


def plan_all_to_all_single(
    communicator: Communicator, output: Tensor, whole: Tensor, output_rows: list[int], input_rows: list[int]
) -> Collective:
    """Make the all_to_all of two tensors that are split along their first dimension."""
    output_counts = split_rows(output, output_rows, communicator.size)
    input_counts = split_rows(whole, input_rows, communicator.size)
    return AllToAll(communicator, [output], output_counts, [whole], input_counts)


def split_rows(tensor: Tensor, rows: list[int], size: int) -> list[int]:
    """Count the values in each rank's rows. Without a list of rows, the tensor is split evenly."""
    if not rows:
        if len(tensor) % size:
            raise ValueError(f"MPI all_to_all_single cannot split {len(tensor)} rows evenly among {size} ranks.")
        rows = [len(tensor) // size] * size
    if len(rows) != size or min(rows) < 0 or sum(rows) != len(tensor):
        raise ValueError(f"MPI all_to_all_single cannot split {len(tensor)} rows into {rows} for {size} ranks.")
    row_length = math.prod(tensor.shape[1:])
    return [count * row_length for count in rows]


def hash_block(sender: int, receiver: int, count: int) -> int:
    """Hash the size of one block of an all_to_all. A CRC is linear, so it is squared: errors must not cancel."""
    return zlib.crc32(struct.pack("3q", sender, receiver, count)) ** 2


def check_equal_blocks(name: str, tensors: Sequence[Tensor], own: Tensor, size: int) -> None:
    """Refuse a root's list unless it has one tensor for each rank, each as large as the root's own."""
    check_one_for_each_rank(name, tensors, size)
    for tensor in tensors:
        check_count(name, "each tensor of its list", tensor.numel(), own.numel())


def is_same_memory(tensor: Tensor, flat: Tensor) -> bool:
    """Tell whether a flat buffer of the same size is the tensor itself."""
    return bool(tensor.device == flat.device and tensor.data_ptr() == flat.data_ptr() and is_plain(tensor))
