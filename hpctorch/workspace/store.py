"""A folder of verified wheels, each under the key of all that shaped it."""

from __future__ import annotations

import contextlib
import grp
import os
import pwd
import shutil
import stat
import time
import uuid
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpctorch.errors import BuildError, UsageError
from hpctorch.plan.identity import KeyInputs
from hpctorch.system import files

RECORD = "entry.json"
_UNFINISHED = ".part-"
_ABANDONED_AFTER = 86400


class Damaged(BuildError):
    """An entry is not what its builder stored."""


@dataclass(frozen=True)
class StoredWheel:
    wheel: str  # the file's name
    sha256: str
    parts: KeyInputs
    asked: KeyInputs  # what --dry-run can tell of those before any download
    origins: Mapping[str, str]  # the builder's own folders
    links: list[str]  # the libraries outside those that it was linked against
    lacks: Sequence[str] = ()


@dataclass(frozen=True)
class Entry:
    folder: Path

    def record(self) -> StoredWheel:
        try:
            return files.read_record(self.folder / RECORD, StoredWheel)
        except (BuildError, OSError) as error:
            raise Damaged(f"its record is missing or cannot be read: {error}") from None

    def copy_wheel(self, folder: Path) -> Path:
        """The checksum is that of the copy, which nobody else can change."""
        record = self.record()
        wheel = self.folder / Path(record.wheel).name
        if not os.access(wheel, os.R_OK):
            raise Damaged("its wheel is missing")
        if any(_is_open(path.stat()) for path in (self.folder, self.folder / RECORD, wheel)):
            raise Damaged("other users can write to it")
        copy = Path(shutil.copyfile(wheel, folder / wheel.name))
        if files.digest(copy) != record.sha256:
            raise Damaged("its wheel has the wrong checksum")
        with contextlib.suppress(OSError):  # a shared store is read-only
            os.utime(self.folder)
        return copy

    def remove(self) -> None:
        """A reader finds all of it or none."""
        away = self.folder.with_name(f"{_UNFINISHED}{uuid.uuid4().hex}")
        with contextlib.suppress(FileNotFoundError):
            files.remove(self.folder.rename(away))


def _is_open(status: os.stat_result) -> bool:
    """To anyone but its owner. With an ACL, the group's bits show its mask."""
    if not status.st_mode & stat.S_IWGRP or status.st_mode & stat.S_IWOTH:
        return bool(status.st_mode & stat.S_IWOTH)
    try:
        group = grp.getgrgid(status.st_gid)
        return bool(group.gr_mem) or group.gr_name != pwd.getpwuid(status.st_uid).pw_name
    except KeyError:
        return True


class Store:
    """Whoever can write here can put code into every build that reads from here."""

    def __init__(self, root: Path) -> None:
        self.root = root
        real = root.resolve()
        if os.path.isfile(real):
            raise UsageError(f"paths.store: {root} is a file; name a folder")
        for folder in filter(os.path.exists, (real, *real.parents)):
            own, above = folder.stat(), folder.parent.stat()
            is_replaceable = own.st_mode & stat.S_IWOTH and not own.st_mode & stat.S_ISVTX
            # In a folder such as /tmp, anyone could have made it first.
            is_squatted = above.st_mode & stat.S_IWOTH and own.st_uid not in (os.geteuid(), 0, above.st_uid)
            if is_squatted or is_replaceable or (folder == real and _is_open(own)):
                is_mine = folder == real and own.st_uid == os.geteuid() and not own.st_mode & stat.S_ISVTX
                remedy = f"run `chmod go-w {folder}`" if is_mine else "choose another folder"
                raise UsageError(
                    f"paths.store: other users can write to {folder}, so they could put code into your build;"
                    f" {remedy}, or turn the store off: --set paths.store=false"
                )

    @property
    def is_writable(self) -> bool:
        return os.access(next(filter(os.path.exists, (self.root, *self.root.parents))), os.W_OK)

    def create(self) -> None:
        self.root.mkdir(0o700, parents=True, exist_ok=True)

    def entry(self, name: str) -> Entry | None:
        return Entry(self.root / name) if os.path.isdir(self.root / name) else None

    def entries(self, package: str = "*") -> list[Entry]:
        """The most recently used first."""
        pattern = f"{package}-{'[0-9a-f]' * 16}"
        found = self.root.glob(pattern) if os.access(self.root, os.R_OK) else ()
        return [Entry(path) for path in sorted(filter(Path.is_dir, found), key=os.path.getmtime, reverse=True)]

    def add(self, name: str, wheel: Path, details: Mapping[str, Any]) -> None:
        """It can be read by whoever can read the store. Of two builders, the first wins."""
        if self.entry(name):
            return
        self.create()
        status, fresh = self.root.stat(), self.root / f"{_UNFINISHED}{uuid.uuid4().hex}"
        fresh.mkdir(0o700)
        try:
            copy = Path(shutil.copyfile(wheel, fresh / wheel.name))
            files.write_record(fresh / RECORD, StoredWheel(copy.name, files.digest(wheel), **details))
            for path in (copy, fresh / RECORD, fresh):
                with contextlib.suppress(PermissionError):
                    os.chown(path, -1, status.st_gid)
                readers = status.st_mode & (0o055 if path.stat().st_gid == status.st_gid else 0o005)
                path.chmod(0o700 | readers if path is fresh else 0o600 | (readers & 0o011) << 2)
            try:
                fresh.rename(self.root / name)
            except OSError:
                if not self.entry(name):
                    raise
        finally:
            files.remove(fresh)

    def prune(self, *, unused_for: float = float("inf"), size_limit: float = float("inf")) -> Iterator[int]:
        """Yields the size of each entry that it removes. Nothing else in the folder is touched."""
        now, kept = time.time(), 0
        for leftover in self.root.glob(f"{_UNFINISHED}{'[0-9a-f]' * 32}"):
            if now - leftover.stat().st_mtime > _ABANDONED_AFTER:
                files.remove(leftover)
        for entry in (entry for entry in self.entries() if (entry.folder / RECORD).exists()):
            size = sum(path.stat().st_size for path in entry.folder.iterdir())
            if now - entry.folder.stat().st_mtime >= unused_for or kept + size > size_limit:
                entry.remove()
                yield size
            else:
                kept += size
