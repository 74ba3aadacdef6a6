"""A request for a wheel, as far as it can be told before any download. --dry-run compares it with the store's."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path

from hpctorch.host import files, sources, toolchain
from hpctorch.host.executor import Executor
from hpctorch.host.git import Git
from hpctorch.plan import identity
from hpctorch.plan.build import PackagePlan, dry_plan
from hpctorch.site.expand import expand
from hpctorch.site.profile import Profile


def asked(profile: Profile, name: str, environ: Mapping[str, str]) -> identity.KeyInputs:
    site = profile.site(environ)
    plan = dry_plan(site)
    groups: dict[str, Mapping[str, object]] = {
        "modules": dict.fromkeys(site.modules.load if site.modules else (), ""),
        "conda packages": dict.fromkeys(plan.install.conda, ""),
        identity.NODE: {"": site.container or toolchain.platform_name()},
    }
    for package in (plan.torch, plan.packages[name]):
        whose = "" if package.name == name else "torch's "
        patches = [Path(expand(patch, environ, strict=False)) for patch in package.patches]
        groups |= {
            f"{whose}sources": {"": _source_state(package, environ, [site.paths.workspace, site.paths.cache])},
            f"{whose}patches": {path.name: path.is_file() and files.digest(path) for path in patches},
            f"{whose}variables": package.shaping,
        }
    recipe = {identity.RECIPE: plan.torch.inputs[identity.RECIPE]}
    return {**identity.digested(groups, {"workspace": str(site.paths.workspace)}), **recipe}


def _source_state(package: PackagePlan, environ: Mapping[str, str], ours: list[Path]) -> object:
    location = expand(package.source.location, environ, strict=False)
    if package.source.kind == "folder" and os.path.isdir(location):
        return sources.folder_state(Git(Executor(environ)), Path(location), ours)
    return location, package.source.ref
