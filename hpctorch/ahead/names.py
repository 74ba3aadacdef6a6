"""The names that a header declares and uses, as far as patterns can tell."""

from __future__ import annotations

import re
from typing import NamedTuple

from hpctorch.ahead.preprocessed import LITERAL, remembered

_ATTRIBUTE = re.compile(rb"__attribute__\s*\(\((?:[^()]|\([^()]*\))*\)\)|\[\[[\w:]+(?:\(\))?\]\]")
_TOKEN = re.compile(
    rb"[{}]"
    rb"|\b(?:(?P<inline>inline\s+)?namespace\b\s*(?P<namespace>[\w:]*)\s*\{|(?P<extern>extern\s*\{)"
    rb"|(?:class|struct|union|enum)\s+(?P<type>[\w:]+)\s*(?:final\s*)?(?:[:<][^;{()]*)?\{"
    rb"|(?:class|struct|union|using)\s+(?P<named>\w+)\s*[;=]"
    rb"|using\s+(?:(?P<used>[\w:]*\w::\w+)|namespace\s+[\w:]*?(?P<opened>\w+))\s*;"
    rb"|(?<!\.)(?<!::)(?<!->)(?P<name>(?:::)?[A-Za-z_][\w:]*)\s*(?:<[^;{}()=]*>\s*)?\((?=(?P<parameters>[^(){};]*))"
    rb"|(?<=[\s*&])(?P<object>(?!operator\b)[A-Za-z_]\w*)(?=\s*[;=[{]))"
)
_AFTER_A_TYPE = re.compile(rb"(?:\b(?!return\b|else\b|throw\b|do\b)\w+|[\w>]>)$")
_OBJECT = re.compile(rb"(?!template\b|namespace\b|,)[^()=]+")
_NOT_FUNCTIONS = re.compile(
    rb"[A-Z]|__\w+|alignas|bool|char|decltype|double|float|int|long|noexcept|operator|sizeof|static_\w+|template|throw|void"
)
_PARAMETER_NAME = re.compile(
    rb"(?:(?<=[&*>\w])\s+|(?<=[&*]))(?!(?:int|long|char|short|double)\b)\w+\s*(?:=[^,]*)?(?=,|$)"
)
_PARENTHESES = re.compile(rb"\((?:[^()]|\([^()]*\))*\)")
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


class Opening(NamedTuple):
    """A `using namespace`, with the last part of each name."""

    place: bytes
    namespace: bytes
    is_local: bool


class Names(NamedTuple):
    functions: frozenset[Function]  # outside classes
    calls: frozenset[Call]
    types: frozenset[bytes]  # that it defines
    objects: frozenset[tuple[bytes, Namespace]]  # variables and types outside classes
    namespaces: frozenset[Namespace]  # that its code is in
    opened: frozenset[Opening]
    words: frozenset[bytes]


def _parts(name: bytes) -> Namespace:
    return tuple(filter(None, name.split(b"::")))


def _namespace(scopes: list[bytes]) -> Namespace:
    return _parts(b"::".join(scope for scope in scopes if scope not in (_CLASS, _BODY)))


def _statement_before(code: bytes, place: int) -> bytes:
    start = 0
    for end in (b";", b"{", b"}"):
        start = code.rfind(end, start, place) + 1 or start
    return code[start:place].strip()


def _is_expression(before: bytes) -> bool:
    """Outside a function, as against a declaration."""
    is_initialiser = b"=" in _PARENTHESES.sub(b"", before) and b"template" not in before and b"operator" not in before
    return bool(before) and (is_initialiser or before[-1:] in b"=(+-/?!|<")


def _types_of(parameters: bytes) -> bytes:
    return b" ".join(re.findall(rb"\w+\b(?!::)|[^\w\s:]", _PARAMETER_NAME.sub(b"", parameters)))


@remembered
def names_in(text: bytes) -> Names:
    scopes: list[bytes] = []
    functions, members, calls, types, opened, objects, namespaces = set(), set(), set(), set(), set(), set(), set()
    code = _ATTRIBUTE.sub(b"", LITERAL.sub(b"", text))
    for token in _TOKEN.finditer(code):
        is_local = _BODY in scopes
        is_outside = not is_local and _CLASS not in scopes
        if token[0] == b"}":
            del scopes[-1:]
        elif token[0] == b"{":
            scopes.append(_BODY)
        elif token["extern"] or token["namespace"] is not None:
            scopes.append(b"" if token["inline"] or token["extern"] else token["namespace"])
            namespaces.add(_namespace(scopes))
        elif name := token["type"] or token["named"] or token["object"]:
            if is_outside and (not token["object"] or _OBJECT.fullmatch(_statement_before(code, token.start()))):
                objects.add((name, _namespace(scopes)))
            if token["type"]:
                types.add(name)
                scopes.append(_CLASS)
        elif token["opened"]:
            opened.add(Opening(b"".join(_namespace(scopes)[-1:]), token["opened"], is_local))
        else:
            *qualifier, name = _parts(token["name"] or token["used"])
            if _NOT_FUNCTIONS.fullmatch(name):
                continue
            namespace, before = _namespace(scopes), _statement_before(code, token.start())
            if token["used"] and is_outside:
                functions.add(Function(name, namespace, b"", tuple(qualifier)))
            elif token["used"] or (not _AFTER_A_TYPE.search(before[-40:]) if is_local else _is_expression(before)):
                calls.add(Call(name, namespace, tuple(qualifier)))
            elif is_local or qualifier or before.endswith((b":", b",")):
                continue  # a variable, a member's definition, or its initialiser
            elif not is_outside:
                members.add(name)
            elif b"_cast<" not in token["parameters"]:  # else a constant
                functions.add(Function(name, namespace, _types_of(token["parameters"])))
    return Names(
        frozenset(functions),
        frozenset(call for call in calls if call.qualifier or call.name not in members),
        frozenset(types),
        frozenset(objects),
        frozenset(namespaces),
        frozenset(opened),
        frozenset(re.findall(rb"[A-Za-z]\w*", code)),
    )
