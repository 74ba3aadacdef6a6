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
from hpctorch.site.mpi_backend import RELEASE_TAG, in_full
from hpctorch.site.schema import is_url

MARK = "+mpi"
_TARBALL = re.compile(r"\.(tar(\.(gz|bz2|xz))?|tgz|tbz2?|txz)(\?.*)?$")


@dataclass(frozen=True)
class Source:
    kind: str  # git, folder, tarball, pip, official or backend
    location: str
    ref: str


def series(version: str) -> str:
    """Return the first two numbers of a version, such as 2.6 for 2.6.1."""
    return ".".join(map(str, Version(version).release[:2]))


def within(version: str, specifier: str) -> bool:
    """Tell whether a version meets a specifier. A pre-release or a local version counts as its release."""
    return SpecifierSet(specifier).contains(Version(version).base_version)


def release(torch: str) -> Release:
    """Find the row of the table of releases for this torch. A torch that is newer than the table gets the last row."""
    rows = data.releases().releases
    older = [name for name in rows if Version(name) <= Version(series(torch))]
    if not older:
        raise UsageError(f"torch {torch} is too old: hpctorch builds {next(iter(rows))} and later")
    return rows[older[-1]]


def is_known(torch: str) -> bool:
    """Tell whether the table of releases has a row for this torch's series."""
    return series(torch) in data.releases().releases


def torchvision_for(torch: str) -> str:
    """Find the version of torchvision that goes with this torch."""
    base = Version(torch).base_version
    paired = data.releases().torchvision_exceptions.get(base) or release(torch).torchvision
    if paired.count(".") == 2:
        return paired
    return f"{paired}.{Version(torch).micro}"


def limits(torch: str) -> list[Limit]:
    """List the limits that this torch sets on the versions of other packages."""
    return [row for row in data.releases().limits if within(torch, row.torch)]


def newest_for_cuda(cuda: str) -> str:
    """Find the newest torch, up to the default release, that this toolkit builds. Fall back on the oldest torch."""
    known = data.releases()
    candidates = [known.default]
    for name in reversed(list(known.releases)):
        if Version(name) < Version(series(known.default)):
            candidates.append(in_full(name))
    for torch in candidates:
        if Version(release(torch).oldest["cuda"]) <= Version(cuda):
            return torch
    return candidates[-1]


def limited(package: str, torch: str, *, only_faults: bool = False, editable: bool = False) -> str:
    """Make a requirement on a package, with the tightest limit that this torch sets."""
    for row in limits(torch):
        if row.package != package:
            continue
        if only_faults and row.level != "fault":
            continue
        if row.editable and not editable:
            continue
        return package + row.allowed
    return package


def marked(version: str) -> str:
    """Add a local version, by which pip and uv can tell our wheel from the index's, unless there already is one."""
    if "+" in version:
        return version
    return version + MARK


def requested(package: Package, usual_version: str = "") -> str:
    """Return the release that the profile names, without looking at any sources."""
    return in_full(package.version) or in_full(package.ref) or usual_version or data.releases().default


def known_extra(name: str) -> Extra:
    """Return hpctorch's recipe for an extra. An unknown extra has an empty recipe."""
    return data.extras().get(name, Extra())


def source_of(package: Package, usual_version: str) -> Source:
    """Decide where a package's sources come from.

    `usual_version` is what upstream's repository gives when the profile names no version.
    """
    upstream = data.releases().upstream.get(package.name) or known_extra(package.name).source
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
    version = in_full(package.version)
    is_custom_torch = package.name == "torch" and bool(package.source)
    if not version and not is_custom_torch:
        version = usual_version
    if version:
        return f"v{version}"
    return "HEAD"


def version_of(package: Package, source: Source, checkout: Checkout | None, usual_version: str) -> str:
    """Decide the version that a package's wheel will have. Without a checkout, go by the profile alone."""
    stated = in_full(package.version)
    if checkout is None:
        return stated or _guess_version_from_ref(source.ref, usual_version)
    if stated:
        if series(stated) != series(checkout.version):
            raise UsageError(
                f"{package.name}.version is {stated}, but these sources are {package.name} {checkout.version};"
                f" correct it, or let the sources decide with --set {package.name}.version=null"
            )
        return stated
    # A release's version.txt may lack the patch number, so a tag wins over that file.
    tagged = in_full(source.ref)
    if tagged and series(tagged) == series(checkout.version):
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
        return in_full(named[1])
    return usual_version


def sources_of(site: Site, checkouts: Mapping[str, Checkout]) -> dict[str, tuple[Source, str]]:
    """Decide each package's source and version. Those of the later packages follow from torch's version."""
    resolved: dict[str, tuple[Source, str]] = {}
    if site.torch.prebuilt:
        resolved["torch"] = (Source("official", "", ""), requested(site.torch))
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
            resolved[package.name] = (source_of(package, version), version)
        else:
            resolved[package.name] = _resolve_from_sources(package, checkouts, torchvision_for(torch_version))
    return resolved


def _resolve_from_sources(
    package: Package, checkouts: Mapping[str, Checkout], usual_version: str
) -> tuple[Source, str]:
    source = source_of(package, usual_version)
    return source, version_of(package, source, checkouts.get(package.name), usual_version)


def _choose_version_of_extra(package: Package, torch: str) -> str:
    """Choose the version of an extra whose releases follow torch's. Return an empty text for any other extra."""
    known = known_extra(package.name)
    base = Version(torch).base_version
    if known.versions is None:
        return ""
    pinned = in_full(package.requirement.partition("==")[2].strip())
    if pinned:
        return pinned
    usual = min(base, known.last or base, key=Version)
    return known.versions.get(base, usual)
