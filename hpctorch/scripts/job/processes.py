"""Finds the ranks among the processes of a node."""

from __future__ import annotations

import contextlib
import os
from typing import NamedTuple

from . import places
from .startup import STACK_SIGNAL


class Status(NamedTuple):
    """What /proc says of a process."""

    name: str
    parent: int
    caught: int  # a bit for each signal that has a handler

    def catches(self, number: int) -> bool:
        return bool(self.caught >> (number - 1) & 1)


def read_status(pid: int) -> Status | None:
    try:
        with open(f"/proc/{pid}/status", errors="replace") as file:
            fields = dict(line.rstrip("\n").split(":\t", 1) for line in file if ":\t" in line)
    except OSError:
        return None
    return Status(fields["Name"], int(fields["PPid"]), int(fields["SigCgt"], 16))


def list_ancestors(pid: int) -> dict[int, Status]:
    """List a process's ancestors up to the task that Slurm has started, which comes last."""
    ancestors = {}
    status = read_status(pid)
    while status:
        parent = status.parent
        status = read_status(parent)
        if not status or status.name == "slurmstepd":
            break
        ancestors[parent] = status
    return ancestors


class Rank(NamedTuple):
    pid: int
    number: int
    has_joined: bool  # it has told torch its number
    is_in_step: bool  # the first node's ranks of mpirun are not


def list_ranks(folder: str) -> list[Rank]:
    """List the living ranks of this node, without the processes that have started them or that they have started."""
    if not folder:
        return []
    registered = []
    for name in os.listdir(f"{folder}/{places.RANKS}"):
        status = read_status(int(name))
        # Without its handler, the id now belongs to another program.
        if not status or not status.catches(STACK_SIGNAL):
            continue
        with contextlib.suppress(OSError, ValueError), open(f"{folder}/{places.RANKS}/{name}") as file:
            number, has_joined, is_in_step = map(int, file.readline().split())
            registered.append(Rank(int(name), number, bool(has_joined), bool(is_in_step)))

    ancestors = {rank.pid: list_ancestors(rank.pid) for rank in registered}
    above_joined = {pid for rank in registered if rank.has_joined for pid in ancestors[rank.pid]}
    numbers = {rank.pid: rank.number for rank in registered}
    joined = {rank.pid for rank in registered if rank.has_joined}
    ranks = []
    for rank in registered:
        is_helper = any(pid in joined or numbers.get(pid) == rank.number for pid in ancestors[rank.pid])
        if rank.has_joined or not (is_helper or rank.pid in above_joined):
            ranks.append(rank)
    return ranks
