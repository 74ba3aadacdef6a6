"""Finds names that a new order of the same headers could bind to something else.

A precompiled header moves its headers ahead of the others. A header that then sees one more overload, or an inner name
that hides an outer one, still compiles.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Iterator, Mapping, Sequence
from typing import TypeVar

from hpctorch.ahead.names import Call, Function, Names, Namespace, names_in
from hpctorch.ahead.preprocessed import Unit
from hpctorch.data import table

T = TypeVar("T")


def names_of(unit: Unit, texts: Mapping[int, bytes]) -> dict[int, Names]:
    """A system header is written to work in any order, so what it uses does not count."""
    names = {key: names_in(text) for key, text in texts.items()}
    settled = table("compile")["settled_names"]
    for header in (header for header in unit.headers if header.key in names):
        found = names[header.key]
        if header.is_system:
            names[header.key] = found._replace(calls=frozenset(), types=frozenset(), words=frozenset())
        elif exempt := settled.get("/".join(header.path.split("/")[-3:])):
            calls = frozenset(call for call in found.calls if call.name.decode() not in exempt)
            names[header.key] = found._replace(calls=calls, words=found.words - set(map(str.encode, exempt)))
    return names


def rebound(plain: Sequence[int], moved: Sequence[int], names: Mapping[int, Names]) -> list[bytes]:
    """Given the headers' keys in both orders."""
    comparison = _Comparison(plain, moved, names)
    return sorted({name for key in names for name in (*comparison.calls(key), *comparison.hidden(key))})


class _Comparison:
    def __init__(self, plain: Sequence[int], moved: Sequence[int], names: Mapping[int, Names]) -> None:
        self.names = names
        self.orders = [_spans(plain), _spans(moved)]
        self.functions: dict[bytes, list[tuple[Function, int]]] = defaultdict(list)
        objects: dict[bytes, list[tuple[Namespace, int]]] = defaultdict(list)
        for key, found in names.items():
            for function in found.functions:
                self.functions[function.name].append((function, key))
            for name, namespace in found.objects:
                objects[name] += [(namespace, key)] if namespace[:1] != (b"std",) else []
        self.homonyms = {name: places for name, places in objects.items() if len(dict(places)) > 1}
        self.types = {name for found in names.values() for name in found.types}
        self.opened = {(each.place, each.namespace) for found in names.values() for each in found.opened}
        self.openings = [(each, key) for key, found in names.items() for each in found.opened if not each.is_local]

    def _seen_in_one_order(self, declared: Sequence[tuple[T, int]], user: int) -> set[T]:
        """From where the header's code starts, or from where it ends."""
        differing: set[T] = set()
        before, after = self.orders
        for there, here in {(before[user][end], after[user][end]) for end in (0, 1)}:
            if any((before[header][1] < there) != (after[header][1] < here) for _, header in declared):
                first, second = (
                    {each for each, header in declared if header == user or spans[header][1] < place}
                    for spans, place in ((before, there), (after, here))
                )
                differing |= first ^ second
        return differing

    def calls(self, key: int) -> Iterator[bytes]:
        caller = self.names[key]
        # With one declaration, a call that compiles in both orders means the same in both.
        calls = [call for call in caller.calls if len(self.functions.get(call.name, ())) > 1]
        openings = self._seen_in_one_order(self.openings, key) if calls else ()
        for call in calls:
            candidates = self.functions[call.name]
            places = call.qualifier[-1:] or (b"", *call.namespace)
            opened = {each.namespace for each in openings if each.place in places}
            if (opened and any(opened.intersection(function.namespace[-1:]) for function, _ in candidates)) or any(
                self._could_mean(call, function, caller) for function in self._seen_in_one_order(candidates, key)
            ):
                yield call.name

    def _could_mean(self, call: Call, function: Function, caller: Names) -> bool:
        if function.brought_from:  # as <math.h> brings sqrt(float) to join C's
            counts = any(other.namespace == function.brought_from for other, _ in self.functions[call.name])
        else:  # the standard library declares an overload together with the type that it is for
            counts = function.namespace[:1] != (b"std",)
        needed = self.types.intersection(re.findall(rb"\w+", function.parameters))
        return counts and needed <= caller.words and self._reaches(call, function.namespace, caller)

    def _reaches(self, call: Call, namespace: Namespace, caller: Names) -> bool:
        """From an enclosing namespace, through `using namespace`, or through the type of an argument."""
        outer = namespace[: len(namespace) - len(call.qualifier)]
        if outer + call.qualifier != namespace:
            return (call.qualifier[-1], b"".join(namespace[-1:])) in self.opened
        if _encloses(outer, call.namespace):
            return True
        is_opened = any((place, outer[-1]) in self.opened for place in (b"", *call.namespace))
        return is_opened or (not call.qualifier and caller.words.issuperset(outer))

    def hidden(self, key: int) -> Iterator[bytes]:
        """Variables and types of an inner namespace, seen in one order only, that have a namesake further out."""
        user = self.names[key]
        for name in user.words.intersection(self.homonyms):
            places = self.homonyms[name]
            for inner in self._seen_in_one_order(places, key):
                has_namesake = any(other != inner and _encloses(other, inner) for other, _ in places)
                if has_namesake and any(_encloses(inner, namespace) for namespace in user.namespaces):
                    yield name


def _encloses(outer: Namespace, inner: Namespace) -> bool:
    return inner[: len(outer)] == outer


def _spans(order: Sequence[int]) -> dict[int, tuple[int, int]]:
    """Where each header's code starts and ends."""
    spans: dict[int, tuple[int, int]] = {}
    for place, key in enumerate(order):
        spans[key] = spans.get(key, (place,))[0], place
    return defaultdict(lambda: (0, 0), spans)
