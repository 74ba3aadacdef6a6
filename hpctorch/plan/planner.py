"""The plan: everything that a build will do, as plain data."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import asdict, dataclass, field
from pathlib import Path

from hpctorch import data
from hpctorch.plan import identity, pip, variables, versions
from hpctorch.plan.facts import SCIKIT_BUILD, SETUPTOOLS, Environment, Facts, Toolchain
from hpctorch.plan.identity import KeyInputs, fingerprint
from hpctorch.plan.layout import Layout
from hpctorch.plan.packages import Packages
from hpctorch.plan.routes import Features, choose_route
from hpctorch.plan.variables import JOB_COUNTS
from hpctorch.site.model import Package, Site


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    rewrites_sources: bool = False
    proof: str = ""  # a file that shows it has done its job, whatever its exit code


@dataclass(frozen=True)
class PackagePlan:
    name: str
    version: str
    source: versions.Source
    patches: Sequence[str]
    front_end: str
    tree: Path
    variables: Mapping[str, str]
    shaping: Mapping[str, str]  # those of them that change what is made
    configure: Sequence[Command]
    after_an_edit: Sequence[Command]
    compile: Command
    wheel_folder: Path
    inputs: KeyInputs
    fingerprint: str  # of those, and of where in this workspace the wheel's libraries are
    configuration: str  # the same, but for an editable torch without its sources
    most_jobs: int  # 0 unless the profile sets a limit

    @property
    def title(self) -> str:
        if self.source.kind == "backend":
            return f"the MPI backend for torch {self.version}"
        return f"{self.name} {self.version}".strip()

    @property
    def key(self) -> str:
        """Return the wheel's name in a store."""
        return f"{self.name}-{fingerprint(self.inputs)}"


@dataclass(frozen=True)
class Plan:
    id: str
    portable_id: str  # the same on a login node and on a compute node that has another CPU
    folder: Path
    prefix: Path  # of the environment that the wheels are installed into
    trial_prefix: Path  # where they are verified: a user's own environment gets them only once they have passed
    environment: Environment
    install: Packages
    packages: Mapping[str, PackagePlan]
    facts: Facts
    features: Features
    torch_version: str

    @property
    def first(self) -> PackagePlan:
        """Return the package that is compiled first: torch, or the MPI backend if torch is prebuilt."""
        return next(iter(self.packages.values()))

    @property
    def protected(self) -> set[str]:
        """Return the distributions whose files must stay exactly as they were installed."""
        return {*self.packages, *self.features.protected}

    @property
    def versions(self) -> dict[str, str]:
        """Return the version of each package that the build brings, and that another package might require."""
        compiled = {name: each.version for name, each in self.packages.items() if each.source.kind != "backend"}
        return {"torch": self.torch_version, **compiled}

    def site_packages(self, prefix: Path) -> Path:
        return prefix / f"lib/python{self.environment.python}/site-packages"


def make_plan(site: Site, facts: Facts) -> Plan:
    """Make the plan for a site from what the host and the downloads have told."""
    layout = Layout(site.paths.workspace)
    route = choose_route(site)
    resolved = versions.resolve_sources(site, facts.checkouts)
    source, version = resolved["torch"]
    environment = facts.environment or Environment(
        prefix=site.conda.env if site.conda.in_place else str(layout.environment),
        python=site.conda.python or versions.find_release_row(version).python[1],
        identity="",
    )
    packages = {}
    if site.torch.prebuilt:
        against = environment.official.wheels["torch"].sha256 if environment.official else ""
        features = route.features(facts.toolchain, environment, {})
    else:
        settings = variables.make_torch_variables(site, facts, environment, version)
        torch = _plan_package(site, site.torch, facts, environment, source, version, settings, "")
        packages["torch"] = torch
        against = torch.key
        if site.torch.editable and "torch" in facts.checkouts:
            against = fingerprint(torch.configuration, facts.checkouts["torch"].interface)
        features = route.features(facts.toolchain, environment, torch.variables)
    for package in site.packages:
        if package is site.torch:
            continue
        source, own_version = resolved[package.name]
        toolchain = facts.toolchain
        if package is site.torchvision:
            settings = variables.make_torchvision_variables(site, toolchain, environment, own_version, features.version)
        elif package is site.backend:
            settings = variables.make_backend_variables(site, toolchain, environment, version)
        else:
            settings = variables.make_extra_variables(site, package, toolchain, environment, own_version, version)
        planned = _plan_package(site, package, facts, environment, source, own_version, settings, against)
        packages[package.name] = planned
    # What else the environment, activate.sh and verify depend on makes a new build from the same wheels.
    use = (
        (environment.identity, environment.prefix, site.paths.store is False, site.container),
        (site.run_env, asdict(site.mpi), site.modules and asdict(site.modules)),
        (site.setup, site.setup_inputs, facts.setup, site.publish_env.omit),
    )
    portable = [identity.omit_groups(each.inputs, (identity.NODE, identity.TORCH)) for each in packages.values()]
    if site.torch.editable:  # one build, which follows the edits
        build_id = f"editable-{fingerprint(torch.configuration, list(packages), use)[:8]}"
    else:
        digest = fingerprint([package.fingerprint for package in packages.values()], use)
        build_id = f"{version.partition('+')[0]}-{digest[:8]}"
    folder = layout.builds / build_id
    prefix = folder / "env"
    trial_prefix = prefix
    if site.conda.in_place:
        prefix = Path(environment.prefix)
        trial_prefix = folder / "trial"
    return Plan(
        id=build_id,
        portable_id=fingerprint(portable, use),
        folder=folder,
        prefix=prefix,
        trial_prefix=trial_prefix,
        environment=environment,
        install=route.install(version, facts.checkouts),
        packages=packages,
        facts=facts,
        features=features,
        torch_version=version,
    )


def make_dry_plan(site: Site) -> Plan:
    """Make a plan with placeholders for all that only the host can tell."""
    return make_plan(site, Facts(Toolchain(site.compilers.cc, site.compilers.cxx)))


def _plan_package(
    site: Site,
    package: Package,
    facts: Facts,
    environment: Environment,
    source: versions.Source,
    version: str,
    settings: dict[str, str],
    builds_on: str,
) -> PackagePlan:
    """Plan one package's build. `builds_on` identifies the torch that it is compiled against, if any."""
    layout = Layout(site.paths.workspace)
    checkout = facts.checkouts.get(package.name)
    is_torch = package is site.torch
    if checkout:
        front_end = checkout.front_end
    else:
        is_recent = is_torch and versions.meets_specifier(version, data.releases().scikit_build_core)
        front_end = SCIKIT_BUILD if is_recent else SETUPTOOLS
    if front_end == SCIKIT_BUILD:
        # It forwards the environment only after project(), which is too late for the hook.
        settings = {
            "SKBUILD_BUILD_DIR": "build",
            "SKBUILD_CMAKE_DEFINE": f"CMAKE_PROJECT_INCLUDE={layout.cmake_hook}",
            **settings,
        }
    elif is_torch and versions.meets_specifier(version, data.releases().late_forwarding):
        settings = {"CMAKE_TOOLCHAIN_FILE": str(layout.early_cmake_hook), **settings}
    shaping = {name: value for name, value in settings.items() if name not in JOB_COUNTS}
    inputs = identity.collect_key_inputs(site, package, source, facts, environment, shaping, builds_on)
    # Without the store it is another wheel, so that none from there stands in.
    here = (environment.prefix, site.paths.store is False, *filter(None, [facts.copied]))
    digest = fingerprint(inputs, here)
    unedited = fingerprint(source.location, identity.omit_groups(inputs, [identity.SOURCES]), here)

    counted = str(variables.count_compile_jobs(site, facts.allowance)) if facts.allowance else "<from the allocation>"
    stated = [env[name] for env in (package.env, site.torch.env) for name in JOB_COUNTS if name in env]
    wheel_folder = layout.wheel_folder(package.name, digest)
    has_flag = checkout.has_cmake_only_flag if checkout else True
    return PackagePlan(
        name=package.name,
        version=version,
        source=source,
        patches=package.patches,
        front_end=front_end,
        tree=layout.tree(package.name),
        variables={**variables.make_speed_variables(site, facts.toolchain, next(iter(stated), counted)), **shaping},
        shaping=shaping,
        configure=_list_configure_commands(site, environment.prefix, front_end, has_flag) if is_torch else (),
        after_an_edit=_list_hipify_commands(site, environment.prefix) if package.editable else (),
        compile=Command(
            _make_wheel_command(environment.prefix, wheel_folder),
            {"DIST_EXTRA_CONFIG": str(layout.uncompressed)} if package.editable else {},
        ),
        wheel_folder=wheel_folder,
        inputs=inputs,
        fingerprint=digest,
        configuration=unedited if package.editable else digest,
        most_jobs=next((int(count) for count in stated if count.isdigit()), 0),
    )


def _make_wheel_command(prefix: str, folder: Path | str) -> list[str]:
    return pip.make_offline_command(prefix, "wheel", "--verbose", "--no-build-isolation", "--wheel-dir", folder, ".")


def _list_hipify_commands(site: Site, prefix: str) -> list[Command]:
    if not site.gpu or site.gpu.kind != "rocm":
        return []
    return [Command([f"{prefix}/bin/python", "tools/amd_build/build_amd.py"], rewrites_sources=True)]


def _list_configure_commands(site: Site, prefix: str, front_end: str, has_cmake_only_flag: bool) -> list[Command]:
    """List the commands that configure torch without compiling it. For ROCm, the first one rewrites the sources."""
    python = f"{prefix}/bin/python"
    hipify = _list_hipify_commands(site, prefix)
    if front_end == SCIKIT_BUILD:
        # It has no way to stop after configuring, so Ninja is told to pretend and CMake to install nothing.
        pretend = {"SKBUILD_BUILD_TOOL_ARGS": "-n", "SKBUILD_INSTALL_COMPONENTS": "hpctorch-nothing"}
        # Packing the empty wheel may then fail. CMake writes build.ninja only if it has had no error.
        return [
            *hipify,
            Command(_make_wheel_command(prefix, "build/hpctorch-empty"), pretend, proof="build/build.ninja"),
        ]
    if has_cmake_only_flag:
        return [*hipify, Command([python, "setup.py", "build", "--cmake-only"])]
    return [*hipify, Command([python, "setup.py", "build"], {"CMAKE_ONLY": "1"})]
