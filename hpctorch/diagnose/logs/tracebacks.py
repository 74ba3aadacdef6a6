"""Reads from a line's prefix which rank has printed the line, and from the traceback above it where that rank was."""

from __future__ import annotations

import re
from dataclasses import dataclass, replace

from hpctorch import data
from hpctorch.diagnose.logs.lines import TRACEBACK, Line, split_prefix
from hpctorch.diagnose.logs.patterns import compile_any

_FRAME = re.compile(r'\s*File "(?P<file>.+)", line (?P<line>\d+)')


@dataclass(frozen=True)
class Origin:
    """Where an error arose. What the log does not say is empty."""

    rank: str = ""
    task: str = ""  # the number that srun or mpirun has given the process
    node: str = ""
    place: str = ""  # as FILE:LINE


def read_origin(line: Line) -> Origin:
    return replace(read_labels(line.prefix), place=_choose_place(_list_frames(line)))


def read_labels(prefix: str) -> Origin:
    numbers = {}
    for pattern in data.log_lines().labels:
        match = compile_any(pattern).search(prefix)
        if match:
            numbers.update(match.groupdict())
    return Origin(**numbers)


def _list_frames(line: Line) -> list[re.Match[str]]:
    """List the frames of the traceback that ends in this line, innermost first. Other ranks' lines are skipped."""
    labels = read_labels(line.prefix)
    margin = line.text[: len(line.text) - len(line.text.lstrip())]
    frames = []
    for raw_line in reversed(line.read_preceding().splitlines()):
        prefix, text = split_prefix(raw_line)
        if not text.strip() or (prefix != line.prefix and read_labels(prefix) != labels):
            continue
        frame = _FRAME.match(text)
        if frame:
            frames.append(frame)
        elif TRACEBACK.decode() in text.lower() or not text.startswith(f"{margin} "):
            break
    return frames


def _choose_place(frames: list[re.Match[str]]) -> str:
    """Choose the innermost frame outside the installed packages, or else the innermost of all."""
    library_files = compile_any(*data.log_lines().library_files)
    users_frames = [frame for frame in frames if not library_files.search(frame["file"])]
    candidates = users_frames or frames
    if not candidates:
        return ""
    return f"{candidates[0]['file']}:{candidates[0]['line']}"
