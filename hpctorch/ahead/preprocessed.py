"""Reads what GCC's preprocessor made of a file: its headers, and a digest of all that the compiler would see."""

from __future__ import annotations

import hashlib
import os
import re
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import NamedTuple, TypeVar

from hpctorch.ahead.commands import CXX_SUFFIXES
from hpctorch.data import table

# -dI keeps the #include lines. Without macro tracking, a system macro does not split the line that uses it.
OPTIONS = ("-E", "-dI", "-ftrack-macro-expansion=0")

LITERAL = re.compile(rb"""R"(\w*)\(.*?\)\1"|"[^"\\\n]*(?:\\.[^"\\\n]*)*"|'(?:[^'\\\n]|\\.)'""", re.DOTALL)
_DIRECTIVE = re.compile(
    rb'\n#(?: \d+ "(.*)"(?: ([12]))?( 3)?(?: 4)?|include(?:_next)? ([<"].*[>"])|pragma GCC (?:diagnostic|pch_pre).*)'
)
# Like an open brace, these change the meaning of whatever is included after them.
_OPENS = re.compile(rb"#pragma (?:GCC visibility push|GCC push_options|pack ?\( ?(?:push|\d))")
_CLOSES = re.compile(rb"#pragma (?:GCC visibility pop|GCC pop_options|pack ?\( ?(?:pop|\)))")
_LASTING = re.compile(rb"#pragma (?:GCC target|GCC optimize|STDC)")

T = TypeVar("T")


class Header(NamedTuple):
    key: int  # equal in two files if it is the same header with the same text
    path: str
    spelled: bytes  # as in its #include line
    size: int
    is_system: bool
    is_leading: bool  # no code of the source file comes before it
    is_detachable: bool  # leading, at file scope, and not a private part of a system header
    includes: tuple[bytes, ...]
    first: int  # where those that it brought in start, in Unit.headers


@dataclass
class Unit:
    """The digest is a sum, so those of a precompiled header and of the rest of a file add up to the whole file's."""

    headers: list[Header] = field(default_factory=list)  # each after those that it brought in
    order: list[int] = field(default_factory=list)  # for each stretch of code, the key of its header
    digest: int = 0
    own_size: int = 0
    is_closed: bool = True  # it leaves no brace or pragma open


@dataclass
class _Open:
    path: bytes
    spelled: bytes
    is_system: bool
    is_leading: bool
    is_nested: bool
    is_source: bool
    first: int = 0
    places: list[int] = field(default_factory=list)  # in Unit.order
    text: list[bytes] = field(default_factory=list)
    includes: list[bytes] = field(default_factory=list)


def remembered(function: Callable[[bytes], T]) -> Callable[[bytes], T]:
    """Most text recurs in every file. Unlike functools.cache, this does not keep it."""
    known: dict[tuple[int, int], T] = {}

    def look_up(text: bytes) -> T:
        key = hash(text), len(text)
        if key not in known:
            known[key] = function(text)
        return known[key]

    return look_up


def _hash(text: bytes) -> int:
    return int.from_bytes(hashlib.blake2b(text, digest_size=8).digest(), "little")


@remembered
def _hash_of_words(text: bytes) -> int:
    return _hash(b" ".join(text.split()))


@remembered
def _sum_of_lines(text: bytes) -> int:
    """For system headers, among which a typedef goes to whichever comes first."""
    lines = re.sub(table("compile")["varies_with_order"].encode(), b"", text).splitlines()
    return sum(_hash(b"".join(words)) for words in map(bytes.split, lines) if words)


@remembered
def _left_open(text: bytes) -> int:
    code = LITERAL.sub(b"", text)
    lasting = b"push_options" not in code and bool(_LASTING.search(code))
    return code.count(b"{") - code.count(b"}") + len(_OPENS.findall(code)) - len(_CLOSES.findall(code)) + lasting


def read(output: bytes, texts: dict[int, bytes] | None = None) -> Unit:
    """Each header's own text goes into `texts`."""
    unit, depth, is_leading, spelled = Unit(), 0, True, b""
    stack = [_Open(b"", b"", is_system=False, is_leading=False, is_nested=False, is_source=True)]
    pending: list[bytes] = []
    parts = iter(_DIRECTIVE.split(b"\n" + output + b'\n# 0 "" 2')[1:])
    for path, move, system, include, following in zip(parts, parts, parts, parts, parts):
        file = stack[-1]
        if include:
            spelled = include
            file.includes.append(include)
        elif move:
            if pending:
                file.text.append(b"".join(pending))
                pending.clear()
                depth += _left_open(file.text[-1])
                is_leading = is_leading and not file.is_source
                file.places.append(len(unit.order))
                unit.order.append(0)
            if move == b"1":
                is_source = os.fsdecode(path).endswith(CXX_SUFFIXES)
                leads = is_leading and not is_source
                stack.append(_Open(path, spelled, bool(system), leads, depth != 0, is_source, len(unit.headers)))
                spelled = b""
            else:
                _close(unit, stack.pop(), bool(stack) and stack[-1].is_system, texts)
        if following and not following.isspace():
            pending.append(following)
    unit.is_closed = depth == 0
    return unit


def _close(unit: Unit, file: _Open, parent_is_system: bool, texts: dict[int, bytes] | None) -> None:
    text = b"".join(file.text)
    path = os.path.normpath(file.path)
    if file.is_system:
        key = _hash(path)
        # A header that the file includes after some of its code must not pass for one that leads.
        unit.digest += _sum_of_lines(text) * (1 if file.is_leading else 3)
    else:
        key = _hash(b"%b %d %d %d" % (path, _hash_of_words(text), file.is_leading, file.is_nested))
        unit.digest += key if text else 0
    for place in file.places:
        unit.order[place] = key
    if text and texts is not None:
        texts[key] = texts.get(key, b"") + text
    if file.is_source:
        unit.own_size += len(text)
        return
    is_detachable = file.is_leading and not file.is_nested and not parent_is_system and bool(file.spelled)
    unit.headers.append(
        Header(
            key,
            os.fsdecode(file.path),
            file.spelled,
            len(text),
            file.is_system,
            file.is_leading,
            is_detachable,
            tuple(file.includes),
            file.first,
        )
    )
