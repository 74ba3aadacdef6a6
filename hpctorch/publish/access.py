"""Who can read a folder."""

from __future__ import annotations

import grp
import os
import shutil
import stat
from dataclasses import dataclass
from pathlib import Path

from hpctorch.errors import UsageError
from hpctorch.system import files
from hpctorch.workspace.state import Workspace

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
            raise UsageError(f"publish: there is no group '{name}'; write a Unix group's name, or {EVERYONE}") from None
        if os.geteuid() and gid not in (os.getegid(), *os.getgroups()):
            raise UsageError(f"publish: you are not in the group {name}, so you cannot chgrp files to it")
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
        """Open a folder. The top folder decides who gets in, and everything below it is readable."""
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


def open_workspace(workspace: Workspace, build: Path, audience: Audience) -> None:
    """Lets the audience reach this build, and nothing that it could not reach before."""
    layout, audiences = workspace.layout, workspace.state.audiences
    # A closed folder may have been all that kept the sources and the other builds private.
    is_closed = not all(audience.can_enter(each) for each in (layout.root, layout.builds))
    if is_closed:
        shared = (layout.builds, layout.modulefiles, *(layout.builds / name for name in audiences))
        still_used = (layout.mpi, layout.images) if audiences else ()
        for path in {*layout.root.iterdir(), *layout.builds.iterdir()} - {*shared, *still_used}:
            files.make_private(path)
        workspace.state.is_guarded = True
    of_all_builds = audience if set(audiences.values()) <= {audience.name} else Audience.named(EVERYONE)
    for each in filter(Path.exists, (layout.mpi, layout.images)):
        of_all_builds.admit(each)
    audience.admit(build)
    for each in (layout.builds, layout.root):  # go-w, and go+x if it was closed
        each.chmod(stat.S_IMODE(each.stat().st_mode) & ~0o022 | (0o011 if is_closed else 0))
    audiences[build.name] = audience.name
    workspace.save()
