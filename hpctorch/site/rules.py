"""Checks the rules of a profile that the schema cannot state, because they need the whole expanded site."""

from __future__ import annotations

import re
import shlex
from pathlib import Path

from packaging.requirements import InvalidRequirement, Requirement

from hpctorch import data
from hpctorch.secrets import redact
from hpctorch.site import mpi_backend, schema
from hpctorch.site.model import Site

# conda's scripts, CMake's lists, -Wl, options, search paths and torch's extension builder each choke on some of these.
_UNFIT_FOR_A_PREFIX = re.compile(r"[^\w./+@-]")
_NUMBER_OR_VARIABLE = re.compile(r"[1-9]\d*|\$.*")


class InvalidKey(Exception):
    """A key of the profile breaks a rule. The Profile adds the file and line to the message."""

    def __init__(self, key: str, problem: str) -> None:
        super().__init__(key, problem)
        self.key = key
        self.problem = problem


def check_site(site: Site, *, paths_are_expanded: bool) -> None:
    """Raise InvalidKey for the first rule that the site breaks."""
    _check_combinations(site)
    _check_names_of_extras(site)
    _check_order_of_extras(site)
    _check_requirements(site)
    if not site.conda.channels:
        raise InvalidKey("conda.channels", "is empty; leave it out for conda-forge")
    _check_build_variables(site)
    _check_launcher(site.mpi.launcher)
    if paths_are_expanded:
        _check_prefix("paths.workspace", site.paths.workspace)
        _check_prefix("paths.cache", site.paths.cache)


def _check_combinations(site: Site) -> None:
    """Refuse keys that need, or that do not go with, other keys."""
    if site.conda.in_place and not site.conda.env:
        raise InvalidKey("conda.in_place", "needs conda.env, the environment to install into")
    if site.publish and site.has_mutable_build:
        raise InvalidKey("publish", "does not go with conda.in_place or torch.editable, whose builds can change")
    if site.paths.scratch:
        if site.has_mutable_build or site.container:
            raise InvalidKey("paths.scratch", "does not go with conda.in_place, torch.editable or a container")
        if Path(site.paths.scratch).is_relative_to(site.paths.workspace):
            raise InvalidKey("paths.scratch", "must be outside paths.workspace")
    torch = site.torch
    if torch.editable:
        is_folder = bool(torch.source) and not schema.is_url(torch.source)
        if not is_folder or torch.ref or torch.patches:
            raise InvalidKey("torch.editable", "needs your checkout's folder as torch.source, and no ref or patches")


def _check_names_of_extras(site: Site) -> None:
    taken = {"torch", "torchvision", mpi_backend.PACKAGE}
    for extra in site.extras:
        if extra.name in taken:
            raise InvalidKey(extra.key, f"{extra.name} is already part of the build")
        taken.add(extra.name)


def _check_order_of_extras(site: Site) -> None:
    earlier: set[str] = set()
    for extra in site.extras:
        recipe = data.extras().get(extra.name)
        if recipe and not earlier.issuperset(recipe.after):
            needed = ", ".join(recipe.after)
            problem = f"{extra.name} is compiled against {needed}, which must come first: [{needed}, {extra.name}]"
            raise InvalidKey(extra.key, problem)
        earlier.add(extra.name)


def _check_requirements(site: Site) -> None:
    for line in site.conda.pip:
        _check_requirement("conda.pip", line)
    for extra in site.extras:
        for line in extra.requires:
            _check_requirement(f"{extra.key}.requires", line)


def _check_requirement(key: str, line: str) -> None:
    if "$" in line:
        return  # The line still holds a variable.
    try:
        Requirement(line)
    except InvalidRequirement:
        raise InvalidKey(key, f"{redact(line)!r} is not a pip requirement") from None


def _check_build_variables(site: Site) -> None:
    for name in ("USE_MPI", "USE_DISTRIBUTED"):
        value = site.torch.env.get(name, "1")
        if schema.BOOLEANS.get(value.lower()) is False:
            raise InvalidKey(f"torch.env.{name}", "must stay on, because every build has to pass a two-rank MPI test")
    for package in (site.torch, *site.packages):
        for name in ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"):
            if name in package.env and not _NUMBER_OR_VARIABLE.fullmatch(package.env[name]):
                raise InvalidKey(f"{package.name}.env.{name}", "must be a number of jobs")


def _check_launcher(launcher: str) -> None:
    try:
        words = shlex.split(launcher)
    except ValueError as error:
        raise InvalidKey("mpi.launcher", str(error)) from None
    if not words:
        raise InvalidKey("mpi.launcher", "is empty")


def _check_prefix(key: str, path: Path) -> None:
    """Refuse a folder whose path has a character that the build tools cannot take."""
    unfit = _UNFIT_FOR_A_PREFIX.search(str(path))
    if unfit:
        raise InvalidKey(
            key,
            f"{str(path)!r} contains {unfit[0]!r}, which breaks conda, CMake or the linker;"
            f" choose another folder with --set {key}=DIR",
        )
