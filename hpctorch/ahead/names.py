"""The functions that a header declares and calls, as far as patterns can tell."""

from __future__ import annotations

import re
from typing import NamedTuple

from hpctorch.ahead.preprocessed import LITERAL, remembered

_ATTRIBUTE = re.compile(rb"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)|\[\[[\w:]+(?:\(\))?\]\]")
_TOKEN = re.compile(
    rb"[{}]"
    rb"|\b(?:(?P<inline>inline\s+)?namespace\b\s*(?P<namespace>[\w:]*)\s*\{|(?P<extern>extern\s*\{)"
    rb"|(?:class|struct|union|enum)\s+(?P<type>[\w:]+)\s*(?:final\s*)?(?:[:<][^;{()]*)?\{"
    rb"|using\s+(?:(?P<used>[\w:]*\w::\w+)|namespace\s+[\w:]*?(?P<opened>\w+))\s*;"
    rb"|(?<![.:])(?<!->)(?P<name>(?:::)?[A-Za-z_][\w:]*)\s*(?:<[^;{}()=]*>\s*)?\((?=(?P<parameters>[^(){};]*)))"
)
_AFTER_A_TYPE = re.compile(rb"(?:\b(?!return\b|else\b|throw\b|do\b)\w+|[\w>]>)$")
_NOT_FUNCTIONS = re.compile(
    rb"[A-Z]|__\w+|alignas|bool|char|decltype|double|float|int|long|noexcept|operator|sizeof|static_\w+|template|throw|void"
)
_PARAMETER_NAME = re.compile(
    rb"(?:(?<=[&*>\w])\s+|(?<=[&*]))(?!(?:int|long|char|short|double)\b)\w+\s*(?:=[^,]*)?(?=,|$)"
)
_CLASS, _BODY = b"<class>", b"<body>"

Namespace = tuple[bytes, ...]


class Function(NamedTuple):
    name: bytes
    namespace: Namespace
    parameters: bytes  # their types
    brought_from: Namespace = ()  # by a using-declaration


class Call(NamedTuple):
    name: bytes
    namespace: Namespace  # that it is made in
    qualifier: Namespace


class Names(NamedTuple):
    functions: frozenset[Function]  # outside classes
    calls: frozenset[Call]
    types: frozenset[bytes]  # that it defines
    opened: frozenset[tuple[bytes, bytes]]  # where `using namespace` stands, and what it names
    words: frozenset[bytes]


def _parts(name: bytes) -> Namespace:
    return tuple(filter(None, name.split(b"::")))


def _namespace(scopes: list[bytes]) -> Namespace:
    return _parts(b"::".join(scope for scope in scopes if scope not in (_CLASS, _BODY)))


@remembered
def names_in(text: bytes) -> Names:
    scopes: list[bytes] = []
    functions, members, calls, types, opened = set(), set(), set(), set(), set()
    code = _ATTRIBUTE.sub(b"", LITERAL.sub(b"", text))
    for token in _TOKEN.finditer(code):
        if token[0] == b"}":
            del scopes[-1:]
        elif token[0] == b"{":
            scopes.append(_BODY)
        elif token["type"]:
            types.add(token["type"])
            scopes.append(_CLASS)
        elif token["extern"] or token["namespace"] is not None:
            scopes.append(b"" if token["inline"] or token["extern"] else token["namespace"])
        elif token["opened"]:
            opened.add((b"".join(_namespace(scopes)[-1:]), token["opened"]))
        else:
            *qualifier, name = _parts(token["name"] or token["used"])
            if _NOT_FUNCTIONS.fullmatch(name):
                continue
            namespace = _namespace(scopes)
            before = code[max(0, token.start() - 40) : token.start()].rstrip()
            is_local = _BODY in scopes
            if token["used"] and not is_local and _CLASS not in scopes:
                functions.add(Function(name, namespace, b"", tuple(qualifier)))
            elif token["used"] or (not _AFTER_A_TYPE.search(before) if is_local else before[-1:] in b"=(+-/?!|<"):
                calls.add(Call(name, namespace, tuple(qualifier)))
            elif is_local or qualifier or before.endswith((b":", b",")):
                continue  # a variable, a member's definition, or its initialiser
            elif _CLASS in scopes:
                members.add(name)
            elif b"_cast<" not in token["parameters"]:  # else a constant
                parameters = b" ".join(
                    re.findall(rb"\w+\b(?!::)|[^\w\s:]", _PARAMETER_NAME.sub(b"", token["parameters"]))
                )
                functions.add(Function(name, namespace, parameters))
    return Names(
        frozenset(functions),
        frozenset(call for call in calls if call.qualifier or call.name not in members),
        frozenset(types),
        frozenset(opened),
        frozenset(re.findall(rb"[A-Za-z]\w*", code)),
    )
