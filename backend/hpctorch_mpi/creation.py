"""Makes and destroys the groups that torch.distributed asks for. Importing this module needs mpi4py."""

from __future__ import annotations

import contextlib
from collections.abc import Iterator, Sequence
from datetime import timedelta
from typing import Any

import torch
import torch.distributed as dist

from hpctorch_mpi import _glue, meeting, stores
from hpctorch_mpi.group import Group
from hpctorch_mpi.world import World


class Registry:
    """What this process has made."""

    def __init__(self) -> None:
        self.world = World()
        # MPI's rank for each rank of torch's default group. It is empty while that group has no MPI group beside it.
        self.world_ranks: Sequence[int] = ()
        self.groups: dict[dist.ProcessGroup, Group] = {}


_registry: Registry | None = None


def get_registry() -> Registry:
    """Return the registry. The first call is collective over all ranks of the job."""
    global _registry
    if _registry is None:
        _registry = Registry()
    return _registry


def start_world() -> World:
    """Join the job, unless this process has done so already."""
    return get_registry().world


def leave_world() -> None:
    """Leave the job, if this process has joined it."""
    if _registry is not None:
        _registry.world.leave()
        _registry.world.finalize()


def number_ranks(rank: int | None, timeout: timedelta) -> None:
    """Order MPI's ranks by the numbers that their launcher or their program gave them. All ranks call this."""
    registry = get_registry()
    world = registry.world
    if rank is None:
        rank = world.rank
    seconds = timeout.total_seconds()
    group = Group(meeting.make_communicator(world, range(world.size), "the default group", seconds), seconds)
    numbers = torch.empty(world.size, dtype=torch.int64, device="cpu")
    with contextlib.closing(group):
        group.start("mpi:all_gather_into_tensor", False, 0, [numbers], [torch.tensor([rank], device="cpu")])
    registry.world_ranks = numbers.argsort(stable=True).tolist()


def make_group(ranks: Sequence[int], name: str, timeout: timedelta) -> Group:
    """Make the group of some ranks of the default group, or of all its ranks if none are listed."""
    registry = get_registry()
    world_ranks = registry.world_ranks
    if ranks:
        world_ranks = [registry.world_ranks[rank] for rank in ranks]
    seconds = timeout.total_seconds()
    return Group(meeting.make_communicator(registry.world, world_ranks, name, seconds), seconds)


def prepare_default_group(arguments: dict[str, Any], rank: int | None) -> None:
    """Number the ranks, and complete the arguments of `init_process_group` for a backend like "cpu:mpi,cuda:nccl"."""
    timeout = arguments.get("timeout") or dist.constants.default_pg_timeout
    number_ranks(rank, timeout)
    is_only_mpi = str(arguments["backend"]).lower() == "mpi"
    if is_only_mpi or arguments.get("store") is not None or arguments.get("init_method") not in (None, "env://"):
        return
    # MPI knows the ranks and can pass on an address, so the job needs no MASTER_ADDR and no free MASTER_PORT.
    group = make_group([], "the default group", timeout)
    with contextlib.closing(group):
        arguments["store"] = stores.make_store(group, timeout)
    arguments["init_method"] = None
    arguments["rank"] = group.communicator.rank
    arguments["world_size"] = group.communicator.size


@contextlib.contextmanager
def prepare_group(arguments: dict[str, Any], backends: set[str]) -> Iterator[Group | None]:
    """Complete the arguments of a group that torch is about to make, and yield its MPI group if it needs one."""
    ranks = arguments["global_ranks_in_group"]
    is_default = not ranks
    uses_mpi = "mpi" in backends
    if backends != {"mpi"} or (dist.is_initialized() and dist.get_backend() != "mpi"):
        get_registry().world.has_other_backends = True
    if uses_mpi and not is_default and not get_registry().world_ranks:
        number_ranks(dist.get_rank(), arguments["timeout"])
    is_member = is_default or dist.get_rank() in ranks
    needs_store = is_member and lacks_store(arguments, backends)
    if not is_member or not (uses_mpi or needs_store):
        yield None
        return
    group = make_group(ranks, describe_group(arguments), arguments["timeout"])
    try:
        check_rank(arguments, group)
        if needs_store:
            arguments["store"] = stores.make_store(group, arguments["timeout"])
        if uses_mpi:
            yield group
            return
        yield None
        # The first rank keeps the store's server, so it must not go on to destroy the group before all have connected.
        group.start("mpi:barrier", False, 0)
        group.close()
    except BaseException:
        group.close()
        raise


def lacks_store(arguments: dict[str, Any], backends: set[str]) -> bool:
    """Tell whether a group needs a store, but would get the placeholder that torch makes for an MPI default group."""
    default_backend = arguments["backend"]
    if dist.is_initialized():
        default_backend = dist.get_backend()
    # At this debug level, torch checks each collective through a Gloo group.
    is_checked = dist.get_debug_level() == dist.DebugLevel.DETAIL
    return bool(default_backend == "mpi" and (backends != {"mpi"} or is_checked))


def check_rank(arguments: dict[str, Any], group: Group) -> None:
    """Give torch the rank and size that it leaves to MPI, and check those that it got from a store."""
    communicator = group.communicator
    if arguments["group_size"] == -1:
        arguments["group_rank"] = communicator.rank
        arguments["group_size"] = communicator.size
    if arguments["group_rank"] != communicator.rank or arguments["group_size"] != communicator.size:
        raise RuntimeError(
            f"This process is rank {arguments['group_rank']} of {arguments['group_size']} for torch, but rank "
            f"{communicator.rank} of {communicator.size} for MPI. Pass rank and world_size to init_process_group."
        )


def describe_group(arguments: dict[str, Any]) -> str:
    """Name a group for error messages."""
    ranks = arguments["global_ranks_in_group"]
    if not ranks:
        return "the default group"
    name = arguments.get("group_desc") or arguments["group_name"]
    listed = ", ".join(map(str, ranks[:8]))
    if len(ranks) > 8:
        listed += f" and {len(ranks) - 8} more"
    return f"group {name} (ranks {listed})"


def make_backend(group: Group) -> _glue.Backend:
    """Wrap a group as a backend of c10d."""
    return _glue.Backend(group.communicator.rank, group.communicator.size, group)


def adopt_group(process_group: dist.ProcessGroup, group: Group, backends: set[str]) -> None:
    """Remember which of torch's groups an MPI group belongs to."""
    if process_group in get_registry().groups:
        # torch has returned a group that it had made before for the same ranks and tag.
        group.close()
        return
    get_registry().groups[process_group] = group
    # For "cpu:mpi", some releases take Gloo for the group's main backend, although the group has none.
    if backends == {"mpi"} and hasattr(process_group, "_set_default_backend"):
        process_group._set_default_backend(dist.ProcessGroup.BackendType.MPI)


def close_destroyed_groups() -> None:
    """Close the MPI groups that torch no longer knows."""
    if _registry is None or _registry.world.refusal:
        return
    for process_group in list(_registry.groups):
        if process_group not in dist.distributed_c10d._world.pg_map:
            _registry.groups.pop(process_group).close()
    if not dist.is_initialized():
        _registry.world_ranks = ()
