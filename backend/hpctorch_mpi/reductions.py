"""The collectives that compute: all_reduce, reduce and reduce_scatter."""

from __future__ import annotations

import array
import functools
from collections.abc import Sequence

import torch
from mpi4py import MPI
from torch import Tensor

from hpctorch_mpi import sums
from hpctorch_mpi.arithmetic import MPI_TYPES, OP_NAMES, ReduceOp, choose_arithmetic
from hpctorch_mpi.collective import (
    SMALL_BYTES,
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
from hpctorch_mpi.communicator import MOST_VALUES, Communicator
from hpctorch_mpi.sparse import SparseAllReduce
from hpctorch_mpi.staging import get_memory

SUM = OP_NAMES.index("SUM")
AVG = OP_NAMES.index("AVG")
ARRAY_TYPECODES = {torch.float32: "f", torch.float64: "d"}


def plan_all_reduce(communicator: Communicator, tensors: Sequence[Tensor], op: ReduceOp) -> Collective:
    """Choose the all_reduce for one tensor, or for the several tensors of a coalesced call."""
    if len(tensors) == 1:
        tensor = tensors[0]
        op_number = op[0]
        is_dense = tensor.layout is torch.strided
        if is_dense and op_number in (SUM, AVG) and tensor.dtype in ARRAY_TYPECODES:
            is_direct = tensor.is_cpu and tensor.is_contiguous() and not tensor.is_neg()
            is_scalar = tensor.numel() <= MOST_VALUES
            if is_scalar and is_direct:
                return ScalarSum(tensor, op_number)
            if is_scalar:
                return StagedScalarSum(communicator, tensor, op_number)
            if is_direct and op_number == SUM:
                return DirectSum(tensor)
        if tensor.is_sparse:
            return SparseAllReduce(communicator, tensor, op)
    if len({tensor.dtype for tensor in tensors}) == 1:
        return AllReduce(communicator, tensors, op)
    return Coalesced([AllReduce(communicator, [tensor], op) for tensor in tensors])


def plan_reduce_scatter(
    communicator: Communicator, outputs: Sequence[Tensor], input_lists: Sequence[Sequence[Tensor]], op: ReduceOp
) -> Collective:
    """Make the reduce_scatter of a list with one tensor for each rank."""
    inputs = input_lists[0]
    check_one_for_each_rank("reduce_scatter", inputs, communicator.size)
    return ReduceScatter(communicator, get_only(outputs), inputs, count_values(inputs), op)


def plan_reduce_scatter_tensor(
    communicator: Communicator, outputs: Sequence[Tensor], inputs: Sequence[Tensor], op: ReduceOp
) -> Collective:
    """Make the reduce_scatter of one tensor, or those of a coalesced call."""
    parts = []
    for output, whole in zip(outputs, inputs):
        check_count("reduce_scatter_tensor", "its input", whole.numel(), output.numel() * communicator.size)
        parts.append(ReduceScatter(communicator, output, [whole], [output.numel()] * communicator.size, op))
    return Coalesced(parts)


@functools.lru_cache(maxsize=1024)
def describe_all_reduce(counts: tuple[int, ...], dtype: torch.dtype, op_number: int) -> str:
    """Describe an all_reduce. Formatting the text for every call would cost a tenth of a scalar sum's time."""
    return f"all_reduce of {describe_values(counts, dtype)} with {OP_NAMES[op_number]}"


def finish_scalar_sum(totals: Sequence[float], count: int, op_number: int, size: int) -> Sequence[float]:
    """Take a scalar sum's result from the handshake."""
    if op_number == AVG:
        return [total / size for total in totals[:count]]
    return totals[:count]


class ScalarSum(Collective):
    """The sum or average of a few floats, such as a loss. They travel in the handshake, so one MPI call does it all."""

    def __init__(self, tensor: Tensor, op_number: int) -> None:
        dtype = tensor.dtype
        self._count = tensor.numel()
        self.description = describe_all_reduce((self._count,), dtype, op_number)
        # This alias keeps the memory alive, even if the program gives its tensor other memory meanwhile.
        self._tensor = tensor.data
        self._op_number = op_number
        self._typecode = ARRAY_TYPECODES[dtype]

    def list_values(self) -> Sequence[float]:
        return array.array(self._typecode, get_memory(self._tensor).tobytes())

    def run(self, communicator: Communicator, totals: Sequence[float]) -> None:
        results = finish_scalar_sum(totals, self._count, self._op_number, communicator.size)
        get_memory(self._tensor)[:] = array.array(self._typecode, results)


class StagedScalarSum(TensorCollective):
    """A scalar sum whose tensor is on a GPU or has gaps. Other ranks see no difference."""

    def __init__(self, communicator: Communicator, tensor: Tensor, op_number: int) -> None:
        super().__init__(communicator, describe_all_reduce((tensor.numel(),), tensor.dtype, op_number), [tensor])
        self.is_large = False
        self._tensor = tensor
        self._op_number = op_number

    def list_values(self) -> Sequence[float]:
        with self.staging.activate():
            values: list[float] = self.staging.read([self._tensor]).tolist()
        return values

    def transfer(self, communicator: Communicator, totals: Sequence[float]) -> None:
        results = finish_scalar_sum(totals, self._tensor.numel(), self._op_number, communicator.size)
        self.staging.write([self._tensor]).copy_(torch.tensor(results, dtype=torch.float64, device="cpu"))


class DirectSum(Collective):
    """The sum of a contiguous float tensor on the CPU, such as a bucket of DDP.

    It makes the same MPI calls as AllReduce, but calls no operator of torch, which saves a fifth of the time at 1 MB.
    """

    def __init__(self, tensor: Tensor) -> None:
        self.description = describe_all_reduce((tensor.numel(),), tensor.dtype, SUM)
        self.is_large = tensor.nbytes > SMALL_BYTES
        self._tensor = tensor.data

    def run(self, communicator: Communicator, totals: Sequence[float]) -> None:
        memory = get_memory(self._tensor)
        datatype = MPI_TYPES[self._tensor.dtype]
        for piece in sums.cut_into_pieces(communicator, len(memory), bytes_per_element=1):
            communicator.call("Allreduce", MPI.IN_PLACE, (memory[piece], datatype), MPI.SUM)


class AllReduce(TensorCollective):
    """The all_reduce of dense tensors of one type."""

    def __init__(self, communicator: Communicator, tensors: Sequence[Tensor], op: ReduceOp) -> None:
        dtype = tensors[0].dtype
        super().__init__(communicator, describe_all_reduce(tuple(count_values(tensors)), dtype, op[0]), tensors)
        self._tensors = tensors
        self._arithmetic = choose_arithmetic(dtype, op, communicator.size)

    def transfer(self, communicator: Communicator, totals: Sequence[float]) -> None:
        sums.all_reduce(communicator, self.staging.update(self._tensors), self._arithmetic)


class Reduce(TensorCollective):
    """A reduction whose result only the root gets."""

    def __init__(self, communicator: Communicator, tensors: Sequence[Tensor], op: ReduceOp, root: int) -> None:
        tensor = get_only(tensors)
        check_rank("reduce", root, communicator.size)
        values = describe_values([tensor.numel()], tensor.dtype)
        super().__init__(communicator, f"reduce of {values} with {OP_NAMES[op[0]]} to rank {root}", tensors)
        self._tensors = tensors
        self._root = root
        self._arithmetic = choose_arithmetic(tensor.dtype, op, communicator.size)

    def transfer(self, communicator: Communicator, totals: Sequence[float]) -> None:
        if communicator.rank == self._root:
            flat = self.staging.update(self._tensors)
        else:
            flat = self.staging.read(self._tensors)
        sums.reduce(communicator, flat, self._arithmetic, self._root)


class ReduceScatter(TensorCollective):
    """A reduction of which each rank gets one block. `counts` has the size of each rank's block."""

    def __init__(
        self, communicator: Communicator, output: Tensor, inputs: Sequence[Tensor], counts: list[int], op: ReduceOp
    ) -> None:
        check_count("reduce_scatter", "its output", output.numel(), counts[communicator.rank])
        description = f"reduce_scatter of {describe_blocks(counts, output.dtype)} with {OP_NAMES[op[0]]}"
        super().__init__(communicator, description, [output, *inputs])
        self._output = output
        self._inputs = inputs
        self._counts = counts
        self._arithmetic = choose_arithmetic(output.dtype, op, communicator.size)

    def transfer(self, communicator: Communicator, totals: Sequence[float]) -> None:
        output = self.staging.write([self._output])
        if len(set(self._counts)) == 1:
            flat = self.staging.read(self._inputs, apart_from=output)
            sums.reduce_scatter(communicator, output, flat, self._arithmetic)
            return
        # Uneven blocks are rare, and MPI_Reduce_scatter takes no GPU memory in Open MPI.
        flat = self.staging.read(self._inputs).clone()
        sums.all_reduce(communicator, flat, self._arithmetic)
        output.copy_(flat.split(self._counts)[communicator.rank])
