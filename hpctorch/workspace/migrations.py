"""Everything that opens what earlier releases stored is here.

A record that only lacks a field needs no migration, since the field has a default where the record is defined.
"""

from __future__ import annotations

import os
import re
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING

from hpctorch import data
from hpctorch.diagnose.verification import Expectations
from hpctorch.envs import prefixes
from hpctorch.finding import Finding
from hpctorch.plan.layout import Layout
from hpctorch.plan.variables import is_on
from hpctorch.secrets import HIDDEN
from hpctorch.site.mpi_backend import PACKAGE as BACKEND_PACKAGE
from hpctorch.system.files import read_text_or_empty

if TYPE_CHECKING:
    from hpctorch.workspace.inventory import Inventory
    from hpctorch.workspace.manifest import Manifest
    from hpctorch.workspace.state import State


# Manifests


def migrate_manifest(manifest: Manifest, path: Path) -> Manifest:
    """Bring the manifest that was read from `path` into the present form.

    Raise KeyError if the manifest has neither expectations nor a torch to infer them from.
    """
    manifest = _infer_expectations(manifest)
    manifest = _restore_hidden_prefix(manifest, path)
    manifest = replace(manifest, verify=[_mark_missing_gpu(finding) for finding in manifest.verify])
    return _rename_prebuilt_backend(manifest)


def _infer_expectations(manifest: Manifest) -> Manifest:
    """Migrate a manifest that does not say what verify should expect, by going by its packages and profile."""
    if manifest.expectations.version:
        return manifest
    torch = manifest.packages["torch"]
    mpi = manifest.profile.get("mpi", {})
    gpu = ""
    if is_on(torch.variables.get("USE_CUDA")):
        gpu = "cuda"
    elif is_on(torch.variables.get("USE_ROCM")):
        gpu = "rocm"
    expectations = Expectations(
        version=torch.version,
        torchvision="torchvision" in manifest.packages,
        gpu=gpu,
        nccl=is_on(torch.variables.get("USE_NCCL")),
        gpu_aware=mpi.get("gpu_aware", False),
        launcher=mpi.get("launcher", "mpirun"),
    )
    return replace(manifest, expectations=expectations)


def _restore_hidden_prefix(manifest: Manifest, path: Path) -> Manifest:
    """Migrate a manifest in which part of the prefix was mistaken for a secret and hidden."""
    if HIDDEN not in manifest.prefix:
        return manifest
    return replace(manifest, prefix=str(path.resolve().with_name("env")))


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


def drop_pthreads_openblas(installed: Sequence[str]) -> Sequence[str]:
    """Remove the pthreads variant of OpenBLAS, which no build gets any more, from a manifest's list of packages."""
    openblas = data.packages().openblas
    if not any(name.startswith(openblas.packages) and openblas.wrong_build in name for name in installed):
        return installed
    replaced = (*openblas.packages, *openblas.replaced_with_it)
    return [name for name in installed if name.rsplit("-", 2)[0] not in replaced]


# Builds


def predates_seals(manifest: Manifest) -> bool:
    """Tell whether a build is of generation 1, which has no seal and no script but activate.sh."""
    return manifest.generation == 1


def describe_damage_without_seal(manifest: Manifest) -> str:
    """Check that a build of generation 1 still has the torch that was built. Return an empty string if it has."""
    for dist_info in prefixes.list_distributions(Path(manifest.prefix)):
        # pip notes which file it installed, unless the file came from an index.
        origin = read_text_or_empty(dist_info / "direct_url.json")
        if f"torch-{manifest.packages['torch'].fingerprint}/" in origin:
            return ""
    return "its torch has been removed or replaced"


def has_complete_seal(manifest: Manifest) -> bool:
    """Tell whether a build's seal must list every protected package.

    Only the releases that record `environment_request` write such a seal.
    """
    return bool(manifest.environment_request)


# Workspaces


def infer_workspace_root(state: State, layout: Layout) -> str:
    """Find where a workspace was last built in, if its state does not say. Return an empty string if nothing tells."""
    step = state.steps.get("environment")
    if not step or not layout.environment.is_dir():
        return ""
    prefix: str = step.result["facts"]["prefix"]
    if not prefix.endswith("/env"):
        return ""  # the environment is the user's, and lies outside the workspace
    return os.path.dirname(prefix)


def add_missing_checksums(inventory: Inventory, identity: str) -> None:
    """Migrate a source tree that was fetched without checksums.

    The sources called `identity` have just been laid out again in `inventory.original`. If the tree was fetched from
    the same sources, the checksums are taken from there.
    """
    listing = inventory.listing
    if listing.checksums or listing.identity != identity:
        return
    listing.checksums = inventory.stamp_originals()
    listing.is_building = True  # such a tree has no list of products either


# Venvs


def find_build_in_activate_script(venv: Path) -> Path | None:
    """Migrate a venv that names its build only in its activate script."""
    found = re.search(r"(/\S+/builds/[^/\s]+)/activate\.sh", read_text_or_empty(venv / "bin/activate"))
    if found is None:
        return None
    return Path(found[1])
