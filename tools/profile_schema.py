"""Writes hpctorch/site/schema.json from the classes in settings.py beside it."""

import ast
import inspect
import json
from pathlib import Path

import msgspec.inspect as types

from hpctorch.site.forms import TEXT_TYPES
from hpctorch.site.settings import Settings

FILE = Path(__file__).resolve().parent.parent / "hpctorch/site/schema.json"
UNSUPPORTED = "use str, bool, `str | bool`, a Sequence, a Mapping or a section's class, and the forms of forms.py"


def read_key_docstrings(section):
    """Return the docstring below each field of a class, on one line."""
    statements = ast.parse(inspect.getsource(section)).body[0].body
    docstrings = {}
    for statement, following in zip(statements, statements[1:]):
        if isinstance(statement, ast.AnnAssign) and isinstance(following, ast.Expr):
            docstrings[statement.target.id] = " ".join(following.value.value.split())
    return docstrings


def describe_default(default):
    if isinstance(default, bool):
        return f" Default: {json.dumps(default)}."
    if isinstance(default, str) and default:
        return f" Default: `{default}`."
    return ""


def allow_null(schema):
    """Let a key be null, which removes the value that it would inherit."""
    schema = {**schema, "type": [*schema["type"], "null"]}
    if "enum" in schema:
        schema["enum"] = [*schema["enum"], None]
    return schema


def make_section_schema(section):
    docstrings = read_key_docstrings(section.cls)
    properties = {}
    required = []
    for key in section.fields:
        name = f"{section.cls.__name__}.{key.name}"
        if key.name not in docstrings:
            raise SystemExit(f"{name} needs a docstring on the line below it")
        try:
            type_schema = make_schema(key.type)
        except TypeError as error:
            raise SystemExit(f"{name}: {error}") from None
        schema = {"description": docstrings[key.name] + describe_default(key.default), **type_schema}
        if key.required:
            required.append(key.encode_name)
        else:
            schema = allow_null(schema)
        properties[key.encode_name] = schema
    schema = {"type": ["object"], "additionalProperties": False, "properties": properties}
    if required:
        schema["required"] = required
    return schema


def make_union_schema(union):
    members = [member for member in union.types if not isinstance(member, types.NoneType)]
    others = [member for member in members if not isinstance(member, types.BoolType)]
    if len(others) != 1:
        raise TypeError(UNSUPPORTED)
    schema = make_schema(others[0])
    if others == members:
        return schema
    # Without "number" among the types, hpctorch reads a word such as `no` as a boolean.
    return {**schema, "type": [schema["type"][0], "boolean"]}


def add_forms(schema, keywords):
    """Add the keywords of `forms.py` to the schema of a type."""
    has_boolean_choice = any(isinstance(choice, bool) for choice in keywords.get("enum", ()))
    if has_boolean_choice and schema["type"] == TEXT_TYPES:
        raise TypeError("a key with a boolean among its choices needs the type `str | bool`")
    return {**schema, **keywords, "type": [*schema["type"], *keywords.get("type", ())]}


def make_schema(kind):
    """Return the schema of one of msgspec's descriptions of a type."""
    if isinstance(kind, types.Metadata):
        return add_forms(make_schema(kind.type), kind.extra_json_schema)
    if isinstance(kind, types.UnionType):
        return make_union_schema(kind)
    if isinstance(kind, (types.DataclassType, types.StructType)):
        return make_section_schema(kind)
    if isinstance(kind, types.DictType):
        return {"type": ["object"], "additionalProperties": allow_null(make_schema(kind.value_type))}
    if isinstance(kind, types.ListType):
        # A single item may be written without the brackets.
        return {"type": ["array", *TEXT_TYPES], "items": {"minLength": 1, **make_schema(kind.item_type)}}
    if isinstance(kind, types.BoolType):
        return {"type": ["boolean"]}
    if kind == types.StrType():  # msgspec's own constraints would be checked too late for a good message
        return {"type": TEXT_TYPES}
    raise TypeError(UNSUPPORTED)


def make_profile_schema():
    return {
        "$schema": "http://json-schema.org/draft-07/schema#",
        "$comment": "Made by `make docs` from settings.py.",
        "title": "hpctorch site profile",
        "description": Settings.__doc__,
        **make_schema(types.type_info(Settings)),
    }


if __name__ == "__main__":
    FILE.write_text(json.dumps(make_profile_schema(), indent=2) + "\n")
