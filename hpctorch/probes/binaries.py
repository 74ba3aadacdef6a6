"""Reads just enough of 64-bit little-endian ELF, for a Python that has no pyelftools."""

from __future__ import annotations

import mmap
import os
import re
import struct
from typing import NamedTuple

PT_LOAD = 1
PT_DYNAMIC = 2
PT_GNU_STACK = 0x6474E551
PF_X = 1

DT_NEEDED = 1
DT_STRTAB = 5
DT_STRSZ = 10
DT_SONAME = 14
DT_RPATH = 15
DT_RUNPATH = 29


class Segment(NamedTuple):
    kind: int
    flags: int
    offset: int
    address: int
    file_size: int
    alignment: int


class Binary:
    """An ELF file. Opening any other file raises ValueError, OSError or struct.error."""

    def __init__(self, path: str) -> None:
        self.path = path
        with open(path, "rb") as file:
            self.content = mmap.mmap(file.fileno(), 0, access=mmap.ACCESS_READ)
        if self.content[:6] != b"\x7fELF\x02\x01":
            raise ValueError(f"{path} is not a 64-bit ELF file")
        self.has_executable_stack = False
        self.load_segments = []
        dynamic_section = b""
        for segment in self._read_segments():
            if segment.kind == PT_GNU_STACK and segment.flags & PF_X:
                self.has_executable_stack = True
            elif segment.kind == PT_LOAD:
                self.load_segments.append(segment)
            elif segment.kind == PT_DYNAMIC:
                dynamic_section += self.content[segment.offset : segment.offset + segment.file_size]
        self.tags = list(struct.iter_unpack("<qQ", dynamic_section))

    def _read_segments(self) -> list[Segment]:
        (table_offset,) = struct.unpack_from("<Q", self.content, 32)
        entry_size, count = struct.unpack_from("<HH", self.content, 54)
        segments = []
        for index in range(count):
            fields = struct.unpack_from("<IIQQ8xQ8xQ", self.content, table_offset + index * entry_size)
            segments.append(Segment(*fields))
        return segments

    @property
    def is_misaligned(self) -> bool:
        return any(
            segment.alignment > 1 and (segment.address - segment.offset) % segment.alignment
            for segment in self.load_segments
        )

    def _locate_string_table(self) -> tuple[int, int]:
        """Return the offsets in the file at which the dynamic string table starts and ends."""
        tags = dict(self.tags)
        address = tags.get(DT_STRTAB, 0)
        start = 0
        for segment in self.load_segments:
            if 0 <= address - segment.address < segment.file_size:
                start = segment.offset + address - segment.address
                break
        return start, start + tags.get(DT_STRSZ, 0)

    def read_strings(self, tag: int) -> list[str]:
        """Return the text of each dynamic entry that has this tag."""
        table_start, _ = self._locate_string_table()
        strings = []
        for kind, offset in self.tags:
            if kind == tag:
                start = table_start + offset
                end = self.content.find(b"\0", start)
                strings.append(os.fsdecode(self.content[start:end]))
        return strings

    def read_folders(self, tag: int) -> list[str]:
        """Return the folders of DT_RPATH or DT_RUNPATH, with $ORIGIN filled in."""
        origin = os.path.dirname(self.path)
        entries = ":".join(self.read_strings(tag)).split(":")
        return [entry.replace("${ORIGIN}", origin).replace("$ORIGIN", origin) for entry in entries if entry]

    def find_symbols(self, pattern: str) -> list[str]:
        """Return the symbols and symbol versions whose whole name matches."""
        start, end = self._locate_string_table()
        names = re.compile(f"(?<=\0){pattern}(?=\0)".encode()).findall(self.content, start, end)
        return [name.decode() for name in names]

    def search(self, pattern: bytes) -> str:
        """Search the whole file. Return the pattern's last group, or the match if it has no group, or else ""."""
        match = re.search(pattern, self.content)
        if not match:
            return ""
        return match[match.lastindex or 0].decode()


def open_binary(path: str) -> Binary | None:
    try:
        return Binary(path)
    except (OSError, ValueError, struct.error):
        return None
