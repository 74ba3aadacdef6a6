"""Parses YAML into a tree of text that remembers where each value was written."""

from __future__ import annotations

import re
import unicodedata
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

import yaml

from hpctorch.errors import UsageError

MAX_BYTES = 1_000_000
MAX_VALUES = 10_000
MAX_DEPTH = 20
NULLS = ("null", "Null", "NULL")
# A long text counts as several values towards MAX_VALUES.
_CHARACTERS_PER_VALUE = 200
# YAML takes a no-break space for text, so one in the indentation or after a key breaks the structure.
_NO_BREAK_SPACE = re.compile(r"(?m)^[ -]*(?:[\w.-]+:)?[\xa0\u202f]|[\xa0\u202f](?=:\s)|: +[\xa0\u202f](?=\s*$)")


@dataclass(frozen=True)
class Node:
    value: str | list[Node] | dict[str, Node] | None
    origin: str  # "file:line", or the option that gave the value
    folder: Path  # where relative paths in the value start


def describe_lookalike(character: str) -> str:
    """Word the complaint about a character that only looks like a space, a hyphen or a quote."""
    name = unicodedata.name(character).lower()
    return f"contains the character U+{ord(character):04X} ({name}); type a plain space, hyphen or quote"


def read(path: Path) -> Node:
    """Read a profile's file. Raise UsageError unless the file holds a map."""
    try:
        with path.open("rb") as file:
            content = file.read(MAX_BYTES + 1)
    except OSError as error:
        raise UsageError(f"{path}: {error.strerror}") from None
    if len(content) > MAX_BYTES:
        raise UsageError(f"{path}: a profile may be 1 MB at most")
    document = parse(content, str(path), path.parent)
    if not isinstance(document.value, dict):
        raise UsageError(f"{document.origin}: a profile is a map of `key: value` lines")
    return document


def parse(content: bytes | str, name: str, folder: Path) -> Node:
    """Parse one YAML document. Messages call the document `name`, and its relative paths start at `folder`."""
    try:
        _refuse_no_break_spaces(yaml.reader.Reader(content).buffer, name)
        events = yaml.parse(content, yaml.BaseLoader)
        return _TreeBuilder(events, name, folder).build_document()
    except yaml.MarkedYAMLError as error:
        raise UsageError(_describe_syntax_error(error, name)) from None
    except yaml.reader.ReaderError as error:
        raise UsageError(f"{name}: not UTF-8 text: {error.reason} at byte {error.position}; save it as UTF-8") from None


def _refuse_no_break_spaces(text: str, name: str) -> None:
    found = _NO_BREAK_SPACE.search(text)
    if found:
        line = len(text[: found.end()].splitlines())
        raise UsageError(f"{name}:{line}: this line {describe_lookalike(found[0][-1])}")


def _describe_syntax_error(error: yaml.MarkedYAMLError, name: str) -> str:
    lines = [mark.line + 1 for mark in (error.problem_mark, error.context_mark) if mark]
    message = f"{name}:{lines[0]}: not valid YAML: {error.problem}"
    if error.context:
        message += f" ({error.context}, from line {lines[-1]})"
    if "but got '{'" in str(error.problem):
        message += "; inside [ ] or { }, quote text that holds ${name}"
    elif "'\\t'" in str(error.problem):
        message += "; indent with spaces, not tabs"
    return message


class _Anchor(NamedTuple):
    node: Node
    value_count: int
    height: int


class _TreeBuilder:
    """Builds the tree from parser events, so that a runaway file is refused before its aliases are expanded."""

    def __init__(self, events: Iterator[Any], name: str, folder: Path) -> None:
        self.events = events
        self.name = name
        self.folder = folder
        self.anchors: dict[str, _Anchor] = {}
        self.deepest = 0
        self.value_count = 0

    def build_document(self) -> Node:
        roots = []
        for event in self.events:
            if isinstance(event, yaml.DocumentStartEvent):
                root = self._build_node(next(self.events), 0)
                if root.value != "":
                    roots.append(root)
        if not roots:
            raise UsageError(f"{self.name}: the profile is empty")
        if len(roots) > 1:
            raise UsageError(f"{roots[1].origin}: a second document starts after `---`; a profile must be one")
        return roots[0]

    def _build_node(self, event: Any, depth: int) -> Node:
        """Build the node that starts with this event, and remember its size if it has an anchor."""
        origin = f"{self.name}:{event.start_mark.line + 1}"
        count_before = self.value_count
        deepest_before = self.deepest
        self._count_values(1, origin)
        if isinstance(event, yaml.AliasEvent):
            return self._resolve_alias(event, depth, origin)

        self.deepest = 0
        self._record_depth(depth, origin)
        if isinstance(event, yaml.ScalarEvent):
            node = self._build_scalar(event, origin)
        elif isinstance(event, yaml.SequenceStartEvent):
            node = Node(list(self._build_children(depth)), origin, self.folder)
        else:
            node = Node(self._build_mapping(depth), origin, self.folder)
        if event.anchor:
            self.anchors[event.anchor] = _Anchor(node, self.value_count - count_before, self.deepest - depth)
        self.deepest = max(self.deepest, deepest_before)
        return node

    def _resolve_alias(self, event: yaml.AliasEvent, depth: int, origin: str) -> Node:
        if event.anchor not in self.anchors:
            raise UsageError(f"{origin}: *{event.anchor} names no finished anchor; quote text that starts with *")
        anchor = self.anchors[str(event.anchor)]
        self._count_values(anchor.value_count, origin)
        self._record_depth(depth + anchor.height, origin)
        return anchor.node

    def _build_scalar(self, event: yaml.ScalarEvent, origin: str) -> Node:
        self._count_values(len(event.value) // _CHARACTERS_PER_VALUE, origin)
        is_quoted = bool(event.style)
        if event.value in NULLS and not is_quoted:
            return Node(None, origin, self.folder)
        return Node(event.value, origin, self.folder)

    def _build_children(self, depth: int) -> Iterator[Node]:
        """Yield the nodes up to the end of the current list or map. A map's keys and values alternate."""
        for event in self.events:
            if isinstance(event, yaml.CollectionEndEvent):
                return
            yield self._build_node(event, depth + 1)

    def _build_mapping(self, depth: int) -> dict[str, Node]:
        mapping: dict[str, Node] = {}
        children = self._build_children(depth)
        for key in children:
            if not isinstance(key.value, str):
                raise UsageError(f"{key.origin}: a key must be text")
            if key.value in mapping:
                raise UsageError(f"{key.origin}: duplicate key '{key.value}', first at {mapping[key.value].origin}")
            mapping[key.value] = Node(next(children).value, key.origin, self.folder)
        return _apply_merge_key(mapping)

    def _record_depth(self, depth: int, origin: str) -> None:
        self.deepest = max(self.deepest, depth)
        if depth > MAX_DEPTH:
            raise UsageError(f"{origin}: nested more than {MAX_DEPTH} deep, counting what aliases expand to")

    def _count_values(self, count: int, origin: str) -> None:
        self.value_count += count
        if self.value_count > MAX_VALUES:
            raise UsageError(f"{origin}: more than {MAX_VALUES:,} values, counting what aliases expand to")


def _apply_merge_key(mapping: dict[str, Node]) -> dict[str, Node]:
    """Replace YAML's `<<` key with the entries of the maps that it names. Keys that are already there win."""
    merge = mapping.pop("<<", None)
    if merge is None:
        return mapping
    sources = [merge]
    if isinstance(merge.value, list):
        sources = merge.value
    for source in sources:
        if not isinstance(source.value, dict):
            raise UsageError(f"{merge.origin}: << takes a map, or a list of maps")
        mapping = {**source.value, **mapping}
    return mapping
