"""What ELF files say about themselves."""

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
def _opened(path: Path | str) -> Iterator[Any]:
    from elftools.elf.elffile import ELFFile  # slow to load

    with open(path, "rb") as file:
        yield ELFFile(file)


def defined_versions(path: Path | str) -> set[str]:
    """Symbol versions, such as GLIBCXX_3.4.30."""
    with _opened(path) as elf:
        sections = elf.iter_sections("SHT_GNU_verdef")
        return {next(names).name for section in sections for _, names in section.iter_versions()}


def newest(versions: Iterable[str], family: str) -> tuple[int, ...]:
    numbers = [name.removeprefix(f"{family}_").split(".") for name in versions]
    return max((tuple(map(int, parts)) for parts in numbers if all(map(str.isdigit, parts))), default=())


def search_path(path: Path) -> list[str] | None:
    """Its RUNPATH or RPATH; None if it loads no libraries."""
    with _opened(path) as elf:
        tags = [tag for section in elf.iter_sections("SHT_DYNAMIC") for tag in section.iter_tags()]
    if not any(tag.entry.d_tag == "DT_NEEDED" for tag in tags):
        return None
    joined = ":".join(getattr(tag, "runpath", "") or getattr(tag, "rpath", "") for tag in tags)
    return [entry for entry in joined.split(":") if entry]


def is_misaligned(path: Path) -> bool:
    """glibc 2.34 and older refuse such a file, and newer ones hide the fault."""
    with _opened(path) as elf:
        segments = [segment.header for segment in elf.iter_segments("PT_LOAD")]
    return any(each.p_align > 1 and (each.p_vaddr - each.p_offset) % each.p_align for each in segments)


def needed(path: Path) -> list[str]:
    with _opened(path) as elf:
        return [tag.needed for section in elf.iter_sections("SHT_DYNAMIC") for tag in section.iter_tags("DT_NEEDED")]


def needed_versions(path: Path) -> set[str]:
    with _opened(path) as elf:
        sections = elf.iter_sections("SHT_GNU_verneed")
        return {entry.name for section in sections for _, entries in section.iter_versions() for entry in entries}
