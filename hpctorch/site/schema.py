"""Fits a profile's text to the JSON Schema, and says in plain words what does not fit."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import jsonschema

from hpctorch.site.document import Node, describe_lookalike
from hpctorch.site.expand import escape
from hpctorch.text import find_nearest, suggest

FILE = Path(__file__).with_name("schema.json")
SCHEMA: dict[str, Any] = json.loads(FILE.read_bytes())

BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "y", "1"), True),
    **dict.fromkeys(("false", "no", "off", "n", "0"), False),
}
# A message names the first of these types that the key takes.
_TYPE_WORDS = {
    "object": "a map of `key: value` lines",
    "array": "a list",
    "string": "text",
    "boolean": "true or false",
}
_URL = re.compile(r"[\w+.-]+://|[\w.@-]+:")
# Word processors and web pages put these in place of a space, a hyphen or a quote.
_LOOKALIKE = re.compile("[\u00a0\u200b\u202f\ufeff\u2010-\u2015\u2212\u2018\u2019\u201c\u201d]")


def is_url(source: str) -> bool:
    """Tell whether a source starts like a URL or like git's [user@]host:path."""
    return bool(_URL.match(source))


def join_key(parent: str, name: object) -> str:
    """Make a dotted key such as `extras.0.ref`. The key of the whole tree is empty."""
    if parent:
        return f"{parent}.{name}"
    return str(name)


def get_child_schema(schema: dict[str, Any], key: str) -> dict[str, Any]:
    """Return the schema of one key of a map. An unknown key has an empty schema."""
    found: dict[str, Any] = schema.get("properties", {}).get(key) or schema.get("additionalProperties") or {}
    return found


def normalize(node: Node, schema: dict[str, Any]) -> Node:
    """Give one file's values the form that merging needs: short forms written out, and paths made absolute."""
    if isinstance(node.value, dict):
        entries = {key: normalize(item, get_child_schema(schema, key)) for key, item in node.value.items()}
        return replace(node, value=entries)
    if isinstance(node.value, list):
        return replace(node, value=[normalize(item, schema.get("items", {})) for item in node.value])
    if node.value is None:
        return node

    text = node.value
    types = schema.get("type", ())
    if "array" in types and not text:
        return replace(node, value=[])
    if "array" in types:
        return normalize(replace(node, value=[node]), schema)
    if "object" in types and "string" in types:
        # The text stands for the map's required key, or else for an input's `default`.
        main_key = schema.get("required", ["default"])[0]
        return normalize(replace(node, value={main_key: node}), schema)
    if "object" in types and not text:
        return replace(node, value={})
    if _is_relative_path(text, schema):
        return replace(node, value=f"{escape(str(node.folder))}/{text}")
    return node


def _is_relative_path(text: str, schema: dict[str, Any]) -> bool:
    if not text or text.startswith(("/", "$", "~")):
        return False
    if isinstance(_convert_scalar(text, schema), bool):
        return False
    kind = schema.get("format", "")
    if kind == "requirement":
        return text.startswith(".")
    return is_path(text, kind)


def is_path(text: str, kind: str) -> bool:
    """Tell whether a text names a file or folder, given the `format` that the schema has for its key."""
    if kind == "source":
        return not is_url(text)
    if kind == "name-or-path":
        return "/" in text
    if kind == "requirement":
        return text.startswith("/")
    return kind == "path"


def _convert_scalar(text: str, schema: dict[str, Any]) -> str | bool:
    """Convert text to a boolean where the schema asks for one. A key that also takes numbers takes any text."""
    types = schema.get("type", ())
    if "boolean" in types and "number" not in types:
        return BOOLEANS.get(text.lower(), text)
    return text


def to_plain_data(node: Node, schema: dict[str, Any], key: str, origins: dict[str, str]) -> Any:
    """Convert a tree of nodes to dicts, lists, text and booleans. Add the origin of each dotted key to `origins`."""
    origins[key] = node.origin
    if isinstance(node.value, dict):
        entries = {}
        for name, item in node.value.items():
            entries[name] = to_plain_data(item, get_child_schema(schema, name), join_key(key, name), origins)
        return entries
    if isinstance(node.value, list):
        items = []
        for index, item in enumerate(node.value):
            items.append(to_plain_data(item, schema.get("items", {}), join_key(key, index), origins))
        return items
    if node.value is None:
        return None
    return _convert_scalar(node.value, schema)


def walk_strings(tree: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Yield the dotted key and the value of each text in a tree of plain data."""
    if isinstance(tree, str):
        yield key, tree
    elif isinstance(tree, dict):
        for name, item in tree.items():
            yield from walk_strings(item, join_key(key, name))
    elif isinstance(tree, list):
        for index, item in enumerate(tree):
            yield from walk_strings(item, join_key(key, index))


def find_problems(tree: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each dotted key that is wrong, with a description of what is wrong."""
    yield from _find_bad_characters(tree)
    for error in jsonschema.Draft7Validator(SCHEMA).iter_errors(tree):
        yield from _describe_error(error)
    if isinstance(tree.get("slurm"), dict):
        yield from _find_misspelt_sbatch_options(tree["slurm"])


def _find_bad_characters(tree: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield each key that has a NUL or, outside prose, a lookalike of a space, hyphen or quote, with a message."""
    for key, text in walk_strings(tree):
        if "\0" in text:
            yield key, "contains a NUL character"
        found = _LOOKALIKE.search(key)
        is_prose = key == "description" or key.endswith(".help")
        if not found and not is_prose:
            found = _LOOKALIKE.search(text)
        if found:
            yield key, describe_lookalike(found[0])


def _find_misspelt_sbatch_options(options: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Yield short options, and near misses of known options. Plugins add options to sbatch, so others may be right."""
    known = SCHEMA["properties"]["slurm"]["propertyNames"]["examples"]
    for option in options:
        if option in known:
            continue
        match = find_nearest(option, known, cutoff=0.84)
        if match:
            yield f"slurm.{option}", f"sbatch has no such option; did you mean '{match}'?"
        elif len(option) == 1:
            yield f"slurm.{option}", "write sbatch's long option, such as 'partition'"


def _describe_error(error: Any) -> Iterator[tuple[str, str]]:
    """Yield the dotted keys that one of jsonschema's errors concerns, each with a message for the user."""
    key = ".".join(map(str, error.absolute_path))
    schema = error.schema
    if error.validator == "additionalProperties":
        for name in error.instance:
            if name not in schema["properties"]:
                yield join_key(key, name), f"unknown key; {_advise_on_unknown_key(name, schema)}"
    elif "propertyNames" in error.absolute_schema_path:
        yield join_key(key, error.instance), f"not a valid name; write one like '{schema['examples'][0]}'"
    elif error.validator == "required":
        for name in error.validator_value:
            yield key, f"'{name}' is required. {schema['properties'][name]['description']}"
    else:
        yield key, _describe_bad_value(error)


def _describe_bad_value(error: Any) -> str:
    schema = error.schema
    if error.validator == "pattern":
        return f"{error.instance!r} is not valid here; write it like '{schema['examples'][0]}'"
    if error.validator == "enum":
        choices = [json.dumps(choice).strip('"') for choice in schema["enum"] if choice is not None]
        return f"{error.instance!r} is not valid here; {suggest(str(error.instance), choices)}"
    if error.validator == "type":
        wanted = next(name for name in _TYPE_WORDS if name in schema["type"])
        message = f"must be {_TYPE_WORDS[wanted]}"
        if wanted == "string":
            message += " (quote text that holds ': ' or starts with '{' or '[')"
        return message
    if error.validator in ("minItems", "minLength"):
        return "is empty; give it a value, or leave it out"
    return f"is not valid here. {schema.get('description', '')}"


def _advise_on_unknown_key(name: str, schema: dict[str, Any]) -> str:
    if name in schema.get("removed", {}):
        return str(schema["removed"][name])
    if find_nearest(name, schema["properties"], cutoff=0.75) is None:
        # A right name at the wrong depth is an indentation slip.
        for section, section_schema in SCHEMA["properties"].items():
            if name in section_schema.get("properties", {}):
                return f"did you mean '{section}.{name}'?"
        if name in SCHEMA["properties"]:
            return f"'{name}' belongs at the top level"
    return suggest(name, schema["properties"])
