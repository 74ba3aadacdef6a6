"""The folder through which the nodes of a build share their work."""

from __future__ import annotations

import os
import pickle
import zlib
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

from hpctorch.ahead.commands import Command
from hpctorch.host import files

# The exit code that stops a build. After any other, Ninja runs.
NINJA_FAILED = 3
# Starts a line that is for the user, and not only for the log.
NOTICE = "hpctorch notice: "


@dataclass(frozen=True)
class Settings:
    """From the compile step."""

    ninja: str
    start: Sequence[str]  # runs this package
    cached_compilers: str
    scratch: str  # which every node can see
    costs: str  # the file of measured times and memory
    most_jobs: int = 0  # on a node, if the profile says
    helpers: Sequence[str] = ()  # the job's other nodes
    restored: Mapping[str, str | None] = field(default_factory=dict)  # what `start` has changed of the environment


@dataclass(frozen=True)
class Work:
    settings: Settings
    folder: Path  # where Ninja runs the commands
    commands: Sequence[Command]


class Board:
    def __init__(self, folder: Path) -> None:
        self.folder = folder

    def post(self, name: str, content: object) -> None:
        with files.replacing(self.folder / name) as fresh:
            fresh.write_bytes(zlib.compress(pickle.dumps(content), 1))

    def read(self, name: str) -> Any:
        """None if it has not been posted."""
        try:
            return pickle.loads(zlib.decompress((self.folder / name).read_bytes()))
        except FileNotFoundError:
            return None

    def numbers(self, kind: str) -> set[int]:
        """Of what is there under `kind/NUMBER`."""
        (self.folder / kind).mkdir(exist_ok=True)
        return {int(name) for name in os.listdir(self.folder / kind) if name.isdigit()}

    def claim(self, name: str) -> bool:
        """True for one caller alone: mkdir is atomic on every cluster file system."""
        try:
            (self.folder / name).mkdir(parents=True)
        except FileExistsError:
            return False
        return True
