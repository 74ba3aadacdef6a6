"""Which stores a site uses, what goes into them, and how a request differs from what they hold."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Callable, Iterable, Mapping
from pathlib import Path

from hpctorch import data
from hpctorch.cluster import toolchain
from hpctorch.cluster.description import Host
from hpctorch.envs import wheels
from hpctorch.plan import identity
from hpctorch.plan.identity import KeyInputs
from hpctorch.plan.package_plan import PackagePlan
from hpctorch.plan.planner import Plan, make_dry_plan
from hpctorch.site.expand import expand
from hpctorch.site.lookup import get_xdg_folder
from hpctorch.site.model import Site
from hpctorch.site.profile import Profile
from hpctorch.sources import folders
from hpctorch.sources.git import Git
from hpctorch.system import elf, files, loader
from hpctorch.system.executor import Executor
from hpctorch.workspace.manifest import BuiltPackage
from hpctorch.workspace.state import Workspace
from hpctorch.workspace.store import Damaged, Entry, Store, StoredWheel
from hpctorch.workspace.wheel_folder import find_wheel, read_lacks


def locate_user_store(environ: Mapping[str, str]) -> Path:
    return get_xdg_folder(environ, "XDG_CACHE_HOME", ".cache") / "store"


def list_stores(site: Site, environ: Mapping[str, str]) -> list[Store]:
    """Return a site's stores in search order. New wheels go into the last.

    The user's store follows a site's store that the user can only read.
    """
    if site.paths.store is False or site.torch.editable:
        return []
    if not isinstance(site.paths.store, str):
        return [Store(locate_user_store(environ))]
    site_store = Store(Path(site.paths.store))
    if site_store.is_writable:
        return [site_store]
    return [site_store, Store(locate_user_store(environ))]


def find_earlier_wheel(workspace: Workspace, package: PackagePlan) -> tuple[Path, BuiltPackage] | None:
    """Find an undamaged copy of the planned wheel in a verified build of the workspace."""
    for build_id in workspace.verified():
        built = workspace.manifest(build_id).packages.get(package.name)
        if built and built.fingerprint == package.fingerprint:
            wheel = workspace.layout.builds / build_id / "wheels" / built.wheel
            if wheel.is_file() and files.compute_sha256(wheel) == built.sha256:
                return wheel, built
    return None


def find_nearest_wheel(
    stores: list[Store],
    package: str,
    inputs: KeyInputs,
    inputs_of: Callable[[StoredWheel], KeyInputs] = lambda stored: stored.parts,
) -> tuple[Entry, list[str]] | None:
    """Find the stored wheel that differs least from `inputs`. Return its entry and the differences."""
    candidates = []
    for store in stores:
        for entry in store.list_entries(package):
            with contextlib.suppress(Damaged):
                differences = identity.describe_input_differences(inputs, inputs_of(entry.record()))
                candidates.append((entry, differences))
    return min(candidates, key=lambda candidate: len("".join(candidate[1])), default=None)


def store_wheel(store: Store, host: Host, plan: Plan, package: PackagePlan) -> None:
    """Add a wheel to a store, once the wheel has been installed and has passed verify."""
    origins = identity.get_relocatable_folders(host.site, plan.environment)
    links = _list_outside_libraries(host, plan, package, origins.values())
    earlier = store.entry(package.key)
    if earlier and not _has_same_links(earlier, links):
        earlier.remove()
    request = collect_early_inputs(host.profile, package.name, host.caller)
    details = {
        "parts": package.inputs,
        "asked": request,
        "origins": origins,
        "links": links,
        "lacks": read_lacks(package),
    }
    store.add(package.key, find_wheel(package), details)
    if store.root == locate_user_store(host.caller):  # a home has a small quota
        list(store.prune(size_limit=data.packages().own_store_gigabytes * 2**30))


def _list_outside_libraries(host: Host, plan: Plan, package: PackagePlan, own_folders: Iterable[str]) -> list[str]:
    """List the libraries outside the builder's folders that an installed wheel is linked against.

    They are listed by their real names, which hold their versions. A GPU's driver belongs to the node, and is left out.
    """
    executor = Executor({**host.shell.env, **host.make_compile_variables(plan, plan.first)})
    linked = set()
    for binary in wheels.list_wheel_binaries(find_wheel(package), plan.site_packages(plan.prefix)):
        found = loader.resolve_libraries(executor, binary)
        for name in elf.read_needed_libraries(binary):
            if name in found:
                linked.add(Path(found[name]).resolve())
    real_folders = [Path(folder).resolve() for folder in own_folders]
    outside = []
    for library in linked:
        is_inside = any(library.is_relative_to(folder) for folder in real_folders)
        if not is_inside and not library.name.startswith(data.packages().drivers):
            outside.append(str(library))
    return sorted(outside)


def _has_same_links(entry: Entry, links: list[str]) -> bool:
    """Tell whether a stored wheel was linked against these libraries. Return False for a damaged entry."""
    try:
        return entry.record().links == links
    except Damaged:
        return False


def collect_early_inputs(profile: Profile, name: str, environ: Mapping[str, str]) -> KeyInputs:
    """Collect the inputs of a package's wheel, as far as they can be told before any download."""
    site = profile.site(environ)
    plan = make_dry_plan(site)
    modules = {}
    if site.modules:
        modules = dict.fromkeys(site.modules.load, "")
    groups: dict[str, Mapping[str, object]] = {
        "modules": modules,
        "conda packages": dict.fromkeys(plan.install.conda, ""),
        identity.NODE: {"": site.container or toolchain.describe_platform()},
    }
    skipped = [site.paths.workspace, site.paths.cache]
    for package in (plan.first, plan.packages[name]):
        whose = "" if package.name == name else "torch's "
        groups[f"{whose}sources"] = {"": _describe_sources(package, environ, skipped)}
        groups[f"{whose}patches"] = _hash_patches(package, environ)
        groups[f"{whose}variables"] = package.shaping
    recipe = plan.first.inputs[identity.RECIPE]
    return {**identity.digest_groups(groups, {"workspace": str(site.paths.workspace)}), identity.RECIPE: recipe}


def _hash_patches(package: PackagePlan, environ: Mapping[str, str]) -> dict[str, object]:
    """Return the digest of each of a package's patches by its file name, or False for a patch that is missing."""
    digests: dict[str, object] = {}
    for patch in package.patches:
        path = Path(expand(patch, environ, strict=False))
        if path.is_file():
            digests[path.name] = files.compute_sha256(path)
        else:
            digests[path.name] = False
    return digests


def _describe_sources(package: PackagePlan, environ: Mapping[str, str], skipped: list[Path]) -> object:
    """Return a value that identifies a package's sources without fetching them."""
    source = package.source
    location = expand(source.location, environ, strict=False)
    if source.kind == "folder" and os.path.isdir(location):
        return folders.read_folder_state(Git(Executor(environ)), Path(location), skipped)
    if source.ref:
        return location, source.ref
    if source.kind == "backend":
        return location, package.version
    return location, ""
