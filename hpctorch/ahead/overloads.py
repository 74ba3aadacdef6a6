"""Finds calls that a new order of the same headers could bind to another function.

A precompiled header moves its headers ahead of the others. A header that then sees one more overload, or one fewer,
still compiles.
"""

from __future__ import annotations

import re
from collections import defaultdict
from collections.abc import Mapping, Sequence

from hpctorch.ahead.names import Call, Function, Names, Namespace, names_in
from hpctorch.ahead.preprocessed import Unit
from hpctorch.data import table


def names_of(unit: Unit, texts: Mapping[int, bytes]) -> dict[int, Names]:
    """A system header is written to work in any order, so its own calls do not count."""
    names = {key: names_in(text) for key, text in texts.items()}
    settled = table("compile")["settled_calls"]
    for header in (header for header in unit.headers if header.key in names):
        found = names[header.key]
        if header.is_system:
            names[header.key] = found._replace(calls=frozenset(), types=frozenset(), words=frozenset())
        elif exempt := settled.get("/".join(header.path.split("/")[-3:])):
            calls = frozenset(call for call in found.calls if call.name.decode() not in exempt)
            names[header.key] = found._replace(calls=calls)
    return names


def rebound(plain: Sequence[int], moved: Sequence[int], names: Mapping[int, Names]) -> list[bytes]:
    """The names of which some header sees other overloads in the one order than in the other."""
    declared: dict[bytes, list[tuple[Function, int]]] = defaultdict(list)
    for key, found in names.items():
        for function in found.functions:
            declared[function.name].append((function, key))
    types = {name for found in names.values() for name in found.types}
    opened = {name for found in names.values() for name in found.opened}
    before, after = _spans(plain), _spans(moved)

    def could_be_meant(function: Function, call: Call, caller: Names) -> bool:
        if function.brought_from:  # as <math.h> brings sqrt(float) to join C's
            is_a_function = any(other.namespace == function.brought_from for other, _ in declared[call.name])
        else:  # the standard library declares an overload together with the type that it is for
            is_a_function = function.namespace[:1] != (b"std",)
        needed = types.intersection(re.findall(rb"\w+", function.parameters))
        return is_a_function and needed <= caller.words and _reaches(call, function.namespace, caller, opened)

    changed = set()
    for key, caller in names.items():
        for call in caller.calls:
            candidates = declared.get(call.name, ())
            # With one declaration, a call that compiles in both orders means the same in both.
            for end in (0, 1) if len(candidates) > 1 else ():
                first, second = (
                    {function for function, header in candidates if header == key or spans[header][1] < spans[key][end]}
                    for spans in (before, after)
                )
                if any(could_be_meant(function, call, caller) for function in first ^ second):
                    changed.add(call.name)
    return sorted(changed)


def _reaches(call: Call, namespace: Namespace, caller: Names, opened: set[tuple[bytes, bytes]]) -> bool:
    """From an enclosing namespace, through `using namespace`, or through the type of an argument."""
    outer = namespace[: len(namespace) - len(call.qualifier)]
    if outer + call.qualifier != namespace:
        return (call.qualifier[-1], b"".join(namespace[-1:])) in opened
    if call.namespace[: len(outer)] == outer:
        return True
    is_opened = any((place, outer[-1]) in opened for place in (b"", *call.namespace))
    return is_opened or (not call.qualifier and caller.words.issuperset(outer))


def _spans(order: Sequence[int]) -> dict[int, tuple[int, int]]:
    """Where each header's code starts and ends."""
    spans: dict[int, tuple[int, int]] = {}
    for place, key in enumerate(order):
        spans[key] = spans.get(key, (place,))[0], place
    return defaultdict(lambda: (0, 0), spans)
