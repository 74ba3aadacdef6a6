"""site list, show, validate and new."""

import argparse
import os
import sys
from dataclasses import asdict
from typing import Any

import yaml

from hpctorch.cli import options
from hpctorch.commands import site_new
from hpctorch.commands.site_validate import validate_on_host
from hpctorch.errors import UsageError
from hpctorch.finding import faults
from hpctorch.plan.planner import dry_plan
from hpctorch.secrets import hide, redact
from hpctorch.site import lookup
from hpctorch.site.load import load


def register(commands: Any) -> None:
    actions = commands.add_parser("site", help="List, show, validate and write profiles.").add_subparsers(
        metavar="ACTION", required=True
    )
    options.add_command(actions, "list", handle_list, reports=True)
    for name, handle in (("show", handle_show), ("validate", handle_validate)):
        parser = options.add_command(actions, name, handle, reports=True)
        parser.add_argument("name", metavar=options.SITE, nargs="?")
        options.add_profile(parser)
    parser.add_argument("--load", action="store_true", help="also load the modules, and ask Slurm about the request")
    options.add_command(actions, "new", handle_new).add_argument("name", metavar="NAME")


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
    """Print a profile with `extends`, --set and its inputs applied, and its secrets hidden."""
    arguments.site = arguments.name or arguments.site
    profile = options.profile_of(arguments)
    inputs = {
        **{name: {"default": value.replace("$", "$$")} for name, value in hide(profile.inputs).items()},
        **{name: {"help": text} for name, text in profile.missing.items()},
    }
    tree = {**profile.without_secrets(), **({"inputs": inputs} if inputs else {})}
    if arguments.json:
        options.print_json(tree)
    else:
        print(redact(yaml.safe_dump(tree, sort_keys=False, allow_unicode=True, width=sys.maxsize)), end="")


def handle_validate(arguments: argparse.Namespace) -> int:
    """Check a profile's keys and values. With --load, also try it on this cluster."""
    arguments.site = arguments.name or arguments.site
    profile = options.profile_of(arguments)
    dry_plan(profile.site(os.environ))
    missing, findings = list(profile.missing_inputs()), validate_on_host(profile) if arguments.load else []
    is_valid = not faults(findings)
    if arguments.json:
        tried = {"findings": list(map(asdict, findings))} if arguments.load else {}
        options.print_json({"path": profile.path, "valid": is_valid, "missing_inputs": missing, **tried})
    else:
        asks = f"; a build will ask for: {', '.join(missing)}" if missing else ""
        verdict = f"{profile.path} is valid{asks}" if is_valid else f"{profile.path} does not work on this machine"
        print(redact("\n".join([*map(str, findings), verdict])))
    return 0 if is_valid else 1


def handle_new(arguments: argparse.Namespace) -> None:
    """Write a profile from the modules, compilers, GPUs and Slurm of this shell."""

    def ask(question: str, guess: str) -> str:
        print(f"{question} [{guess}]: ", end="", file=sys.stderr, flush=True)
        return sys.stdin.readline().strip()

    path = site_new.create(arguments.name, os.environ, ask if sys.stdin.isatty() and sys.stderr.isatty() else None)
    print(path.read_text("utf-8"), file=sys.stderr)
    print(f"wrote {path}\nnext: hpctorch site validate --load {arguments.name}")
