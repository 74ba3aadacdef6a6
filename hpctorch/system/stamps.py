"""Telling quickly whether many files are still what they were."""

from __future__ import annotations

import os
import stat
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

# Size, time and checksum. The checksum is there to catch accidents, and is read only when the time has changed.
Stamp = Sequence[int]


def _checksum(path: str, status: os.stat_result) -> int:
    if stat.S_ISLNK(status.st_mode):
        return zlib.crc32(os.readlink(os.fsencode(path)))
    checksum = 0
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def take(root: Path, name: str, earlier: Stamp = ()) -> Stamp:
    """Of a file or a link."""
    path = f"{root}/{name}"
    status = os.lstat(path)
    now = [status.st_size, status.st_mtime_ns]
    return earlier if list(earlier[:2]) == now else [*now, _checksum(path, status)]


def compare(root: Path, stamps: Mapping[str, Stamp]) -> tuple[list[str], list[str]]:
    """The names that are missing, and those whose content has changed."""
    missing, changed = [], []
    for name, (size, time, checksum) in stamps.items():
        path = f"{root}/{name}"
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            missing.append(name)
            continue
        if stat.S_ISDIR(status.st_mode):
            missing.append(name)
        elif status.st_size != size or (status.st_mtime_ns != time and _checksum(path, status) != checksum):
            changed.append(name)
    return missing, changed


def write_times(root: Path, names: Iterable[str]) -> dict[str, int | None]:
    """A time differs after any write, even one that was undone and dated back. None is for a missing file."""

    def time_of(name: str) -> int | None:
        try:
            return os.lstat(f"{root}/{name}").st_ctime_ns
        except (FileNotFoundError, NotADirectoryError):
            return None

    return {name: time_of(name) for name in names}
