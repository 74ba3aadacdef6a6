"""Checks and changes who can read a folder."""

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
    """The users to whom a build is published: a Unix group, or everyone."""

    name: str
    gid: int | None  # None for everyone

    @classmethod
    def named(cls, name: str) -> Audience:
        """Look up an audience. Raise UsageError unless the user can give files to that group."""
        if name == EVERYONE:
            return cls(name, None)
        try:
            gid = grp.getgrnam(name).gr_gid
        except KeyError:
            raise UsageError(f"publish: there is no group '{name}'; write a Unix group's name, or {EVERYONE}") from None
        is_root = os.geteuid() == 0
        if not is_root and gid not in (os.getegid(), *os.getgroups()):
            raise UsageError(f"publish: you are not in the group {name}, so you cannot chgrp files to it")
        return cls(name, gid)

    def can_enter(self, path: Path) -> bool:
        """Tell whether the mode of a path lets the audience enter the folder, or read the file."""
        status = path.stat()
        is_folder = stat.S_ISDIR(status.st_mode)
        if status.st_gid == self.gid:
            needed = stat.S_IXGRP if is_folder else stat.S_IRGRP
        else:
            needed = stat.S_IXOTH if is_folder else stat.S_IROTH
        return bool(status.st_mode & needed)

    def find_obstacle(self, path: Path) -> Path | None:
        """Find the first folder or file on the way to `path` that shuts the audience out."""
        real_path = path.resolve()
        for step in sorted({*path.parents, path, *real_path.parents, real_path}):
            if os.path.exists(step) and not self.can_enter(step):
                return step
        return None

    def admit(self, top: Path) -> None:
        """Open a folder to the audience. The top folder decides who gets in, and everything below it is readable."""
        top_mode = 0o755
        if self.gid is not None:
            top_mode = 0o750
            os.chown(top, -1, self.gid)
            top.chmod(top_mode)  # shut others out before the content becomes readable
        for name in files.walk(top):
            _make_readable(top / name)
        top.chmod(top_mode)


def _make_readable(path: Path) -> None:
    """Let everyone read a file or folder, and let only its owner write to it."""
    status = path.lstat()
    if stat.S_ISLNK(status.st_mode):
        return
    mode = stat.S_IMODE(status.st_mode)
    wanted = (mode & ~0o077) | 0o044
    if mode & stat.S_IXUSR:
        wanted |= 0o011
    is_owner = status.st_uid == os.geteuid()
    if is_owner and mode == wanted:
        return
    if not is_owner and stat.S_ISREG(status.st_mode):
        # The file came from a cache that someone else filled, so a copy takes its place.
        with files.replacing(path) as fresh:
            shutil.copy2(path, fresh)
    path.chmod(wanted)


def open_workspace(workspace: Workspace, build: Path, audience: Audience) -> None:
    """Let the audience reach this build, and nothing else that the audience could not reach before."""
    layout = workspace.layout
    audiences = workspace.state.audiences
    # A closed folder may have been all that kept the sources and the other builds private.
    was_closed = not (audience.can_enter(layout.root) and audience.can_enter(layout.builds))
    if was_closed:
        _close_unpublished_content(workspace)
        workspace.state.is_guarded = True

    # All builds share the MPI and the container images, so builds with different audiences open them to everyone.
    shared_audience = audience
    if any(name != audience.name for name in audiences.values()):
        shared_audience = Audience.named(EVERYONE)
    for folder in (layout.mpi, layout.images):
        if folder.exists():
            shared_audience.admit(folder)
    audience.admit(build)

    for folder in (layout.builds, layout.root):
        mode = stat.S_IMODE(folder.stat().st_mode) & ~0o022  # chmod go-w
        if was_closed:
            mode |= 0o011  # chmod go+x
        folder.chmod(mode)
    audiences[build.name] = audience.name
    workspace.save()


def _close_unpublished_content(workspace: Workspace) -> None:
    """Make everything in a workspace private, except for the published builds and what they use."""
    layout = workspace.layout
    published = workspace.state.audiences
    kept_open = {layout.builds, layout.modulefiles}
    kept_open.update(layout.builds / build_id for build_id in published)
    if published:
        kept_open.update((layout.mpi, layout.images))
    for path in {*layout.root.iterdir(), *layout.builds.iterdir()} - kept_open:
        files.make_private(path)
