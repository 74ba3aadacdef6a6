"""The plan: everything that a build will do, as plain data."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, dataclass
from pathlib import Path

from hpctorch.plan import identity, variables, versions
from hpctorch.plan.facts import Environment, Facts, Toolchain
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.layout import Layout
from hpctorch.plan.package_plan import PackagePlan, plan_package
from hpctorch.plan.packages import Packages
from hpctorch.plan.routes import Features, choose_route
from hpctorch.site import mpi_backend
from hpctorch.site.model import Site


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
        """Return the versions of torch and of each compiled package but the MPI backend, which nothing requires."""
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
    torch = route.plan_torch(facts, environment, source, version)
    packages = dict(torch.compiled)
    features = torch.features
    for package in site.packages:
        if package is site.torch:
            continue
        source, own_version = resolved[package.name]
        toolchain = facts.toolchain
        earlier = []
        if package is site.torchvision:
            settings = variables.make_torchvision_variables(site, toolchain, environment, own_version, features.version)
        elif package is site.backend:
            settings = variables.make_backend_variables(site, toolchain, environment, version)
        else:
            settings = variables.make_extra_variables(site, package, toolchain, environment, own_version, version)
            earlier = [each for name, each in packages.items() if name not in ("torch", mpi_backend.PACKAGE)]
        packages[package.name] = plan_package(
            site, package, facts, environment, source, own_version, settings, torch.identity, earlier
        )
    # What else the environment, activate.sh and verify depend on makes a new build from the same wheels.
    use = (
        (environment.identity, environment.prefix, site.paths.store is False, site.container),
        (site.run_env, asdict(site.mpi), site.modules and asdict(site.modules)),
        (site.setup, site.setup_inputs, facts.setup, site.publish_env.omit),
    )
    of_this_node = (identity.NODE, identity.TORCH, identity.EARLIER)
    portable = [identity.omit_groups(each.inputs, of_this_node) for each in packages.values()]
    build_id = route.make_build_id(version, packages, use)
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
