"""--from-manifest: turns a manifest back into a profile, and confirms that all it names is still there."""

from __future__ import annotations

import copy
import json
import os
from collections.abc import Mapping, Sequence
from dataclasses import replace
from itertools import chain, repeat
from pathlib import Path
from typing import Any

from hpctorch.cluster.description import Host
from hpctorch.errors import BuildError, Diagnosed, UsageError
from hpctorch.plan.facts import Checkout
from hpctorch.plan.layout import Layout
from hpctorch.plan.planner import Plan
from hpctorch.plan.variables import is_on
from hpctorch.plan.versions import LOCAL_VERSION
from hpctorch.secrets import HIDDEN
from hpctorch.site import mpi_backend, schema
from hpctorch.site.expand import escape
from hpctorch.site.load import load_recorded_profile
from hpctorch.site.profile import Profile
from hpctorch.sources.git import Git
from hpctorch.system import files
from hpctorch.system.executor import Executor
from hpctorch.workspace import migrations
from hpctorch.workspace.manifest import MANIFEST, AppliedPatch, BuiltPackage, Manifest
from hpctorch.workspace.request import Pinned


def read(path: Path) -> Manifest:
    """Read a manifest. Raise UsageError unless a build can be repeated from it."""
    try:
        manifest = Manifest.read(path)
    except (BuildError, OSError):
        raise UsageError(f"{path} is not a manifest that this hpctorch can read") from None
    if not manifest.profile:
        raise UsageError(f"{path} does not record its profile; build the site {manifest.site} with the commits in it")
    return manifest


def make_profile(manifest: Manifest, path: Path, settings: Sequence[str], site: Profile | None = None) -> Profile:
    """Make the profile that repeats a build. `path` is the manifest or its folder, and `settings` are from --set.

    `site` says where and how to run the build, and has the values that the manifest hides.
    """
    folder = path.resolve()
    if not path.is_dir():
        folder = folder.parent
    tree = copy.deepcopy(dict(manifest.profile))
    if manifest.setup_folder and not tree.get("setup"):
        tree |= _read_withheld_keys(manifest, folder)
    _pin_to_manifest(tree, manifest, folder)
    tree = _drop_hidden_passwords(tree)
    setup_origin = f"{manifest.setup_folder or folder}/{MANIFEST}"
    if site:
        tree = _complete_from_site(tree, site)
        setup_origin = site.origins.get("setup", setup_origin)
    profile = load_recorded_profile(manifest.site, tree, folder / MANIFEST, settings)
    _refuse_hidden_secrets(profile)
    return replace(profile, origins={**profile.origins, "setup": setup_origin})


def _complete_from_site(tree: dict[str, Any], site: Profile) -> dict[str, Any]:
    """Take `paths`, `slurm` and the hidden values from a site's profile."""
    completed: dict[str, Any] = _fill_hidden(tree, site.tree)
    for section in ("paths", "slurm", "proxy"):
        completed.pop(section, None)
        if section in site.tree:
            completed[section] = site.tree[section]
    inputs = site.site(os.environ).setup_inputs
    if inputs and completed.get("setup"):
        completed["inputs"] = {name: escape(value) for name, value in inputs.items()}
    return completed


def _fill_hidden(recorded: Any, given: Any) -> Any:
    """Replace each text, or list of texts, that has a hidden part by the value under the same key in `given`."""
    if given is None or HIDDEN not in json.dumps(recorded):
        return recorded
    if isinstance(recorded, dict) and isinstance(given, dict):
        return {key: _fill_hidden(value, given.get(key)) for key, value in recorded.items()}
    if isinstance(recorded, list) and isinstance(recorded[0], dict):
        return [_fill_hidden(item, other) for item, other in zip(recorded, chain(given, repeat(None)))]
    return given


def _read_withheld_keys(manifest: Manifest, folder: Path) -> dict[str, Any]:
    """Read the keys that publishing took out of a manifest. To a user who cannot read them, `setup` is a secret."""
    withheld = Layout.around(folder).withheld(manifest.id)
    if not os.access(withheld, os.R_OK):
        return {"setup": [HIDDEN]}
    return files.read_record(withheld, dict[str, Any])


def _drop_hidden_passwords(tree: dict[str, Any]) -> dict[str, Any]:
    """Take the hidden credentials out of every URL, since git and conda have other ways to a password."""
    cleaned: dict[str, Any] = json.loads(json.dumps(tree).replace(f"://{HIDDEN}@", "://"))
    return cleaned


def _refuse_hidden_secrets(profile: Profile) -> None:
    hidden = [f"inputs.{name}" for name, value in profile.inputs.items() if HIDDEN in value]
    hidden += [key for key, text in schema.walk_strings(profile.tree) if HIDDEN in text]
    if hidden:
        raise UsageError(
            f"a manifest records no secret or private path, so give these keys again with --set: {', '.join(hidden)}"
        )


def pin_profile_to_build(profile: Profile, folder: Path) -> Profile:
    """Pin the profile that made the build in `folder` to the sources and packages that this build had."""
    manifest = Manifest.read(folder)
    tree = copy.deepcopy(profile.tree)
    _pin_to_manifest(tree, manifest, folder)
    tree["conda"] = {**manifest.profile["conda"], "channels": profile.site(os.environ).conda.channels}
    return replace(profile, tree=_drop_hidden_passwords(tree))


def _pin_to_manifest(tree: dict[str, Any], manifest: Manifest, folder: Path) -> None:
    """Write a build's versions, sources, patches and choices into a profile's tree."""
    if manifest.official:
        tree.setdefault("torch", {})["version"] = manifest.official.version.partition("+")[0]
        _pin_packages(tree, manifest, folder)
    else:
        # The backend is named, since the pinned commit would otherwise count as the user's own sources.
        tree.setdefault("mpi", {})["backend"] = manifest.mpi_backend or mpi_backend.UPSTREAM
        _pin_packages(tree, manifest, folder)
        _pin_choices(tree, manifest.packages["torch"].variables)


def _pin_packages(tree: dict[str, Any], manifest: Manifest, folder: Path) -> None:
    extras = iter(tree.get("extras", ()))  # the manifest has them in the same order
    for name, package in manifest.packages.items():
        if package.kind == "backend":
            continue
        if name == "torchvision" and not isinstance(tree.get(name), dict):
            tree[name] = {}
        keys = _pin_source(name, package, folder)
        if name in ("torch", "torchvision"):
            tree.setdefault(name, {}).update(keys)
        else:
            next(extras).update(keys)


def _pin_choices(tree: dict[str, Any], variables: Mapping[str, str]) -> None:
    """Pin the choices that the profile left to hpctorch. torch's build variables say what was chosen."""
    if not variables:
        return
    if "BLAS" in variables and "BLAS" not in tree["torch"].get("env", {}):
        tree["blas"] = variables["BLAS"]
    for gpu, library, switch in (("cuda", "cudnn", "USE_CUDNN"), ("rocm", "aotriton", "USE_FLASH_ATTENTION")):
        if gpu not in tree:
            continue
        tree[gpu]["triton"] = False  # conda.pip pins Triton, if the build had it
        if not is_on(variables.get(switch)):
            tree[gpu].setdefault(library, False)


def _pin_source(name: str, package: BuiltPackage, folder: Path) -> dict[str, object]:
    """Return the keys of a package's section that lead to the same sources again."""
    if package.kind == "pip":
        is_url = "@" in package.source
        if is_url:
            return {}
        return {"package": f"{name}=={package.version.removesuffix(LOCAL_VERSION)}"}
    keys: dict[str, object] = {
        "source": escape(package.source),
        "patches": [escape(str(find_patch(patch, folder))) for patch in package.patches],
    }
    if name in ("torch", "torchvision"):
        version = package.version.removesuffix(LOCAL_VERSION)
        if "+" not in version:
            keys["version"] = version
    if package.kind == "git" or (package.is_its_commit and _has_left_commit(package.source, package.commit)):
        keys["ref"] = package.commit
    return keys


def _has_left_commit(folder: str, commit: str) -> bool:
    """Tell whether a checkout is now at another commit, or has changes. Return False if there is no such folder."""
    git = Git(Executor())
    if not os.path.isdir(folder):
        return False
    return git.head(Path(folder)) != commit or any(git.changes(Path(folder)))


def find_patch(patch: AppliedPatch, folder: Path) -> Path:
    """Find a patch with the content that was applied, beside the manifest or else where the profile had it."""
    for path in (folder / patch.copy, Path(patch.path)):
        if path.is_file() and files.compute_sha256(path) == patch.sha256:
            return path
    raise BuildError(f"the patch {patch.path} is no longer there as it was, nor beside the manifest")


def collect_pins(manifest: Manifest) -> Pinned:
    """Collect what a repetition of this build must find again."""
    installed = migrations.drop_pthreads_openblas(manifest.environment)
    # The backend is that of the hpctorch which builds, so that a rebuild has its fixes.
    packages = {name: package for name, package in manifest.packages.items() if package.kind != "backend"}
    official_torch = ""
    if manifest.official:
        official_torch = manifest.official.wheels["torch"].sha256
    return Pinned(manifest.modules, manifest.compilers, installed, packages, official_torch)


def confirm_unchanged(wanted: Pinned, host: Host, plan: Plan, installed: Sequence[str]) -> None:
    """Stop the build unless its modules, packages, sources and compiler are those that the manifest names."""
    present = {*host.toolchain.modules, *installed}
    gone = [name for name in (*wanted.modules, *wanted.environment) if name not in present]
    for name, checkout in plan.facts.checkouts.items():
        built = wanted.packages.get(name)
        if built and not _has_same_sources(built, checkout):
            gone.append(f"{name}'s sources as they were, in {built.source or 'the index'}")
    official = plan.environment.official
    if wanted.official_torch and official and official.wheels["torch"].sha256 != wanted.official_torch:
        gone.append(f"the official torch wheel whose SHA-256 is {wanted.official_torch}")
    # A login node may differ from the node that compiled.
    if wanted.compilers and not host.submits and host.toolchain.identity != wanted.compilers["identity"]:
        gone.append(f"the compiler and flags that were behind {wanted.compilers['cxx']}")
    if gone:
        lines = ["the manifest names things that are no longer there:"]
        lines += [f"  {each}" for each in gone]
        lines.append("To build with what is here now, add --update")
        raise Diagnosed("\n".join(lines))


def _has_same_sources(built: BuiltPackage, checkout: Checkout) -> bool:
    if built.is_its_commit and checkout.is_its_commit:
        return checkout.commit == built.commit
    return checkout.identity == built.identity
