"""Copies of folders and tarballs, and what identifies them."""

import os
import shutil
import stat
from base64 import b64encode
from collections.abc import Iterable, Mapping
from pathlib import Path
from urllib.parse import unquote_to_bytes, urlsplit

from hpctorch.errors import BuildError
from hpctorch.secrets import redact
from hpctorch.sources.git import CONNECT_SECONDS, Git
from hpctorch.system import files
from hpctorch.system.executor import Executor


def _plain_files(folder: Path, ours: Iterable[Path]) -> list[str]:
    """Without an earlier build, and without a workspace that lies inside."""
    return list(files.walk(folder, skip={".git", "build", *(os.path.relpath(path, folder) for path in ours)}))


def folder_state(git: Git, folder: Path, ours: Iterable[Path]) -> object:
    """Changes whenever the content does: a checkout's commit and diff, or any other folder's sizes and times."""
    if commit := git.head(folder):
        return commit, list(git.changes(folder))
    paths = ((name, folder / name) for name in _plain_files(folder, ours))
    return [(name, path.lstat().st_size, path.lstat().st_mtime_ns) for name, path in paths if not path.is_dir()]


def names_in(git: Git, folder: Path, ours: Iterable[Path]) -> Iterable[str]:
    return git.working_files(folder) if git.head(folder) else _plain_files(folder, ours)


def activity(git: Git, path: Path, ours: Iterable[Path]) -> object:
    """Differs if a folder's file or a tarball was written in between, even if it was then changed back."""
    paths = [os.path.join(path, name) for name in names_in(git, path, ours)] if path.is_dir() else [path.resolve()]
    seen = ((each, os.lstat(each)) for each in paths)
    return [(each, status.st_size, status.st_ctime_ns) for each, status in seen if not stat.S_ISDIR(status.st_mode)]


def is_behind_a_link(root: Path, name: str) -> bool:
    return any((root / parent).is_symlink() for parent in list(Path(name).parents)[:-1])


def make_parents(tree: Path, name: str) -> None:
    """As real folders, in place of any link or file."""
    for parent in reversed(list(Path(name).parents)[:-1]):
        if (tree / parent).is_symlink() or (tree / parent).is_file():
            (tree / parent).unlink()
    (tree / name).parent.mkdir(parents=True, exist_ok=True)


def copy_entry(folder: Path, tree: Path, name: str) -> None:
    """Never through a link, which may lead to the user's own files."""
    original, copy = folder / name, tree / name
    if is_behind_a_link(folder, name):
        return  # git still lists what was in a folder that has become a link
    make_parents(tree, name)
    if original.is_symlink() or copy.is_symlink() or not (original.is_dir() and copy.is_dir()):
        files.remove(copy)
    if original.is_symlink():
        copy.symlink_to(os.readlink(original))
    elif original.is_dir():
        copy.mkdir(exist_ok=True)
    else:
        shutil.copyfile(original, copy)
        if os.access(original, os.X_OK):
            copy.chmod(copy.stat().st_mode | 0o111)


def copy_folder(git: Git, folder: Path, tree: Path, ours: Iterable[Path]) -> None:
    tree.mkdir(parents=True)
    for name in names_in(git, folder, ours):
        copy_entry(folder, tree, name)
    if commit := git.head(folder):
        git.label(tree, commit)


def download(url: str, path: Path, env: Mapping[str, str]) -> None:
    """Download a file, with the proxies and certificates that `env` names. A module or `setup` may have set those."""
    from unittest.mock import patch  # slow to load

    with patch.dict(os.environ, env, clear=True):
        _download(url, path)


def _download(url: str, path: Path) -> None:
    import urllib.request  # slow to load

    try:
        parts = urlsplit(url)
        login, _, host = parts.netloc.rpartition("@")  # urllib would take it for part of the host's name
        has_login = bool(login) and parts.scheme.startswith("http")
        request = urllib.request.Request(parts._replace(netloc=host).geturl() if has_login else url)
        if has_login:
            request.add_unredirected_header("Authorization", f"Basic {b64encode(unquote_to_bytes(login)).decode()}")
        with urllib.request.build_opener().open(request, timeout=CONNECT_SECONDS) as response:  # noqa: SIM117
            with files.replacing(path) as fresh, fresh.open("wb") as file:
                shutil.copyfileobj(response, file)
    except (OSError, ValueError) as error:
        raise BuildError(redact(f"cannot download {url}: {error}")) from None


def unpack(executor: Executor, tarball: Path, tree: Path) -> None:
    """The top folder that most tarballs have is left out."""
    unpacked = files.empty_folder(tree.with_suffix(".part"))
    executor.run(
        ["tar", "--extract", "--no-same-owner", "--no-same-permissions", "--touch", "--file", tarball], unpacked
    )
    top = list(unpacked.iterdir())
    (top[0] if len(top) == 1 and top[0].is_dir() and not top[0].is_symlink() else unpacked).rename(tree)
    files.remove(unpacked)
