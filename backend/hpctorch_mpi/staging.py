"""Gives MPI flat buffers for tensors of any layout, on the CPU or on a GPU."""

from __future__ import annotations

import contextlib
import functools
import os
from collections.abc import Iterator, Sequence

import torch
from mpi4py import MPI
from torch import Tensor

HOST = torch.device("cpu")


def is_gpu_aware() -> bool:
    """Tell whether MPI takes pointers to GPU memory. Activating a build sets the variable from `mpi.gpu_aware`."""
    return os.environ.get("HPCTORCH_GPU_AWARE_MPI") == "1"


def get_memory(flat: Tensor) -> MPI.buffer:
    """Return the memory of a flat tensor for an MPI call. MPI knows no streams, so a GPU's kernels end first."""
    if flat.is_cuda:
        torch.cuda.current_stream(flat.device).synchronize()
    return MPI.memory.fromaddress(flat.data_ptr(), flat.nbytes)


def is_plain(tensor: Tensor) -> bool:
    """Tell whether a tensor's memory holds its values as they are, in order and without gaps."""
    return bool(tensor.is_contiguous() and not tensor.is_conj() and not tensor.is_neg())


def do_overlap(first: Tensor, second: Tensor) -> bool:
    """Tell whether two flat tensors share any memory."""
    first_end = first.data_ptr() + first.nbytes
    second_end = second.data_ptr() + second.nbytes
    return bool(first.data_ptr() < second_end and second.data_ptr() < first_end)


def find_device(tensors: Sequence[Tensor]) -> torch.device:
    """Find the one device of an operation's tensors, and check that they are dense and of one type."""
    first = tensors[0]
    for tensor in tensors:
        if tensor.layout != torch.strided:
            raise ValueError("The MPI backend takes a sparse tensor only in all_reduce, and only in the COO layout.")
        if tensor.device != first.device:
            raise ValueError(f"One MPI operation got tensors on both {first.device} and {tensor.device}.")
        if tensor.dtype != first.dtype:
            raise ValueError(f"One MPI operation got tensors of both {first.dtype} and {tensor.dtype}.")
    return first.device


@functools.cache
def get_side_stream(device: torch.device) -> torch.cuda.Stream:
    """Return the stream for the backend's own copies and sums, which never wait behind the program's later kernels."""
    return torch.cuda.Stream(device, priority=-1)


class Staging:
    """The buffers of one operation. It is made on the caller's thread, so that it sees the caller's stream."""

    def __init__(self, device: torch.device, may_use_gpu: bool) -> None:
        self._device = device
        self._callers_stream: torch.cuda.Stream | None = None
        self._ready: torch.cuda.Event | None = None
        # Where the buffers are. For a GPU that MPI cannot reach, that is pinned host memory.
        self.place = device
        self._copies_back: list[tuple[Tensor, Sequence[Tensor]]] = []
        if device.type == "cuda":
            self._callers_stream = torch.cuda.current_stream(device)
            self._ready = self._callers_stream.record_event()
            if not may_use_gpu:
                self.place = HOST

    def wait_for_inputs(self) -> None:
        """Wait for the kernels that the caller had started before the operation."""
        if self._ready is not None:
            self._ready.synchronize()

    @contextlib.contextmanager
    def activate(self) -> Iterator[None]:
        """Run torch's operators unseen by autograd. Their results are in place when the block has ended."""
        with torch.inference_mode():
            if self._ready is None:
                yield
                return
            stream = get_side_stream(self._device)
            with torch.cuda.device(self._device), torch.cuda.stream(stream):
                yield
                stream.synchronize()

    def read(self, tensors: Sequence[Tensor], apart_from: Tensor | None = None) -> Tensor:
        """Return the tensors' values, one after the other, in a flat buffer that does not overlap `apart_from`."""
        flat = self._view(tensors)
        if flat is None or (apart_from is not None and do_overlap(flat, apart_from)):
            flat = self._allocate(tensors)
            copy_in(flat, tensors)
        return flat

    def write(self, tensors: Sequence[Tensor]) -> Tensor:
        """Return a flat buffer whose values are the tensors' after `copy_back`."""
        flat = self._view(tensors)
        if flat is None:
            flat = self._allocate(tensors)
            self._copies_back.append((flat, tensors))
        return flat

    def update(self, tensors: Sequence[Tensor]) -> Tensor:
        """Return a flat buffer for both reading and writing."""
        flat = self._view(tensors)
        if flat is None:
            flat = self.write(tensors)
            copy_in(flat, tensors)
        return flat

    def copy_back(self) -> None:
        """Copy the results into the tensors that MPI could not write directly."""
        for flat, tensors in self._copies_back:
            for part, tensor in pair_up(flat, tensors):
                # Through `data`, the tensor keeps its version, as it does where MPI writes directly.
                tensor.data.copy_(part)
        self._copies_back.clear()

    def hand_over(self, tensor: Tensor) -> None:
        """Keep memory that the backend allocated from being reused while the caller's kernels may still read it."""
        if self._callers_stream is not None:
            tensor.record_stream(self._callers_stream)

    def _view(self, tensors: Sequence[Tensor]) -> Tensor | None:
        """Return a flat view, if MPI can use the tensor's own memory."""
        if len(tensors) != 1:
            return None
        tensor = tensors[0]
        if tensor.device != self.place or not is_plain(tensor):
            return None
        return tensor.data.as_strided((tensor.numel(),), (1,))

    def _allocate(self, tensors: Sequence[Tensor]) -> Tensor:
        count = sum(tensor.numel() for tensor in tensors)
        is_pinned = self.place != self._device
        return torch.empty(count, dtype=tensors[0].dtype, device=self.place, pin_memory=is_pinned)


def pair_up(flat: Tensor, tensors: Sequence[Tensor]) -> Iterator[tuple[Tensor, Tensor]]:
    """Yield each tensor with its part of a flat buffer, in the tensor's shape."""
    parts = flat.split([tensor.numel() for tensor in tensors])
    for part, tensor in zip(parts, tensors):
        yield part.view(tensor.shape), tensor


def copy_in(flat: Tensor, tensors: Sequence[Tensor]) -> None:
    """Copy tensors into a flat buffer, one after the other."""
    for part, tensor in pair_up(flat, tensors):
        part.copy_(tensor)
