"""The error that a failed operation raises."""

import torch.distributed as dist


def make_error(operation: str, group: str, problem: str) -> RuntimeError:
    """Make the error for an operation that was started but failed. It is of the type that NCCL's failures have."""
    error: RuntimeError = dist.DistBackendError(f"MPI {operation} in {group} {problem}")
    return error


def describe_timeout(seconds: float) -> str:
    """Say that a wait has timed out, in words that can follow the name of an operation."""
    return f"timed out after {seconds:g} s."
