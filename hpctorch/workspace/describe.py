"""Writes down what a build was made from, without the secrets in its profile."""

import shutil
from collections.abc import Mapping, Sequence
from dataclasses import replace
from pathlib import Path
from typing import Any

from hpctorch import __version__, data, secrets
from hpctorch.cluster.description import Host
from hpctorch.diagnose.configured import list_missing_triton
from hpctorch.diagnose.verification import Expectations
from hpctorch.envs import prefixes
from hpctorch.finding import Finding
from hpctorch.plan.layout import Layout
from hpctorch.plan.package_plan import PackagePlan
from hpctorch.plan.planner import Plan
from hpctorch.site.expand import escape
from hpctorch.site.model import Package
from hpctorch.system import files
from hpctorch.workspace.manifest import AppliedPatch, BuiltPackage, Manifest, now
from hpctorch.workspace.wheel_folder import find_wheel, read_lacks, read_wheel_versions

# Shell code can hold a secret in any shape, so a published manifest does without these keys of the profile.
_PRIVATE_KEYS = ("setup", "inputs")


def make_manifest(
    host: Host, plan: Plan, installed: Sequence[str], expected: Expectations, findings: Sequence[Finding]
) -> Manifest:
    """Make the manifest of a verified build. Secrets are hidden in what the user wrote, never in hpctorch's paths."""
    setup_folder = ""
    if host.site.setup:
        setup_folder = host.site.setup_folder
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
        packages={package.name: _describe_package(host, plan, package) for package in host.site.packages},
        verify=findings,
        expectations=expected,
        setup_folder=setup_folder,
        profile=_pin_profile(host, plan),
        mpi_backend=expected.backend,
        official=plan.environment.official,
        lacks=", ".join([*read_lacks(plan.first), *list_missing_triton(host.site, plan.torch_version, installed)]),
    )


def _describe_package(host: Host, plan: Plan, settings: Package) -> BuiltPackage:
    package = plan.packages[settings.name]
    checkout = plan.facts.checkouts[settings.name]
    known_secrets = host.list_secrets_in(settings.key.partition(".")[0])
    patches = _copy_patches(host, plan, package, checkout.patches)
    from_profile = {name: value for name, value in package.shaping.items() if name in settings.env}
    inherited = secrets.hide(host.toolchain.inherited, host.list_secrets_in("setup"))
    wheel = find_wheel(package)
    downloads = Layout(host.site.paths.workspace).extra(settings.name)
    return BuiltPackage(
        version=wheel.name.split("-")[1],
        source=secrets.hide(package.source.location, known_secrets),
        ref=package.source.ref,
        commit=checkout.commit,
        kind=package.source.kind,
        is_its_commit=checkout.is_its_commit,
        identity=checkout.identity,
        patches=patches,
        variables={**inherited, **package.shaping, **secrets.hide(from_profile, known_secrets)},
        wheel=wheel.name,
        sha256=files.compute_sha256(wheel),
        fingerprint=package.fingerprint,
        cures=checkout.cures,
        remark=checkout.remark,
        lacks=read_lacks(package),
        to_build=read_wheel_versions(downloads / "build"),
        to_run=read_wheel_versions(downloads / "run"),
    )


def _copy_patches(host: Host, plan: Plan, package: PackagePlan, digests: Sequence[str]) -> list[AppliedPatch]:
    """Copy a package's patches into the build's folder as they were applied, whatever was edited or deleted since."""
    patches = []
    for number, (location, digest) in enumerate(zip(package.patches, digests), start=1):
        patch = Path(location)
        copy = plan.folder / "patches" / f"{package.name}-{number}-{patch.name}"
        applied = host.layout.patches / digest
        if applied.exists():
            with files.replacing(copy) as fresh:
                shutil.copyfile(applied, fresh)
        patches.append(AppliedPatch(str(patch), f"patches/{copy.name}", digest))
    return patches


def _pin_profile(host: Host, plan: Plan) -> dict[str, Any]:
    """Return the profile with nothing left to a default that may move.

    Sources and patches are pinned later, when --from-manifest reads the profile.
    """
    site = host.site
    tree = host.profile.hide_secrets()
    tree.pop("publish", None)
    tree.pop("detect", None)
    if site.modules:
        tree["modules"]["use"] = [escape(folder) for folder in site.modules.use]
        tree["modules"]["load"] = list(host.shell.modules)
    inputs = site.setup_inputs
    if inputs:
        tree["inputs"] = secrets.hide({name: escape(value) for name, value in inputs.items()})
    tree["conda"] = _pin_conda_section(host, plan, tree.get("conda", {}))
    return tree


def _pin_conda_section(host: Host, plan: Plan, section: Mapping[str, Any]) -> dict[str, Any]:
    """Return the profile's `conda` section with the exact packages that the environment has."""
    requested = host.site.conda.packages
    from_conda, from_pip = prefixes.list_pins(Path(plan.environment.prefix), without=plan.protected)
    tools = [spec for spec in requested if spec in plan.install.tools]
    # A package that names its channel is requested from that channel again.
    with_channel = [spec for spec in requested if "::" in spec]
    known_secrets = host.list_secrets_in("conda")
    pinned = {key: value for key, value in section.items() if key in ("root", "channels")}
    pinned["python"] = plan.environment.python
    pinned["packages"] = [*tools, *from_conda, *secrets.hide(with_channel, known_secrets)]
    pinned["pip"] = secrets.hide(from_pip, known_secrets)
    return pinned


def redact_for_publishing(host: Host, manifest: Manifest) -> Manifest:
    """Return a manifest that other users may read: without `setup`, and without the build variables that it set.

    The keys that are taken out are saved in a private file, for --from-manifest.
    """
    private = {key: manifest.profile[key] for key in _PRIVATE_KEYS if manifest.profile.get(key)}
    if private:
        files.write_record(host.layout.withheld(manifest.id), private, files.PRIVATE)
    profile = {key: value for key, value in manifest.profile.items() if key not in _PRIVATE_KEYS}
    packages = {name: _hide_setup_variables(host, package) for name, package in manifest.packages.items()}
    return replace(manifest, profile=hide_index(profile), packages=packages)


def hide_index(profile: dict[str, Any]) -> dict[str, Any]:
    """Hide the path of the index that torch.prebuilt names, where some indexes take their token."""
    index = profile.get("torch", {}).get("prebuilt")
    if not isinstance(index, str) or not index.startswith("http") or index.startswith(data.prebuilt().index):
        return profile
    return {**profile, "torch": {**profile["torch"], "prebuilt": secrets.hide_url(f"{index}/")}}


def _hide_setup_variables(host: Host, package: BuiltPackage) -> BuiltPackage:
    variables = dict(package.variables)
    for name in package.variables:
        if name in host.shell.from_setup:
            variables[name] = secrets.HIDDEN
    return replace(package, variables=variables)
