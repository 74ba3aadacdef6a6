"""The two ways to a torch with MPI: compile all of it, or take the official wheel and compile only the backend."""

from __future__ import annotations

from collections.abc import Collection, Iterator, Mapping
from dataclasses import dataclass
from typing import Protocol

from hpctorch import data
from hpctorch.errors import UsageError
from hpctorch.plan import variables, versions
from hpctorch.plan.facts import Checkout, Environment, Toolchain
from hpctorch.plan.packages import Packages, packages_for, packages_for_prebuilt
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


class Route(Protocol):
    checks: Collection[str] | None  # None for all

    def install(self, version: str, checkouts: Mapping[str, Checkout]) -> Packages: ...

    def features(self, toolchain: Toolchain, environment: Environment, settings: Mapping[str, str]) -> Features: ...


class FromSource:
    checks: Collection[str] | None = None

    def __init__(self, site: Site) -> None:
        self.site = site

    def install(self, version: str, checkouts: Mapping[str, Checkout]) -> Packages:
        return packages_for(self.site, version, checkouts)

    def features(self, toolchain: Toolchain, environment: Environment, settings: Mapping[str, str]) -> Features:
        has_nccl, named = is_on(settings["USE_NCCL"]), self.site.gpu and self.site.gpu.nccl
        site_nccl = named if isinstance(named, str) and has_nccl and is_on(settings.get("USE_SYSTEM_NCCL")) else ""
        libraries = variables.gpu_library_folders(self.site, toolchain)
        return Features(settings["PYTORCH_BUILD_VERSION"], has_nccl, site_nccl, libraries)


class Prebuilt:
    def __init__(self, site: Site) -> None:
        self.site = site
        self.checks: Collection[str] | None = data.prebuilt().checks
        if found := ",\nand because ".join(obstacles(site)):
            raise UsageError(f"--prebuilt cannot be used, because {found}.\n{SOURCE_BUILD}")

    def install(self, version: str, checkouts: Mapping[str, Checkout]) -> Packages:
        return packages_for_prebuilt(self.site, version)

    def features(self, toolchain: Toolchain, environment: Environment, settings: Mapping[str, str]) -> Features:
        gpu, official = self.site.gpu, environment.official
        named = [gpu.nccl] if gpu and isinstance(gpu.nccl, str) and gpu.nccl in toolchain.library_folders else []
        return Features(
            version=official.version if official else versions.requested(self.site.torch),
            nccl=bool(gpu and gpu.nccl is not False),
            site_nccl=official.nccl if official else "",
            # Only for a network plugin beside NCCL. The wheels bring their own CUDA and cuDNN.
            libraries=[
                each for root in named if not (each := variables.library_folder(root, toolchain)).startswith("/usr/lib")
            ],
            protected=["torch", "torchvision"],
        )


def route_for(site: Site) -> Route:
    return Prebuilt(site) if site.torch.prebuilt else FromSource(site)


def obstacles(site: Site) -> Iterator[str]:
    """Why the official wheel would not be what this profile asks for."""
    for package in filter(None, (site.torch, site.torchvision)):
        key = mpi_backend.find_own_sources(package)
        if key:
            yield f"{key} names your own sources; to take the official wheel in their place, add --set {key}=null"
        if package.patches:
            yield f"{package.name}.patches cannot be applied to a finished wheel"
    if site.conda.in_place:
        yield "conda.in_place would put a torch into your environment before it has been verified"
    if not versions.within(version := versions.requested(site.torch), data.backend().torch):
        yield f"it needs torch{data.backend().torch}, and this is {version}"


def ignored_settings(site: Site) -> list[str]:
    """The keys that only a source build can honour."""
    gpu = site.gpu
    return [
        *(f"torch.env.{name}" for name in site.torch.env if name not in JOB_COUNTS),
        *(f"torchvision.env.{name}" for name in (site.torchvision.env if site.torchvision else ())),
        *(["blas"] if site.blas else []),
        *(["mpi.backend"] if site.mpi.backend == mpi_backend.UPSTREAM else []),
        *(f"{gpu.kind}.{key}" for key in ("cudnn", "magma", "magma_package", "aotriton") if gpu and getattr(gpu, key)),
    ]


def could_be_prebuilt(site: Site) -> bool:
    has_variables = any(".env." in key for key in ignored_settings(site))
    return bool(site.backend) and not (site.torch.prebuilt or has_variables or any(obstacles(site)))
