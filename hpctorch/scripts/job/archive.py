"""Packs an environment's small files into one archive, in which everything else is a link to the shared tree.

A member's name is the file's absolute path, so relative RPATHs and data folders are found in the copy too.
"""

from __future__ import annotations

import contextlib
import glob
import hashlib
import os
import re
import shlex
import stat
import subprocess
import sys
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from typing import IO, NamedTuple, Sequence

LARGEST_FILE_BYTES = 1 << 20
# A job hardly reads these, and they hold half of all files.
LINKED_FOLDERS = ("include", "test", "tests", "idlelib", "ensurepip", "tkinter", "pip")
# If a library were loaded both from the copy and from the shared tree, it would exist twice in one process.
LIBRARY = re.compile(r"lib.*\.so(\.\d+)*$")
# A shared file system answers slowly, but answers many requests at once.
THREADS = 32
FILES_AT_ONCE = 256
BLOCK_BYTES = 4096
ABANDONED_SECONDS = 3600
# conda's Python brings this program. gzip would take each node longer than reading the whole tar file does.
ZSTD = f"{sys.base_prefix}/bin/zstd"

FOLDER = "folder"
FILE = "file"
LINK = "link"


class Entry(NamedTuple):
    path: str
    kind: str
    size: int = 0
    mode: int = 0o700
    mtime_ns: int = 0
    ctime_ns: int = 0  # shows an edit that has kept the size and the mtime


def scan(roots: Sequence[str]) -> list[Entry]:
    """List what the copy of these folders holds. Around a folder such as PREFIX/lib/python3.12, it links the prefix."""
    entries = {}
    for root in roots:
        if not os.path.basename(root).startswith("python"):
            continue
        for parent in (os.path.dirname(os.path.dirname(root)), os.path.dirname(root)):
            for name in os.listdir(parent):
                if not name.startswith(".hpctorch"):  # the archive itself may be there
                    entries[f"{parent}/{name}"] = Entry(f"{parent}/{name}", LINK)
    for root in roots:
        # A venv can be inside another prefix, and no folder on the way to a root may be a link.
        folder = root
        while folder != "/":
            entries[folder] = Entry(folder, FOLDER)
            folder = os.path.dirname(folder)

    folders = list(roots)
    with ThreadPoolExecutor(THREADS) as pool:
        while folders:
            found = [entry for listing in pool.map(_scan_folder, folders) for entry in listing]
            entries.update((entry.path, entry) for entry in found)
            folders = [entry.path for entry in found if entry.kind == FOLDER]
    return sorted(entries.values(), key=lambda entry: entry.path.split("/"))


def _scan_folder(folder: str) -> list[Entry]:
    """List a folder's direct children except __pycache__. What is not to be copied is listed as a link."""
    entries = []
    for item in os.scandir(folder):
        if item.name == "__pycache__":
            continue  # Python compares bytecode with its source
        if item.is_dir(follow_symlinks=False) and item.name not in LINKED_FOLDERS:
            entries.append(Entry(item.path, FOLDER))
        elif item.is_file(follow_symlinks=False) and not LIBRARY.match(item.name):
            entries.append(_describe_file(item.path, item.stat()))
        else:
            entries.append(Entry(item.path, LINK))
    return entries


def _describe_file(path: str, status: os.stat_result) -> Entry:
    if status.st_size >= LARGEST_FILE_BYTES:
        return Entry(path, LINK)
    return Entry(path, FILE, status.st_size, stat.S_IMODE(status.st_mode), status.st_mtime_ns, status.st_ctime_ns)


def provide_archive(roots: Sequence[str], stores: Sequence[str]) -> str:
    """Return the path of an archive of the folders as they are now, and write that archive if no store has it.

    A new archive goes into the first store that can be written, and the earlier archives there are deleted. Missing
    bytecode is first compiled into the folders themselves. Raise OSError if no store takes the archive.
    """
    entries = scan(roots)
    key = hashlib.sha256(repr(entries).encode()).hexdigest()[:16]
    for store in stores:
        for path in glob.glob(f"{glob.escape(store)}/{key}-*.tar*"):
            return path
    for store in stores[:-1]:
        with contextlib.suppress(OSError):
            return _store_archive(entries, store, key)
    return _store_archive(entries, stores[-1], key)


def find_earlier_archive(stores: Sequence[str]) -> str | None:
    """Find the archive of an earlier job, which may be stale."""
    for store in stores:
        for path in glob.glob(f"{glob.escape(store)}/*-*.tar*"):
            return path
    return None


def read_unpacked_size(path: str) -> int:
    """Return the bytes that an archive takes once it is unpacked. Its name is KEY-BYTES.tar or KEY-BYTES.tar.zst."""
    return int(os.path.basename(path).partition("-")[2].partition(".")[0])


def make_unpack_command(path: str) -> list[str]:
    command = ["tar", "--extract", "--no-same-owner", "--blocking-factor=2048", "--file", path]
    if path.endswith(".zst"):
        command.append(f"--use-compress-program={shlex.quote(ZSTD)}")
    return command


def _store_archive(entries: Sequence[Entry], store: str, key: str) -> str:
    """Delete a store's earlier archives, write a new archive into it, and return the new archive's path.

    The archive includes the modules' bytecode. Missing bytecode is first compiled into the shared tree.
    """
    os.makedirs(store, 0o700, exist_ok=True)
    _remove_stale_archives(store, key)
    members = sorted([*entries, *_provide_bytecode(entries)], key=lambda entry: entry.path.split("/"))
    descriptor, unfinished = tempfile.mkstemp(dir=store, suffix=".part")
    try:
        with open(descriptor, "wb", buffering=LARGEST_FILE_BYTES) as file:
            if os.path.exists(ZSTD):
                name = f"{key}-{_write_compressed(members, file)}.tar.zst"
            else:
                name = f"{key}-{_write_archive(members, file)}.tar"
        os.replace(unfinished, os.path.join(store, name))
    except BaseException:
        os.unlink(unfinished)
        raise
    return os.path.join(store, name)


def _remove_stale_archives(store: str, key: str) -> None:
    """Remove the earlier archives, and what a killed job has left unfinished. What a job is still writing stays."""
    for item in list(os.scandir(store)):
        with contextlib.suppress(FileNotFoundError):
            is_earlier = ".tar" in item.name and not item.name.startswith(key)
            is_abandoned = item.name.endswith(".part") and item.stat().st_mtime < time.time() - ABANDONED_SECONDS
            if is_earlier or is_abandoned:
                os.unlink(item.path)


def _write_compressed(members: Sequence[Entry], file: IO[bytes]) -> int:
    command = [ZSTD, "--quiet", "--threads=0"]
    with subprocess.Popen(command, bufsize=LARGEST_FILE_BYTES, stdin=subprocess.PIPE, stdout=file) as zstd:
        assert zstd.stdin
        size = _write_archive(members, zstd.stdin)
    if zstd.returncode:
        raise OSError(f"zstd exited with {zstd.returncode}")
    return size


def _write_archive(members: Sequence[Entry], file: IO[bytes]) -> int:
    """Write a tar file, and return the bytes that its members take on a disk."""
    import io
    import tarfile

    types = {FOLDER: tarfile.DIRTYPE, FILE: tarfile.REGTYPE, LINK: tarfile.SYMTYPE}
    blocks = 0
    with tarfile.open(fileobj=file, mode="w|", format=tarfile.GNU_FORMAT) as tar, ThreadPoolExecutor(THREADS) as pool:
        for start in range(0, len(members), FILES_AT_ONCE):
            batch = members[start : start + FILES_AT_ONCE]
            for entry, content in zip(batch, pool.map(_read_content, batch)):
                member = tarfile.TarInfo(entry.path.lstrip("/"))
                member.type = types[entry.kind]
                member.mode = entry.mode
                member.mtime = entry.mtime_ns // 10**9
                member.size = len(content)
                if entry.kind == LINK:
                    member.linkname = entry.path
                tar.addfile(member, io.BytesIO(content))
                blocks += len(content) // BLOCK_BYTES + 1
    return blocks * BLOCK_BYTES


def _read_content(entry: Entry) -> bytes:
    if entry.kind != FILE:
        return b""
    with open(entry.path, "rb", buffering=0) as file:
        return file.read()


def _provide_bytecode(entries: Sequence[Entry]) -> list[Entry]:
    """List the modules' bytecode, and compile what is missing. Otherwise every node of every job would compile it."""
    import importlib.util
    from concurrent.futures import ProcessPoolExecutor

    sources = [entry.path for entry in entries if entry.kind == FILE and entry.path.endswith(".py")]
    compiled = {source: importlib.util.cache_from_source(source) for source in sources}
    with ThreadPoolExecutor(THREADS) as pool:
        present = dict(zip(sources, pool.map(_is_readable, compiled.values())))
    missing = [source for source in sources if not present[source] and os.access(os.path.dirname(source), os.W_OK)]
    if missing:
        with ProcessPoolExecutor(min(THREADS, len(os.sched_getaffinity(0)))) as compilers:
            present.update(zip(missing, compilers.map(_compile_module, missing, chunksize=32)))
    return [Entry(compiled[source], FILE, mode=0o600) for source in sources if present[source]]


def _is_readable(path: str) -> bool:
    """Tell whether this user can read a file. The owner of a published build may have written private bytecode."""
    return os.access(path, os.R_OK)


def _compile_module(source: str) -> bool:
    import compileall
    import warnings

    warnings.simplefilter("ignore")
    return bool(compileall.compile_file(source, quiet=2))
