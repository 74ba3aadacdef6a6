"""Finds the site's libraries for parallel I/O, such as HDF5, that the extras are compiled against."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Iterator, Mapping
from pathlib import Path

from hpctorch import data
from hpctorch.data.rows import IoLibrary
from hpctorch.plan.facts import FoundLibrary
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.versions import get_extra_recipe
from hpctorch.site.model import Site
from hpctorch.system.files import read_text_or_empty


def list_needed(site: Site) -> dict[str, list[str]]:
    """Map each library that the extras' recipes name to the extras that need it."""
    needed: dict[str, list[str]] = {}
    for extra in site.extras:
        for name in get_extra_recipe(extra.name).libraries:
            needed.setdefault(name, []).append(extra.name)
    return needed


def list_variables(site: Site) -> list[str]:
    """List the variables that can say where the needed libraries are."""
    names = []
    for library in list_needed(site):
        names += data.io_libraries()[library].variables
    return names


def select_hints(site: Site, env: Mapping[str, str], name: str) -> dict[str, str]:
    """Select the variables that say where a library is. Those in an extra's `env` replace all of the modules'.

    They count for every extra, since one process must not load two copies of the library.
    """
    known = data.io_libraries()[name]
    from_profile: dict[str, str] = {}
    for extra in site.extras:
        if name in get_extra_recipe(extra.name).libraries:
            from_profile.update(extra.env)
    for variables in (from_profile, env):
        hints = {variable: variables[variable] for variable in known.variables if variables.get(variable)}
        if hints:
            return hints
    return {}


def find_needed(site: Site, env: Mapping[str, str]) -> dict[str, FoundLibrary]:
    """Find the libraries that the extras need. A missing library is left out, and `check` reports it."""
    found = {}
    for name in list_needed(site):
        known = data.io_libraries()[name]
        for include, lib in _list_places(known, select_hints(site, env, name), env):
            if Path(include, known.header).is_file() and Path(lib, known.file).is_file():
                found[name] = _describe(known, include, lib)
                break
    return found


def _describe(known: IoLibrary, include: str, lib: str) -> FoundLibrary:
    """Describe a library by its header too, since it may be upgraded behind the same path."""
    settings = read_text_or_empty(Path(include, known.settings))
    stated = re.search(rf'#define {known.version_macro}\s+"(\d+\.\d+\.\d+)', settings)
    version = stated[1] if stated else ""
    return FoundLibrary(os.path.abspath(include), os.path.abspath(lib), version, fingerprint(settings))


def _list_places(known: IoLibrary, hints: Mapping[str, str], env: Mapping[str, str]) -> Iterator[tuple[str, str]]:
    """List the pairs of folders that may hold a library's headers and the library itself, the best first."""
    for include, lib in known.folders:
        if include in hints and lib in hints:
            yield hints[include], hints[lib]
    roots = [hints[variable] for variable in known.roots if variable in hints]
    # Another copy must not stand in for the one that a module or the profile has named.
    if not roots:
        roots = _list_usual_roots(env)
    for root in roots:
        for subfolder in ("lib", "lib64", f"lib/{platform.machine()}-linux-gnu"):
            yield f"{root}/include", f"{root}/{subfolder}"


def _list_usual_roots(env: Mapping[str, str]) -> list[str]:
    roots = env.get("CMAKE_PREFIX_PATH", "").split(":")
    for variable in ("LIBRARY_PATH", "LD_LIBRARY_PATH"):
        roots += [os.path.dirname(folder.rstrip("/")) for folder in env.get(variable, "").split(":")]
    return [*filter(os.path.isabs, roots), "/usr/local", "/usr"]
