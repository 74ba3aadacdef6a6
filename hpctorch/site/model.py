"""A site with every default and variable filled in. `settings.py` describes the profile's keys."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hpctorch.site.settings import CheckSettings, Compilers, Conda, Container, Modules, Mpi, PublishEnv


@dataclass(frozen=True)
class Gpu:
    kind: str  # the section's name: cuda or rocm
    arch: Sequence[str]
    home: str = ""
    cudnn: str | bool = ""  # the host fills in the folder if it finds cuDNN
    nccl: str | bool = ""
    magma: str = ""
    magma_package: str = ""
    aotriton: str | bool = ""
    triton: bool = True


@dataclass(frozen=True)
class Package:
    name: str
    key: str  # of its section in the profile
    version: str = ""
    source: str = ""
    ref: str = ""
    patches: Sequence[str] = ()
    env: Mapping[str, str] = field(default_factory=dict)
    # Of torch:
    editable: bool = False
    prebuilt: str | bool = False  # or the index or folder that has the wheels
    variant: str = ""
    # Of an extra:
    requirement: str = ""
    requires: Sequence[str] = ()
    imports: str = ""


@dataclass(frozen=True)
class Paths:
    workspace: Path
    cache: Path
    store: str | bool  # a folder, or whether to use the store in the user's cache
    tmp: str  # still a template: it expands where the step runs
    scratch: str
    local: str  # a template that expands on each node of a job, or "false"


@dataclass(frozen=True)
class Site:
    name: str
    description: str
    inputs: Mapping[str, str]
    proxy: str
    modules: Modules | None
    setup: Sequence[str]
    setup_folder: str
    compilers: Compilers
    mpi: Mpi
    conda: Conda
    cpu: str  # as `uname -m` names it
    blas: str  # empty for that CPU's usual BLAS
    gpu: Gpu | None
    torch: Package
    torchvision: Package | None
    backend: Package | None  # hpctorch's MPI backend, unless the build uses upstream's
    extras: Sequence[Package]
    container: Container | None
    paths: Paths
    slurm: Mapping[str, str] | None
    run_env: Mapping[str, str]
    check: CheckSettings
    module_name: str
    publish: str
    publish_env: PublishEnv

    @property
    def setup_inputs(self) -> dict[str, str]:
        """Return only the inputs that `setup` names. They are written into the build, and others may hold a token."""
        named = {}
        for name, value in self.inputs.items():
            if any(name in line for line in self.setup):
                named[name] = value
        return named

    @property
    def nodes(self) -> int:
        """Return the most nodes that the job may get. sbatch also takes a range, such as 2-4."""
        options = self.slurm or {}
        most = options.get("nodes", "1").rpartition("-")[2]
        if most.isdigit():
            return int(most)
        return 1

    @property
    def has_mutable_build(self) -> bool:
        """Tell whether a later `build` changes the files that jobs use, instead of making a new build beside them."""
        return self.torch.editable or self.conda.in_place

    @property
    def packages(self) -> list[Package]:
        """List the packages that are compiled, in that order."""
        packages = []
        if not self.torch.prebuilt:
            packages.append(self.torch)
            if self.torchvision:
                packages.append(self.torchvision)
        if self.backend:
            packages.append(self.backend)
        packages.extend(self.extras)
        return packages
