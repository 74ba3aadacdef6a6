"""File operations that leave either the old state or the new one."""

from __future__ import annotations

import contextlib
import errno
import hashlib
import json
import os
import shutil
import tempfile
import uuid
from collections.abc import Callable, Collection, Iterator
from dataclasses import is_dataclass
from pathlib import Path
from typing import Any, TypeVar

import msgspec

from hpctorch.errors import BuildError

FORMAT = 1
LOCK_SECONDS = 10
PRIVATE = 0o600
T = TypeVar("T")


@contextlib.contextmanager
def replacing(path: Path) -> Iterator[Path]:
    """Yields a name to create, which then takes the place of `path`. Other hard links to it keep the old content."""
    path.parent.mkdir(parents=True, exist_ok=True)
    fresh = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
    try:
        yield fresh
        os.replace(fresh, path)
    finally:
        fresh.unlink(missing_ok=True)


def opener(mode: int) -> Callable[[str, int], int]:
    return lambda name, flags: os.open(name, flags, mode)


def write_text(path: Path, text: str, mode: int = 0o666, *, keep_mode: bool = False) -> None:
    """With `keep_mode`, a file that is already there keeps its permissions, whatever the umask."""
    with replacing(path) as fresh, open(fresh, "wb", opener=opener(mode)) as file:
        file.write(os.fsencode(text))
        if keep_mode and path.exists():
            shutil.copymode(path, fresh)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """For reading, changing and writing a small record. Where no lock can be had, the work goes on without one."""
    import filelock  # slow to load

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):
            stack.enter_context(filelock.FileLock(f"{path}.lock", timeout=LOCK_SECONDS))
        yield


def replace_symlink(link: Path, target: Path | str) -> None:
    with replacing(link) as fresh:
        fresh.symlink_to(target)


def write_record(
    path: Path, record: object, mode: int = 0o666, *, keep_mode: bool = False, is_large: bool = False
) -> None:
    """A large one is not indented, which would take several times as long."""
    content = vars(record) if is_dataclass(record) else record
    assert isinstance(content, dict)
    text = json.dumps({"format": FORMAT, **content}, indent=None if is_large else 1, default=_plain)
    write_text(path, text + "\n", mode, keep_mode=keep_mode)


def _plain(value: object) -> object:
    return vars(value) if is_dataclass(value) else str(value)


def read_record(path: Path, kind: type[T]) -> T:
    """A missing file counts as an empty record."""
    try:
        text = path.read_bytes()
    except (FileNotFoundError, NotADirectoryError):
        text = b"{}"
    try:
        content = msgspec.convert(json.loads(text), dict[str, Any])
        if content.pop("format", FORMAT) > FORMAT:
            raise BuildError(f"{path} was written by a newer hpctorch; upgrade this one")
        return msgspec.convert(content, kind)
    except (ValueError, msgspec.ValidationError) as error:
        raise BuildError(f"{path} is damaged ({error}); delete it and run the command again") from None


def text_of(path: Path) -> str:
    return path.read_text("utf-8-sig", errors="replace") if path.is_file() else ""


def make_private(path: Path) -> None:
    if not path.is_symlink():
        path.chmod(path.stat().st_mode & 0o7700)


def remove(path: Path) -> None:
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def empty_folder(path: Path) -> Path:
    remove(path)
    path.mkdir(parents=True)
    return path


def cannot_grow(folder: Path) -> str:
    """The system's words if the disk or the quota is full. The trial is as large as a file that a failure may free."""
    try:
        with tempfile.TemporaryFile(dir=folder) as trial:
            os.posix_fallocate(trial.fileno(), 0, 16 << 20)
    except OSError as error:
        return os.strerror(error.errno) if error.errno in (errno.ENOSPC, errno.EDQUOT) else ""
    return ""


def digest(path: Path | str) -> str:
    checksum = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            checksum.update(block)
    return checksum.hexdigest()


def walk(root: Path | str, skip: Collection[str] = (), prefix: str = "") -> Iterator[str]:
    """Every file, link and folder, relative to `root`, with a folder ahead of its content. `skip` holds such names."""
    with os.scandir(os.path.join(root, prefix)) as scan:
        entries = sorted((prefix + entry.name, entry.is_dir(follow_symlinks=False)) for entry in scan)
    for name, is_folder in entries:
        if name not in skip:
            yield name
            if is_folder and os.path.isdir(os.path.join(root, name)):
                yield from walk(root, skip, f"{name}/")
