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
_ABANDONED_AFTER_SECONDS = 86400


class Damaged(BuildError):
    """An entry is not what its builder stored."""


@dataclass(frozen=True)
class StoredWheel:
    """The record that lies beside a wheel in a store."""

    wheel: str  # the file's name
    sha256: str
    parts: KeyInputs  # the inputs of its key
    asked: KeyInputs  # what --dry-run can tell of those before any download
    origins: Mapping[str, str]  # the builder's own folders
    links: list[str]  # the libraries outside those that it was linked against
    lacks: Sequence[str] = ()


@dataclass(frozen=True)
class Entry:
    """A folder in a store, with one wheel and its record."""

    folder: Path

    def record(self) -> StoredWheel:
        """Read the entry's record. Raise Damaged if that fails."""
        try:
            return files.read_record(self.folder / RECORD, StoredWheel)
        except (BuildError, OSError) as error:
            raise Damaged(f"its record is missing or cannot be read: {error}") from None

    def copy_wheel(self, folder: Path) -> Path:
        """Copy the wheel into a folder, and mark the entry as used. Raise Damaged if the wheel cannot be trusted."""
        record = self.record()
        wheel = self.folder / Path(record.wheel).name
        if not os.access(wheel, os.R_OK):
            raise Damaged("its wheel is missing")
        if any(_is_writable_by_others(path.stat()) for path in (self.folder, self.folder / RECORD, wheel)):
            raise Damaged("other users can write to it")
        copy = Path(shutil.copyfile(wheel, folder / wheel.name))
        # The checksum is taken of the copy, which nobody else can change.
        if files.compute_sha256(copy) != record.sha256:
            copy.unlink()
            raise Damaged("its wheel has the wrong checksum")
        with contextlib.suppress(OSError):  # a shared store is read-only
            os.utime(self.folder)
        return copy

    def remove(self) -> None:
        """Delete the entry. It is renamed first, so that a reader finds all of it or none."""
        renamed = self.folder.with_name(f"{_UNFINISHED}{uuid.uuid4().hex}")
        with contextlib.suppress(FileNotFoundError):
            files.remove(self.folder.rename(renamed))


def _is_writable_by_others(status: os.stat_result) -> bool:
    """Tell whether anyone but the owner may write. A group that is private to the owner does not count."""
    if status.st_mode & stat.S_IWOTH:
        return True
    # With an ACL, the group's bits show the ACL's mask.
    if not status.st_mode & stat.S_IWGRP:
        return False
    try:
        group = grp.getgrgid(status.st_gid)
        # A group that has the owner's name and no members is private to the owner.
        return bool(group.gr_mem) or group.gr_name != pwd.getpwuid(status.st_uid).pw_name
    except KeyError:
        return True


def _refuse_unsafe_folder(folder: Path, *, is_store: bool) -> None:
    """Raise UsageError if other users could tamper with a store through its folder, or through a folder above it."""
    status = folder.stat()
    parent = folder.parent.stat()
    is_sticky = status.st_mode & stat.S_ISVTX
    is_replaceable = status.st_mode & stat.S_IWOTH and not is_sticky
    # In a folder such as /tmp, anyone could have made this folder first.
    is_squatted = parent.st_mode & stat.S_IWOTH and status.st_uid not in (os.geteuid(), 0, parent.st_uid)
    if is_squatted or is_replaceable or (is_store and _is_writable_by_others(status)):
        if is_store and status.st_uid == os.geteuid() and not is_sticky:
            remedy = f"run `chmod go-w {folder}`"
        else:
            remedy = "choose another folder"
        raise UsageError(
            f"paths.store: other users can write to {folder}, so they could put code into your build;"
            f" {remedy}, or turn the store off: --set paths.store=false"
        )


def _share_like_store(path: Path, store: os.stat_result, *, is_folder: bool) -> None:
    """Let whoever can read the store read a new file or folder in it."""
    with contextlib.suppress(PermissionError):
        os.chown(path, -1, store.st_gid)
    shared_bits = store.st_mode & 0o005
    if path.stat().st_gid == store.st_gid:
        shared_bits |= store.st_mode & 0o050
    if is_folder:
        path.chmod(0o700 | shared_bits)
    else:
        # Whoever may enter the store may read the file, so each x bit becomes an r bit.
        read_bits = (shared_bits & 0o011) << 2
        path.chmod(0o600 | read_bits)


class Store:
    """A folder of wheels. Whoever can write here can put code into every build that reads from here."""

    def __init__(self, root: Path) -> None:
        """Open a store. Refuse one that is a file, or that others could tamper with."""
        self.root = root
        real_root = root.resolve()
        if os.path.isfile(real_root):
            raise UsageError(f"paths.store: {root} is a file; name a folder")
        for folder in (real_root, *real_root.parents):
            if os.path.exists(folder):
                _refuse_unsafe_folder(folder, is_store=folder == real_root)

    @property
    def is_writable(self) -> bool:
        """Tell whether this user can write to the store, or can create it."""
        existing = next(folder for folder in (self.root, *self.root.parents) if os.path.exists(folder))
        return os.access(existing, os.W_OK)

    def create(self) -> None:
        self.root.mkdir(0o700, parents=True, exist_ok=True)

    def entry(self, name: str) -> Entry | None:
        """Return the entry that has this key, if there is one."""
        if not os.path.isdir(self.root / name):
            return None
        return Entry(self.root / name)

    def list_entries(self, package: str = "*") -> list[Entry]:
        """List the entries of a package, or of all packages. The most recently used comes first."""
        if not os.access(self.root, os.R_OK):
            return []
        folders = [path for path in self.root.glob(f"{package}-{'[0-9a-f]' * 16}") if path.is_dir()]
        folders.sort(key=os.path.getmtime, reverse=True)
        return [Entry(folder) for folder in folders]

    def add(self, name: str, wheel: Path, details: Mapping[str, Any]) -> None:
        """Store a wheel under a key, for whoever can read the store. Of two builders, the first wins."""
        if self.entry(name):
            return
        self.create()
        status = self.root.stat()
        fresh = self.root / f"{_UNFINISHED}{uuid.uuid4().hex}"
        fresh.mkdir(0o700)
        try:
            copy = Path(shutil.copyfile(wheel, fresh / wheel.name))
            files.write_record(fresh / RECORD, StoredWheel(copy.name, files.compute_sha256(wheel), **details))
            _share_like_store(copy, status, is_folder=False)
            _share_like_store(fresh / RECORD, status, is_folder=False)
            _share_like_store(fresh, status, is_folder=True)
            try:
                fresh.rename(self.root / name)
            except OSError:
                if not self.entry(name):
                    raise
        finally:
            files.remove(fresh)

    def prune(self, *, unused_for: float = float("inf"), size_limit: float = float("inf")) -> Iterator[int]:
        """Remove the entries that are unused for so many seconds or exceed the limit, and yield the size of each.

        Abandoned halves of entries are removed too. Nothing else in the folder is touched.
        """
        now = time.time()
        for leftover in self.root.glob(f"{_UNFINISHED}{'[0-9a-f]' * 32}"):
            if now - leftover.stat().st_mtime > _ABANDONED_AFTER_SECONDS:
                files.remove(leftover)
        kept_size = 0
        for entry in self.list_entries():
            if not (entry.folder / RECORD).exists():
                continue
            size = sum(path.stat().st_size for path in entry.folder.iterdir())
            if now - entry.folder.stat().st_mtime >= unused_for or kept_size + size > size_limit:
                entry.remove()
                yield size
            else:
                kept_size += size
