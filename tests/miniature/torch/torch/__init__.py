import ctypes
from types import SimpleNamespace

from . import _C, distributed, version

__all__ = ["cuda", "distributed", "linalg", "optim", "tensor"]
__version__ = version.__version__
uint8 = "uint8"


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


def solve(matrix, right):
    columns, result = matrix.array.T.copy(), Tensor(right.array)
    _C.library.solve(_C.address(columns), _C.address(result.array), len(columns))
    return result


tensor = Tensor
optim = SimpleNamespace(SGD=SGD)
linalg = SimpleNamespace(solve=solve)
cuda = SimpleNamespace(is_available=lambda: False)
