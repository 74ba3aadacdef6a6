"""Makes the MPI communicator of a new group."""

from __future__ import annotations

import array
import zlib
from collections.abc import Sequence

from mpi4py import MPI

from hpctorch_mpi.communicator import Communicator
from hpctorch_mpi.errors import describe_timeout, make_error
from hpctorch_mpi.messages import SUSPICION_SECONDS
from hpctorch_mpi.world import World

# The tags below these are those of `departures`.
CREATION_TAG = 2
FIRST_MEETING_TAG = 3


def make_communicator(world: World, world_ranks: Sequence[int], name: str, timeout: float) -> Communicator:
    """Make a communicator for some ranks of MPI's world, in the given order. Only those ranks call this."""
    world.check_caller()
    with world.progress.turn:
        # A rank that timed out has still sent its messages, so only a second meeting shows that all are really here.
        for tag in choose_tags(world, world_ranks):
            meet(world, world_ranks, tag, name, timeout)
        everyone = world.control.Get_group()
        members = everyone.Incl(world_ranks)
        comm = world.control.Create_group(members, CREATION_TAG)
        comm.Set_errhandler(MPI.ERRORS_RETURN)
        members.Free()
        everyone.Free()
        # This frees the communicators of destroyed groups, of which an MPI may allow only two thousand.
        world.progress.advance()
        return Communicator(world, comm, world_ranks, name)


def choose_tags(world: World, world_ranks: Sequence[int]) -> list[int]:
    """Choose the tags of two meetings. No earlier meeting of these ranks, and none of other ranks, has the same."""
    members = zlib.crc32(array.array("i", world_ranks))
    world.meetings[members] += 2
    numbers = (world.meetings[members] - 1, world.meetings[members])
    return [FIRST_MEETING_TAG + (members + number) % (world.largest_tag - FIRST_MEETING_TAG) for number in numbers]


def meet(world: World, world_ranks: Sequence[int], tag: int, name: str, timeout: float) -> None:
    """Wait until all members are here, because MPI_Comm_create_group has no timeout.

    This is a dissemination barrier. Each round doubles the distance to the peers, so n ranks need log2(n) rounds.
    """
    size = len(world_ranks)
    position = world_ranks.index(world.rank)
    distance = 1
    while distance < size:
        source = world_ranks[(position - distance) % size]
        destination = world_ranks[(position + distance) % size]
        requests = [
            world.control.Irecv((bytearray(), MPI.BYTE), source, tag),
            world.control.Isend((b"", MPI.BYTE), destination, tag),
        ]
        wait_for_member(world, requests, source, name, timeout)
        distance *= 2


def wait_for_member(world: World, requests: list[MPI.Request], source: int, name: str, timeout: float) -> None:
    """Wait for one round of the meeting. Raise if the time is up or the awaited rank has left."""

    def has_arrived() -> bool:
        return MPI.Request.Testall(requests)

    def has_arrived_or_left() -> bool:
        return has_arrived() or world.departures.has_left(source)

    if world.progress.wait_until(has_arrived, min(timeout, SUSPICION_SECONDS)):
        return
    is_in_time = world.progress.wait_until(has_arrived_or_left, timeout - SUSPICION_SECONDS)
    if has_arrived():
        return
    world.note_failure(requests)
    if is_in_time:
        raise make_error("new_group", name, "cannot complete, because another rank has left the job.")
    advice = "Every rank must call new_group with the same ranks, in the same order."
    raise make_error("new_group", name, f"{describe_timeout(timeout)} {advice}")
