"""Chooses the official wheel that suits a site. File names tell enough, so this comes before any large download."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from packaging.tags import Tag, compatible_tags, cpython_tags
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from hpctorch import data
from hpctorch.data.rows import Variant
from hpctorch.plan.versions import meets_specifier


@dataclass(frozen=True)
class Target:
    """The system that a wheel has to run on."""

    torch: str
    python: str
    machine: str
    glibc: str
    gpu: str = ""  # cuda or rocm
    toolkit: str = ""  # the toolkit's version, if the site has a toolkit
    arch: Sequence[str] = ()
    variant: str = ""  # if the profile asks for a variant


class NoMatchingWheel(Exception):
    """No wheel suits the target. The argument says what is lacking."""


def _find_last_fitting_row(rows: Iterable[Variant], target: Target) -> Variant | None:
    last = None
    for row in rows:
        if meets_specifier(target.torch, row.torch) and fnmatchcase(target.machine, row.machine):
            last = row
    return last


def find_variant(filename: str, target: Target) -> str:
    """Find a wheel's variant, such as cu126. For a file name that has none, look the variant up in the table."""
    _, version, _, _ = parse_wheel_filename(filename)
    if version.local:
        return version.local
    row = _find_last_fitting_row(data.prebuilt().unnamed, target)
    if row:
        return row.variant
    return "cpu"


def parse_variant(variant: str) -> tuple[str, Version]:
    """Parse a variant into the kind and the version of its toolkit: cu126 is cuda 12.6.

    The kind is empty for cpu, and `other` for variants such as xpu.
    """
    cuda = re.fullmatch(r"cu(\d+)(\d)", variant)
    if cuda:
        return "cuda", Version(f"{cuda[1]}.{cuda[2]}")
    rocm = re.fullmatch(r"rocm(\d+\.\d+)(?:\.\d+)?", variant)
    if rocm:
        return "rocm", Version(rocm[1])
    if variant == "cpu":
        return "", Version("0")
    return "other", Version("0")


def select_runnable_wheels(filenames: Collection[str], target: Target) -> list[str]:
    """Select the wheels for the target's CPU, Python and glibc. Raise if there is none."""
    wheels = _select_for_machine(filenames, target.machine)
    wheels = _select_for_python(wheels, target.python)
    return _select_for_glibc(wheels, target.glibc)


def _parse_tags(filename: str) -> frozenset[Tag]:
    _, _, _, tags = parse_wheel_filename(filename)
    return tags


def _select_for_machine(filenames: Collection[str], machine: str) -> list[str]:
    fitting = []
    for name in dict.fromkeys(filenames):
        if any(re.search(f"linux.*{machine}", tag.platform) for tag in _parse_tags(name)):
            fitting.append(name)
    if not fitting:
        raise NoMatchingWheel(f"there is no wheel for Linux on {machine}")
    return fitting


def _select_for_python(filenames: Sequence[str], python: str) -> list[str]:
    version = tuple(int(part) for part in python.split("."))
    abi = "cp" + python.replace(".", "")
    accepted_tags = [*cpython_tags(version, [abi], ["any"]), *compatible_tags(version, abi, ["any"])]
    accepted = {(tag.interpreter, tag.abi) for tag in accepted_tags}
    fitting = []
    for name in filenames:
        if any((tag.interpreter, tag.abi) in accepted for tag in _parse_tags(name)):
            fitting.append(name)
    if not fitting:
        offered = ", ".join(_list_pythons(filenames))
        raise NoMatchingWheel(f"there is no wheel for Python {python}; set conda.python to one of {offered}")
    return fitting


def _list_pythons(filenames: Sequence[str]) -> list[str]:
    minors: set[int] = set()
    for name in filenames:
        minors.update(int(minor) for minor in re.findall(r"-cp3(\d+)-(?:cp3\1|abi3)-", name))
    return [f"3.{minor}" for minor in sorted(minors)]


def _select_for_glibc(filenames: Sequence[str], glibc: str) -> list[str]:
    needed = {name: _parse_glibc_minor(name) for name in filenames}
    fitting = [name for name in filenames if needed[name] <= Version(glibc).minor]
    if not fitting:
        raise NoMatchingWheel(f"the wheels need glibc 2.{min(needed.values())}, and this system has {glibc}")
    return fitting


def _parse_glibc_minor(filename: str) -> int:
    """Find the N of the oldest glibc 2.N that a wheel runs on. A name that does not say is taken to need 2.17."""
    minors = [int(minor) for minor in re.findall(r"manylinux_2_(\d+)", filename)]
    return min(minors, default=17)


def choose_wheel(filenames: Collection[str], target: Target, *, settles: bool = False) -> str:
    """Choose the newest variant no newer than the site's toolkit, or else the nearest of the same major version.

    The driver that runs a toolkit runs those variants. With `settles`, a site without GPUs takes a
    CUDA wheel if there is no CPU wheel.
    """
    variants = {name: find_variant(name, target) for name in select_runnable_wheels(filenames, target)}
    offered = ", ".join(sorted(set(variants.values())))
    if target.variant:
        for name, variant in variants.items():
            if variant == target.variant:
                return name
        raise NoMatchingWheel(f"there is no variant {target.variant}, only {offered}")

    toolkits = _find_toolkits_of_kind(variants, target.gpu)
    if not toolkits and not target.gpu and settles:
        toolkits = _find_toolkits_of_kind(variants, "cuda")
    site_toolkit = Version(target.toolkit or "999")  # Without a toolkit, no variant is too new.
    toolkits = {name: toolkit for name, toolkit in toolkits.items() if toolkit.major <= site_toolkit.major}
    if not toolkits:
        wanted = f"{target.gpu} {target.toolkit}".strip() or "the CPU"
        raise NoMatchingWheel(f"there is no variant for {wanted}, only {offered}")

    lacking = {name: _list_lacking_gpus(variants[name], target) for name in toolkits}
    if all(lacking.values()):
        fewest = min(lacking.values(), key=len)
        raise NoMatchingWheel(f"no variant has code for the GPU architecture {fewest[0]}: {offered}")
    complete = [name for name in toolkits if not lacking[name]]
    return max(complete, key=lambda name: _rank_toolkit(toolkits[name], site_toolkit))


def _find_toolkits_of_kind(variants: Mapping[str, str], kind: str) -> dict[str, Version]:
    """Map each wheel for this kind of GPU to the version of its toolkit."""
    toolkits = {}
    for name, variant in variants.items():
        variant_kind, version = parse_variant(variant)
        if variant_kind == kind:
            toolkits[name] = version
    return toolkits


def _rank_toolkit(toolkit: Version, site_toolkit: Version) -> tuple[int, bool, int]:
    """Rank a wheel's toolkit: by its major version, then by being no newer than the site's, then by nearness."""
    if toolkit <= site_toolkit:
        return toolkit.major, True, toolkit.minor
    return toolkit.major, False, -toolkit.minor


def is_ideal(filename: str, target: Target) -> bool:
    """Tell whether a wheel's toolkit is of the site's major version and no newer, so no other index need be asked."""
    if target.variant or not target.toolkit:
        return True
    site_toolkit = Version(target.toolkit)
    _, toolkit = parse_variant(find_variant(filename, target))
    return toolkit.major == site_toolkit.major and toolkit <= site_toolkit


def _list_lacking_gpus(variant: str, target: Target) -> list[str]:
    """List the target's GPU architectures for which a variant is known to have no code."""
    rows = [row for row in data.prebuilt().gpus if fnmatchcase(variant, row.variant)]
    row = _find_last_fitting_row(rows, target)
    if not row:
        return []
    lacking = []
    for arch in target.arch:
        name = re.split(r"[+:]", arch)[0]
        if not any(fnmatchcase(name, pattern) for pattern in row.arch):
            lacking.append(name)
    return lacking
