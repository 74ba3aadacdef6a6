"""The ways to a torch with MPI: compile a release or a checkout under edit, or take the official wheel."""

from __future__ import annotations

from abc import ABC, abstractmethod
from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass, replace

from hpctorch import data
from hpctorch.errors import UsageError
from hpctorch.plan import variables, versions
from hpctorch.plan.facts import Checkout, Environment, Facts, Toolchain
from hpctorch.plan.identity import SOURCES, fingerprint, omit_groups
from hpctorch.plan.layout import Layout
from hpctorch.plan.package_plan import PackagePlan, describe_place, list_hipify_commands, plan_package
from hpctorch.plan.packages import Packages, choose_prebuilt_packages, choose_source_packages
from hpctorch.plan.variables import JOB_COUNTS, is_on
from hpctorch.site import mpi_backend
from hpctorch.site.model import Site

SOURCE_BUILD = "To build from source, leave out --prebuilt, or add --set torch.prebuilt=false"
WHEELS_NCCL = "nvidia/*/lib/libnccl.so.2"  # in site-packages


@dataclass(frozen=True)
class Features:
    """What the steps after the wheels need to know, whichever way those were made."""

    version: str  # as torch.__version__ will have it
    nccl: bool
    site_nccl: str  # the folder, if the site's NCCL is the one to be loaded
    libraries: list[str]  # for a job's LD_LIBRARY_PATH
    protected: Collection[str] = ()  # distributions that must stay as they are, beside the compiled packages


@dataclass(frozen=True)
class TorchPlan:
    """How a route gets torch."""

    compiled: Mapping[str, PackagePlan]  # empty unless torch is compiled
    identity: str  # the other packages are compiled again when this changes
    features: Features


class Route(ABC):
    checks: Collection[str] | None = None  # None for all

    def __init__(self, site: Site) -> None:
        self.site = site

    @abstractmethod
    def install(self, version: str, checkouts: Mapping[str, Checkout]) -> Packages:
        """Choose the packages that conda and pip must install."""

    @abstractmethod
    def plan_torch(self, facts: Facts, environment: Environment, source: versions.Source, version: str) -> TorchPlan:
        """Plan how to get torch."""

    def make_build_id(self, version: str, packages: Mapping[str, PackagePlan], use: object) -> str:
        """Make the id of a build of these packages. `use` is what else its environment and activation depend on."""
        digest = fingerprint([package.fingerprint for package in packages.values()], use)
        return f"{version.partition('+')[0]}-{digest[:8]}"


class FromSource(Route):
    def install(self, version: str, checkouts: Mapping[str, Checkout]) -> Packages:
        return choose_source_packages(self.site, version, checkouts)

    def plan_torch(self, facts: Facts, environment: Environment, source: versions.Source, version: str) -> TorchPlan:
        settings = variables.make_torch_variables(self.site, facts, environment, version)
        torch = plan_package(self.site, self.site.torch, facts, environment, source, version, settings, "")
        return TorchPlan({"torch": torch}, torch.key, self._find_features(facts.toolchain, torch.variables))

    def _find_features(self, toolchain: Toolchain, settings: Mapping[str, str]) -> Features:
        gpu = self.site.gpu
        has_nccl = is_on(settings["USE_NCCL"])
        site_nccl = ""
        if gpu and isinstance(gpu.nccl, str) and has_nccl and is_on(settings.get("USE_SYSTEM_NCCL")):
            site_nccl = gpu.nccl
        libraries = variables.find_gpu_library_folders(self.site, toolchain)
        return Features(settings["PYTORCH_BUILD_VERSION"], has_nccl, site_nccl, libraries)


class Editable(FromSource):
    """A source build that stays one and the same build while the user edits torch."""

    def plan_torch(self, facts: Facts, environment: Environment, source: versions.Source, version: str) -> TorchPlan:
        site = self.site
        from_source = super().plan_torch(facts, environment, source, version)
        torch = from_source.compiled["torch"]
        without_sources = omit_groups(torch.inputs, [SOURCES])
        uncompressed = {"DIST_EXTRA_CONFIG": str(Layout(site.paths.workspace).uncompressed)}
        torch = replace(
            torch,
            after_an_edit=list_hipify_commands(site, environment.prefix),
            compile=replace(torch.compile, variables=uncompressed),
            configuration=fingerprint(source.location, without_sources, describe_place(site, facts, environment)),
        )
        identity = torch.key
        if "torch" in facts.checkouts:
            identity = fingerprint(torch.configuration, facts.checkouts["torch"].interface)
        return TorchPlan({"torch": torch}, identity, from_source.features)

    def make_build_id(self, version: str, packages: Mapping[str, PackagePlan], use: object) -> str:
        return f"editable-{fingerprint(packages['torch'].configuration, list(packages), use)[:8]}"


class Prebuilt(Route):
    def __init__(self, site: Site) -> None:
        super().__init__(site)
        self.checks = data.prebuilt().checks
        found = ",\nand because ".join(list_obstacles(site))
        if found:
            raise UsageError(f"--prebuilt cannot be used, because {found}.\n{SOURCE_BUILD}")

    def install(self, version: str, checkouts: Mapping[str, Checkout]) -> Packages:
        return choose_prebuilt_packages(self.site, version)

    def plan_torch(self, facts: Facts, environment: Environment, source: versions.Source, version: str) -> TorchPlan:
        official = environment.official
        identity = official.wheels["torch"].sha256 if official else ""
        return TorchPlan({}, identity, self._find_features(facts.toolchain, environment))

    def _find_features(self, toolchain: Toolchain, environment: Environment) -> Features:
        gpu = self.site.gpu
        official = environment.official
        libraries = []
        # The wheels bring their own CUDA and cuDNN, so this is only for a network plugin beside NCCL.
        if gpu and isinstance(gpu.nccl, str) and gpu.nccl in toolchain.library_folders:
            folder = variables.get_library_folder(gpu.nccl, toolchain)
            if not folder.startswith("/usr/lib"):
                libraries.append(folder)
        return Features(
            version=official.version if official else versions.get_requested_release(self.site.torch),
            nccl=bool(gpu and gpu.nccl is not False),
            site_nccl=official.nccl if official else "",
            libraries=libraries,
            protected=["torch", "torchvision"],
        )


def choose_route(site: Site) -> Route:
    if site.torch.prebuilt:
        return Prebuilt(site)
    if site.torch.editable:
        return Editable(site)
    return FromSource(site)


def list_obstacles(site: Site) -> Iterator[str]:
    """List the reasons why the official wheel would not be what this profile asks for."""
    for package in filter(None, (site.torch, site.torchvision)):
        key = mpi_backend.find_own_sources(package)
        if key:
            yield f"{key} names your own sources; to take the official wheel in their place, add --set {key}=null"
        if package.patches:
            yield f"{package.name}.patches cannot be applied to a finished wheel"
    if site.conda.in_place:
        yield "conda.in_place would put a torch into your environment before it has been verified"
    version = versions.get_requested_release(site.torch)
    if not versions.meets_specifier(version, data.backend().torch):
        yield f"it needs torch{data.backend().torch}, and this is {version}"


def list_ignored_settings(site: Site) -> list[str]:
    """List the keys that only a source build can honour."""
    # The extras are compiled with this host compiler too.
    honoured = (*JOB_COUNTS, "CUDAHOSTCXX")
    ignored = [f"torch.env.{name}" for name in site.torch.env if name not in honoured]
    if site.torchvision:
        ignored += [f"torchvision.env.{name}" for name in site.torchvision.env]
    if site.blas:
        ignored.append("blas")
    if site.mpi.backend == mpi_backend.UPSTREAM:
        ignored.append("mpi.backend")
    for key in ("cudnn", "magma", "magma_package", "aotriton"):
        if site.gpu and getattr(site.gpu, key):
            ignored.append(f"{site.gpu.kind}.{key}")
    return ignored


def could_be_prebuilt(site: Site) -> bool:
    """Tell whether the official wheel would give this source build's user the same."""
    has_variables = any(".env." in key for key in list_ignored_settings(site))
    return bool(site.backend) and not (site.torch.prebuilt or has_variables or any(list_obstacles(site)))
