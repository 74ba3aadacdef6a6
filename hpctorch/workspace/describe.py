"""Writes down what a build was made from, without the secrets in its profile."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpctorch import __version__, data, secrets
from hpctorch.cluster.description import Host
from hpctorch.diagnose.configured import lacking_triton
from hpctorch.diagnose.verification import Expectations
from hpctorch.envs import prefixes
from hpctorch.finding import Finding
from hpctorch.plan.planner import Plan
from hpctorch.site.expand import escape
from hpctorch.site.model import Package
from hpctorch.system import files
from hpctorch.workspace.manifest import AppliedPatch, BuiltPackage, Manifest, now
from hpctorch.workspace.wheel_folder import lacks_of, wheel_of

# Shell can hold a secret in any shape, so a published manifest does without these.
_PRIVATE = ("setup", "inputs")


def describe(
    host: Host, plan: Plan, installed: Sequence[str], expected: Expectations, findings: Sequence[Finding]
) -> Manifest:
    """Secrets are hidden in what the user wrote, and never in hpctorch's own paths."""
    return Manifest(
        id=plan.id,
        site=host.site.name,
        hpctorch=__version__,
        generation=data.recalls().generation,
        verified=now(),
        prefix=str(plan.prefix),
        modules=host.toolchain.modules,
        compilers={key: getattr(host.toolchain, key) for key in ("cc", "cxx", "real_cxx", "identity", "platform")},
        environment=installed,
        packages={package.name: _package(host, plan, package) for package in host.site.packages},
        verify=findings,
        expectations=expected,
        setup_folder=host.site.setup_folder if host.site.setup else "",
        profile=_pinned_profile(host, plan),
        mpi_backend=expected.backend,
        official=plan.environment.official,
        lacks=", ".join([*lacks_of(plan.first), *lacking_triton(host.site, plan.torch_version, installed)]),
    )


def _package(host: Host, plan: Plan, settings: Package) -> BuiltPackage:
    package, checkout = plan.packages[settings.name], plan.facts.checkouts[settings.name]
    known = host.secrets_in(settings.key.partition(".")[0])
    patches = []
    for number, (patch, digest) in enumerate(zip(map(Path, package.patches), checkout.patches), start=1):
        kept = plan.folder / "patches" / f"{package.name}-{number}-{patch.name}"
        # As it was applied, whatever has been edited or deleted since.
        if (applied := host.layout.patches / digest).exists():
            with files.replacing(kept) as fresh:
                shutil.copyfile(applied, fresh)
        patches.append(AppliedPatch(str(patch), f"patches/{kept.name}", digest))
    stated = {name: value for name, value in package.shaping.items() if name in settings.env}
    inherited = secrets.hide(host.toolchain.inherited, host.secrets_in("setup"))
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
        cures=checkout.cures,
        remark=checkout.remark,
        lacks=lacks_of(package),
    )


def _pinned_profile(host: Host, plan: Plan) -> dict[str, Any]:
    """With nothing left to a default that may move. Sources and patches are pinned when it is read."""
    site, tree = host.site, host.profile.without_secrets()
    for key in ("publish", "detect"):
        tree.pop(key, None)
    if site.modules:
        tree["modules"] |= {"use": [*map(escape, site.modules.use)], "load": [*host.shell.modules]}
    if inputs := site.setup_inputs:
        tree["inputs"] = secrets.hide({name: escape(value) for name, value in inputs.items()})
    from_conda, from_pip = prefixes.pins(Path(plan.environment.prefix), without=plan.protected)
    tools = [spec for spec in site.conda.packages if spec in plan.install.tools]
    kept = {key: value for key, value in tree.get("conda", {}).items() if key in ("root", "channels")}
    # A package from a channel of its own is asked for there again.
    elsewhere = [spec for spec in site.conda.packages if "::" in spec]
    tree["conda"] = {
        **kept,
        "python": plan.environment.python,
        "packages": [*tools, *from_conda, *secrets.hide(elsewhere, host.secrets_in("conda"))],
        "pip": secrets.hide(from_pip, host.secrets_in("conda")),
    }
    return tree


def for_others(host: Host, manifest: Manifest) -> Manifest:
    """Without `setup`, which is kept aside for --from-manifest, and without the build variables that it set."""
    if private := {key: manifest.profile[key] for key in _PRIVATE if manifest.profile.get(key)}:
        files.write_record(host.layout.withheld(manifest.id), private, files.PRIVATE)

    def shown(variables: Mapping[str, str]) -> dict[str, str]:
        return {name: secrets.HIDDEN if name in host.shell.from_setup else value for name, value in variables.items()}

    return replace(
        manifest,
        profile=_hide_index({key: value for key, value in manifest.profile.items() if key not in _PRIVATE}),
        packages={name: replace(each, variables=shown(each.variables)) for name, each in manifest.packages.items()},
    )


def _hide_index(profile: dict[str, Any]) -> dict[str, Any]:
    """Hide the path of the index that torch.prebuilt names, where some indexes take their token."""
    index = profile.get("torch", {}).get("prebuilt")
    if not isinstance(index, str) or not index.startswith("http") or index.startswith(data.prebuilt().index):
        return profile
    return {**profile, "torch": {**profile["torch"], "prebuilt": secrets.hide_url(f"{index}/")}}
