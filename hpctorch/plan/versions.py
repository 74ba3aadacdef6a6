"""Decides which versions go together, and where each package's sources come from."""

from __future__ import annotations

import re
from collections.abc import Mapping
from dataclasses import dataclass

from packaging.specifiers import SpecifierSet
from packaging.version import Version

from hpctorch import data
from hpctorch.data.rows import Extra, Limit, Release
from hpctorch.errors import UsageError
from hpctorch.plan.facts import Checkout
from hpctorch.site.model import Package, Site
from hpctorch.site.mpi_backend import RELEASE_TAG, normalize_release
from hpctorch.site.schema import is_url

LOCAL_VERSION = "+mpi"
_TARBALL = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz|tbz2?|txz)(\?.*)?$")


@dataclass(frozen=True)
class Source:
    kind: str  # git, folder, tarball, pip, official or backend
    location: str
    ref: str


def get_series(version: str) -> str:
    """Return the first two numbers of a version, such as 2.6 for 2.6.1."""
    return ".".join(map(str, Version(version).release[:2]))


def meets_specifier(version: str, specifier: str) -> bool:
    """Tell whether a version meets a specifier. A pre-release or a local version counts as its release."""
    return SpecifierSet(specifier).contains(Version(version).base_version)


def find_release_row(torch: str) -> Release:
    """Find the row of the table of releases for this torch. A torch that is newer than the table gets the last row."""
    rows = data.releases().releases
    older = [name for name in rows if Version(name) <= Version(get_series(torch))]
    if not older:
        raise UsageError(f"torch {torch} is too old: hpctorch builds {next(iter(rows))} and later")
    return rows[older[-1]]


def is_known_release(torch: str) -> bool:
    """Tell whether the table of releases has a row for this torch's series."""
    return get_series(torch) in data.releases().releases


def find_torchvision_version(torch: str) -> str:
    """Find the version of torchvision that goes with this torch."""
    base = Version(torch).base_version
    paired = data.releases().torchvision_exceptions.get(base) or find_release_row(torch).torchvision
    if paired.count(".") == 2:
        return paired
    return f"{paired}.{Version(torch).micro}"


def list_version_limits(torch: str) -> list[Limit]:
    """List the limits that this torch sets on the versions of other packages."""
    return [row for row in data.releases().limits if meets_specifier(torch, row.torch)]


def find_newest_torch_for_cuda(cuda: str) -> str:
    """Find the newest torch, up to the default release, that this toolkit builds. Fall back on the oldest torch."""
    known = data.releases()
    candidates = [known.default]
    for name in reversed(list(known.releases)):
        if Version(name) < Version(get_series(known.default)):
            candidates.append(normalize_release(name))
    for torch in candidates:
        if Version(find_release_row(torch).oldest["cuda"]) <= Version(cuda):
            return torch
    return candidates[-1]


def make_limited_requirement(package: str, torch: str, *, only_faults: bool = False, editable: bool = False) -> str:
    """Make a requirement on a package, with the tightest limit that this torch sets."""
    for row in list_version_limits(torch):
        if row.package != package:
            continue
        if only_faults and row.level != "fault":
            continue
        if row.editable and not editable:
            continue
        return package + row.allowed
    return package


def add_local_version(version: str) -> str:
    """Add a local version, by which pip and uv can tell our wheel from the index's, unless there already is one."""
    if "+" in version:
        return version
    return version + LOCAL_VERSION


def get_requested_release(package: Package, usual_version: str = "") -> str:
    """Return the release that the profile names, without looking at any sources."""
    return (
        normalize_release(package.version) or normalize_release(package.ref) or usual_version or data.releases().default
    )


def get_extra_recipe(name: str) -> Extra:
    """Return hpctorch's recipe for an extra. An unknown extra has an empty recipe."""
    return data.extras().get(name, Extra())


def resolve_source(package: Package, usual_version: str) -> Source:
    """Decide where a package's sources come from.

    `usual_version` is what upstream's repository gives when the profile names no version.
    """
    upstream = data.releases().upstream.get(package.name) or get_extra_recipe(package.name).source
    location = package.source or upstream
    if not location or (not package.source and "@" in package.requirement):
        return Source("pip", package.requirement, "")
    if _TARBALL.search(location):
        return Source("tarball", location, "")
    if package.ref or is_url(location) or location.endswith(".git"):
        return Source("git", location, _choose_ref(package, usual_version))
    return Source("folder", location, "")


def _choose_ref(package: Package, usual_version: str) -> str:
    if package.ref:
        return package.ref
    version = normalize_release(package.version)
    is_custom_torch = package.name == "torch" and bool(package.source)
    if not version and not is_custom_torch:
        version = usual_version
    if version:
        return f"v{version}"
    return "HEAD"


def resolve_version(package: Package, source: Source, checkout: Checkout | None, usual_version: str) -> str:
    """Decide the version that a package's wheel will have. Without a checkout, go by the profile alone."""
    stated = normalize_release(package.version)
    if checkout is None:
        return stated or _guess_version_from_ref(source.ref, usual_version)
    if stated:
        if get_series(stated) != get_series(checkout.version):
            raise UsageError(
                f"{package.name}.version is {stated}, but these sources are {package.name} {checkout.version};"
                f" correct it, or let the sources decide with --set {package.name}.version=null"
            )
        return stated
    # A release's version.txt may lack the patch number, so a tag wins over that file.
    tagged = normalize_release(source.ref)
    if tagged and get_series(tagged) == get_series(checkout.version):
        return tagged
    base = Version(checkout.version).base_version
    if package.editable:
        return f"{base}+editable"  # With the commit in the version, each commit would configure again.
    if checkout.version == base or not checkout.commit:
        return base
    return f"{base}+git{checkout.commit[:7]}"


def _guess_version_from_ref(ref: str, usual_version: str) -> str:
    named = RELEASE_TAG.match(ref)
    if named:
        return normalize_release(named[1])
    return usual_version


def resolve_sources(site: Site, checkouts: Mapping[str, Checkout]) -> dict[str, tuple[Source, str]]:
    """Decide each package's source and version. Those of the later packages follow from torch's version."""
    resolved: dict[str, tuple[Source, str]] = {}
    if site.torch.prebuilt:
        resolved["torch"] = (Source("official", "", ""), get_requested_release(site.torch))
    for package in site.packages:
        if package is site.torch:
            usual_version = data.releases().default
            resolved[package.name] = _resolve_from_sources(package, checkouts, usual_version)
            continue
        _, torch_version = resolved["torch"]
        if package is site.backend:
            resolved[package.name] = (Source("backend", "", ""), torch_version)
        elif package in site.extras:
            version = _choose_version_of_extra(package, torch_version)
            resolved[package.name] = (resolve_source(package, version), version)
        else:
            resolved[package.name] = _resolve_from_sources(package, checkouts, find_torchvision_version(torch_version))
    return resolved


def _resolve_from_sources(
    package: Package, checkouts: Mapping[str, Checkout], usual_version: str
) -> tuple[Source, str]:
    source = resolve_source(package, usual_version)
    return source, resolve_version(package, source, checkouts.get(package.name), usual_version)


def _choose_version_of_extra(package: Package, torch: str) -> str:
    """Choose the version of an extra whose releases follow torch's. Return an empty text for any other extra."""
    known = get_extra_recipe(package.name)
    base = Version(torch).base_version
    if known.versions is None:
        return ""
    pinned = normalize_release(package.requirement.partition("==")[2].strip())
    if pinned:
        return pinned
    usual = min(base, known.last or base, key=Version)
    return known.versions.get(base, usual)
