"""SHA-256 hashes of installed files, and the hashes that their wheels and conda packages give for them."""

from __future__ import annotations

import base64
import csv
import os
import stat
import zipfile
from collections.abc import Iterable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path

from hpctorch.system import files

# Stands in for a symlink's hash. hpctorch repoints some links, so a link only has to exist.
LINK = "link"
FILES_PER_BATCH = 200


def hash_file(path: str) -> tuple[int, str] | None:
    """Return a file's ctime and its hash, or None if there is no such file. A symlink's hash is LINK.

    Unlike the mtime, the ctime cannot be set back. It is read first, so a write during the hashing shows later.
    """
    try:
        status = os.lstat(path)
        if stat.S_ISLNK(status.st_mode):
            return status.st_ctime_ns, LINK
        return status.st_ctime_ns, files.compute_sha256(path)
    except (FileNotFoundError, NotADirectoryError, IsADirectoryError):
        return None


def hash_files(root: Path, names: Iterable[str]) -> dict[str, tuple[int, str]]:
    """Hash those of the named files that exist, on several threads."""
    pending = list(names)
    batches = [pending[start : start + FILES_PER_BATCH] for start in range(0, len(pending), FILES_PER_BATCH)]

    def hash_batch(batch: list[str]) -> list[tuple[int, str] | None]:
        return [hash_file(f"{root}/{name}") for name in batch]

    hashed = {}
    with ThreadPoolExecutor() as pool:
        for batch, results in zip(batches, pool.map(hash_batch, batches)):
            for name, result in zip(batch, results):
                if result is not None:
                    hashed[name] = result
    return hashed


def parse_record(text: str) -> dict[str, str]:
    """Parse a RECORD file into each path's SHA-256. The hash is empty where the file gives none."""
    hashes = {}
    for row in csv.reader(text.splitlines()):
        if len(row) != 3:
            continue
        path, hash_field, _size = row
        algorithm, _, encoded = hash_field.partition("=")
        hashes[path] = ""
        # Some tools write the hash in hexadecimal, against the standard.
        if algorithm == "sha256" and len(encoded) == 64:
            hashes[path] = encoded
        elif algorithm == "sha256" and len(encoded.rstrip("=")) == 43:
            hashes[path] = base64.urlsafe_b64decode(f"{encoded}==").hex()
    return hashes


def read_wheel_record(wheel: Path) -> dict[str, str]:
    """Read the hashes that a wheel gives for the files that it puts into site-packages."""
    with zipfile.ZipFile(wheel) as archive:
        record = next(name for name in archive.namelist() if name.count("/") == 1 and name.endswith("-info/RECORD"))
        hashes = parse_record(archive.read(record).decode())
    installed = {}
    for member, sha256 in hashes.items():
        name = locate_in_site_packages(member)
        if name:
            installed[name] = sha256
    return installed


def locate_in_site_packages(member: str) -> str | None:
    """Return the path that a wheel's member gets in site-packages, or None if it is installed elsewhere."""
    top_folder, _, rest = member.partition("/")
    if not top_folder.endswith(".data"):
        return member
    scheme, _, name = rest.partition("/")
    if scheme in ("purelib", "platlib"):
        return name
    return None


def list_mismatches(root: Path, hashes: dict[str, str]) -> list[str]:
    """List the files that are missing, or that differ from their given hash.

    A symlink, or a file whose given hash is empty, only has to exist.
    """
    found = hash_files(root, hashes)
    mismatches = []
    for name, sha256 in hashes.items():
        if name not in found:
            mismatches.append(name)
            continue
        _ctime, actual = found[name]
        if sha256 and actual not in (sha256, LINK):
            mismatches.append(name)
    return mismatches
