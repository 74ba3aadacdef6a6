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
from hpctorch.plan.variables import is_on
from hpctorch.secrets import HIDDEN, redact
from hpctorch.site.mpi_backend import PACKAGE as BACKEND_PACKAGE
from hpctorch.system import files

MANIFEST = "manifest.json"
# A build's folder has this file until it is first verified. A missing manifest proves nothing, as a purge can take it.
UNFINISHED = "unfinished"
_ON_A_GPU = ("gpu", "gpu-mpi", "gpu-stream", "nccl")


def now() -> str:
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
        """From the file, or from the build's folder."""
        path = path / MANIFEST if path.is_dir() else path
        try:
            manifest = files.read_record(path, cls)
            expectations = manifest.expectations if manifest.expectations.version else _implied_expectations(manifest)
        except (BuildError, KeyError):
            raise BuildError(f"{path} is not a manifest that this hpctorch can read") from None
        # An earlier release could mistake part of the prefix for a secret.
        prefix = str(path.resolve().with_name("env")) if HIDDEN in manifest.prefix else manifest.prefix
        verify = [_mark_missing_gpu(finding) for finding in manifest.verify]
        return _rename_prebuilt_backend(replace(manifest, expectations=expectations, prefix=prefix, verify=verify))

    def write(self, folder: Path) -> None:
        """It stays private until the build is published, since a profile may hold secrets that no pattern knows."""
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
        """Whether it is a GPU build that has never run on a GPU."""
        has_run = any(finding.name in _ON_A_GPU and finding.level == OK for finding in self.verify)
        return not has_run and any(finding.awaits_gpu for finding in self.verify)

    def after_passing(self, findings: Sequence[Finding]) -> Manifest:
        """A node without a GPU does not undo what one with a GPU has shown."""
        earlier = {finding.name: finding for finding in self.verify}
        merged = [earlier.get(each.name, each) if each.awaits_gpu else each for each in findings]
        return replace(self, verify=merged, verified=now(), failure="")

    def after_failing(self, fault: Finding) -> Manifest:
        where = f"on {socket.gethostname()} at {now()}"
        return replace(self, failure=redact(f"it failed verify {where}: {fault.name}: {fault.summary}"))


def _mark_missing_gpu(finding: Finding) -> Finding:
    """Migrate a finding that says only in its first words that it waits for a GPU."""
    if finding.summary.startswith("no GPU in sight"):
        return replace(finding, awaits_gpu=True)
    return finding


def _rename_prebuilt_backend(manifest: Manifest) -> Manifest:
    """Migrate the manifest of a prebuilt torch that lists its MPI backend under the name torch."""
    if not manifest.official or "torch" not in manifest.packages:
        return manifest
    packages = dict(manifest.packages)
    backend = replace(packages.pop("torch"), kind="backend")
    torch = {key: value for key, value in manifest.profile.get("torch", {}).items() if key != "mpi_source"}
    profile = {**manifest.profile, "torch": torch}
    return replace(manifest, packages={BACKEND_PACKAGE: backend, **packages}, profile=profile)


def _implied_expectations(manifest: Manifest) -> Expectations:
    torch, mpi = manifest.packages["torch"], manifest.profile.get("mpi", {})
    return Expectations(
        version=torch.version,
        torchvision="torchvision" in manifest.packages,
        gpu=next((kind for kind in ("cuda", "rocm") if is_on(torch.variables.get(f"USE_{kind.upper()}"))), ""),
        nccl=is_on(torch.variables.get("USE_NCCL")),
        gpu_aware=mpi.get("gpu_aware", False),
        launcher=mpi.get("launcher", "mpirun"),
    )
