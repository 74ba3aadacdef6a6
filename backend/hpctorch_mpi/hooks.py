"""Connects the backend to torch.distributed.

torch has the name "mpi" built in, and makes such a backend through `ProcessGroupMPI.create(ranks)`. That call lacks
the group's name and timeout, and torch gives an MPI group no store. So three of torch's functions are wrapped as well.
Every `import torch` runs this module, which therefore imports the rest of the package only when MPI is asked for.
"""

from __future__ import annotations

import atexit
import functools
import inspect
import os
import sys
from typing import Any, Callable

import torch
import torch.distributed as dist

from hpctorch_mpi import launcher, library

Arguments = dict[str, Any]


class ProcessGroupMPI:
    """Takes the place of torch's class of this name."""

    # The backend of the group that torch is making.
    prepared: object = None

    @classmethod
    def create(cls, ranks: list[int]) -> object:
        """Hand torch the backend that was prepared for these ranks."""
        if cls.prepared is None:
            raise RuntimeError("An MPI group is made with init_process_group() or new_group(), not directly.")
        return cls.prepared


def is_mpi_available() -> bool:
    """Tell whether the MPI backend would connect the processes of this job. It cannot under torchrun, for example."""
    return launcher.is_mpi_usable(os.environ)


def install() -> None:
    """Put this backend in the place of torch's own, whether or not torch was built with that."""
    if not dist.is_available():
        return
    c10d = dist.distributed_c10d
    for module in (torch._C._distributed_c10d, c10d, dist):
        vars(module)["ProcessGroupMPI"] = ProcessGroupMPI
    c10d._MPI_AVAILABLE = True
    # torch's own module keeps its function, so that asking for MPI by name leads to an error that says how to launch.
    dist.is_mpi_available = is_mpi_available
    wrap("init_process_group", init_process_group)
    wrap("_new_process_group_helper", make_process_group)
    wrap("destroy_process_group", destroy_process_group)
    # Handlers run in reverse order, so those of the user's program can still communicate.
    atexit.register(leave_job)


def wrap(name: str, replacement: Callable[[Callable[..., Any], Arguments], Any]) -> None:
    """Replace a function of torch.distributed. The replacement gets the original, and the arguments by name."""
    original = getattr(dist.distributed_c10d, name)

    @functools.wraps(original)
    def wrapper(*positional: Any, **named: Any) -> Any:
        arguments = inspect.signature(original).bind(*positional, **named).arguments
        return replacement(original, dict(arguments))

    for module in (dist.distributed_c10d, dist):
        if getattr(module, name, None) is original:
            setattr(module, name, wrapper)


def list_backends(backend: object) -> set[str]:
    """List the backends that a text such as "mpi" or "cpu:mpi,cuda:nccl" names."""
    return {part.rpartition(":")[2].strip() for part in str(backend).lower().split(",")}


def is_started() -> bool:
    """Tell whether this process has asked for an MPI group."""
    return "hpctorch_mpi.creation" in sys.modules


def start_mpi(world_size: int | None) -> None:
    """Start MPI, if its world will have the size that the job expects."""
    launcher.check_before_start(os.environ, world_size)
    library.import_mpi()
    from hpctorch_mpi import creation

    launcher.check_after_start(os.environ, world_size, creation.start_world().size)


def init_process_group(original: Callable[..., Any], arguments: Arguments) -> Any:
    """Start MPI for a default group that uses it, and give the ranks the numbers that their launcher gave them."""
    if "mpi" not in list_backends(arguments.get("backend")) or dist.is_initialized():
        return original(**arguments)
    world_size = launcher.read_number(os.environ, "WORLD_SIZE")
    rank = None
    if world_size is not None:
        rank = launcher.read_number(os.environ, "RANK")
    # Programs for MPI often pass 0 or 1 here as a placeholder, which torch has always ignored.
    if (arguments.get("world_size") or 0) > 1:
        world_size = arguments["world_size"]
        if arguments.get("rank") not in (None, -1):
            rank = arguments["rank"]
    start_mpi(world_size)
    from hpctorch_mpi import creation

    creation.prepare_default_group(arguments, rank)
    return original(**arguments)


def make_process_group(original: Callable[..., Any], arguments: Arguments) -> Any:
    """Make any group. torch calls this on every rank of the job, for the default group and for each new one."""
    backends = list_backends(arguments["backend"])
    if "mpi" in backends and dist.is_initialized():
        start_mpi(dist.get_world_size())
    if not is_started():
        return original(**arguments)
    from hpctorch_mpi import creation

    with creation.prepare_group(arguments, backends) as group:
        if group is not None:
            ProcessGroupMPI.prepared = creation.make_backend(group)
        try:
            process_group, store = original(**arguments)
        finally:
            ProcessGroupMPI.prepared = None
    if group is not None:
        creation.adopt_group(process_group, group, backends)
    return process_group, store


def destroy_process_group(original: Callable[..., Any], arguments: Arguments) -> None:
    """Destroy one group or all, and free what their MPI backends hold."""
    original(**arguments)
    if is_started():
        from hpctorch_mpi import creation

        creation.close_destroyed_groups()


def leave_job() -> None:
    """End this rank's part in the job when Python exits."""
    if is_started():
        from hpctorch_mpi import creation

        creation.leave_world()
