"""Chooses a build's MPI backend: hpctorch's own, or the one in PyTorch's sources."""

from __future__ import annotations

import re
from pathlib import Path

from packaging.specifiers import SpecifierSet

from hpctorch import data
from hpctorch.site.model import Package

OURS = "hpctorch"
UPSTREAM = "upstream"
# The name of our backend's package, in a build and for pip.
PACKAGE = "hpctorch-mpi"
UPSTREAM_FILE = "torch/csrc/distributed/c10d/ProcessGroupMPI.cpp"
RELEASE_TAG = re.compile(r"v?(\d+\.\d+(?:\.\d+)?)")


def normalize_release(version: str) -> str:
    """Write a release such as 2.6 or v2.6.0 as 2.6.0. Return an empty text for anything that is not a release."""
    found = RELEASE_TAG.fullmatch(version)
    if not found:
        return ""
    release = found[1]
    if release.count(".") == 1:
        release += ".0"
    return release


def find_own_sources(package: Package) -> str | None:
    """Find the key by which a profile asks for other sources than a release of upstream."""
    if package.source not in ("", data.releases().upstream[package.name]):
        return f"{package.name}.source"
    if package.ref and not normalize_release(package.ref):
        return f"{package.name}.ref"
    return None


def find_reason_for_upstream(torch: Package) -> str | None:
    """Say why a source build keeps upstream's backend by default. That may be the very code that the user wants."""
    if torch.editable:
        return "the build is editable"
    key = find_own_sources(torch)
    if key:
        return f"{key} names your own sources"
    for patch in map(Path, torch.patches):
        if patch.is_file() and Path(UPSTREAM_FILE).stem.encode() in patch.read_bytes():
            return f"{patch.name} changes that backend"
    release = normalize_release(torch.version) or normalize_release(torch.ref) or data.releases().default
    if release not in SpecifierSet(data.backend().torch):
        return f"hpctorch's own needs torch{data.backend().torch}"
    return None


def choose_backend(torch: Package, asked: str) -> str:
    """Choose the backend, given the profile's `mpi.backend`, which may be empty."""
    if torch.prebuilt:
        return OURS
    if asked:
        return asked
    if find_reason_for_upstream(torch):
        return UPSTREAM
    return OURS
