"""Reads from the files of a node's ranks which of them have crashed, and where."""

from __future__ import annotations

import contextlib
import os
from typing import NamedTuple

from . import places, stacks
from .processes import Rank, list_ranks


class Crash(NamedTuple):
    pid: int
    rank: int
    signal_name: str | None  # None stands for an uncaught exception
    frames: tuple[stacks.Frame, ...]


def list_crashes(folder: str) -> list[Crash]:
    """List the Pythons of this node that have died of a fatal signal or of an uncaught exception."""
    crashes = []
    for name in os.listdir(f"{folder}/{places.RANKS}"):
        with contextlib.suppress(OSError, ValueError), open(f"{folder}/{places.RANKS}/{name}") as file:
            rank = int(file.readline().partition(" ")[0])
            earlier, is_fatal, dump = file.read().partition(places.FATAL_SIGNAL)
            if is_fatal:
                frames = stacks.parse_dump(dump, os.path.join(folder, places.COPY))
                crashes.append(Crash(int(name), rank, dump.partition("\n")[0], frames))
            elif places.UNCAUGHT_EXCEPTION in earlier.splitlines():
                crashes.append(Crash(int(name), rank, None, ()))
    return crashes


def forget_survived_crashes(folder: str, ranks: list[Rank]) -> None:
    """Forget each crash after which the rank has gone on in another Python, as in `python probe.py || true`."""
    if not folder:
        return
    for crash in list_crashes(folder):
        if any(rank.number == crash.rank and rank.pid != crash.pid for rank in ranks):
            with contextlib.suppress(FileNotFoundError):
                os.unlink(f"{folder}/{places.RANKS}/{crash.pid}")


def report_crashes(folder: str) -> tuple[bool, list[str]]:
    """Tell whether a rank has crashed, and describe each fatal signal. A rank describes its exception itself."""
    if not folder:
        return False, []
    forget_survived_crashes(folder, list_ranks(folder))
    crashes = list_crashes(folder)
    descriptions = []
    for crash in crashes:
        if crash.signal_name:
            frame = stacks.find_users_frame(crash.frames)
            place = f"rank {crash.rank} on {places.get_node_name()} failed at {frame.file}:{frame.line}"
            stack = "".join(f"\n    {each}" for each in crash.frames)
            descriptions.append(f"{place}: Signal: {crash.signal_name}{stack}")
    return bool(crashes) or os.path.exists(os.path.join(folder, places.CRASHED)), descriptions
