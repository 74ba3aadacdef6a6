"""Started by the workspace's `ninja` script, and by srun on the other nodes."""

from __future__ import annotations

import os
import sys
from collections.abc import Sequence
from pathlib import Path

from hpctorch.ahead.board import NINJA_FAILED, Board, Settings
from hpctorch.ahead.engine import Engine
from hpctorch.ahead.node import Node
from hpctorch.host import files
from hpctorch.host.executor import Executor


def say(text: str) -> None:
    os.write(sys.stdout.fileno(), os.fsencode(f"{text}\n"))


def executor_for(settings: Settings, folder: Path) -> Executor:
    env = {**os.environ, **settings.restored, "PWD": str(folder)}
    return Executor({name: value for name, value in env.items() if value is not None})


def main(arguments: Sequence[str]) -> int:
    role, path, *rest = arguments
    if role == "ninja":
        settings, folder = Settings(**files.read_record(Path(path))), Path(rest[0])
        return 0 if Engine(settings, executor_for(settings, folder), folder, say).run(rest[1:]) else NINJA_FAILED
    board = Board(Path(path))
    work = board.read("work")
    Node(board, executor_for(work.settings, work.folder), say).compile(lambda file, result: None)
    return 0


sys.exit(main(sys.argv[1:]))
