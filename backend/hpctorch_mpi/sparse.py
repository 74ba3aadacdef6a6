"""The all_reduce of a sparse tensor, such as the gradient of an embedding."""

from __future__ import annotations

from collections.abc import Sequence

import torch
from torch import Tensor

from hpctorch_mpi import transfers
from hpctorch_mpi.arithmetic import OP_NAMES, ReduceOp, choose_arithmetic
from hpctorch_mpi.collective import Collective
from hpctorch_mpi.communicator import Communicator
from hpctorch_mpi.staging import HOST, Staging


class SparseAllReduce(Collective):
    """Every rank gathers the entries of all ranks, and adds them on the CPU in the same order."""

    is_large = True

    def __init__(self, communicator: Communicator, tensor: Tensor, op: ReduceOp) -> None:
        self._op_name = OP_NAMES[op[0]]
        is_average = self._op_name == "AVG" and (tensor.is_floating_point() or tensor.is_complex())
        if self._op_name != "SUM" and not is_average:
            raise ValueError(f"The MPI backend cannot reduce a sparse tensor of {tensor.dtype} with {self._op_name}.")
        self.description = (
            f"all_reduce of a sparse {tensor.dtype} tensor of shape {list(tensor.shape)}, "
            f"with {tensor.sparse_dim()} sparse dimensions, with {self._op_name}"
        )
        self.is_on_gpu = tensor.is_cuda
        self._tensor = tensor
        self._staging = Staging(tensor.device, may_use_gpu=False)
        self._sum_type = tensor.dtype
        if tensor.is_floating_point():
            self._sum_type = choose_arithmetic(tensor.dtype, op, communicator.size).wire

    def wait_for_inputs(self) -> None:
        self._staging.wait_for_inputs()

    def run(self, communicator: Communicator, totals: Sequence[float]) -> None:
        tensor = self._tensor
        # The tensor takes over the result's indices and values, which must not be inference tensors unless it is one.
        with self._staging.activate(), torch.inference_mode(tensor.is_inference()), torch.no_grad():
            own = tensor.to(HOST, self._sum_type).coalesce()
            entries = communicator.gather_numbers(len(own.values()))
            indices = gather_rows(communicator, own.indices().t(), entries).t()
            values = gather_rows(communicator, own.values(), entries)
            total = torch.sparse_coo_tensor(indices, values, tensor.shape, device=HOST, check_invariants=False)
            total = total.coalesce()
            if self._op_name == "AVG":
                total = total / communicator.size
            tensor.copy_(total.to(tensor.device, tensor.dtype))
            # Unlike a dense copy, that one has allocated new memory, which belongs to the backend's stream.
            self._staging.hand_over(tensor._indices())
            self._staging.hand_over(tensor._values())


def gather_rows(communicator: Communicator, rows: Tensor, row_counts: Sequence[int]) -> Tensor:
    """Concatenate the rows of all ranks."""
    gathered = rows.new_empty((sum(row_counts), *rows.shape[1:]))
    blocks = gathered.split(list(row_counts))
    blocks[communicator.rank].copy_(rows)
    transfers.all_gather(communicator, gathered.view(-1), [block.numel() for block in blocks])
    return gathered
