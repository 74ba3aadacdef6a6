"""Chooses the sets of files that share a precompiled header, and what goes into it."""

from __future__ import annotations

import heapq
import math
import os
import re
from collections import defaultdict
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpctorch.ahead.preprocessed import Header, Unit
from hpctorch.data import table

_GUARD = re.compile(rb"#\s*pragma\s+once|#\s*if(?:ndef\s+|\s+!\s*defined[\s(]*)(\w+).*\s*#\s*define\s+\1\b")


@dataclass(frozen=True)
class FileSet:
    files: Sequence[int]
    includes: bytes  # the text of the header to precompile
    size: int  # of that header, preprocessed


def choose(files: Sequence[int], unit_of: Callable[[int], Unit], folder: Path) -> Iterator[FileSet]:
    """For files with the same flags, compiled in `folder`. A group of files is a number, with a bit for each."""
    users: dict[int, int] = defaultdict(int)
    seen: dict[int, Header] = {}
    for place, file in enumerate(files):
        bit = 1 << place
        for header in unit_of(file).headers:
            if header.is_leading:
                users[header.key] |= bit
                seen.setdefault(header.key, header)
    exactly: dict[int, int] = defaultdict(int)
    readings = defaultdict(list)
    for key, group in users.items():
        exactly[group] += seen[key].size
        readings[seen[key].path].append(group)
    shared = {group: sum(size for wider, size in exactly.items() if wider & group == group) for group in exactly}
    varying = [groups for groups in readings.values() if len(groups) > 1]
    for group in (part for whole in _greedy(shared) for part in _split(whole, varying)):
        members = [files[place] for place in _places(group)]
        common = {key for key, its_users in users.items() if its_users & group == group}
        includes, size = _roots(unit_of(members[0]), common, folder)
        if _pays(size, len(members)):
            yield FileSet(members, includes, size)


def _places(group: int) -> list[int]:
    return [place for place, bit in enumerate(reversed(f"{group:b}")) if bit == "1"]


def _split(group: int, varying: Sequence[Sequence[int]]) -> list[int]:
    """A header that all of them include, but read in two ways, would keep out everything that includes it."""
    least = table("compile")["precompiled"]["least_split"]
    for readings in varying:
        parts = [reading & group for reading in readings]
        largest = max(parts, key=lambda part: len(_places(part)))
        if largest != group and sum(parts) == group and len(_places(largest)) >= least:
            return [*_split(largest, varying), *_split(group ^ largest, varying)]
    return [group]


def _pays(size: int, files: int) -> bool:
    limits = table("compile")["precompiled"]
    return bool(size * (files - limits["cost"]) >= limits["least_gain"])


def _greedy(shared: dict[int, int]) -> list[int]:
    """Again and again, the group whose common headers save the most beyond what its files have already."""
    limits = table("compile")["precompiled"]
    chosen: dict[int, int] = {}

    def gaining(group: int) -> list[int]:
        return [place for place in _places(group) if shared[group] > saved(place)]

    def saved(place: int) -> int:
        return shared[chosen[place]] if place in chosen else 0

    # A gain only shrinks, so a stale one need not be computed again until it comes to the top.
    heap = [(-float(size * bin(group).count("1")), group) for group, size in shared.items()]
    heapq.heapify(heap)
    while heap and -heap[0][0] >= limits["least_gain"]:
        _, group = heapq.heappop(heap)
        places = gaining(group)
        gain = sum(shared[group] - saved(place) for place in places) - limits["cost"] * shared[group]
        if heap and gain < -heap[0][0]:
            heapq.heappush(heap, (-gain, group))
        elif gain >= limits["least_gain"]:
            chosen.update(dict.fromkeys(places, group))
    members: dict[int, int] = defaultdict(int)
    for place, group in chosen.items():
        members[group] |= 1 << place
    return list(members.values())


def _roots(unit: Unit, common: set[int], folder: Path) -> tuple[bytes, int]:
    """The #include lines that bring in the common headers and no other, in the order of one of the files."""
    headers, includers = unit.headers, defaultdict(list)
    for header in headers:
        for spelled in header.includes:
            includers[spelled].append(header)
    # Whatever includes a header that differs from file to file cannot be shared either.
    unshared = [header for header in headers if header.key not in common and header.size and not header.is_system]
    excluded = {header.key for header in unshared}
    for header in unshared:
        for includer in includers[header.spelled]:
            if includer.key not in excluded:
                excluded.add(includer.key)
                unshared.append(includer)

    starts = {key: place for place, key in reversed(list(enumerate(unit.order)))}
    lines, size, end, above = [], 0, len(headers), list[Header]()
    while end:
        header = headers[end - 1]
        above = [each for each in above if each.first < end]
        # One that comes after code of its includer, as an _inl.h does, may need that code.
        follows = bool(above) and starts.get(above[-1].key, math.inf) < starts.get(header.key, -1)
        is_fit = header.is_detachable and not follows and header.key in common and header.key not in excluded
        if is_fit and _GUARD.search((folder / header.path).read_bytes()):
            lines.append(b"#include %b\n" % _name(header))
            size += sum(each.size for each in headers[header.first : end])
            end = header.first
        else:
            above.append(header)
            end -= 1
    return b"".join(reversed(lines)), size


def _name(header: Header) -> bytes:
    """A system header stays one only if it is found on the search path."""
    return b"<%b>" % header.spelled[1:-1] if header.is_system else b'"%b"' % os.fsencode(header.path)
