"""The handlers of `site list`, `site show`, `site validate` and `site new`."""

import argparse
import os
import sys
from typing import Any

import yaml

from hpctorch.cli import options
from hpctorch.cli.output import print_json
from hpctorch.commands.site_new import create_profile
from hpctorch.commands.site_validate import validate_on_host
from hpctorch.errors import UsageError
from hpctorch.finding import select_faults
from hpctorch.plan.planner import make_dry_plan
from hpctorch.secrets import hide, redact
from hpctorch.site import lookup
from hpctorch.site.load import load_site_profile


def handle_list(arguments: argparse.Namespace) -> None:
    sites = []
    for name, path in sorted(lookup.find_all_sites(os.environ).items()):
        try:
            description = load_site_profile(name).tree.get("description", "")
        except UsageError:
            description = f"(not valid: see `hpctorch site validate {name}`)"
        sites.append({"name": name, "description": description, "path": str(path)})
    if arguments.json:
        print_json(sites)
        return
    width = max(len(site["name"]) for site in sites)
    for site in sites:
        print(f"{site['name']:{width}}  {site['description']}")


def handle_show(arguments: argparse.Namespace) -> None:
    arguments.site = arguments.name or arguments.site
    profile = options.load_profile(arguments)
    inputs = {}
    for name, value in hide(profile.inputs).items():
        inputs[name] = {"default": value.replace("$", "$$")}
    for name, help_text in profile.missing.items():
        inputs[name] = {"help": help_text}
    tree = dict(profile.hide_secrets())
    if inputs:
        tree["inputs"] = inputs
    if arguments.json:
        print_json(tree)
    else:
        print(redact(yaml.safe_dump(tree, sort_keys=False, allow_unicode=True, width=sys.maxsize)), end="")


def handle_validate(arguments: argparse.Namespace) -> int:
    arguments.site = arguments.name or arguments.site
    profile = options.load_profile(arguments)
    make_dry_plan(profile.site(os.environ))  # raises if the profile's values do not go together
    missing_inputs = list(profile.missing_inputs())
    findings = validate_on_host(profile) if arguments.load else []
    is_valid = not select_faults(findings)

    if arguments.json:
        content: dict[str, Any] = {"path": profile.path, "valid": is_valid, "missing_inputs": missing_inputs}
        if arguments.load:
            content["findings"] = [finding.to_dict() for finding in findings]
        print_json(content)
    else:
        if not is_valid:
            verdict = f"{profile.path} does not work on this machine"
        elif missing_inputs:
            verdict = f"{profile.path} is valid; a build will ask for: {', '.join(missing_inputs)}"
        else:
            verdict = f"{profile.path} is valid"
        print(redact("\n".join([*map(str, findings), verdict])))
    return 0 if is_valid else 1


def handle_new(arguments: argparse.Namespace) -> None:
    is_interactive = sys.stdin.isatty() and sys.stderr.isatty()
    path = create_profile(arguments.name, os.environ, _ask_user if is_interactive else None)
    print(path.read_text("utf-8"), file=sys.stderr)
    print(f"wrote {path}\nnext: hpctorch site validate --load {arguments.name}")


def _ask_user(question: str, guess: str) -> str:
    print(f"{question} [{guess}]: ", end="", file=sys.stderr, flush=True)
    return sys.stdin.readline().strip()
