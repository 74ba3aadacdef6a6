"""site list, show and validate."""

from __future__ import annotations

import argparse
import os
import sys
from typing import Any

import yaml

from hpctorch.cli import options
from hpctorch.errors import UsageError
from hpctorch.plan.build import dry_plan
from hpctorch.site import lookup
from hpctorch.site.load import load
from hpctorch.text import redact


def register(commands: Any) -> None:
    actions = commands.add_parser("site", help="List, show and validate profiles.").add_subparsers(
        metavar="ACTION", required=True
    )
    options.add_command(actions, "list", handle_list, reports=True)
    for name, handle in (("show", handle_show), ("validate", handle_validate)):
        parser = options.add_command(actions, name, handle, reports=True)
        parser.add_argument("name", metavar="NAME|FILE", nargs="?")
        options.add_profile(parser)


def handle_list(arguments: argparse.Namespace) -> None:
    """List the profiles that --site finds by name."""
    sites = []
    for name, path in sorted(lookup.all_sites(os.environ).items()):
        try:
            description = load(name).tree.get("description", "")
        except UsageError:
            description = f"(not valid: see `hpctorch site validate {name}`)"
        sites.append({"name": name, "description": description, "path": str(path)})
    if arguments.json:
        options.print_json(sites)
        return
    width = max(len(site["name"]) for site in sites)
    for site in sites:
        print(f"{site['name']:{width}}  {site['description']}")


def handle_show(arguments: argparse.Namespace) -> None:
    """Print a profile with `extends`, --set and its inputs applied."""
    arguments.site = arguments.name or arguments.site
    profile = options.profile_of(arguments)
    inputs = {
        **{name: {"default": value.replace("$", "$$")} for name, value in profile.inputs.items()},
        **{name: {"help": text} for name, text in profile.missing.items()},
    }
    tree = {**profile.tree, **({"inputs": inputs} if inputs else {})}
    if arguments.json:
        options.print_json(tree)
    else:
        print(redact(yaml.safe_dump(tree, sort_keys=False, allow_unicode=True, width=sys.maxsize)), end="")


def handle_validate(arguments: argparse.Namespace) -> None:
    """Check a profile, without needing its cluster."""
    arguments.site = arguments.name or arguments.site
    profile = options.profile_of(arguments)
    site = profile.site(os.environ)
    dry_plan(site)
    missing = list(profile.missing_inputs())
    if arguments.json:
        options.print_json({"path": profile.path, "valid": True, "missing_inputs": missing})
    else:
        print(f"{profile.path} is valid" + (f"; a build will ask for: {', '.join(missing)}" if missing else ""))
