"""Shell completion of commands, sites and --set keys.

Every command loads this module, so the heavy imports are inside the functions.
"""

from __future__ import annotations

import argparse
import os
from typing import Any, cast

from hpctorch.cli.parser import SITE_METAVAR
from hpctorch.errors import UsageError


def complete_if_asked(parser: argparse.ArgumentParser) -> None:
    """Print the completions and exit, if the shell's completion code started this process."""
    if "_ARGCOMPLETE" not in os.environ:
        return
    import argcomplete

    argcomplete.autocomplete(parser, default_completer=cast(Any, _complete_value))


def _complete_value(prefix: str, action: argparse.Action, parsed_args: argparse.Namespace, **_: object) -> list[str]:
    """List the values that an argument can take. For an empty list, the shell offers files."""
    if action.metavar == SITE_METAVAR:
        return _list_sites()
    if action.dest == "set":
        return _list_profile_keys() + _list_input_keys(getattr(parsed_args, "site", None))
    return []


def _list_sites() -> list[str]:
    from hpctorch.site import lookup

    return list(lookup.find_all_sites(os.environ))


def _list_profile_keys() -> list[str]:
    from hpctorch.site.schema import SCHEMA

    keys = []
    for section, section_schema in SCHEMA["properties"].items():
        if section == "slurm":
            names = section_schema["propertyNames"]["examples"]
        else:
            names = section_schema.get("properties", ())
        for name in names:
            keys.append(f"{section}.{name}=")
        if not names and section not in ("extends", "inputs"):
            keys.append(f"{section}=")
    return keys


def _list_input_keys(site: str | None) -> list[str]:
    from hpctorch.site.load import load_site_profile

    if not site:
        return []
    try:
        profile = load_site_profile(site)
    except UsageError:
        return []
    inputs = {**profile.inputs, **profile.missing}
    return [f"inputs.{name}=" for name in inputs]
