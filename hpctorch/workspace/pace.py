"""How long a compile has left."""

from __future__ import annotations

from collections import deque
from typing import NamedTuple

# A compile often starts with cache hits, which say nothing about the rest. So the first part of its time is forgotten.
FORGOTTEN = 1 / 3
FEWEST_FILES = 6


class _Sample(NamedTuple):
    time: float
    share: float


class Pace:
    """Estimates the time that a compile has left, from its recent progress."""

    def __init__(self) -> None:
        self._started = 0.0
        self._done = 0
        self._samples: deque[_Sample] = deque()

    def seconds_left(self, now: float, done: int, share: float) -> float | None:
        """Record the progress, and return the seconds that are left, or None if it is too early to tell.

        `done` counts files, and `share` is their part of the work. A count that does not rise starts a new phase.
        """
        if not self._samples or done <= self._done or share < self._samples[-1].share:
            self._samples.clear()
            self._started = now
        self._samples.append(_Sample(now, share))
        self._done = done
        horizon = self._started + FORGOTTEN * (now - self._started)
        while len(self._samples) > FEWEST_FILES and self._samples[1].time < horizon:
            self._samples.popleft()
        oldest = self._samples[0]
        if len(self._samples) < FEWEST_FILES or share <= oldest.share:
            return None
        return (1 - share) * (now - oldest.time) / (share - oldest.share)
