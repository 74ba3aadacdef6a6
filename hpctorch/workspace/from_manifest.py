"""--from-manifest: turns a manifest back into a profile, and confirms that all it names is still there."""

import copy
import json
import os
from collections.abc import Iterator, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpctorch import data
from hpctorch.cluster.description import Host
from hpctorch.errors import BuildError, Diagnosed, UsageError
from hpctorch.plan.layout import Layout
from hpctorch.plan.planner import Plan
from hpctorch.plan.variables import is_on
from hpctorch.plan.versions import MARK
from hpctorch.secrets import HIDDEN
from hpctorch.site import mpi_backend, schema
from hpctorch.site.expand import escape
from hpctorch.site.load import load_tree
from hpctorch.site.profile import Profile
from hpctorch.sources.git import Git
from hpctorch.system import files
from hpctorch.system.executor import Executor
from hpctorch.workspace.manifest import MANIFEST, BuiltPackage, Manifest
from hpctorch.workspace.request import Pinned


def read(path: Path) -> Manifest:
    try:
        manifest = Manifest.read(path)
    except (BuildError, OSError):
        raise UsageError(f"{path} is not a manifest that this hpctorch can read") from None
    if not manifest.profile:
        raise UsageError(f"{path} does not record its profile; build the site {manifest.site} with the commits in it")
    return manifest


def profile_of(manifest: Manifest, path: Path, settings: Sequence[str]) -> Profile:
    folder = path.resolve() if path.is_dir() else path.resolve().parent
    tree = copy.deepcopy(dict(manifest.profile))
    if manifest.setup_folder and not tree.get("setup"):
        withheld = Layout.around(folder).withheld(manifest.id)
        tree |= files.read_record(withheld, dict[str, Any]) if os.access(withheld, os.R_OK) else {"setup": [HIDDEN]}
    _pin(tree, manifest, folder)
    # git and conda have their own ways to a password.
    tree = json.loads(json.dumps(tree).replace(f"://{HIDDEN}@", "://"))
    profile = load_tree(manifest.site, tree, folder / MANIFEST, settings)
    secret_inputs = [f"inputs.{name}" for name, value in profile.inputs.items() if HIDDEN in value]
    if hidden := [*secret_inputs, *(key for key, text in schema.strings(profile.tree) if HIDDEN in text)]:
        raise UsageError(
            f"a manifest does not record secrets, so give these keys again with --set: {', '.join(hidden)}"
        )
    return replace(profile, origins={**profile.origins, "setup": f"{manifest.setup_folder}/{MANIFEST}"})


def copy_of(profile: Profile, folder: Path) -> Profile:
    """The profile that made this build, with its sources and packages as they were then."""
    manifest, tree = Manifest.read(folder), copy.deepcopy(profile.tree)
    _pin(tree, manifest, folder)
    tree["conda"] = {**manifest.profile["conda"], "channels": profile.site(os.environ).conda.channels}
    return replace(profile, tree=json.loads(json.dumps(tree).replace(f"://{HIDDEN}@", "://")))


def _pin(tree: dict[str, Any], manifest: Manifest, folder: Path) -> None:
    extras = iter(tree.get("extras", ()))
    if manifest.official:
        tree.setdefault("torch", {})["version"] = manifest.official.version.partition("+")[0]
    else:
        # The pinned commit would otherwise count as the user's own sources.
        tree.setdefault("mpi", {})["backend"] = manifest.mpi_backend or mpi_backend.UPSTREAM
    for name, package in manifest.packages.items():
        if package.kind == "backend":
            continue
        if name == "torchvision" and not isinstance(tree.get(name), dict):
            tree[name] = {}
        section = tree.setdefault(name, {}) if name in ("torch", "torchvision") else next(extras)
        section.update(_pinned_source(name, package, folder))
    # Where the profile left a choice to hpctorch, the build variables say what was chosen.
    variables = {} if manifest.official else manifest.packages["torch"].variables
    if "BLAS" in variables and "BLAS" not in tree["torch"].get("env", {}):
        tree["blas"] = variables["BLAS"]
    for kind, key, switch in (("cuda", "cudnn", "USE_CUDNN"), ("rocm", "aotriton", "USE_FLASH_ATTENTION")):
        if kind in tree and variables:
            tree[kind]["triton"] = False  # conda.pip pins it, if the build had it
            if not is_on(variables.get(switch)):
                tree[kind].setdefault(key, False)


def _pinned_source(name: str, package: BuiltPackage, folder: Path) -> dict[str, object]:
    if package.kind == "pip":
        is_url = "@" in package.source
        return {} if is_url else {"package": f"{name}=={package.version}"}
    pinned: dict[str, object] = {"source": escape(package.source), "patches": list(_patches(package, folder))}
    if name in ("torch", "torchvision"):
        version = package.version.removesuffix(MARK)
        pinned |= {} if "+" in version else {"version": version}
    if package.kind == "git" or (package.is_its_commit and not _is_at(package.source, package.commit)):
        pinned["ref"] = package.commit
    return pinned


def _is_at(folder: str, commit: str) -> bool:
    git = Git(Executor())
    return not os.path.isdir(folder) or (git.head(Path(folder)) == commit and not any(git.changes(Path(folder))))


def _patches(package: BuiltPackage, folder: Path) -> Iterator[str]:
    for patch in package.patches:
        places = (folder / patch.copy, Path(patch.path))
        found = next((path for path in places if path.is_file() and files.digest(path) == patch.sha256), None)
        if not found:
            raise BuildError(f"the patch {patch.path} is no longer there as it was, nor beside the manifest")
        yield escape(str(found))


def pinned(manifest: Manifest) -> Pinned:
    """Without the pthreads variant of OpenBLAS, which no build gets any more."""
    openblas, installed = data.packages().openblas, manifest.environment
    if any(name.startswith(openblas.packages) and openblas.wrong_build in name for name in installed):
        replaced = (*openblas.packages, *openblas.replaced_with_it)
        installed = [name for name in installed if name.rsplit("-", 2)[0] not in replaced]
    # The backend is that of the hpctorch which builds, so that a rebuild has its fixes.
    packages = {name: package for name, package in manifest.packages.items() if package.kind != "backend"}
    official_torch = manifest.official.wheels["torch"].sha256 if manifest.official else ""
    return Pinned(manifest.modules, manifest.compilers, installed, packages, official_torch)


def confirm_the_same(wanted: Pinned, host: Host, plan: Plan, installed: Sequence[str]) -> None:
    present = {*host.toolchain.modules, *installed}
    gone = [name for name in (*wanted.modules, *wanted.environment) if name not in present]
    for name, now in plan.facts.checkouts.items():
        then = wanted.packages.get(name)
        is_by_commit = then and then.is_its_commit and now.is_its_commit
        if then and (now.commit != then.commit if is_by_commit else now.identity != then.identity):
            gone.append(f"{name}'s sources as they were, in {then.source or 'the index'}")
    official = plan.environment.official
    if wanted.official_torch and official and official.wheels["torch"].sha256 != wanted.official_torch:
        gone.append(f"the official torch wheel whose SHA-256 is {wanted.official_torch}")
    # A login node may differ from the one that compiled.
    if wanted.compilers and not host.submits and host.toolchain.identity != wanted.compilers["identity"]:
        gone.append(f"the compiler and flags that were behind {wanted.compilers['cxx']}")
    if gone:
        lines = ["the manifest names things that are no longer there:", *(f"  {each}" for each in gone)]
        raise Diagnosed("\n".join([*lines, "To build with what is here now, add --update"]))
