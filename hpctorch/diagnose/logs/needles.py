"""Finds hundreds of plain texts, the needles, in a large block of bytes.

`re` is slow on a long list of alternatives, because it tries them at every byte. It is quick to skip to the first byte
of a pattern, though. So each needle is filed under one of its bytes, its anchor, and each anchor gets one pattern.
"""

from __future__ import annotations

import re
from collections.abc import Iterable
from typing import NamedTuple

# A needle takes the first of these that it holds. Each anchor costs a pass over the block, so a few must cover all.
ANCHORS = b" eia"
# With fewer bytes after its anchor, a needle would have to be compared at too many places.
SHORTEST_TAIL = 2


class _Needle(NamedTuple):
    text: bytes
    anchor_offset: int

    @property
    def tail(self) -> bytes:
        """Return what follows the anchor."""
        return self.text[self.anchor_offset + 1 :]


class NeedleFinder:
    def __init__(self, needles: Iterable[bytes]) -> None:
        by_anchor: dict[bytes, list[_Needle]] = {}
        for text in needles:
            offset = _choose_anchor(text)
            by_anchor.setdefault(text[offset : offset + 1], []).append(_Needle(text, offset))
        self._searches = [_AnchorSearch(anchor, group) for anchor, group in by_anchor.items()]

    def find_all(self, block: bytes) -> list[tuple[int, bytes]]:
        """Return the start and the text of every occurrence, in order. Occurrences may overlap."""
        occurrences = []
        for search in self._searches:
            occurrences += search.find_all(block)
        return sorted(occurrences)


class _AnchorSearch:
    """Finds the needles that share an anchor."""

    def __init__(self, anchor: bytes, needles: list[_Needle]) -> None:
        self._needles = needles
        self._pattern = re.compile(b"%s(?=(%s))" % (re.escape(anchor), _build_trie(needles, 0)))
        self._by_tail: dict[bytes, list[_Needle]] = {}

    def find_all(self, block: bytes) -> list[tuple[int, bytes]]:
        occurrences = []
        for match in self._pattern.finditer(block):
            # The pattern stops at the shortest tail, but a needle with a longer tail may be here too.
            for text, anchor_offset in self._select_by_tail(match[1]):
                start = match.start() - anchor_offset
                if start >= 0 and block.startswith(text, start):
                    occurrences.append((start, text))
        return occurrences

    def _select_by_tail(self, prefix: bytes) -> list[_Needle]:
        if prefix not in self._by_tail:
            self._by_tail[prefix] = [needle for needle in self._needles if needle.tail.startswith(prefix)]
        return self._by_tail[prefix]


def _choose_anchor(needle: bytes) -> int:
    """Return the offset of the byte under which the needle is filed."""
    for anchor in ANCHORS:
        offset = needle.find(anchor, 0, -SHORTEST_TAIL)
        if offset >= 0:
            return offset
    return 0


def _build_trie(needles: list[_Needle], depth: int) -> bytes:
    """Write a pattern for the needles' tails from `depth` on. At a tail's end, it looks back at the whole needle."""
    if len(needles) == 1:
        return b"%s(?<=%s)" % (re.escape(needles[0].tail[depth:]), re.escape(needles[0].text))
    branches = []
    by_next_byte: dict[bytes, list[_Needle]] = {}
    for needle in needles:
        next_byte = needle.tail[depth : depth + 1]
        if next_byte:
            by_next_byte.setdefault(next_byte, []).append(needle)
        else:
            branches.append(_build_trie([needle], depth))
    for next_byte, group in by_next_byte.items():
        branches.append(re.escape(next_byte) + _build_trie(group, depth + 1))
    if len(branches) == 1:
        return branches[0]
    return b"(?:%s)" % b"|".join(branches)
