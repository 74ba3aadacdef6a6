"""Who can read a folder."""

from __future__ import annotations

import grp
import os
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path

from hpctorch.errors import UsageError
from hpctorch.host import files

EVERYONE = "everyone"


@dataclass(frozen=True)
class Audience:
    name: str
    gid: int | None  # None for everyone

    @classmethod
    def named(cls, name: str) -> Audience:
        if name == EVERYONE:
            return cls(name, None)
        try:
            gid = grp.getgrnam(name).gr_gid
        except KeyError:
            raise UsageError(f"publish: there is no group '{name}'; write a group's name, or {EVERYONE}") from None
        if os.geteuid() and gid not in (os.getegid(), *os.getgroups()):
            raise UsageError(f"publish: you are not in the group {name}, and so cannot give it files")
        return cls(name, gid)

    def can_enter(self, path: Path) -> bool:
        """A folder, or read a file."""
        status = path.stat()
        bit = 0o1 if stat.S_ISDIR(status.st_mode) else 0o4
        return bool(status.st_mode & (bit << 3 if status.st_gid == self.gid else bit))

    def obstacle(self, path: Path) -> Path | None:
        """The first folder on the way there that shuts them out."""
        way = {*path.parents, path, *path.resolve().parents, path.resolve()}
        return next((each for each in sorted(way) if os.path.exists(each) and not self.can_enter(each)), None)

    def admit(self, top: Path) -> None:
        """The top folder decides who gets in. Files below it may be hard links that other builds share."""
        if self.gid is not None:
            os.chown(top, -1, self.gid)
            top.chmod(0o750)
        for name in files.walk(top):
            _make_readable(top / name)
        top.chmod(0o755 if self.gid is None else 0o750)


def _make_readable(path: Path) -> None:
    status = path.lstat()
    mode = stat.S_IMODE(status.st_mode)
    wanted = mode & ~0o077 | (0o055 if mode & 0o100 else 0o044)
    if stat.S_ISLNK(status.st_mode) or (mode == wanted and status.st_uid == os.geteuid()):
        return
    if status.st_uid != os.geteuid() and stat.S_ISREG(status.st_mode):  # from a cache that someone else filled
        with files.replacing(path) as fresh:
            shutil.copy2(path, fresh)
    path.chmod(wanted)


def protect(folder: Path, *, let_pass: bool) -> None:
    """Nobody else may change it. With `let_pass`, anyone may go through it to a name that they know."""
    folder.chmod(stat.S_IMODE(folder.stat().st_mode) & ~0o022 | (0o011 if let_pass else 0))


def close(path: Path) -> None:
    if not path.is_symlink():
        path.chmod(stat.S_IMODE(path.stat().st_mode) & ~0o077)
