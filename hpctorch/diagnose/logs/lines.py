"""Reads a log of any size in one pass, and yields only the lines that some rule matches."""

from __future__ import annotations

import bisect
import io
import re
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from functools import cache, cached_property
from typing import BinaryIO

from hpctorch import data
from hpctorch.data.rows import Failure
from hpctorch.diagnose.logs.needles import NeedleFinder
from hpctorch.diagnose.logs.patterns import UNKNOWN, compile_any, expand_patterns, extract_needles, load_rules

BLOCK = 1 << 20
# In bytes: how far a line is read on each side of a needle, and how far the neighbouring lines are read.
REACH = 1500
SURROUNDINGS = 8000
NEIGHBOURS = 50
LONGEST_TRACEBACK = 1 << 15
# A sign of progress is only a hint, so the search for one must stay quick where a needle is on every line.
TRIES_PER_NEEDLE = 20

Span = tuple[int, int]
# A rule's index in load_rules(), and a pattern of that rule.
RulePattern = tuple[int, str]

TRACEBACK = b"traceback (most recent call last)"
_EXCEPTION = r"[a-z_][\w.<>]*(?=: |:?\s*$)"
_ESCAPE = re.compile(rb"\x1b(?:\[[0-?]*[ -/]*[@-~]|\]8;[^\x07\x1b\n]*(?:\x07|\x1b\\)|\(B)")


@dataclass(frozen=True)
class Line:
    """A line that at least one rule matches."""

    number: int
    block: bytes
    start: int
    end: int
    text: str  # without a rank's prefix
    matches: Sequence[tuple[Failure, re.Match[str]]]  # in the order of the tables
    ends_traceback: bool

    @cached_property
    def before(self) -> list[str]:
        """Return the preceding lines. The nearest comes last."""
        preceding = self.block[max(0, self.start - SURROUNDINGS) : self.start]
        return [_decode_as_displayed(line) for line in preceding.split(b"\n")[-NEIGHBOURS:-1]]

    @cached_property
    def after(self) -> list[str]:
        """Return the following lines. The nearest comes first."""
        following = self.block[self.end : self.end + SURROUNDINGS]
        return [_decode_as_displayed(line) for line in following.split(b"\n")[1 : NEIGHBOURS // 2]]

    @property
    def prefix(self) -> str:
        """Return what launchers have put in front of the text."""
        return split_prefix(self.block[self.start : self.end])[0]

    def read_preceding(self) -> bytes:
        """Return enough of the log before this line to hold a traceback."""
        return self.block[max(0, self.start - LONGEST_TRACEBACK) : self.start]

    def join_context(self, before: int, after: int) -> str:
        """Join this line with the given numbers of lines before and after it."""
        return "\n".join([*self.before[-before:], self.text, *self.after[:after]])


@dataclass(frozen=True)
class Stretch:
    """The part of the log between two lines that rules match."""

    folded: bytes  # the block in lower case
    start: int
    end: int
    number: int  # of the first line

    def find_late_match(self, patterns: Sequence[str]) -> str | None:
        """Return a line that one of the patterns matches, searching backwards from the stretch's end."""
        for pattern, needle in _pair_with_needles(*patterns):
            position = self.end
            for _ in range(TRIES_PER_NEEDLE):
                position = self.folded.rfind(needle, self.start, position)
                if position < 0:
                    break
                start, end = _find_line_span(self.folded, position)
                text = _decode_without_prefix(self.folded[start:end])
                if compile_any(pattern).search(text):
                    return text
        return None

    def read_last_lines(self) -> list[str]:
        ending = self.folded[max(0, self.end - SURROUNDINGS) : self.end]
        return [_decode_as_displayed(line) for line in ending.split(b"\n")]


def scan(log: BinaryIO, lines_before: int = 0) -> Iterator[Line | Stretch]:
    """Yield the matching lines and the stretches between them, and then an empty stretch at the log's last line."""
    number = lines_before + 1
    folded = b""
    limit = 0
    for block, position, limit in _read_blocks(log):
        folded = block.lower()
        exception_lines = {span for span in _find_exception_lines(folded) if position <= span[0] < limit}
        prefilter = _build_prefilter()
        candidates = prefilter.find_candidates(folded, position, limit)
        for span in exception_lines:
            candidates.setdefault(span, set()).add((prefilter.unknown_error_index, _EXCEPTION))
        for (start, end), patterns in sorted(candidates.items()):
            text = _decode_without_prefix(block[start:end])
            matches = _match_rules(text, patterns)
            if not matches:
                continue
            if start > position:
                yield Stretch(folded, position, start, number)
                number += block.count(b"\n", position, start)
                position = start
            yield Line(number, block, start, end, text, matches, (start, end) in exception_lines)
            position = max(position, end)
        yield Stretch(folded, position, limit, number)
        number += block.count(b"\n", position, limit)
    yield Stretch(folded, limit, limit, number)


def _match_rules(text: str, patterns: set[RulePattern]) -> list[tuple[Failure, re.Match[str]]]:
    matches = []
    for rule_index, pattern in sorted(patterns):
        match = compile_any(pattern).search(text)
        if match:
            matches.append((load_rules()[rule_index], match))
    return matches


def _find_exception_lines(folded: bytes) -> Iterator[Span]:
    """Find the line that ends each traceback.

    An exception can have any name, so it is known by its place: after the frames, and indented like their heading.
    """
    position = 0
    while True:
        heading = folded.find(TRACEBACK, position)
        if heading < 0:
            return
        start, position = _find_line_span(folded, heading)
        margin = _decode_without_prefix(folded[start:heading])
        span = _find_line_after_frames(folded, position + 1, margin)
        if span:
            yield span
            position = span[1]


def _find_line_after_frames(folded: bytes, position: int, margin: str) -> Span | None:
    """Find the exception of the traceback whose frames start at `position`, unless another traceback comes first."""
    is_after_frame = False
    for line in io.BytesIO(folded[position : position + LONGEST_TRACEBACK]):
        text = _decode_without_prefix(line)
        if is_after_frame and text.startswith(margin) and compile_any(_EXCEPTION).match(text, len(margin)):
            return _find_line_span(folded, position)
        if TRACEBACK in line:
            return None
        position += len(line)
        is_after_frame = text.startswith(f"{margin}  ")
    return None


class _Prefilter:
    """Picks the lines that hold a needle of some pattern, so that the patterns themselves run on few lines."""

    def __init__(self) -> None:
        self._patterns_by_needle: dict[bytes, list[RulePattern]] = {}
        for rule_index, rule in enumerate(load_rules()):
            for pattern, needle in _pair_with_needles(*expand_patterns(rule)):
                self._patterns_by_needle.setdefault(needle, []).append((rule_index, pattern))
        self._finder = NeedleFinder(self._patterns_by_needle)
        self.unknown_error_index = [(rule.name, rule.rank) for rule in load_rules()].index((UNKNOWN, "error"))

    def find_candidates(self, folded: bytes, position: int, limit: int) -> dict[Span, set[RulePattern]]:
        """Map each line with a needle between `position` and `limit` to the patterns that the line may match."""
        occurrences = self._finder.find_all(folded)
        candidates = {}
        for needle_start, needle in occurrences:
            if needle_start < position or needle_start + len(needle) > limit:
                continue
            start, end = _find_line_span(folded, needle_start)
            candidates[start, end] = self._collect_patterns(occurrences, start, end)
            position = end
        return candidates

    def _collect_patterns(self, occurrences: list[tuple[int, bytes]], start: int, end: int) -> set[RulePattern]:
        """Return the patterns whose needles lie wholly between `start` and `end`."""
        first = bisect.bisect_left(occurrences, (start, b""))
        last = bisect.bisect_left(occurrences, (end, b""), first)
        patterns: set[RulePattern] = set()
        for needle_start, needle in occurrences[first:last]:
            if needle_start + len(needle) <= end:
                patterns.update(self._patterns_by_needle[needle])
        return patterns


@cache
def _build_prefilter() -> _Prefilter:
    return _Prefilter()


@cache
def _pair_with_needles(*patterns: str) -> list[tuple[str, bytes]]:
    pairs = []
    for pattern in patterns:
        for needle in sorted(extract_needles(pattern)):
            pairs.append((pattern, needle))
    return pairs


def _read_blocks(log: BinaryIO) -> Iterator[tuple[bytes, int, int]]:
    """Yield each block with some of its neighbours on either side, and the offsets where the block starts and ends."""
    earlier = b""
    block = _read_block(log)
    while block:
        later = _read_block(log)
        padded = b"".join((earlier, block, later[:SURROUNDINGS]))
        yield padded, len(earlier), len(earlier) + len(block)
        earlier = block[-SURROUNDINGS:]
        block = later


def _read_block(log: BinaryIO) -> bytes:
    """Read whole lines, and strip their colours."""
    block = log.read(BLOCK) + log.readline(BLOCK)
    if b"\x1b" in block:
        return _ESCAPE.sub(b"", block)
    return block


def _find_line_span(block: bytes, position: int) -> Span:
    """Find the start and end of the line at `position`, within REACH. A carriage return ends a line too."""
    start = max(0, position - REACH)
    end = min(len(block), position + REACH)
    for separator in (b"\n", b"\r"):
        start = max(start, block.rfind(separator, start, position) + 1)
        found = block.find(separator, position, end)
        if found >= 0:
            end = found
    return start, end


def _decode_as_displayed(line: bytes) -> str:
    """Decode what a terminal would leave of the line: the text after its last carriage return."""
    return _decode_without_prefix(line.rstrip(b"\r").rpartition(b"\r")[2])


def _decode_without_prefix(line: bytes) -> str:
    return _compile_prefixes().sub("", line.decode(errors="ignore"))


def split_prefix(line: bytes) -> tuple[str, str]:
    """Decode a line, and return what launchers have put in front of it and the rest."""
    text = line.decode(errors="ignore")
    prefix = _compile_prefixes().match(text)
    if not prefix:
        return "", text
    return prefix[0], text[prefix.end() :]


@cache
def _compile_prefixes() -> re.Pattern[str]:
    return re.compile(f"^(?:{'|'.join(data.log_lines().prefixes)})+", re.IGNORECASE)
