"""Tensors that every rank can compute for every other, and the results that collectives of them must have."""

import functools

import torch
import torch.distributed as dist

FLOATS = [torch.float32, torch.float64, torch.float16, torch.bfloat16]
INTEGERS = [torch.int8, torch.uint8, torch.int16, torch.int32, torch.int64]
COMBINE = {
    "SUM": torch.add,
    "AVG": torch.add,
    "PRODUCT": torch.mul,
    "MIN": torch.minimum,
    "MAX": torch.maximum,
    "BAND": torch.bitwise_and,
    "BOR": torch.bitwise_or,
    "BXOR": torch.bitwise_xor,
}


def make_values(seed, count, dtype=torch.float32):
    """Make whole numbers. Floats are small, to stay exact. Integers are large, to overflow 8 and 16 bits."""
    generator = torch.Generator().manual_seed(hash(seed) % 2**31)
    if dtype == torch.bool:
        return torch.randint(2, (count,), generator=generator).bool()
    if dtype.is_floating_point:
        return torch.randint(-3, 4, (count,), generator=generator).to(dtype)
    if dtype.is_complex:
        return torch.view_as_complex(torch.randint(-3, 4, (count, 2), generator=generator).float()).to(dtype)
    return torch.randint(-30000, 30000, (count,), generator=generator).to(dtype)


def reduce_locally(tensors, op):
    """Reduce the tensors of all ranks in one process."""
    dtype = tensors[0].dtype
    if op != "AVG":
        return functools.reduce(COMBINE[op], tensors)
    if dtype in INTEGERS:
        return sum(tensor.long() for tensor in tensors).div(len(tensors), rounding_mode="trunc").to(dtype)
    return (sum(tensor.to(torch.promote_types(dtype, torch.float32)) for tensor in tensors) / len(tensors)).to(dtype)


def get_op(name):
    return getattr(dist.ReduceOp, name)


def with_gaps(tensor):
    """Return the same values in a tensor that is not contiguous."""
    return torch.stack([tensor, tensor], dim=-1)[..., 0]


def assert_equal(found, wanted, what=""):
    """Compare exactly, but for the last bit of a division."""
    if isinstance(wanted, list):
        assert len(found) == len(wanted), what
        found = torch.cat([tensor.flatten() for tensor in found])
        wanted = torch.cat([tensor.flatten() for tensor in wanted])
    tolerance = 2e-7 if wanted.is_floating_point() or wanted.is_complex() else 0
    torch.testing.assert_close(
        found.cpu(), wanted.cpu(), rtol=tolerance, atol=0, equal_nan=True, msg=lambda text: f"{what}: {text}"
    )
