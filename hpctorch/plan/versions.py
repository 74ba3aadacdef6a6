"""Which versions go together."""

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
    return ".".join(map(str, Version(version).release[:2]))


def within(version: str, specifier: str) -> bool:
    return SpecifierSet(specifier).contains(Version(version).base_version)


def release(torch: str) -> Release:
    """The row for this torch. One that is newer than the table gets the last row."""
    rows = data.releases().releases
    older = [name for name in rows if Version(name) <= Version(series(torch))]
    if not older:
        raise UsageError(f"torch {torch} is too old: hpctorch builds {next(iter(rows))} and later")
    return rows[older[-1]]


def is_known(torch: str) -> bool:
    return series(torch) in data.releases().releases


def torchvision_for(torch: str) -> str:
    base = Version(torch).base_version
    paired = data.releases().torchvision_exceptions.get(base) or release(torch).torchvision
    return paired if paired.count(".") == 2 else f"{paired}.{Version(torch).micro}"


def limits(torch: str) -> list[Limit]:
    return [row for row in data.releases().limits if within(torch, row.torch)]


def newest_for_cuda(cuda: str) -> str:
    """The default release, or the newest before it that this toolkit builds."""
    known = data.releases()
    earlier = [name for name in known.releases if Version(name) < Version(series(known.default))]
    candidates = [known.default, *map(in_full, reversed(earlier))]
    suited = (torch for torch in candidates if Version(release(torch).oldest["cuda"]) <= Version(cuda))
    return next(suited, candidates[-1])


def limited(package: str, torch: str, *, only_faults: bool = False, editable: bool = False) -> str:
    """A requirement on the package, with the tightest limit that this torch sets."""
    rows = (row for row in limits(torch) if row.package == package and (row.level == "fault" or not only_faults))
    return package + next((row.allowed for row in rows if editable or not row.editable), "")


def marked(version: str) -> str:
    """With a local version, by which pip and uv can tell our wheel from the index's."""
    return version if "+" in version else version + MARK


def requested(package: Package, usual_version: str = "") -> str:
    """The release that the profile names, without looking at any sources."""
    return in_full(package.version) or in_full(package.ref) or usual_version or data.releases().default


def known_extra(name: str) -> Extra:
    return data.extras().get(name, Extra())


def source_of(package: Package, usual_version: str) -> Source:
    """`usual_version` is what upstream's repository gives when the profile names no version."""
    upstream = data.releases().upstream.get(package.name) or known_extra(package.name).source
    location = package.source or upstream
    if not location or (not package.source and "@" in package.requirement):
        return Source("pip", package.requirement, "")
    if _TARBALL.search(location):
        return Source("tarball", location, "")
    if not (package.ref or is_url(location) or location.endswith(".git")):
        return Source("folder", location, "")
    version = in_full(package.version)
    if not version and (not package.source or package.name != "torch"):
        version = usual_version
    return Source("git", location, package.ref or (f"v{version}" if version else "HEAD"))


def version_of(package: Package, source: Source, checkout: Checkout | None, usual_version: str) -> str:
    """What the wheel will call itself. A release's version.txt may lack the patch number, so a tag wins over it."""
    stated = in_full(package.version)
    if checkout is None:
        named = RELEASE_TAG.match(source.ref)
        return stated or (in_full(named[1]) if named else usual_version)
    if stated and series(stated) != series(checkout.version):
        raise UsageError(
            f"{package.name}.version is {stated}, but these sources are {package.name} {checkout.version};"
            f" correct it, or let the sources decide with --set {package.name}.version=null"
        )
    tagged = in_full(source.ref)
    if stated or (tagged and series(tagged) == series(checkout.version)):
        return stated or tagged
    base = Version(checkout.version).base_version
    if package.editable:
        return f"{base}+editable"  # with the commit in it, each commit would configure again
    is_release = checkout.version == base or not checkout.commit
    return base if is_release else f"{base}+git{checkout.commit[:7]}"


def sources_of(site: Site, checkouts: Mapping[str, Checkout]) -> dict[str, tuple[Source, str]]:
    """Each package's source and version. torchvision's follow from torch's."""
    resolved: dict[str, tuple[Source, str]] = {}
    if site.torch.prebuilt:
        resolved["torch"] = Source("official", "", ""), requested(site.torch)
    for package in site.packages:
        if package is site.backend:
            resolved[package.name] = Source("backend", "", ""), resolved["torch"][1]
        elif package in site.extras:
            version = _version_of_extra(package, resolved["torch"][1])
            resolved[package.name] = source_of(package, version), version
        else:
            usual = torchvision_for(resolved["torch"][1]) if resolved else data.releases().default
            source = source_of(package, usual)
            resolved[package.name] = source, version_of(package, source, checkouts.get(package.name), usual)
    return resolved


def _version_of_extra(package: Package, torch: str) -> str:
    """Empty unless it follows torch's."""
    known, base = known_extra(package.name), Version(torch).base_version
    if known.versions is None:
        return ""
    usual = min(base, known.last or base, key=Version)
    return in_full(package.requirement.partition("==")[2].strip()) or known.versions.get(base, usual)
