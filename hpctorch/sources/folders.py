"""Copies source folders, unpacks tarballs, and notices when either changes.

`ours` names hpctorch's folders. They may lie inside a source folder, and are no part of the sources.
"""

from __future__ import annotations

import os
import shutil
import stat
from collections.abc import Iterable, Sequence
from pathlib import Path

from hpctorch.sources.git import Git
from hpctorch.system import files
from hpctorch.system.executor import Executor


def _list_plain_folder(folder: Path, ours: Iterable[Path]) -> list[str]:
    """List a folder that is not a git checkout, without an earlier build and without a workspace that lies inside."""
    skipped = {".git", "build"}
    skipped.update(os.path.relpath(path, folder) for path in ours)
    return list(files.walk(folder, skip=skipped))


def read_folder_state(git: Git, folder: Path, ours: Iterable[Path]) -> object:
    """Return a value that changes whenever a folder's content does.

    The value is the commit and the changes of a git checkout, or the sizes and times of any other folder's files.
    """
    commit = git.head(folder)
    if commit:
        return commit, list(git.changes(folder))
    state = []
    for name in _list_plain_folder(folder, ours):
        path = folder / name
        if not path.is_dir():
            status = path.lstat()
            state.append((name, status.st_size, status.st_mtime_ns))
    return state


def list_source_files(git: Git, folder: Path, ours: Iterable[Path]) -> Iterable[str]:
    """List the files, links and folders that belong to the sources, relative to `folder`."""
    if git.head(folder):
        return git.list_working_files(folder)
    return _list_plain_folder(folder, ours)


def read_write_times(git: Git, path: Path, ours: Iterable[Path]) -> object:
    """Return a value that changes when a tarball or a folder's file is written, even if it is then changed back."""
    paths: Sequence[str | Path]
    if path.is_dir():
        paths = [os.path.join(path, name) for name in list_source_files(git, path, ours)]
    else:
        paths = [path.resolve()]
    times = []
    for file in paths:
        status = os.lstat(file)
        if not stat.S_ISDIR(status.st_mode):
            times.append((file, status.st_size, status.st_ctime_ns))
    return times


def _list_parents(name: str) -> list[Path]:
    """List the folders above a relative path, innermost first, and without the final `.`."""
    return list(Path(name).parents)[:-1]


def is_behind_a_link(root: Path, name: str) -> bool:
    """Tell whether any folder between `root` and `name` is a symlink."""
    return any((root / parent).is_symlink() for parent in _list_parents(name))


def make_parents(tree: Path, name: str) -> None:
    """Create the folders above `name` as real folders, in place of any link or file."""
    for parent in reversed(_list_parents(name)):
        path = tree / parent
        if path.is_symlink() or path.is_file():
            path.unlink()
    (tree / name).parent.mkdir(parents=True, exist_ok=True)


def copy_entry(folder: Path, tree: Path, name: str) -> None:
    """Copy one file, link or empty folder. Never write through a link, which may lead to the user's files."""
    original = folder / name
    copy = tree / name
    if is_behind_a_link(folder, name):
        return  # git still lists what was in a folder that has become a link
    make_parents(tree, name)
    if not (_is_real_folder(original) and _is_real_folder(copy)):
        files.remove(copy)
    if original.is_symlink():
        copy.symlink_to(os.readlink(original))
    elif original.is_dir():
        copy.mkdir(exist_ok=True)
    else:
        shutil.copyfile(original, copy)
        if os.access(original, os.X_OK):
            copy.chmod(copy.stat().st_mode | 0o111)


def _is_real_folder(path: Path) -> bool:
    return not path.is_symlink() and path.is_dir()


def copy_folder(git: Git, folder: Path, tree: Path, ours: Iterable[Path]) -> None:
    """Copy a source folder to the new folder `tree`. The copy of a git checkout knows its commit."""
    tree.mkdir(parents=True)
    for name in list_source_files(git, folder, ours):
        copy_entry(folder, tree, name)
    commit = git.head(folder)
    if commit:
        git.label(tree, commit)


def unpack(executor: Executor, tarball: Path, tree: Path) -> None:
    """Unpack a tarball as `tree`, without the top folder that most tarballs have."""
    unpacked = files.make_empty_folder(tree.with_suffix(".part"))
    options = ["--extract", "--no-same-owner", "--no-same-permissions", "--touch"]
    executor.run(["tar", *options, "--file", tarball], unpacked)
    entries = list(unpacked.iterdir())
    if len(entries) == 1 and _is_real_folder(entries[0]):
        entries[0].rename(tree)
    else:
        unpacked.rename(tree)
    files.remove(unpacked)
