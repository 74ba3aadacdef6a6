"""An MPI backend for torch.distributed, written on mpi4py and torch's own operators.

A call such as `dist.all_reduce` takes this way through the package:

    glue.cpp       forwards it to the group
    group          makes a collective of it (reductions, moves, exchanges, sparse) or a message (messages)
    runners        runs the collective on the caller's thread, or on the group's own
    communicator   checks that every rank is in the same collective, and makes the MPI calls
    staging        gives MPI flat buffers for tensors of any layout, on any device

`hooks` connects the backend to torch.distributed. `world` holds what all groups share, and ends the job.
"""


def load() -> None:
    """Give torch this backend. `import torch` calls this through an entry point, and no MPI library is loaded yet."""
    from hpctorch_mpi import hooks

    hooks.install()
