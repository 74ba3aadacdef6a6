"""manifest.json: what a build was made from, and what it has passed."""

from __future__ import annotations

import socket
import time
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from hpctorch.diagnose.verification import Expectations
from hpctorch.errors import BuildError
from hpctorch.finding import OK, Finding
from hpctorch.plan.facts import Official
from hpctorch.secrets import redact
from hpctorch.system import files
from hpctorch.workspace import migrations

MANIFEST = "manifest.json"
# A build's folder has this file until it is first verified. A missing manifest proves nothing, as a purge can take it.
UNFINISHED = "unfinished"
_GPU_CHECKS = ("gpu", "gpu-mpi", "gpu-stream", "nccl")


def now() -> str:
    """Return the present time in UTC, as a manifest writes it."""
    return time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime())


@dataclass(frozen=True)
class AppliedPatch:
    path: str
    copy: str  # beside the manifest
    sha256: str


@dataclass(frozen=True)
class BuiltPackage:
    version: str
    source: str
    ref: str
    commit: str
    wheel: str
    fingerprint: str
    # Earlier releases did not record all of the following.
    sha256: str = ""
    kind: str = ""
    is_its_commit: bool = False
    identity: str = ""
    patches: Sequence[AppliedPatch] = ()
    variables: Mapping[str, str] = field(default_factory=dict)
    cures: Sequence[str] = ()  # see data/cures.yaml
    remark: str = ""
    lacks: Sequence[str] = ()  # what the official wheel has and this one does not
    # The version of each package that was downloaded for an extra: to compile it, and to run it.
    to_build: Mapping[str, str] = field(default_factory=dict)
    to_run: Mapping[str, str] = field(default_factory=dict)


@dataclass(frozen=True)
class Manifest:
    id: str
    site: str
    hpctorch: str
    verified: str
    prefix: str
    modules: Sequence[str]
    environment: Sequence[str]
    packages: Mapping[str, BuiltPackage]
    verify: Sequence[Finding]
    # Earlier releases did not record all of the following.
    expectations: Expectations = field(default_factory=lambda: Expectations(version=""))
    generation: int = 1  # see data/recalls.yaml
    compilers: Mapping[str, str] = field(default_factory=dict)
    setup_folder: str = ""
    profile: Mapping[str, Any] = field(default_factory=dict)
    failure: str = ""  # of a later verify
    official: Official | None = None  # of a prebuilt torch, which is not among the packages
    mpi_backend: str = ""  # hpctorch or upstream; a build that does not say has upstream's, without its cures
    lacks: str = ""  # what the official wheel has and this build does not, with the keys that add it
    environment_request: str = ""  # the fingerprint of the step that made its environment
    copy_of: str = ""  # the build in paths.scratch that a job has verified

    @classmethod
    def read(cls, path: Path) -> Manifest:
        """Read a manifest of any release, from its file or from the build's folder."""
        if path.is_dir():
            path = path / MANIFEST
        try:
            return migrations.migrate_manifest(files.read_record(path, cls), path)
        except (BuildError, KeyError):
            raise BuildError(f"{path} is not a manifest that this hpctorch can read") from None

    def write(self, folder: Path) -> None:
        """Write the manifest into a build's folder.

        The file stays private until the build is published, since a profile may hold secrets that no pattern knows.
        """
        files.write_record(folder / MANIFEST, self, files.PRIVATE, keep_mode=True)

    @property
    def wheels(self) -> list[str]:
        return [package.wheel for package in self.packages.values()]

    @property
    def protected(self) -> dict[str, str]:
        """Return the version of each package that pip must not replace."""
        versions: dict[str, str] = {}
        for wheel in self.wheels:
            name, version = wheel.split("-")[:2]
            versions[canonicalize_name(name)] = version
        for name in ("torch", "torchvision"):
            if self.official and name in self.official.wheels:
                versions[name] = self.official.wheels[name].version
        return versions

    @property
    def awaits_gpu(self) -> bool:
        """Tell whether this is a GPU build that has never run on a GPU."""
        has_run = any(finding.name in _GPU_CHECKS and finding.level == OK for finding in self.verify)
        return not has_run and any(finding.awaits_gpu for finding in self.verify)

    def after_passing(self, findings: Sequence[Finding]) -> Manifest:
        """Return a copy that is verified now. A check that could not run without a GPU keeps its earlier finding."""
        earlier = {finding.name: finding for finding in self.verify}
        merged = []
        for finding in findings:
            if finding.awaits_gpu and finding.name in earlier:
                # A node without a GPU does not undo what a node with a GPU has shown.
                merged.append(earlier[finding.name])
            else:
                merged.append(finding)
        return replace(self, verify=merged, verified=now(), failure="")

    def after_failing(self, fault: Finding) -> Manifest:
        """Return the manifest with a note of where, when and why verify has failed."""
        where = f"on {socket.gethostname()} at {now()}"
        return replace(self, failure=redact(f"it failed verify {where}: {fault.name}: {fault.summary}"))
