"""The keys of a profile, with their types and defaults.

`make docs` makes `schema.json` and the profile reference from these classes. A key's docstring is its description
there, and a default that is a word or a boolean is added to it.
"""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from typing import Annotated

import msgspec

from hpctorch.site import forms
from hpctorch.site.forms import GitRef, PathText, like, one_of


@dataclass(frozen=True)
class Detect:
    hostname: Sequence[str] = ()
    """Patterns, of which one must match what `hostname` prints."""

    env: Mapping[str, str] = field(default_factory=dict)
    """Variables of the user's shell, each with its pattern."""

    files: Mapping[str, str] = field(default_factory=dict)
    """Files, each with a pattern for its text."""


@dataclass(frozen=True)
class Input:
    help: str = ""
    """Shown when the input is missing."""

    default: str = ""
    """May use earlier inputs and the caller's variables. If one of those is unset, the input is missing."""


@dataclass(frozen=True)
class Modules:
    init: PathText = ""
    """The module system's `init/sh` file. Default: the one under `$MODULESHOME`."""

    purge: Annotated[bool | str, one_of(True, False, "force", "reset")] = True
    """Unload everything first. `force` unloads sticky modules too. `reset` goes back to the system's default modules,
    as a Cray needs; that takes Lmod with `LMOD_SYSTEM_DEFAULT_MODULES`, or Environment Modules 5.2 or later."""

    use: Sequence[PathText] = ()
    """Folders to add to the module path."""

    load: Sequence[Annotated[str, like(forms.MODULE_REGEX, "GCC/12.2.0")]] = ()
    """Modules, in order, one to an item. Each must still be loaded at the end."""

    unload: Sequence[Annotated[str, like(forms.MODULE_REGEX, "darshan")]] = ()
    """Modules to unload after the others have been loaded. Jobs and the build's modulefile unload them too."""

    @property
    def purge_command(self) -> str:
        commands = {True: "module purge", "force": "module --force purge", "reset": "module reset", False: ""}
        return commands[self.purge]


@dataclass(frozen=True)
class Compilers:
    cc: Annotated[str, forms.NAME_OR_PATH] = "mpicc"
    """The C wrapper."""

    cxx: Annotated[str, forms.NAME_OR_PATH] = "mpicxx"
    """The C++ wrapper."""


@dataclass(frozen=True)
class Mpi:
    launcher: str = "mpirun"
    """The command that starts MPI ranks. hpctorch appends `-n 2`."""

    gpu_aware: bool = False
    """Whether this MPI takes pointers to GPU memory. If true, GPU tensors are passed to it directly, and `verify` tests
    that. Otherwise hpctorch's backend copies them through host memory."""

    tarball: PathText = ""
    """An MPI to unpack into the workspace and use from there, such as HPC-X: Open MPI, with UCX and the like in folders
    beside it."""

    backend: Annotated[str, one_of("hpctorch", "upstream")] = ""
    """Which MPI backend a source build uses: `hpctorch` or `upstream`, which is the one in PyTorch's sources. Default:
    `hpctorch` for a release from 2.5 on, and `upstream` for your own sources, an editable build or a patch to that
    backend. `torch.prebuilt` always uses `hpctorch`."""


@dataclass(frozen=True)
class Conda:
    root: PathText = ""
    """A conda, mamba or micromamba installation. Default: the one on PATH, else micromamba is installed into the
    workspace."""

    env: Annotated[str, forms.NAME_OR_PATH] = ""
    """An existing environment, by name or path, to clone. Never base. Default: a new environment."""

    in_place: bool = False
    """Install into `env` itself. Jobs that are using it see the change."""

    python: Annotated[str, like(r"^(3\.\d+(\.\d+)?|\$.*)$", "3.11")] = ""
    """The Python of a new environment. Default: one that suits the torch."""

    channels: Sequence[Annotated[str, like(r"^[^\s-]\S*$", "conda-forge")]] = ("conda-forge",)
    """Default: conda-forge alone."""

    packages: Sequence[Annotated[str, like(forms.PACKAGE_REGEX, "numpy<2")]] = ()
    """Further conda packages. One that hpctorch also asks for, such as `cmake=3.27`, replaces its choice."""

    pip: Sequence[Annotated[str, like(forms.PACKAGE_REGEX, "einops>=0.8")]] = ()
    """Further packages from pip, which need no compiling against torch."""


@dataclass(frozen=True)
class Cuda:
    arch: Annotated[Sequence[forms.CudaArch], forms.AT_LEAST_ONE]
    """The compute capabilities of the compute nodes' GPUs."""

    home: PathText = ""
    """The toolkit. Default: the one whose nvcc is on PATH."""

    cudnn: Annotated[str | bool, forms.PATH, forms.NOT_TRUE] = ""
    """cuDNN's folder, or false for none. Default: the one in the toolkit, in a loaded module or in `/usr`."""

    nccl: Annotated[str | bool, forms.PATH, forms.NOT_TRUE] = ""
    """NCCL's folder, or false for none. Default: torch compiles a private NCCL."""

    magma: PathText = ""
    """MAGMA's folder. Without it or `magma_package`, MAGMA is off."""

    magma_package: str = ""
    """A conda package that holds MAGMA."""

    triton: bool = True
    """Install the Triton that this torch pins, for `torch.compile`. A Triton in `conda.pip` takes its place."""


@dataclass(frozen=True)
class Rocm:
    arch: Annotated[Sequence[forms.RocmArch], forms.AT_LEAST_ONE]
    """The targets of the compute nodes' GPUs."""

    home: PathText = ""
    """ROCm. Default: the one whose hipcc is on PATH."""

    nccl: Annotated[str | bool, forms.PATH, forms.NOT_TRUE] = ""
    """RCCL's folder, or false for none. Default: ROCm's own."""

    magma: PathText = ""
    """MAGMA's folder. Without it, MAGMA is off."""

    aotriton: Annotated[str | bool, forms.PATH, forms.NOT_TRUE] = ""
    """An installed AOTriton, or false to go without flash and memory-efficient attention. Default: the login node
    downloads the one that this torch pins."""

    triton: bool = True
    """Install the Triton that this torch pins, for `torch.compile`. A Triton in `conda.pip` takes its place."""


@dataclass(frozen=True)
class Torch:
    version: Annotated[str, like(forms.VERSION_REGEX, "2.6.0")] = ""
    """Default: that of `source` or `ref`; with neither, a recent release."""

    source: Annotated[str, forms.SOURCE] = ""
    """A git URL, a folder, or a tarball (a file or a URL). A folder is copied as it stands and never changed. Default:
    upstream's repository."""

    ref: GitRef = ""
    """A tag, branch or commit of a git source. Default for a URL: the tag of `version`."""

    patches: Sequence[PathText] = ()
    """Patch files, applied in order, as `git diff` writes them."""

    prebuilt: Annotated[str | bool, forms.SOURCE] = False
    """Install the official wheels, and compile only the MPI backend. `true` takes them from pip's index if that has the
    right variant, and otherwise from PyTorch's. The value can also be an index URL or a folder of wheels."""

    variant: Annotated[str, like(r"^[a-z][a-z0-9.]*$", "cu126")] = ""
    """With `prebuilt`, the variant of the official wheels, such as `cpu`, `cu126` or `rocm6.4`. Default: the one that
    suits the site's toolkit, or else its driver."""

    editable: bool = False
    """Follow the checkout in `source`: each build compiles only what was edited, and changes the same build."""

    env: Annotated[Mapping[str, str], forms.VARIABLES] = field(default_factory=dict)
    """Variables for torch's build. They override those that hpctorch sets."""


@dataclass(frozen=True)
class Torchvision:
    version: Annotated[str, like(forms.VERSION_REGEX, "0.21.0")] = ""
    """Default: the one that goes with the torch."""

    source: Annotated[str, forms.SOURCE] = ""
    """A git URL, a folder, or a tarball (a file or a URL). A folder is copied as it stands and never changed. Default:
    upstream's repository."""

    ref: GitRef = ""
    """A tag, branch or commit of a git source. Default for a URL: the tag of `version`."""

    patches: Sequence[PathText] = ()
    """Patch files, applied in order, as `git diff` writes them."""

    env: Annotated[Mapping[str, str], forms.VARIABLES] = field(default_factory=dict)
    """Variables for torchvision's build. They override those that hpctorch sets."""


# A dataclass cannot have a key that is called `import`.
class Extra(msgspec.Struct, frozen=True):
    package: Annotated[str, forms.REQUIREMENT]
    """`mpi4py`, `h5py`, `netCDF4`, `torchaudio`, any pip requirement, or a folder that starts with `/`, `./` or `~`."""

    source: Annotated[str, forms.SOURCE] = ""
    """A git URL, a folder or a tarball to take it from. Default: pip's index."""

    ref: GitRef = ""
    """A tag, branch or commit of a git source."""

    patches: Sequence[PathText] = ()
    """Patch files, applied in order, as `git diff` writes them."""

    env: Annotated[Mapping[str, str], forms.VARIABLES] = msgspec.field(default_factory=dict)
    """Variables for its build."""

    requires: Sequence[Annotated[str, like(forms.PACKAGE_REGEX, "einops")]] = ()
    """What it needs to compile or to run, from pip or among the earlier extras, if its sources do not say so in plain
    text."""

    imports: Annotated[str, like(r"^[\w.]+$", "apex.amp")] = msgspec.field(name="import", default="")
    """The module that `verify` imports. Default: those at the top of its wheel."""


@dataclass(frozen=True)
class Container:
    image: Annotated[str, forms.SOURCE]
    """A `.sif` file, a sandbox folder, or a URL such as `docker://...`. It needs a compiler, git and tar."""

    runtime: Annotated[str, one_of("apptainer", "singularity", "docker", "podman")] = "apptainer"
    """The program that runs the image. Docker and Podman take their images as `docker://NAME`."""

    binds: Sequence[PathText] = ()
    """Further host folders to bind-mount, each at its own path."""

    options: Sequence[str] = ()
    """Further arguments for `apptainer exec` or `docker run`."""


@dataclass(frozen=True)
class PathSettings:
    workspace: str = ""
    """Sources, environments, logs and builds. Default: `./hpctorch-<site>`."""

    scratch: str = ""
    """For a workspace that compute nodes cannot write to: a second workspace, where the job builds and verifies. The
    login node then installs the result into `workspace`."""

    tmp: str = ""
    """The compilers' TMPDIR. Expanded where the step runs, so `$SLURM_JOB_ID` works. Default: `<workspace>/tmp`."""

    local: str | bool = ""
    """The node-local folder into which a job on several nodes copies its Python packages, or false for no copy. `$NAME`
    and `${NAME}` are expanded on each node, so `$SLURM_TMPDIR` works. Default: `/tmp`."""

    store: Annotated[str | bool, forms.NOT_TRUE] = ""
    """The folder where verified wheels are kept for any workspace to reuse, or false for none. Default:
    `~/.cache/hpctorch/store`."""

    cache: str = ""
    """ccache and downloaded packages; workspaces may share it. Default: `<workspace>/cache`."""


@dataclass(frozen=True)
class CheckSettings:
    skip: Sequence[forms.CheckName] = ()
    """The names of checks to skip, because they are wrong about this site."""


@dataclass(frozen=True)
class PublishEnv:
    allow: Sequence[Annotated[str, like(forms.VARIABLE_GLOB_REGEX, "HF_HOME")]] = ()
    """Other variables to publish, as names or shell patterns. One that looks like a secret needs its full name."""

    omit: Sequence[Annotated[str, like(forms.VARIABLE_GLOB_REGEX, "CURL_OPTS")]] = ()
    """Variables to leave out, as names or shell patterns."""


@dataclass(frozen=True)
class Settings:
    """What a cluster has, and how to build PyTorch there."""

    description: str = ""
    """One line, shown by `hpctorch site list`."""

    extends: str = ""
    """A profile to start from: a site's name, or a file."""

    detect: Detect | None = None
    """How this machine is recognised, so that `--site` can be left out. All that is given must match. Values are shell
    patterns, and nothing in them is expanded."""

    inputs: Annotated[Mapping[str, Annotated[Input, forms.SHORT_FORM]], forms.INPUTS] = field(default_factory=dict)
    """Values that only the user knows, such as the account to charge. The profile refers to one as `${name}`, and the
    user gives it with `--set inputs.name=VALUE`. hpctorch remembers it for the site. `name: text` is short for `name:
    {default: text}`."""

    proxy: Annotated[str, like(r"^(\w+://\S+|\$.*)$", "http://proxy.example.org:3128")] = ""
    """The HTTP proxy for every download. Jobs that use the build do not get it."""

    modules: Modules | None = None
    """Lmod or Environment Modules. Without this section no module system is needed."""

    setup: Sequence[str] = ()
    """Bash lines, run after the modules for the build and by `activate.sh`. Inputs are shell variables here. The only
    place where a profile's text is shell code."""

    compilers: Compilers = field(default_factory=Compilers)
    """The MPI compiler wrappers."""

    mpi: Mpi = field(default_factory=Mpi)
    """How MPI programs run."""

    conda: Conda = field(default_factory=Conda)
    """The Python environment."""

    blas: Annotated[str, one_of("OpenBLAS", "MKL")] = ""
    """The BLAS to install from conda and link. For the site's own, set `torch.env.BLAS` instead. Default: MKL on
    x86-64, as in the official wheel, and OpenBLAS on other CPUs."""

    cuda: Cuda | None = None
    """Build for NVIDIA GPUs."""

    rocm: Rocm | None = None
    """Build for AMD GPUs."""

    torch: Annotated[Torch, forms.REMOVED_FROM_TORCH] = field(default_factory=Torch)
    """Which PyTorch, and how."""

    torchvision: Torchvision | bool = field(default_factory=Torchvision)
    """Which torchvision, or false for none."""

    extras: Sequence[Annotated[Extra, forms.SHORT_FORM]] = ()
    """Further packages to compile on the same stack, in order. An item can be just the text of its `package`."""

    container: Annotated[Container, forms.SHORT_FORM] | None = None
    """Build inside an image. `container: FILE` is short for `container: {image: FILE}`."""

    paths: PathSettings = field(default_factory=PathSettings)
    """Where files go. Relative paths here start from the current folder."""

    slurm: Annotated[Mapping[str, forms.SbatchValue], forms.SBATCH_OPTIONS, forms.SBATCH_TIME] | None = None
    """sbatch's own long options, without the dashes; `true` gives a bare flag. Without this section, the build runs on
    the host where you type the command."""

    check: CheckSettings = field(default_factory=CheckSettings)
    """The checks that run before every build."""

    module_name: Annotated[str, like(r"^[A-Za-z0-9][A-Za-z0-9_.+-]*$", "pytorch-mpi")] = "pytorch"
    """The name of each build's module. Change it if the centre already has a module of that name."""

    publish: Annotated[str, like(r"^[^\s:/]+$", "everyone")] = ""
    """Let others use each verified build: `everyone`, or a Unix group's name. Default: the build stays private."""

    publish_env: PublishEnv = field(default_factory=PublishEnv)
    """Chooses which environment variables from `setup` the users of a published build get. They always get search paths
    and known toolchain and network variables. Publishing stops at any other that is not listed here."""

    run_env: Annotated[Mapping[str, str], forms.VARIABLES] = field(default_factory=dict)
    """Variables that `activate.sh` sets for jobs that use the build."""
