"""Looks at the Python stacks of a node's ranks again and again, to see which ranks move."""

from __future__ import annotations

import contextlib
import os
import random
import time

from . import places, stacks
from .processes import Rank, list_ranks, read_status
from .startup import STACK_SIGNAL

SAMPLES = 20


def choose_pauses(seconds: float) -> list[float]:
    """Split a watch into uneven pauses. A fixed pause could keep time with a training loop, and hide its moves."""
    weights = [random.uniform(0.7, 1.3) for _ in range(SAMPLES)]
    return [seconds * weight / sum(weights) for weight in weights]


def sample_stacks(folder: str, seconds: float) -> list[stacks.Sample]:
    """Watch the ranks for some seconds, and return their stacks. A rank that has moved is then left alone."""
    ranks = list_ranks(folder)
    seen: dict[Rank, tuple[stacks.Frame, ...]] = {}
    moved = set()
    for pause in choose_pauses(seconds):
        watched = [rank for rank in ranks if rank not in moved]
        for rank, frames in dump_stacks(folder, watched, pause).items():
            if seen.get(rank, frames) != frames:
                moved.add(rank)
            seen[rank] = frames
    node = places.get_node_name()
    return [stacks.Sample(rank.number, node, rank in moved, seen.get(rank, ())) for rank in ranks]


def dump_stacks(folder: str, ranks: list[Rank], seconds: float) -> dict[Rank, tuple[stacks.Frame, ...]]:
    """Ask each rank for its stack, and read what the ranks have written after some seconds."""
    with contextlib.ExitStack() as opened:
        dumps = {}
        for rank in ranks:
            status = read_status(rank.pid)
            if not status or not status.catches(STACK_SIGNAL):
                continue
            with contextlib.suppress(OSError):
                dumps[rank] = opened.enter_context(open(f"{folder}/{places.RANKS}/{rank.pid}"))
                dumps[rank].seek(0, os.SEEK_END)
                os.kill(rank.pid, STACK_SIGNAL)
        time.sleep(seconds)
        copy = os.path.join(folder, places.COPY)
        parsed = {rank: stacks.parse_dump(dump.read(), copy) for rank, dump in dumps.items()}
    return {rank: frames for rank, frames in parsed.items() if frames}
