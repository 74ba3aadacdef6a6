"""What a file will take to compile: as last measured, or else as guessed from its name."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from fnmatch import fnmatchcase
from typing import NamedTuple

from hpctorch.ahead.commands import Command
from hpctorch.data import table


class Cost(NamedTuple):
    seconds: float
    memory: int


def expected(command: Command, measured: Mapping[str, Sequence[float]]) -> Cost:
    known = table("compile")
    if command.source in measured:
        seconds, memory = measured[command.source]
        return Cost(seconds, int(memory * known["margin"]))
    row = next(row for row in known["files"] if any(fnmatchcase(command.source, path) for path in row["paths"]))
    return Cost(row["seconds"], int(row["memory"] * 2**30))
