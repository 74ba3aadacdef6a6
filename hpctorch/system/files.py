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
    """Yield a temporary path for the caller to create, and then move that file to `path` atomically.

    Other hard links to the old file keep the old content.
    """
    path.parent.mkdir(parents=True, exist_ok=True)
    temporary = path.with_name(f".{path.name}.{uuid.uuid4().hex[:8]}")
    try:
        yield temporary
        os.replace(temporary, path)
    finally:
        temporary.unlink(missing_ok=True)


def make_opener(mode: int) -> Callable[[str, int], int]:
    """Make an `opener` for open() that gives a new file these permissions."""
    return lambda name, flags: os.open(name, flags, mode)


def write_text(path: Path, text: str, mode: int = 0o666, *, keep_mode: bool = False) -> None:
    """Write a file atomically. With `keep_mode`, an existing file keeps its permissions, whatever the umask."""
    with replacing(path) as temporary, open(temporary, "wb", opener=make_opener(mode)) as file:
        file.write(os.fsencode(text))
        if keep_mode and path.exists():
            shutil.copymode(path, temporary)


@contextlib.contextmanager
def locked(path: Path) -> Iterator[None]:
    """Lock a small record while the caller reads, changes and writes it. If no lock can be had, go on without."""
    import filelock  # slow to load

    with contextlib.ExitStack() as stack:
        with contextlib.suppress(OSError, NotImplementedError):
            stack.enter_context(filelock.FileLock(f"{path}.lock", timeout=LOCK_SECONDS))
        yield


def replace_symlink(link: Path, target: Path | str) -> None:
    with replacing(link) as temporary:
        temporary.symlink_to(target)


def write_record(
    path: Path, record: object, mode: int = 0o666, *, keep_mode: bool = False, is_large: bool = False
) -> None:
    """Write a dataclass or a dict as JSON. A large record is not indented, which would take several times as long."""
    content = vars(record) if is_dataclass(record) else record
    assert isinstance(content, dict)
    indent = None if is_large else 1
    text = json.dumps({"format": FORMAT, **content}, indent=indent, default=_convert_for_json)
    write_text(path, text + "\n", mode, keep_mode=keep_mode)


def _convert_for_json(value: object) -> object:
    if is_dataclass(value):
        return vars(value)
    return str(value)


def read_record(path: Path, kind: type[T]) -> T:
    """Read a JSON record into the type `kind`. A missing file counts as an empty record."""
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


def read_text_or_empty(path: Path) -> str:
    """Read a text file, replacing bytes that are not UTF-8. Return "" if there is no such file."""
    if not path.is_file():
        return ""
    return path.read_text("utf-8-sig", errors="replace")


def make_private(path: Path) -> None:
    """Take away all permissions of the group and of others. A symlink is left alone."""
    if not path.is_symlink():
        path.chmod(path.stat().st_mode & 0o7700)


def remove(path: Path) -> None:
    """Delete a file, a symlink or a whole folder, if it exists."""
    if path.is_dir() and not path.is_symlink():
        shutil.rmtree(path)
    else:
        path.unlink(missing_ok=True)


def make_empty_folder(path: Path) -> Path:
    """Create an empty folder in place of whatever is at `path`, and return `path`."""
    remove(path)
    path.mkdir(parents=True)
    return path


def detect_full_disk(folder: Path) -> str:
    """Return the system's error message if the folder's disk or quota is full, and "" otherwise.

    The trial file is as large as a file that a failed command may have freed.
    """
    try:
        with tempfile.TemporaryFile(dir=folder) as trial:
            os.posix_fallocate(trial.fileno(), 0, 16 << 20)
    except OSError as error:
        if error.errno in (errno.ENOSPC, errno.EDQUOT):
            return os.strerror(error.errno)
    return ""


def compute_sha256(path: Path | str) -> str:
    """Compute a file's SHA-256, in hexadecimal."""
    checksum = hashlib.sha256()
    with open(path, "rb") as file:
        while block := file.read(1 << 20):
            checksum.update(block)
    return checksum.hexdigest()


def walk(root: Path | str, skip: Collection[str] = (), prefix: str = "") -> Iterator[str]:
    """Yield the path of every file, symlink and folder, relative to `root`. A folder comes ahead of its content.

    `skip` holds relative paths to leave out, together with their content.
    """
    with os.scandir(os.path.join(root, prefix)) as scan:
        entries = sorted((prefix + entry.name, entry.is_dir(follow_symlinks=False)) for entry in scan)
    for name, is_folder in entries:
        if name in skip:
            continue
        yield name
        # The caller may have removed the folder in the meantime.
        if is_folder and os.path.isdir(os.path.join(root, name)):
            yield from walk(root, skip, f"{name}/")
