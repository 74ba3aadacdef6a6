"""Reads the libraries, search paths and symbol versions that ELF files name."""

from __future__ import annotations

import contextlib
from collections.abc import Iterable, Iterator
from pathlib import Path
from typing import Any

MAGIC = b"\x7fELF"


def is_elf(path: Path) -> bool:
    if path.is_symlink() or not path.is_file():
        return False
    with path.open("rb") as file:
        return file.read(4) == MAGIC


@contextlib.contextmanager
def _open_elf(path: Path | str) -> Iterator[Any]:
    from elftools.elf.elffile import ELFFile  # slow to load

    with open(path, "rb") as file:
        yield ELFFile(file)


def read_defined_versions(path: Path | str) -> set[str]:
    """Read the symbol versions that a library defines, such as GLIBCXX_3.4.30."""
    versions = set()
    with _open_elf(path) as elf:
        for section in elf.iter_sections("SHT_GNU_verdef"):
            for _, names in section.iter_versions():
                versions.add(next(names).name)
    return versions


def read_needed_versions(path: Path) -> set[str]:
    """Read the symbol versions that a binary requires of its libraries."""
    versions: set[str] = set()
    with _open_elf(path) as elf:
        for section in elf.iter_sections("SHT_GNU_verneed"):
            for _, entries in section.iter_versions():
                versions.update(entry.name for entry in entries)
    return versions


def find_newest_version(versions: Iterable[str], family: str) -> tuple[int, ...]:
    """Find the highest symbol version of a family such as GLIBC, as numbers. Return () if the family has none."""
    numbers = []
    for version in versions:
        parts = version.removeprefix(f"{family}_").split(".")
        if all(part.isdigit() for part in parts):
            numbers.append(tuple(int(part) for part in parts))
    return max(numbers, default=())


def read_needed_libraries(path: Path) -> list[str]:
    """Read the names of the libraries that a binary loads."""
    libraries = []
    with _open_elf(path) as elf:
        for section in elf.iter_sections("SHT_DYNAMIC"):
            libraries += [tag.needed for tag in section.iter_tags("DT_NEEDED")]
    return libraries


def read_soname(path: Path) -> str:
    """Read the name under which other binaries load a library."""
    with _open_elf(path) as elf:
        for section in elf.iter_sections("SHT_DYNAMIC"):
            for tag in section.iter_tags("DT_SONAME"):
                return str(tag.soname)
    return path.name


def read_rpath(path: Path) -> list[str] | None:
    """Read the entries of a binary's RUNPATH or RPATH. Return None if the binary loads no libraries."""
    tags = []
    with _open_elf(path) as elf:
        for section in elf.iter_sections("SHT_DYNAMIC"):
            tags += list(section.iter_tags())
    if not any(tag.entry.d_tag == "DT_NEEDED" for tag in tags):
        return None
    entries = []
    for tag in tags:
        rpath = getattr(tag, "runpath", "") or getattr(tag, "rpath", "")
        entries += [entry for entry in rpath.split(":") if entry]
    return entries


def is_misaligned(path: Path) -> bool:
    """Tell whether a loadable segment's address and file offset disagree with its alignment.

    glibc 2.34 and older refuse such a file, and newer versions hide the fault.
    """
    with _open_elf(path) as elf:
        headers = [segment.header for segment in elf.iter_segments("PT_LOAD")]
    return any(header.p_align > 1 and (header.p_vaddr - header.p_offset) % header.p_align for header in headers)
