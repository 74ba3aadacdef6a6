"""Merges a site's files and the command line's settings into one checked Profile."""

from __future__ import annotations

import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpctorch.errors import UsageError
from hpctorch.secrets import redact
from hpctorch.site import document, lookup, schema
from hpctorch.site.document import Node
from hpctorch.site.expand import UnsetVariable, escape, expand, list_references, substitute
from hpctorch.site.profile import Profile
from hpctorch.text import suggest

_COMMAND_LINE = "--set"  # the origin of a value that no file holds


def load_site_profile(
    site: str,
    settings: Sequence[str] = (),
    environ: Mapping[str, str] = os.environ,
    remembered: Mapping[str, Mapping[str, str]] | None = None,
) -> Profile:
    """Load a profile by its name or its path.

    `settings` are the arguments of --set. `remembered` holds earlier inputs, by site.
    """
    path = lookup.find_profile(site, environ, Path.cwd())
    root = _read_with_ancestors(path, environ, ())
    return _make_profile(path.stem, path, root, settings, environ, remembered or {})


def load_recorded_profile(name: str, tree: Mapping[str, Any], origin: Path, settings: Sequence[str]) -> Profile:
    """Load a profile that was recorded in the file `origin`."""
    root = document.parse(json.dumps(tree, ensure_ascii=False), str(origin), origin.parent)
    return _make_profile(name, origin, schema.normalize(root, schema.SCHEMA), settings, os.environ, {})


def _make_profile(
    site: str,
    path: Path,
    root: Node,
    settings: Sequence[str],
    environ: Mapping[str, str],
    remembered: Mapping[str, Mapping[str, str]],
) -> Profile:
    """Apply the settings, fill in the inputs, and check the result."""
    cwd = Path.cwd()
    root, given = _apply_settings(root, settings, cwd)

    declared = _read_declared_inputs(root)
    for name in given:
        if name not in declared:
            raise UsageError(f"--set inputs.{name}: {site} has no such input; {suggest(name, declared)}")
    values = _resolve_inputs(declared, {**remembered.get(site, {}), **given}, environ)
    missing = {name: entry.get("help", "") for name, entry in declared.items() if name not in values}

    unfilled = schema.to_plain_data(root, schema.SCHEMA, "", {})
    _check_expanded_size(str(path), [text for _, text in schema.walk_strings(unfilled)], values)
    tree, origins = _validate(_fill_in_inputs(root, values))
    tree.pop("inputs", None)

    profile = Profile(site, str(path), str(cwd), tree, origins, values, given, missing)
    profile.site(environ)  # This raises for the mistakes that only a whole site shows.
    return profile


def _read_with_ancestors(path: Path, environ: Mapping[str, str], descendants: tuple[Path, ...]) -> Node:
    """Read a file, and merge it over the profiles that it extends. `descendants` serves to detect a loop."""
    chain = (*descendants, path.resolve())
    layer = schema.normalize(document.read(path), schema.SCHEMA)
    assert isinstance(layer.value, dict)
    extends = layer.value.pop("extends", None)
    if extends is None or extends.value is None:
        return _merge(None, layer)
    try:
        parent = _find_parent(extends, path.parent, environ, chain)
    except UsageError as error:
        raise UsageError(f"{extends.origin}: extends: {error}") from None
    inherited = _read_with_ancestors(parent, environ, chain)
    if parent.stem != path.stem and isinstance(inherited.value, dict):
        inherited.value.pop("detect", None)  # Otherwise the two sites would claim the same machine.
    return _merge(inherited, layer)


def _find_parent(extends: Node, folder: Path, environ: Mapping[str, str], chain: tuple[Path, ...]) -> Path:
    """Find the file that the last file of `chain` extends."""
    if not isinstance(extends.value, str):
        raise UsageError("must be one site's name or file")
    name = expand(extends.value, environ, strict=False)
    parent = lookup.find_profile(name, environ, folder, skip=chain[-1:])
    if parent.resolve() in chain:
        raise UsageError("a loop: " + " -> ".join(file.name for file in (*chain, parent)))
    return parent


def _merge(base: Node | None, layer: Node) -> Node:
    """Merge a layer over its base. Maps merge, null removes a key, and everything else replaces."""
    if not isinstance(layer.value, dict):
        return layer
    if base is None or not isinstance(base.value, dict):
        base = replace(layer, value={})
    assert isinstance(base.value, dict)
    merged = dict(base.value)
    for key, node in layer.value.items():
        if node.value is None:
            merged.pop(key, None)
        else:
            merged[key] = _merge(merged.get(key), node)
    return replace(base, value=merged)


def _apply_settings(root: Node, settings: Sequence[str], cwd: Path) -> tuple[Node, dict[str, str]]:
    """Merge each --set into the tree. Return the new tree and, apart from it, the values that were given to inputs."""
    given: dict[str, str] = {}
    for setting in settings:
        key, separator, text = setting.partition("=")
        if not separator or not all(key.rstrip("+").split(".")):
            raise UsageError(f"--set {redact(setting)}: write KEY=VALUE, as in slurm.account=myproject")
        if key.startswith("inputs.") and key.count(".") == 1:
            given[key.removeprefix("inputs.")] = _make_input_absolute(text, cwd)
        else:
            root = _merge(root, _make_setting_layer(root, key, text, cwd))
    return root, given


def _make_input_absolute(text: str, cwd: Path) -> str:
    """Make a relative path absolute, because an input is remembered and may next be used from another folder."""
    if text in (".", "..") or text.startswith(("./", "../")):
        return f"{escape(str(cwd))}/{text}"
    return text


def _make_setting_layer(root: Node, key: str, text: str, cwd: Path) -> Node:
    """Turn one `--set KEY=TEXT` into a layer to merge over `root`. A key that ends in `+` appends to a list."""
    names = key.removesuffix("+").split(".")
    if len(names) > document.MAX_DEPTH:
        raise UsageError(f"--set {names[0]}...: nested more than {document.MAX_DEPTH} deep")
    if names[0] == "extends":
        raise UsageError("--set extends: only a file can extend another; choose the site with --site")
    key_schema = schema.SCHEMA
    for name in names:
        key_schema = schema.get_child_schema(key_schema, name)
    existing = _find_node(root, names)

    node = _parse_setting(key, text, key_schema, cwd)
    if key.endswith("+"):
        if not isinstance(node.value, list):
            raise UsageError(f"--set {key}=: only a list can be appended to")
        if existing is not None and isinstance(existing.value, list):
            node = replace(node, value=[*existing.value, *node.value])
    if node.value is None and existing is None:
        if key_schema:
            return Node({}, _COMMAND_LINE, cwd)  # Removing what is not there must not create its section.
        node = replace(node, value="")  # A misspelt key stays, so that validation names it.

    for name in reversed(names):
        node = Node({name: node}, _COMMAND_LINE, cwd)
    return node


def _find_node(root: Node, names: Sequence[str]) -> Node | None:
    node = root
    for name in names:
        if not isinstance(node.value, dict) or name not in node.value:
            return None
        node = node.value[name]
    return node


def _parse_setting(key: str, text: str, key_schema: dict[str, Any], cwd: Path) -> Node:
    """Parse the value of a --set. The value is YAML only where the key takes a list or a map."""
    types = key_schema.get("type", ())
    if text.startswith(("[", "{")) and ("array" in types or "object" in types):
        node = document.parse(text, f"--set {key}", cwd)
    elif text in document.NULLS:
        node = Node(None, _COMMAND_LINE, cwd)
    else:
        node = Node(text, _COMMAND_LINE, cwd)
    return schema.normalize(node, key_schema)


def _read_declared_inputs(root: Node) -> dict[str, Any]:
    """Validate the `inputs` section alone, and return it. The rest can be validated only once inputs are filled in."""
    assert isinstance(root.value, dict)
    only_inputs = {key: node for key, node in root.value.items() if key == "inputs"}
    tree, _ = _validate(replace(root, value=only_inputs))
    declared: dict[str, Any] = tree.get("inputs", {})
    return declared


def _resolve_inputs(
    declared: Mapping[str, Any], chosen: Mapping[str, str], environ: Mapping[str, str]
) -> dict[str, str]:
    """Work out each input's value from the user's choice or its default. Leave out the inputs that have no value."""
    values: dict[str, str] = {}
    for name, entry in declared.items():
        is_chosen = name in chosen and chosen[name] not in document.NULLS
        template = entry.get("default")
        if is_chosen:
            template = chosen[name]
        if template is None:
            continue
        size_so_far = sum(len(value) for value in values.values())
        _check_expanded_size(f"inputs.{name}", [template], values, size_so_far)
        template = substitute(template, values)
        needs_missing_input = any(reference in declared for reference in list_references(template))
        if needs_missing_input and not is_chosen:
            continue
        try:
            values[name] = expand(template, environ)
        except UnsetVariable as variable:
            if is_chosen:
                raise UsageError(f"inputs.{name}: ${variable} is not set; write $$ for a dollar sign") from None
    return values


def _check_expanded_size(what: str, templates: Sequence[str], values: Mapping[str, str], size_so_far: int = 0) -> None:
    """Refuse templates that the inputs would make too large.

    The size is measured before the inputs are filled in, since inputs that repeat one another grow without bound.
    """
    size = size_so_far
    for template in templates:
        for name in list_references(template):
            size += len(values.get(name, ""))
    if size > document.MAX_BYTES:
        raise UsageError(f"{what}: the inputs expand to more than 1 MB, which is the most that a profile may hold")


def _fill_in_inputs(root: Node, values: Mapping[str, str]) -> Node:
    """Put the inputs' values into the tree. `setup` gets them as shell variables instead, so that they stay text."""
    assert isinstance(root.value, dict)
    sections = {}
    for name, section in root.value.items():
        if name in ("setup", "inputs"):
            sections[name] = section
        else:
            sections[name] = _substitute_in_tree(section, values)
    return replace(root, value=sections)


def _substitute_in_tree(node: Node, values: Mapping[str, str]) -> Node:
    if isinstance(node.value, dict):
        return replace(node, value={key: _substitute_in_tree(item, values) for key, item in node.value.items()})
    if isinstance(node.value, list):
        return replace(node, value=[_substitute_in_tree(item, values) for item in node.value])
    if node.value is None:
        return node
    return replace(node, value=substitute(node.value, values))


def _validate(root: Node) -> tuple[dict[str, Any], dict[str, str]]:
    """Return the tree as plain data, and the origin of each key. Raise UsageError with each key's first problem."""
    origins: dict[str, str] = {}
    tree = schema.to_plain_data(root, schema.SCHEMA, "", origins)
    problems: dict[str, str] = {}
    for key, problem in schema.find_problems(tree):
        problems.setdefault(key, problem)
    if problems:
        lines = [f"{origins[key]}: {key}: {problems[key]}" for key in origins if key in problems]
        raise UsageError(redact("\n".join(lines)))
    return tree, origins
