"""What every collective has in common."""

from __future__ import annotations

from collections.abc import Sequence
from typing import TYPE_CHECKING

import torch
from torch import Tensor

from hpctorch_mpi.staging import Staging, find_device

if TYPE_CHECKING:
    from hpctorch_mpi.communicator import Communicator

# Up to this size, a collective uses MPI's nonblocking calls. Above it, blocking calls are up to twice as fast.
SMALL_BYTES = 8192


class Collective:
    """One call of a collective on this rank. As it stands, it is a barrier: the handshake is all that it needs."""

    # This is the same text on every rank if, and only if, their calls fit together.
    description = "barrier"
    is_large = False
    is_on_gpu = False
    has_gpu_buffers = False

    def wait_for_inputs(self) -> None:
        """Wait until the tensors can be read."""

    def list_values(self) -> Sequence[float]:
        """List the few numbers that the handshake sums over all ranks for this collective."""
        return ()

    def run(self, communicator: Communicator, totals: Sequence[float]) -> None:
        """Move the data, now that every rank is known to be in the same collective."""


class TensorCollective(Collective):
    """A collective whose tensors reach MPI through staging."""

    def __init__(self, communicator: Communicator, description: str, tensors: Sequence[Tensor]) -> None:
        device = find_device(tensors)
        self.description = description
        self.staging = Staging(device, communicator.may_use_gpu)
        self.is_on_gpu = device.type == "cuda"
        self.has_gpu_buffers = self.staging.place.type == "cuda"
        self.is_large = self.has_gpu_buffers or sum(tensor.nbytes for tensor in tensors) > SMALL_BYTES

    def wait_for_inputs(self) -> None:
        self.staging.wait_for_inputs()

    def run(self, communicator: Communicator, totals: Sequence[float]) -> None:
        with self.staging.activate():
            self.transfer(communicator, totals)
            self.staging.copy_back()

    def transfer(self, communicator: Communicator, totals: Sequence[float]) -> None:
        """Make the MPI calls, on buffers from `self.staging`."""
        raise NotImplementedError


class Coalesced(Collective):
    """Several collectives that share one handshake."""

    def __init__(self, parts: Sequence[Collective]) -> None:
        self._parts = parts
        self.description = ", then ".join(part.description for part in parts)
        self.is_large = any(part.is_large for part in parts)
        self.is_on_gpu = any(part.is_on_gpu for part in parts)
        self.has_gpu_buffers = any(part.has_gpu_buffers for part in parts)

    def wait_for_inputs(self) -> None:
        for part in self._parts:
            part.wait_for_inputs()

    def run(self, communicator: Communicator, totals: Sequence[float]) -> None:
        for part in self._parts:
            part.run(communicator, totals)


def describe_values(counts: Sequence[int], dtype: torch.dtype) -> str:
    """Describe sizes and a type, as in "24 float32 values" or "3 + 5 int64 values"."""
    sizes = " + ".join(map(str, counts))
    type_name = str(dtype).removeprefix("torch.")
    return f"{sizes} {type_name} values"


def describe_blocks(counts: Sequence[int], dtype: torch.dtype) -> str:
    """Describe one block for each rank, as in "24 float32 values for each rank"."""
    if len(set(counts)) == 1:
        return f"{describe_values(counts[:1], dtype)} for each rank"
    return describe_values(counts, dtype)


def count_values(tensors: Sequence[Tensor]) -> list[int]:
    """List the number of elements of each tensor."""
    return [tensor.numel() for tensor in tensors]


def get_only(tensors: Sequence[Tensor]) -> Tensor:
    """Return the one tensor of a list. c10d passes lists because it once had a tensor for each GPU of a process."""
    if len(tensors) != 1:
        raise ValueError(f"The MPI backend takes one tensor for each process here, but got {len(tensors)}.")
    return tensors[0]


def check_one_for_each_rank(name: str, tensors: Sequence[Tensor], size: int) -> None:
    """Refuse a list of tensors that does not have one for each rank."""
    if len(tensors) != size:
        raise ValueError(f"MPI {name} needs a list with one tensor for each of {size} ranks, but got {len(tensors)}.")


def check_count(name: str, role: str, count: int, expected: int) -> None:
    """Refuse a tensor whose size does not fit the others of the same call."""
    if count != expected:
        raise ValueError(f"MPI {name} needs {expected} values in {role}, but got {count}.")


def check_rank(name: str, rank: int, size: int) -> None:
    """Refuse a root or a peer that is not in the group."""
    if not 0 <= rank < size:
        raise ValueError(f"MPI {name} got rank {rank}, but the group has ranks 0 to {size - 1}.")
