"""The manifest of a record: as much of a build's manifest as a repetition needs, without anything private."""

from __future__ import annotations

import os
import re
from collections.abc import Collection
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hpctorch import privacy
from hpctorch.diagnose.verification import Expectations
from hpctorch.plan.layout import Layout
from hpctorch.secrets import HIDDEN
from hpctorch.site.schema import walk_strings
from hpctorch.workspace import describe
from hpctorch.workspace.manifest import BuiltPackage, Manifest

# These say where and for whom a build ran, not what it is.
_PERSONAL_SLURM_OPTIONS = ("mail-user", "mail-type", "comment", "reservation", "output", "error", "chdir")
_CHOICES = ("BLAS", "TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH")


def make_portable(manifest: Manifest) -> dict[str, Any]:
    """Return the content of a record's manifest.json. Each text with a private path or a token is hidden."""
    official = manifest.official
    if official:
        wheels = {name: replace(wheel, url="") for name, wheel in official.wheels.items()}
        official = replace(official, wheels=wheels)
    portable = replace(
        manifest,
        prefix="",
        verify=(),
        failure="",
        setup_folder="",
        copy_of="",
        expectations=Expectations(version=manifest.expectations.version),
        official=official,
        packages={name: _trim_package(package) for name, package in manifest.packages.items()},
        profile=_trim_profile(manifest),
    )
    workspace = Layout.around(Path(manifest.prefix).parent).root
    private_folders = [workspace] if Path(manifest.prefix).parent.name == manifest.id else []
    content: dict[str, Any] = _hide_private_texts(asdict(portable), private_folders)
    return content


def _trim_package(package: BuiltPackage) -> BuiltPackage:
    """Keep the switches among a package's build variables, and name each patch by its copy."""
    variables = {}
    for name, value in package.variables.items():
        # Any other value may come from `setup`, and be a secret.
        if name in _CHOICES or value.upper() in ("0", "1", "ON", "OFF"):
            variables[name] = value
    patches = [replace(patch, path=os.path.basename(patch.path)) for patch in package.patches]
    return replace(package, variables=variables, patches=patches)


def _trim_profile(manifest: Manifest) -> dict[str, Any]:
    profile = describe.hide_index(dict(manifest.profile))
    for key in ("paths", "inputs", "description"):
        profile.pop(key, None)
    # Shell code can hold a secret in any shape.
    if manifest.setup_folder or profile.get("setup"):
        profile["setup"] = [HIDDEN]
    if isinstance(profile.get("slurm"), dict):
        options = profile["slurm"].items()
        profile["slurm"] = {name: value for name, value in options if name not in _PERSONAL_SLURM_OPTIONS}
    # The packages have the patches, with their copies.
    for name in ("torch", "torchvision"):
        if isinstance(profile.get(name), dict):
            profile[name] = _drop_patches(profile[name])
    if "extras" in profile:
        profile["extras"] = [_drop_patches(extra) for extra in profile["extras"]]
    return profile


def _drop_patches(section: dict[str, Any]) -> dict[str, Any]:
    return {key: value for key, value in section.items() if key != "patches"}


def _hide_private_texts(content: Any, private_folders: Collection[Path]) -> Any:
    if isinstance(content, dict):
        return {key: _hide_private_texts(value, private_folders) for key, value in content.items()}
    if isinstance(content, (list, tuple)):
        return [_hide_private_texts(item, private_folders) for item in content]
    if isinstance(content, str) and privacy.mentions_private_path(content, private_folders):
        return HIDDEN
    if isinstance(content, str) and privacy.mentions_token(content):
        return HIDDEN
    return content


def list_limits(portable: dict[str, Any]) -> list[str]:
    """Say what a record's manifest cannot repeat by itself."""
    notes = []
    hidden = []
    for key, text in walk_strings(portable["profile"]):
        # git and conda have other ways to a password.
        if HIDDEN in text.replace(f"://{HIDDEN}@", "://"):
            hidden.append(re.sub(r"\.\d+$", "", key))
    if hidden:
        notes.append(
            f"These keys of the profile have a secret or a private path, and must come from --site or --set: "
            f"{', '.join(dict.fromkeys(hidden))}."
        )
    for name, package in portable["packages"].items():
        if package["kind"] == "folder" and not package["is_its_commit"]:
            notes.append(f"{name} was built from a local folder with changes that were not committed.")
        if package["source"] == HIDDEN:
            notes.append(
                f"{name} was built from a private path or URL, so its `source` must come from --site or --set."
            )
    return notes


def is_same_build(manifest: Manifest, recorded: Manifest) -> bool:
    """Tell whether a build has the record's sources, switches, packages, modules, compiler and job variables."""
    return _identify(make_portable(manifest)) == _identify(asdict(recorded))


def _identify(portable: dict[str, Any]) -> list[object]:
    packages = {}
    for name, package in portable["packages"].items():
        # The backend is that of the hpctorch which builds, so that a rebuild has its fixes.
        if package["kind"] != "backend":
            sources = package["commit"] if package["is_its_commit"] else package["identity"]
            patches = [patch["sha256"] for patch in package["patches"]]
            packages[name] = [package["version"], sources, patches, package["variables"]]
    official = portable["official"] or {"wheels": {}}
    wheels = {name: wheel["sha256"] for name, wheel in official["wheels"].items() if name in ("torch", "torchvision")}
    profile = portable["profile"]
    return [
        packages,
        wheels,
        sorted(portable["environment"]),
        list(portable["modules"]),
        portable["compilers"].get("identity"),
        portable["mpi_backend"],
        [(key, text) for key, text in sorted(walk_strings(profile)) if re.search(r"^run_env\.|\.env\.", key)],
        profile.get("mpi", {}).get("gpu_aware"),
    ]
