"""Finds the first real error in a log."""

from __future__ import annotations

import re
from pathlib import Path

_COLOUR = re.compile(r"\x1b\[[0-9;?]*[A-Za-z]")
_ERROR = re.compile(
    r"\b(?:error|fatal)\b ?:|CMake Error|undefined reference|^\s*\w+Error\b|^critical |No space left", re.IGNORECASE
)


def first_error(log: Path, start: int) -> str:
    with log.open(errors="replace") as file:
        file.seek(start)
        for line in file:
            if _ERROR.search(line := _COLOUR.sub("", line)):
                return line.strip()[:400]
    return ""
