"""manifest.json: what a build was made from, and how to make it again."""

from __future__ import annotations

import copy
import json
import os
import re
import shutil
import time
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hpctorch import __version__
from hpctorch.diagnose.finding import Finding
from hpctorch.errors import BuildError, Diagnosed, UsageError
from hpctorch.host import files, prefixes
from hpctorch.host.executor import Executor
from hpctorch.host.git import Git
from hpctorch.plan.build import PackagePlan
from hpctorch.site import schema
from hpctorch.site.expand import escape
from hpctorch.site.load import load_tree
from hpctorch.site.profile import Profile
from hpctorch.steps.compile import wheel_of
from hpctorch.steps.context import Build
from hpctorch.steps.workspace import MANIFEST
from hpctorch.text import is_secret, redact

HIDDEN = "***"
_ASSIGNMENT = re.compile(r"""\b([\w-]+)=("[^"]*"|'[^']*'|[^\s;]+)""")


def write(build: Build, findings: Sequence[Finding]) -> None:
    plan = build.plan
    content = {
        "id": plan.id,
        "site": build.site.name,
        "hpctorch": __version__,
        "verified": time.strftime("%Y-%m-%dT%H:%M:%SZ", time.gmtime()),
        "prefix": str(plan.prefix),
        "modules": build.toolchain.modules,
        "compilers": {key: getattr(build.toolchain, key) for key in ("cc", "cxx", "real_cxx", "identity", "platform")},
        "environment": build.workspace.result("environment")["packages"],
        "packages": {name: _package(build, package) for name, package in plan.packages.items()},
        "verify": [asdict(finding) for finding in findings],
        "setup_folder": build.site.setup_folder if build.site.setup else "",
        "profile": _pinned_profile(build),
    }
    named = {**build.variables, **build.site.inputs, **build.site.run_env}
    named |= {name: value for package in build.site.packages for name, value in package.env.items()}
    secrets = [value for name, value in named.items() if is_secret(name) and len(value) >= 6 and value[0] != "/"]
    files.write_record(plan.folder / MANIFEST, _without_secrets(content, secrets))


def _package(build: Build, package: PackagePlan) -> dict[str, object]:
    checkout, source = build.facts.checkouts[package.name], package.source
    patches = []
    for number, patch in enumerate(map(Path, package.patches), start=1):
        kept = build.plan.folder / "patches" / f"{package.name}-{number}-{patch.name}"
        if patch.is_file():  # a job builds what was fetched, whatever has been deleted since
            with files.replacing(kept) as fresh:
                shutil.copyfile(patch, fresh)
        patches.append(
            {"path": str(patch), "copy": f"patches/{kept.name}", "sha256": kept.exists() and files.digest(kept)}
        )
    return {
        "version": wheel_of(package).name.split("-")[1],
        "source": source.location,
        "ref": source.ref,
        "commit": checkout.commit,
        "kind": source.kind,
        "is_its_commit": checkout.is_its_commit,
        "identity": checkout.identity,
        "patches": patches,
        "variables": {**build.toolchain.inherited, **package.shaping},
        "wheel": wheel_of(package).name,
        "fingerprint": package.fingerprint,
    }


def _pinned_profile(build: Build) -> dict[str, Any]:
    """With nothing left to a default that may move. Sources and patches are pinned when it is read."""
    site, tree = build.site, copy.deepcopy(build.request.profile.tree)
    for key in ("publish", "detect"):
        tree.pop(key, None)
    if site.modules:
        tree["modules"] |= {"use": [*map(escape, site.modules.use)], "load": [*build.shell.modules]}
    if site.setup:  # shell has many ways to hand over a secret
        tree["setup"] = [HIDDEN if is_secret(line, line) else line for line in site.setup]
    if inputs := site.setup_inputs:
        tree["inputs"] = {name: escape(value) for name, value in inputs.items()}
    from_conda, from_pip = prefixes.pins(Path(build.plan.environment.prefix), without=build.plan.packages)
    tools = [spec for spec in site.conda.packages if spec in build.plan.install.tools]
    kept = {key: value for key, value in tree.get("conda", {}).items() if key in ("root", "channels")}
    # A package from a channel of its own is asked for there again.
    elsewhere = [spec for spec in site.conda.packages if "::" in spec]
    tree["conda"] = {
        **kept,
        "python": build.plan.environment.python,
        "packages": [*tools, *from_conda, *elsewhere],
        "pip": from_pip,
    }
    return tree


def _without_secrets(content: Any, secrets: Sequence[str], name: str = "") -> Any:
    if isinstance(content, Mapping):
        return {key: _without_secrets(value, secrets, key) for key, value in content.items()}
    if isinstance(content, (list, tuple)):
        return [_without_secrets(item, secrets) for item in content]
    if not isinstance(content, str):
        return content
    if is_secret(name) or is_secret("", content.replace("://", "")):
        return content if re.fullmatch(r"\$\{?\w+\}?", content) else HIDDEN
    for secret in secrets:
        content = content.replace(secret, HIDDEN)
    return _ASSIGNMENT.sub(lambda found: f"{found[1]}={HIDDEN}" if is_secret(found[1]) else found[0], redact(content))


def read(path: Path) -> dict[str, Any]:
    path = path / MANIFEST if path.is_dir() else path
    try:
        content = files.read_record(path)
    except (BuildError, OSError, AttributeError, TypeError):
        content = {}
    if "packages" not in content:
        raise UsageError(f"{path} is not a manifest that this hpctorch can read")
    if "profile" not in content:
        raise UsageError(f"{path} does not record its profile; build the site {content['site']} with the commits in it")
    return {**content, "folder": path.resolve().parent}


def profile_of(manifest: Mapping[str, Any], settings: Sequence[str]) -> Profile:
    tree = copy.deepcopy(manifest["profile"])
    extras = iter(tree.get("extras", ()))
    for name, package in manifest["packages"].items():
        if name == "torchvision" and not isinstance(tree.get(name), dict):
            tree[name] = {}
        section = tree.setdefault(name, {}) if name in ("torch", "torchvision") else next(extras)
        section.update(_pinned_source(name, package, manifest["folder"]))
    # git and conda have their own ways to a password.
    tree = json.loads(json.dumps(tree).replace(f"://{HIDDEN}@", "://"))
    profile = load_tree(manifest["site"], tree, manifest["folder"] / MANIFEST, settings)
    secret_inputs = [f"inputs.{name}" for name, value in profile.inputs.items() if HIDDEN in value]
    if hidden := [*secret_inputs, *(key for key, text in schema.strings(profile.tree) if HIDDEN in text)]:
        raise UsageError(f"a manifest keeps no secret; give these again with --set: {', '.join(hidden)}")
    return replace(profile, origins={**profile.origins, "setup": f"{manifest['setup_folder']}/{MANIFEST}"})


def _pinned_source(name: str, package: Mapping[str, Any], folder: Path) -> dict[str, object]:
    if package["kind"] == "pip":
        is_url = "@" in package["source"]
        return {} if is_url else {"package": f"{name}=={package['version']}"}
    pinned: dict[str, object] = {"source": escape(package["source"]), "patches": list(_patches(package, folder))}
    if name in ("torch", "torchvision"):
        pinned |= {} if "+" in package["version"] else {"version": package["version"]}
    if package["kind"] == "git" or (package["is_its_commit"] and not _is_at(package["source"], package["commit"])):
        pinned["ref"] = package["commit"]
    return pinned


def _is_at(folder: str, commit: str) -> bool:
    git = Git(Executor())
    return not os.path.isdir(folder) or (git.head(Path(folder)) == commit and not any(git.changes(Path(folder))))


def _patches(package: Mapping[str, Any], folder: Path) -> Iterator[str]:
    for patch in package["patches"]:
        places = (folder / patch["copy"], Path(patch["path"]))
        found = next((path for path in places if path.is_file() and files.digest(path) == patch["sha256"]), None)
        if not found:
            raise BuildError(f"the patch {patch['path']} is no longer there as it was, nor beside the manifest")
        yield escape(str(found))


def expectations(manifest: Mapping[str, Any]) -> dict[str, Any]:
    return {key: manifest[key] for key in ("modules", "compilers", "environment", "packages")}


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
