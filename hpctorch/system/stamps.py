"""Tells quickly whether many files are unchanged."""

from __future__ import annotations

import os
import stat
import zlib
from collections.abc import Iterable, Mapping, Sequence
from pathlib import Path

# A file's size, mtime and checksum. The checksum only catches accidents, and is computed only if the mtime has changed.
Stamp = Sequence[int]


def _compute_checksum(path: str, status: os.stat_result) -> int:
    if stat.S_ISLNK(status.st_mode):
        return zlib.crc32(os.readlink(os.fsencode(path)))
    checksum = 0
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            checksum = zlib.crc32(block, checksum)
    return checksum


def make_stamp(root: Path, name: str, earlier: Stamp = ()) -> Stamp:
    """Make the stamp of a file or a symlink. Reuse the `earlier` stamp if the size and the mtime are unchanged."""
    path = f"{root}/{name}"
    status = os.lstat(path)
    size_and_mtime = [status.st_size, status.st_mtime_ns]
    if list(earlier[:2]) == size_and_mtime:
        return earlier
    return [*size_and_mtime, _compute_checksum(path, status)]


def compare(root: Path, stamps: Mapping[str, Stamp]) -> tuple[list[str], list[str]]:
    """Compare files with their stamps. Return the names that are missing, and the names whose content has changed."""
    missing = []
    changed = []
    for name, (size, mtime, checksum) in stamps.items():
        path = f"{root}/{name}"
        try:
            status = os.lstat(path)
        except (FileNotFoundError, NotADirectoryError):
            missing.append(name)
            continue
        if stat.S_ISDIR(status.st_mode):
            missing.append(name)
        elif status.st_size != size or (status.st_mtime_ns != mtime and _compute_checksum(path, status) != checksum):
            changed.append(name)
    return missing, changed


def read_ctimes(root: Path, names: Iterable[str]) -> dict[str, int | None]:
    """Read each file's ctime, or None for a missing file.

    The ctime differs after any write, even a write that was undone and dated back.
    """
    ctimes: dict[str, int | None] = {}
    for name in names:
        try:
            ctimes[name] = os.lstat(f"{root}/{name}").st_ctime_ns
        except (FileNotFoundError, NotADirectoryError):
            ctimes[name] = None
    return ctimes
