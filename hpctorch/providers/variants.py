"""Which official wheel suits a site. File names tell enough, so this is decided before any large download."""

from __future__ import annotations

import re
from collections.abc import Collection, Iterable, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase

from packaging.tags import compatible_tags, cpython_tags
from packaging.utils import parse_wheel_filename
from packaging.version import Version

from hpctorch import data
from hpctorch.data.rows import Variant
from hpctorch.plan.versions import within


@dataclass(frozen=True)
class Target:
    torch: str
    python: str
    machine: str
    glibc: str
    gpu: str = ""  # cuda or rocm
    toolkit: str = ""  # its version, if the site has one
    arch: Sequence[str] = ()
    variant: str = ""  # if the profile asks for one


class Unserved(Exception):
    """The argument says what no wheel serves."""


def _last(rows: Iterable[Variant], target: Target) -> Variant | None:
    fitting = [row for row in rows if within(target.torch, row.torch) and fnmatchcase(target.machine, row.machine)]
    return fitting[-1] if fitting else None


def variant_of(filename: str, target: Target) -> str:
    unnamed = _last(data.prebuilt().unnamed, target)
    return parse_wheel_filename(filename)[1].local or (unnamed.variant if unnamed else "cpu")


def toolkit_of(variant: str) -> tuple[str, Version]:
    """cu126 is CUDA 12.6. The kind is `other` for variants such as xpu."""
    if found := re.fullmatch(r"cu(\d+)(\d)|rocm(\d+)\.(\d+)(?:\.\d+)?", variant):
        return "cuda" if found[1] else "rocm", Version(".".join(filter(None, found.groups())))
    return "" if variant == "cpu" else "other", Version("0")


def runnable(filenames: Collection[str], target: Target) -> list[str]:
    """Those for this CPU, Python and glibc."""
    tags = {name: parse_wheel_filename(name)[3] for name in filenames}
    linux = [name for name in tags if any(re.search(f"linux.*{target.machine}", tag.platform) for tag in tags[name])]
    if not linux:
        raise Unserved(f"there is no wheel for Linux on {target.machine}")
    abis = {name: {(tag.interpreter, tag.abi) for tag in tags[name]} for name in linux}
    python, abi = tuple(map(int, target.python.split("."))), "cp" + target.python.replace(".", "")
    accepted = [*cpython_tags(python, [abi], ["any"]), *compatible_tags(python, abi, ["any"])]
    wanted = {(tag.interpreter, tag.abi) for tag in accepted}
    if not (fitting := [name for name in linux if abis[name] & wanted]):
        served = sorted({int(found) for name in linux for found in re.findall(r"-cp3(\d+)-(?:cp3\1|abi3)-", name)})
        listed = ", ".join(f"3.{each}" for each in served)
        raise Unserved(f"there is no wheel for Python {target.python}; set conda.python to one of {listed}")
    needs = {name: min((int(each) for each in re.findall(r"manylinux_2_(\d+)", name)), default=17) for name in fitting}
    if not (fitting := [name for name in fitting if needs[name] <= Version(target.glibc).minor]):
        raise Unserved(f"the wheels need glibc 2.{min(needs.values())}, and this system has {target.glibc}")
    return fitting


def choose(filenames: Collection[str], target: Target, *, settles: bool = False) -> str:
    """The newest variant that is no newer than the site's toolkit, and else the nearest of the same major version.

    The driver that runs a toolkit runs those. With `settles`, a CPU site takes a CUDA wheel if it must.
    """
    variants = {name: variant_of(name, target) for name in runnable(filenames, target)}
    offered = ", ".join(sorted(set(variants.values())))
    if target.variant:
        named = [name for name in variants if variants[name] == target.variant]
        if not named:
            raise Unserved(f"there is no variant {target.variant}, only {offered}")
        return named[0]
    kinds = ["", "cuda"] if settles and not target.gpu else [target.gpu]
    by_kind = ([name for name in variants if toolkit_of(variants[name])[0] == kind] for kind in kinds)
    fitting: list[str] = next(filter(None, by_kind), [])
    site = Version(target.toolkit or "999")
    toolkits = {name: toolkit for name in fitting if (toolkit := toolkit_of(variants[name])[1]).major <= site.major}
    if not toolkits:
        wanted = f"{target.gpu} {target.toolkit}".strip() or "the CPU"
        raise Unserved(f"there is no variant for {wanted}, only {offered}")
    lacking = {name: _lacking_gpus(variants[name], target) for name in toolkits}
    if all(lacking.values()):
        raise Unserved(f"no variant has code for the GPU architecture {min(lacking.values(), key=len)[0]}: {offered}")

    def merit(name: str) -> tuple[object, ...]:
        toolkit = toolkits[name]
        return not lacking[name], toolkit.major, toolkit <= site, toolkit.minor * (1 if toolkit <= site else -1)

    return max(toolkits, key=merit)


def is_ideal(filename: str, target: Target) -> bool:
    """Whether it is of the site's major version and no newer, so that no other index need be asked."""
    site, toolkit = Version(target.toolkit or "0"), toolkit_of(variant_of(filename, target))[1]
    return bool(target.variant) or not target.toolkit or (toolkit.major == site.major and toolkit <= site)


def _lacking_gpus(variant: str, target: Target) -> list[str]:
    row = _last((row for row in data.prebuilt().gpus if fnmatchcase(variant, row.variant)), target)
    names = (re.split(r"[+:]", arch)[0] for arch in target.arch)
    return [name for name in names if row and not any(fnmatchcase(name, pattern) for pattern in row.arch)]
