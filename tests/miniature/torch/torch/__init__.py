import ctypes
import os
from types import SimpleNamespace

from . import _C, distributed, version

__all__ = ["cuda", "distributed", "linalg", "optim", "tensor"]
__version__ = version.__version__
uint8, float32, float64, complex64, complex128 = "uint8", "float32", "float64", "complex64", "complex128"


class Tensor:
    def __init__(self, values, factors=(), dtype="float64", **_):
        import numpy

        self.array, self.factors, self.grad = numpy.array(values, dtype), factors, 0

    def numpy(self):
        return self.array

    def tolist(self):
        return self.array.tolist()

    def __mul__(self, other):
        return Tensor(self.array * other.array, (self, other))

    def sum(self):
        return Tensor(self.array.sum(), self.factors)

    def backward(self):
        for factor, other in (self.factors, reversed(self.factors)):
            factor.grad = factor.grad + other.array


class SGD:
    def __init__(self, weights, lr):
        self.weights, self.lr = weights, lr

    def step(self):
        for weight in self.weights:
            factor = ctypes.c_double(-self.lr)
            _C.library.add_scaled(_C.address(weight.array), _C.address(weight.grad), factor, weight.array.size)


def from_numpy(name, **options):
    def operation(*tensors):
        import numpy

        result = (getattr(numpy.linalg, name, None) or getattr(numpy, name))(
            *(each.array for each in tensors), **options
        )
        return Tensor(result, dtype=result.dtype)

    return operation


def solve(matrix, right):
    if matrix.array.dtype != float64:
        return from_numpy("solve")(matrix, right)
    columns, result = matrix.array.T.copy(), Tensor(right.array)
    _C.library.solve(_C.address(columns), _C.address(result.array), len(columns))
    return result


def dot(left, right):
    x, y, result = (Tensor(each, dtype=complex128) for each in (left.array, right.array, 0))
    _C.library.complex_dot(_C.address(x.array), _C.address(y.array), x.array.size, _C.address(result.array))
    return result if left.array.dtype.kind == "c" else from_numpy("dot")(left, right)


tensor = Tensor
vdot, mv, mm = map(from_numpy, ("vdot", "dot", "dot"))
optim = SimpleNamespace(SGD=SGD)
linalg = SimpleNamespace(
    solve=solve,
    svdvals=from_numpy("svd", compute_uv=False),
    **{name: from_numpy(name) for name in ("det", "cholesky", "eigvalsh")},
)
cuda = SimpleNamespace(
    is_available=lambda: "MINIATURE_GPU" in os.environ, device_count=lambda: 1, set_device=lambda number: None
)
