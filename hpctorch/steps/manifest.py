"""Describing a build in its manifest, and making it again from that."""

from __future__ import annotations

import copy
import json
import os
import shutil
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hpctorch import __version__, secrets
from hpctorch.data import table
from hpctorch.diagnose.finding import Finding
from hpctorch.diagnose.verification import Expectations
from hpctorch.errors import BuildError, Diagnosed, UsageError
from hpctorch.host import files, prefixes
from hpctorch.host.executor import Executor
from hpctorch.host.git import Git
from hpctorch.plan.layout import Layout
from hpctorch.secrets import HIDDEN
from hpctorch.site import schema
from hpctorch.site.expand import escape
from hpctorch.site.load import load_tree
from hpctorch.site.model import Package
from hpctorch.site.profile import Profile
from hpctorch.steps.compile import wheel_of
from hpctorch.steps.context import Build
from hpctorch.workspace.manifest import MANIFEST, BuiltPackage, Manifest, now

# Shell can hold a secret in any shape, so a published manifest does without these.
_PRIVATE = ("setup", "inputs")
_MUST_STAY = ("modules", "compilers", "environment", "packages")  # for --from-manifest


def describe(build: Build, expected: Expectations, findings: Sequence[Finding]) -> Manifest:
    """Secrets are hidden in what the user wrote, and never in hpctorch's own paths."""
    plan = build.plan
    return Manifest(
        id=plan.id,
        site=build.site.name,
        hpctorch=__version__,
        generation=table("recalls")["generation"],
        verified=now(),
        prefix=str(plan.prefix),
        modules=build.toolchain.modules,
        compilers={key: getattr(build.toolchain, key) for key in ("cc", "cxx", "real_cxx", "identity", "platform")},
        environment=build.workspace.result("environment")["packages"],
        packages={package.name: _package(build, package) for package in build.site.packages},
        verify=findings,
        expectations=expected,
        setup_folder=build.site.setup_folder if build.site.setup else "",
        profile=_pinned_profile(build),
    )


def _secrets_in(build: Build, section: str) -> list[str]:
    return build.request.profile.secret_values(build.variables, section)


def _package(build: Build, settings: Package) -> BuiltPackage:
    package, checkout = build.plan.packages[settings.name], build.facts.checkouts[settings.name]
    known = _secrets_in(build, "extras" if settings in build.site.extras else settings.name)
    patches = []
    for number, (patch, digest) in enumerate(zip(map(Path, package.patches), checkout.patches), start=1):
        kept = build.plan.folder / "patches" / f"{package.name}-{number}-{patch.name}"
        # As it was applied, whatever has been edited or deleted since.
        if (applied := build.layout.patches / digest).exists():
            with files.replacing(kept) as fresh:
                shutil.copyfile(applied, fresh)
        patches.append({"path": str(patch), "copy": f"patches/{kept.name}", "sha256": digest})
    stated = {name: value for name, value in package.shaping.items() if name in settings.env}
    inherited = secrets.hide(build.toolchain.inherited, _secrets_in(build, "setup"))
    return BuiltPackage(
        version=wheel_of(package).name.split("-")[1],
        source=secrets.hide(package.source.location, known),
        ref=package.source.ref,
        commit=checkout.commit,
        kind=package.source.kind,
        is_its_commit=checkout.is_its_commit,
        identity=checkout.identity,
        patches=patches,
        variables={**inherited, **package.shaping, **secrets.hide(stated, known)},
        wheel=wheel_of(package).name,
        sha256=files.digest(wheel_of(package)),
        fingerprint=package.fingerprint,
    )


def _pinned_profile(build: Build) -> dict[str, Any]:
    """With nothing left to a default that may move. Sources and patches are pinned when it is read."""
    site, tree = build.site, build.request.profile.without_secrets()
    for key in ("publish", "detect"):
        tree.pop(key, None)
    if site.modules:
        tree["modules"] |= {"use": [*map(escape, site.modules.use)], "load": [*build.shell.modules]}
    if inputs := site.setup_inputs:
        tree["inputs"] = secrets.hide({name: escape(value) for name, value in inputs.items()})
    from_conda, from_pip = prefixes.pins(Path(build.plan.environment.prefix), without=build.plan.packages)
    tools = [spec for spec in site.conda.packages if spec in build.plan.install.tools]
    kept = {key: value for key, value in tree.get("conda", {}).items() if key in ("root", "channels")}
    # A package from a channel of its own is asked for there again.
    elsewhere = [spec for spec in site.conda.packages if "::" in spec]
    tree["conda"] = {
        **kept,
        "python": build.plan.environment.python,
        "packages": [*tools, *from_conda, *secrets.hide(elsewhere, _secrets_in(build, "conda"))],
        "pip": secrets.hide(from_pip, _secrets_in(build, "conda")),
    }
    return tree


def for_others(build: Build, manifest: Manifest) -> Manifest:
    """Without `setup`, which is kept aside for --from-manifest, and without the build variables that it set."""
    if private := {key: manifest.profile[key] for key in _PRIVATE if manifest.profile.get(key)}:
        files.write_record(build.layout.withheld(manifest.id), private, files.PRIVATE)

    def shown(variables: Mapping[str, str]) -> dict[str, str]:
        return {name: HIDDEN if name in build.shell.from_setup else value for name, value in variables.items()}

    return replace(
        manifest,
        profile={key: value for key, value in manifest.profile.items() if key not in _PRIVATE},
        packages={name: replace(each, variables=shown(each.variables)) for name, each in manifest.packages.items()},
    )


def read(path: Path) -> Manifest:
    """For --from-manifest."""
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
        withheld = Layout(folder.parent.parent).withheld(manifest.id)
        tree |= files.read_record(withheld) if os.access(withheld, os.R_OK) else {"setup": [HIDDEN]}
    extras = iter(tree.get("extras", ()))
    for name, package in manifest.packages.items():
        if name == "torchvision" and not isinstance(tree.get(name), dict):
            tree[name] = {}
        section = tree.setdefault(name, {}) if name in ("torch", "torchvision") else next(extras)
        section.update(_pinned_source(name, package, folder))
    # git and conda have their own ways to a password.
    tree = json.loads(json.dumps(tree).replace(f"://{HIDDEN}@", "://"))
    profile = load_tree(manifest.site, tree, folder / MANIFEST, settings)
    secret_inputs = [f"inputs.{name}" for name, value in profile.inputs.items() if HIDDEN in value]
    if hidden := [*secret_inputs, *(key for key, text in schema.strings(profile.tree) if HIDDEN in text)]:
        raise UsageError(f"a manifest keeps no secret; give these again with --set: {', '.join(hidden)}")
    return replace(profile, origins={**profile.origins, "setup": f"{manifest.setup_folder}/{MANIFEST}"})


def _pinned_source(name: str, package: BuiltPackage, folder: Path) -> dict[str, object]:
    if package.kind == "pip":
        is_url = "@" in package.source
        return {} if is_url else {"package": f"{name}=={package.version}"}
    pinned: dict[str, object] = {"source": escape(package.source), "patches": list(_patches(package, folder))}
    if name in ("torch", "torchvision"):
        pinned |= {} if "+" in package.version else {"version": package.version}
    if package.kind == "git" or (package.is_its_commit and not _is_at(package.source, package.commit)):
        pinned["ref"] = package.commit
    return pinned


def _is_at(folder: str, commit: str) -> bool:
    git = Git(Executor())
    return not os.path.isdir(folder) or (git.head(Path(folder)) == commit and not any(git.changes(Path(folder))))


def _patches(package: BuiltPackage, folder: Path) -> Iterator[str]:
    for patch in package.patches:
        places = (folder / patch["copy"], Path(patch["path"]))
        found = next((path for path in places if path.is_file() and files.digest(path) == patch["sha256"]), None)
        if not found:
            raise BuildError(f"the patch {patch['path']} is no longer there as it was, nor beside the manifest")
        yield escape(str(found))


def expectations(manifest: Manifest) -> dict[str, Any]:
    content = {key: value for key, value in asdict(manifest).items() if key in _MUST_STAY}
    openblas = table("packages")["openblas"]
    if any(
        name.startswith(tuple(openblas["packages"])) and openblas["wrong_build"] in name
        for name in manifest.environment
    ):
        replaced = (*openblas["packages"], *openblas["replaced_with_it"])
        content["environment"] = [name for name in manifest.environment if name.rsplit("-", 2)[0] not in replaced]
    return content


def confirm_the_same(build: Build) -> None:
    wanted = build.request.same_as
    if not wanted:
        return
    present = {*build.toolchain.modules, *build.workspace.result("environment")["packages"]}
    gone = [name for name in (*wanted["modules"], *wanted["environment"]) if name not in present]
    for name, checkout in build.facts.checkouts.items():
        then = wanted["packages"].get(name)
        is_by_commit = then and then["is_its_commit"] and checkout.is_its_commit
        if then and (checkout.commit != then["commit"] if is_by_commit else checkout.identity != then["identity"]):
            gone.append(f"{name}'s sources as they were, in {then['source']}")
    # A login node may differ from the one that compiled.
    if not build.submits and build.toolchain.identity != wanted["compilers"]["identity"]:
        gone.append(f"the compiler and flags that were behind {wanted['compilers']['cxx']}")
    if gone:
        advice = "To build with what is here now, add --update"
        raise Diagnosed("\n".join(["these are no longer there:", *(f"  {each}" for each in gone), advice]))
