"""Reads uv.lock, and compares it with the packages of a build."""

from __future__ import annotations

import re
import sys
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Iterable

from .program import warn

# The build's Python may be older than tomllib, and uv always writes its lock in this form.
_NAME_AND_VERSION = re.compile(r'name = "(.+)"\n(?:version = "(.+)")?')
_DEPENDENCY = re.compile(r'\{ name = "([^"]+)"')


@dataclass(frozen=True)
class LockedPackage:
    name: str
    version: str
    dependencies: list[str]
    optional: list[str]  # what its extras and groups require


def read_lock(project: Path) -> list[LockedPackage]:
    if not (project / "uv.lock").exists():
        return []
    packages = []
    for table in (project / "uv.lock").read_text("utf-8").split("\n[[package]]\n")[1:]:
        name, version = _NAME_AND_VERSION.findall(table)[0]
        main, _, rest = table.partition("\n[package.")
        packages.append(LockedPackage(name, version, _DEPENDENCY.findall(main), _DEPENDENCY.findall(rest)))
    return packages


def choose_skipped(locked: list[LockedPackage], built: Iterable[str], tied: Iterable[str]) -> set[str]:
    """Choose the build's packages, those that are tied to a torch, and those that nothing else requires."""
    patterns = [*built, *tied]
    skipped = {package.name for package in locked if any(fnmatchcase(package.name, each) for each in patterns)}
    while True:
        for_the_build: set[str] = set()
        for_the_project: set[str] = set()
        for package in locked:
            if package.name in skipped:
                for_the_build.update(package.dependencies)
            else:
                for_the_project.update(package.dependencies)
            # The lock has only those extras that are asked for, and the build may lack them.
            for_the_project.update(package.optional)
        more = for_the_build - for_the_project - skipped
        if not more:
            return skipped
        skipped |= more


def describe_missing_companion(name: str) -> str:
    """Say that a package which is compiled against torch is not installed, and how to get it."""
    advice = f"add {name} to the profile's `extras`"
    if name == "torchvision":
        advice = "build without `torchvision: false`"
    return (
        f"{name} is not installed: this build does not have it, and the index's was compiled for another torch. "
        f"To get it, {advice}."
    )


def compare_with_build(locked: list[LockedPackage], built: dict[str, Path], companions: list[str]) -> None:
    """Warn of each locked package that the build has in another release, or should have and has not."""
    pins = []
    for name, version in dict.fromkeys((package.name, package.version) for package in locked):
        if name in built:
            release = built[name].stem.partition("-")[2].partition("+")[0]
            if version.partition("+")[0] != release:
                warn(f"uv.lock has {name} {version}, but {name} {release} of this cluster's build runs here.")
                pins.append(f"{name}=={release}")
        elif name in companions:
            warn(describe_missing_companion(name))
    if pins:
        print(f"To use the same release on every machine, run: uv add {' '.join(sorted(set(pins)))}", file=sys.stderr)
