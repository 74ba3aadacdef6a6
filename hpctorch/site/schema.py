"""The JSON Schema: shaping typed text to fit it, and saying in plain words what does not."""

from __future__ import annotations

import json
import re
from collections.abc import Iterator
from dataclasses import replace
from pathlib import Path
from typing import Any

import jsonschema

from hpctorch.site.document import Node, lookalike
from hpctorch.site.expand import escape
from hpctorch.text import nearest, suggest

FILE = Path(__file__).with_name("schema.json")
SCHEMA: dict[str, Any] = json.loads(FILE.read_bytes())

BOOLEANS = {
    **dict.fromkeys(("true", "yes", "on", "y", "1"), True),
    **dict.fromkeys(("false", "no", "off", "n", "0"), False),
}
_TYPES = {"object": "a map of `key: value` lines", "array": "a list", "string": "text", "boolean": "true or false"}
_URL = re.compile(r"[\w+.-]+://|[\w.@-]+:")
# Word processors and web pages put these in place of a space, a hyphen or a quote.
_LOOKALIKE = re.compile("[\u00a0\u200b\u202f\ufeff\u2010-\u2015\u2212\u2018\u2019\u201c\u201d]")


def is_url(source: str) -> bool:
    return bool(_URL.match(source))


def child(schema: dict[str, Any], key: str) -> dict[str, Any]:
    found: dict[str, Any] = schema.get("properties", {}).get(key) or schema.get("additionalProperties") or {}
    return found


def shape(node: Node, schema: dict[str, Any]) -> Node:
    """Give one file's values the form that merging needs: lists as lists, and paths that start somewhere."""
    value, types = node.value, schema.get("type", ())
    if isinstance(value, dict):
        return replace(node, value={key: shape(item, child(schema, key)) for key, item in value.items()})
    if isinstance(value, list):
        return replace(node, value=[shape(item, schema.get("items", {})) for item in value])
    if value is None:
        return node
    if "array" in types:
        return shape(replace(node, value=[node] if value else []), schema)
    if "object" in types and "string" in types:
        return shape(replace(node, value={schema.get("required", ["default"])[0]: node}), schema)
    if "object" in types and not value:
        return replace(node, value={})
    if _is_relative_path(value, schema):
        return replace(node, value=f"{escape(str(node.folder))}/{value}")
    return node


def _is_relative_path(value: str, schema: dict[str, Any]) -> bool:
    if not value or value.startswith(("/", "$", "~")) or isinstance(convert(value, schema), bool):
        return False
    kinds = {"path": True, "source": not is_url(value), "name-or-path": "/" in value, "requirement": value[0] == "."}
    return kinds.get(schema.get("format", ""), False)


def convert(text: str, schema: dict[str, Any]) -> str | bool:
    """Text stays text, unless the schema asks for a boolean there. Where it also takes numbers, it means any scalar."""
    types = schema.get("type", ())
    return BOOLEANS.get(text.lower(), text) if "boolean" in types and "number" not in types else text


def plain(node: Node, schema: dict[str, Any], key: str, origins: dict[str, str]) -> Any:
    """Ordinary dicts and lists. `origins` is filled in, by dotted key."""
    origins[key] = node.origin
    prefix = f"{key}." if key else ""
    if isinstance(node.value, dict):
        return {name: plain(item, child(schema, name), prefix + name, origins) for name, item in node.value.items()}
    if isinstance(node.value, list):
        items = schema.get("items", {})
        return [plain(item, items, f"{prefix}{index}", origins) for index, item in enumerate(node.value)]
    return None if node.value is None else convert(node.value, schema)


def strings(tree: Any, key: str = "") -> Iterator[tuple[str, str]]:
    """Each text value with its dotted key."""
    if isinstance(tree, str):
        yield key, tree
    elif isinstance(tree, (dict, list)):
        for name, item in tree.items() if isinstance(tree, dict) else enumerate(tree):
            yield from strings(item, f"{key}.{name}" if key else str(name))


def problems(tree: dict[str, Any]) -> Iterator[tuple[str, str]]:
    """Each dotted key that is wrong, and how."""
    for key, text in strings(tree):
        if "\0" in text:
            yield key, "contains a NUL character"
        is_prose = key == "description" or key.endswith(".help")
        if found := _LOOKALIKE.search(key if is_prose else key + text):
            yield key, lookalike(found[0])
    for error in jsonschema.Draft7Validator(SCHEMA).iter_errors(tree):
        yield from _describe(error)
    # Plugins add options to sbatch, so only a near miss of a known one is wrong.
    options = SCHEMA["properties"]["slurm"]["propertyNames"]["examples"]
    for option in tree["slurm"] if isinstance(tree.get("slurm"), dict) else ():
        if option not in options and (match := nearest(option, options, cutoff=0.84)):
            yield f"slurm.{option}", f"sbatch has no such option; did you mean '{match}'?"
        elif len(option) == 1:
            yield f"slurm.{option}", "write sbatch's long option, such as 'partition'"


def _describe(error: Any) -> Iterator[tuple[str, str]]:
    key = ".".join(map(str, error.absolute_path))
    prefix = f"{key}." if key else ""
    schema = error.schema
    if error.validator == "additionalProperties":
        for name in error.instance:
            if name not in schema["properties"]:
                yield prefix + name, f"unknown key; {_advice(name, schema)}"
    elif "propertyNames" in error.absolute_schema_path:
        yield prefix + error.instance, f"not a valid name; write one like '{schema['examples'][0]}'"
    elif error.validator == "required":
        for name in error.validator_value:
            yield key, f"'{name}' is required. {schema['properties'][name]['description']}"
    elif error.validator == "pattern":
        yield key, f"{error.instance!r} is not valid here; write it like '{schema['examples'][0]}'"
    elif error.validator == "enum":
        choices = [json.dumps(choice).strip('"') for choice in schema["enum"] if choice is not None]
        yield key, f"{error.instance!r} is not valid here; {suggest(str(error.instance), choices)}"
    elif error.validator == "type":
        wanted = next(word for name, word in _TYPES.items() if name in schema["type"])
        hint = " (quote text that holds ': ' or starts with '{' or '[')" if wanted == "text" else ""
        yield key, f"must be {wanted}{hint}"
    elif error.validator in ("minItems", "minLength"):
        yield key, "is empty; give it a value, or leave it out"
    else:
        yield key, f"is not valid here. {schema.get('description', '')}"


def _advice(name: str, schema: dict[str, Any]) -> str:
    if name in schema.get("removed", {}):
        return str(schema["removed"][name])
    if nearest(name, schema["properties"], cutoff=0.75) is None:
        # A right name at the wrong depth is an indentation slip.
        for section, inner in SCHEMA["properties"].items():
            if name in inner.get("properties", {}):
                return f"did you mean '{section}.{name}'?"
        if name in SCHEMA["properties"]:
            return f"'{name}' belongs at the top level"
    return suggest(name, schema["properties"])
