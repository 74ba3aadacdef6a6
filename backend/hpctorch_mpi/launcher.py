"""Tells from the environment whether MPI's world will be the one that the job's launcher made."""

from __future__ import annotations

from collections.abc import Mapping

# The launchers of Open MPI, MVAPICH and the MPICH family give the number of ranks in these, and so does srun.
MPI_SIZES = ("OMPI_COMM_WORLD_SIZE", "MV2_COMM_WORLD_SIZE", "PMI_SIZE")
SRUN_SIZE = "SLURM_STEP_NUM_TASKS"
# These show that an MPI launcher started the process, but do not give the number of ranks.
MPI_RANKS = ("PMIX_RANK", "PMI_RANK", "PALS_RANKID")
# With this, Intel MPI asks Slurm's own library, which needs no variables from srun.
INTEL_PMI = "I_MPI_PMI_LIBRARY"

HOW_TO_LAUNCH = (
    "MPI only connects processes that srun or mpirun started, so it cannot connect those of torchrun or "
    "torch.multiprocessing. Start one task for each rank, as in `srun hpctorch-run python train.py` or "
    "`mpirun -n 4 hpctorch-run python train.py`, or use the gloo or nccl backend under torchrun."
)
HOW_TO_CONNECT = (
    "The launcher does not speak to this MPI. Give srun the --mpi option that `hpctorch status` shows, or use "
    "the mpirun of the MPI that the build loads. If you installed mpi4py yourself, it must use that MPI too."
)


def read_number(environ: Mapping[str, str], name: str) -> int | None:
    """Read a variable that holds a rank or a number of ranks."""
    value = environ.get(name, "").strip()
    if value.isdecimal():
        return int(value)
    return None


def count_mpi_ranks(environ: Mapping[str, str]) -> int | None:
    """Count the ranks that srun or mpirun started. Return None if the launcher does not say."""
    for name in (*MPI_SIZES, SRUN_SIZE):
        size = read_number(environ, name)
        if size is not None:
            return size
    if any(name in environ for name in MPI_RANKS):
        return None
    return 1


def is_mpi_usable(environ: Mapping[str, str]) -> bool:
    """Tell whether MPI would connect exactly the processes of this job. Frameworks choose their backend by this."""
    mpi_size = count_mpi_ranks(environ)
    if mpi_size is None:
        return True
    world_size = read_number(environ, "WORLD_SIZE")
    if world_size is not None and world_size != mpi_size:
        return False
    if mpi_size == 1:
        return True
    # Under `srun --mpi=none` there are several tasks, but nothing that connects them.
    return any(name in environ for name in (*MPI_SIZES, *MPI_RANKS, INTEL_PMI))


def check_before_start(environ: Mapping[str, str], world_size: int | None) -> None:
    """Refuse to start MPI in a process that another launcher started, where MPI_Init could hang or crash."""
    mpi_size = count_mpi_ranks(environ)
    if world_size is not None and mpi_size is not None and world_size != mpi_size:
        raise RuntimeError(f"{describe_mismatch(world_size, mpi_size)} {HOW_TO_LAUNCH}")


def check_after_start(environ: Mapping[str, str], world_size: int | None, mpi_size: int) -> None:
    """Refuse a world that is not the job's, in which each part would train a model of its own."""
    launched = count_mpi_ranks(environ)
    if launched is not None and launched != mpi_size:
        raise RuntimeError(f"{describe_mismatch(launched, mpi_size)} {HOW_TO_CONNECT}")
    if world_size is not None and world_size != mpi_size:
        raise RuntimeError(f"{describe_mismatch(world_size, mpi_size)} {HOW_TO_LAUNCH}")


def describe_mismatch(world_size: int, mpi_size: int) -> str:
    """Write the sentence that `hpctorch explain` recognises."""
    return f"The MPI backend cannot be used here: the job's world size is {world_size}, but MPI's is {mpi_size}."
