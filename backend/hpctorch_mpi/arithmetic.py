"""Says how each reduce op is computed for each type, with the few types and ops on which every MPI agrees.

MPI has no half types. Its small and unsigned integers are not reliable: Open MPI's vector code saturates 8-bit and
16-bit sums, and some releases compare unsigned values as signed. Its minimum and maximum of a NaN depend on the order
of the ranks. So such values are converted for the wire, to float32, int32 or int64.
"""

from __future__ import annotations

from typing import Union

import torch
from mpi4py import MPI
from torch import Tensor

# The reduce op's number in c10d, and the factor of PREMUL_SUM.
ReduceOp = tuple[int, Union[float, Tensor]]

OP_NAMES = ("SUM", "AVG", "PRODUCT", "MIN", "MAX", "BAND", "BOR", "BXOR", "PREMUL_SUM")
SUMS = ("SUM", "AVG", "PREMUL_SUM")
MPI_OPS = {
    "SUM": MPI.SUM,
    "AVG": MPI.SUM,
    "PREMUL_SUM": MPI.SUM,
    "PRODUCT": MPI.PROD,
    "MIN": MPI.MIN,
    "MAX": MPI.MAX,
    "BAND": MPI.BAND,
    "BOR": MPI.BOR,
    "BXOR": MPI.BXOR,
}
BIT_OPS = ("BAND", "BOR", "BXOR")
BOOL_OPS = {"SUM": "BOR", "MAX": "BOR", "PRODUCT": "BAND", "MIN": "BAND", "BAND": "BAND", "BOR": "BOR", "BXOR": "BXOR"}
MPI_TYPES = {
    torch.float32: MPI.FLOAT,
    torch.float64: MPI.DOUBLE,
    torch.int32: MPI.INT32_T,
    torch.int64: MPI.INT64_T,
    torch.uint8: MPI.UINT8_T,
}
SIGNED_INTEGERS = {1: torch.int8, 2: torch.int16, 4: torch.int32, 8: torch.int64}
SIGN_BIT = -(2**63)


class Arithmetic:
    """A reduction that MPI does on values of the type `wire`."""

    def __init__(self, name: str, wire: torch.dtype) -> None:
        self.name = name
        self.op = MPI_OPS[name]
        self.wire = wire
        self.datatype = MPI_TYPES[wire]

    def view(self, flat: Tensor) -> Tensor:
        """Return the view of a flat buffer on which the other methods work, element by element."""
        return flat

    def encode(self, values: Tensor) -> Tensor:
        """Convert values for the wire. The result is the same tensor if nothing needs to change."""
        return values.to(self.wire)

    def decode(self, reduced: Tensor, output: Tensor) -> None:
        """Write reduced values to the output. `reduced` may be changed, and may be the output itself."""
        if reduced is not output:
            output.copy_(reduced)


class Floats(Arithmetic):
    """Sums and products of real numbers, and sums of complex ones."""

    def __init__(self, name: str, wire: torch.dtype, size: int, factor: float | Tensor) -> None:
        super().__init__(name, wire)
        self._size = size
        self._factor = factor

    def view(self, flat: Tensor) -> Tensor:
        if flat.is_complex():
            return torch.view_as_real(flat).view(-1)
        return flat

    def encode(self, values: Tensor) -> Tensor:
        if self.name == "PREMUL_SUM":
            return values.to(self.wire) * float(self._factor)
        return values.to(self.wire)

    def decode(self, reduced: Tensor, output: Tensor) -> None:
        if self.name == "AVG":
            reduced.div_(self._size)
        super().decode(reduced, output)


class FloatOrder(Arithmetic):
    """The minimum or maximum of real numbers, as integers that sort in the same way. A NaN wins, as in torch."""

    def __init__(self, name: str, real: torch.dtype) -> None:
        super().__init__(name, SIGNED_INTEGERS[real.itemsize])
        self._real = real
        self._limits = torch.iinfo(self.wire)

    def encode(self, values: Tensor) -> Tensor:
        real = values.to(self._real)
        keys = self._flip_negatives(real.view(self.wire))
        if self.name == "MAX":
            return keys.masked_fill_(real.isnan(), self._limits.max)
        return keys.masked_fill_(real.isnan(), self._limits.min)

    def decode(self, reduced: Tensor, output: Tensor) -> None:
        output.copy_(self._flip_negatives(reduced).view(self._real))

    def _flip_negatives(self, bits: Tensor) -> Tensor:
        signs = bits >> (self._limits.bits - 1)
        return bits ^ (signs & self._limits.max)


class IntegerAverage(Arithmetic):
    """The average of integers, rounded towards zero as NCCL does it."""

    def __init__(self, size: int) -> None:
        super().__init__("AVG", torch.int64)
        self._size = size

    def decode(self, reduced: Tensor, output: Tensor) -> None:
        super().decode(reduced.div_(self._size, rounding_mode="trunc"), output)


class Bits(Arithmetic):
    """Bitwise ops, which treat every integer type and bool alike."""

    def __init__(self, name: str) -> None:
        super().__init__(name, torch.uint8)

    def view(self, flat: Tensor) -> Tensor:
        return flat.view(torch.uint8)


class Unsigned64(Arithmetic):
    """uint64 as int64. Sums and products have the same bits, and flipping the top bit keeps the order."""

    def __init__(self, name: str) -> None:
        super().__init__(name, torch.int64)
        self._flipped = 0
        if name in ("MIN", "MAX"):
            self._flipped = SIGN_BIT

    def view(self, flat: Tensor) -> Tensor:
        return flat.view(torch.int64)

    def encode(self, values: Tensor) -> Tensor:
        return values ^ self._flipped

    def decode(self, reduced: Tensor, output: Tensor) -> None:
        output.copy_(reduced ^ self._flipped)


def choose_arithmetic(dtype: torch.dtype, op: ReduceOp, size: int) -> Arithmetic:
    """Choose how a group of `size` ranks reduces a type. Raise ValueError if the op makes no sense for it."""
    number, factor = op
    name = OP_NAMES[number]
    if dtype.is_floating_point or dtype.is_complex:
        real = torch.float32
        if dtype in (torch.float64, torch.complex128):
            real = torch.float64
        if name in SUMS or (name == "PRODUCT" and not dtype.is_complex):
            return Floats(name, real, size, factor)
        if name in ("MIN", "MAX") and not dtype.is_complex:
            return FloatOrder(name, real)
    elif dtype == torch.bool:
        if name in BOOL_OPS:
            return Bits(BOOL_OPS[name])
    elif name in BIT_OPS:
        return Bits(name)
    elif dtype == torch.uint64:
        if name not in ("AVG", "PREMUL_SUM"):
            return Unsigned64(name)
    elif name == "AVG":
        return IntegerAverage(size)
    elif name != "PREMUL_SUM":
        if dtype in (torch.int64, torch.uint32):
            return Arithmetic(name, torch.int64)
        return Arithmetic(name, torch.int32)
    raise ValueError(f"The MPI backend cannot reduce {dtype} with ReduceOp.{name}.")
