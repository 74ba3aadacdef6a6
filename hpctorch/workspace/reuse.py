"""Which stores a site uses, what goes into them, and how a request differs from what they hold."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Mapping
from pathlib import Path

from hpctorch import data
from hpctorch.cluster import toolchain
from hpctorch.cluster.description import Host
from hpctorch.envs import wheels
from hpctorch.plan import identity
from hpctorch.plan.identity import KeyInputs
from hpctorch.plan.planner import PackagePlan, Plan, dry_plan
from hpctorch.site.expand import expand
from hpctorch.site.lookup import xdg_folder
from hpctorch.site.model import Site
from hpctorch.site.profile import Profile
from hpctorch.sources import folders
from hpctorch.sources.git import Git
from hpctorch.system import elf, files, loader
from hpctorch.system.executor import Executor
from hpctorch.workspace.manifest import BuiltPackage
from hpctorch.workspace.state import Workspace
from hpctorch.workspace.store import Damaged, Entry, Store, StoredWheel
from hpctorch.workspace.wheel_folder import lacks_of, wheel_of


def own_store(environ: Mapping[str, str]) -> Path:
    return xdg_folder(environ, "XDG_CACHE_HOME", ".cache") / "store"


def stores_of(site: Site, environ: Mapping[str, str]) -> list[Store]:
    """The last one is written to. The user's own stands behind a site's that they can only read."""
    if site.paths.store is False or site.torch.editable:
        return []
    named = [Store(Path(site.paths.store))] if isinstance(site.paths.store, str) else []
    return named if named and named[0].is_writable else [*named, Store(own_store(environ))]


def earlier_wheel(workspace: Workspace, package: PackagePlan) -> tuple[Path, BuiltPackage] | None:
    """A verified build's copy of this very wheel."""
    for build_id in workspace.verified():
        built = workspace.manifest(build_id).packages.get(package.name)
        if built and built.fingerprint == package.fingerprint:
            wheel = workspace.layout.builds / build_id / "wheels" / built.wheel
            if wheel.is_file() and files.digest(wheel) == built.sha256:
                return wheel, built
    return None


def nearest(
    stores: list[Store],
    package: str,
    inputs: KeyInputs,
    inputs_of: Callable[[StoredWheel], KeyInputs] = lambda stored: stored.parts,
) -> tuple[Entry, list[str]] | None:
    """The stored wheel that differs least, and in what."""
    found = []
    for entry in (entry for store in stores for entry in store.entries(package)):
        with contextlib.suppress(Damaged):
            found.append((entry, identity.differences(inputs, inputs_of(entry.record()))))
    return min(found, key=lambda each: len("".join(each[1])), default=None)


def store_wheel(store: Store, host: Host, plan: Plan, package: PackagePlan) -> None:
    """Once it has been installed and has passed verify."""
    origins = identity.own_folders(host.site, plan.environment)
    executor, linked = Executor({**host.shell.env, **host.compile_variables(plan, plan.first)}), set()
    for binary in wheels.binaries_of(wheel_of(package), plan.site_packages(plan.prefix)):
        found = loader.resolved(executor, binary)
        linked |= {Path(found[name]).resolve() for name in elf.needed(binary) if name in found}
    # By their real names, which hold their versions. A GPU's driver belongs to the node, and is left out.
    outside = (path for path in linked if not any(path.is_relative_to(Path(own).resolve()) for own in origins.values()))
    links = sorted(str(path) for path in outside if not path.name.startswith(data.packages().drivers))
    if earlier := store.entry(package.key):
        with contextlib.suppress(Damaged):
            earlier = None if earlier.record().links == links else earlier
    if earlier:
        earlier.remove()
    request = asked(host.profile, package.name, host.caller)
    details = {
        "parts": package.inputs,
        "asked": request,
        "origins": origins,
        "links": links,
        "lacks": lacks_of(package),
    }
    store.add(package.key, wheel_of(package), details)
    if store.root == own_store(host.caller):  # a home has a small quota
        list(store.prune(size_limit=data.packages().own_store_gigabytes * 2**30))


def asked(profile: Profile, name: str, environ: Mapping[str, str]) -> KeyInputs:
    """The request for a wheel, as far as it can be told before any download."""
    site = profile.site(environ)
    plan = dry_plan(site)
    groups: dict[str, Mapping[str, object]] = {
        "modules": dict.fromkeys(site.modules.load if site.modules else (), ""),
        "conda packages": dict.fromkeys(plan.install.conda, ""),
        identity.NODE: {"": site.container or toolchain.platform_name()},
    }
    for package in (plan.first, plan.packages[name]):
        whose = "" if package.name == name else "torch's "
        patches = [Path(expand(patch, environ, strict=False)) for patch in package.patches]
        groups |= {
            f"{whose}sources": {"": _source_state(package, environ, [site.paths.workspace, site.paths.cache])},
            f"{whose}patches": {path.name: path.is_file() and files.digest(path) for path in patches},
            f"{whose}variables": package.shaping,
        }
    recipe = {identity.RECIPE: plan.first.inputs[identity.RECIPE]}
    return {**identity.digested(groups, {"workspace": str(site.paths.workspace)}), **recipe}


def _source_state(package: PackagePlan, environ: Mapping[str, str], ours: list[Path]) -> object:
    location = expand(package.source.location, environ, strict=False)
    if package.source.kind == "folder" and os.path.isdir(location):
        return folders.folder_state(Git(Executor(environ)), Path(location), ours)
    return location, package.source.ref or (package.version if package.source.kind == "backend" else "")
