"""What a plan needs to know of the host. The defaults are the placeholders of --dry-run."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field

SETUPTOOLS = "setuptools"
SCIKIT_BUILD = "scikit-build-core"


@dataclass(frozen=True)
class FoundLibrary:
    """Where the site has a row of data/io-libraries.yaml."""

    include: str = "<the library>/include"
    lib: str = "<the library>/lib"
    version: str = ""  # empty if the header does not tell
    digest: str = ""  # of the header with its version and its settings


@dataclass(frozen=True)
class Toolchain:
    cc: str
    cxx: str
    real_cxx: str = "<the compiler behind the wrapper>"
    identity: str = "<toolchain id>"
    platform: str = "<CPU and libc>"
    modules: Sequence[str] = ()
    inherited: Mapping[str, str] = field(default_factory=dict)  # build variables that the modules and setup left
    ambient: Mapping[str, str] = field(default_factory=dict)  # such as CPATH, which the caller's shell may set too
    programs: Mapping[str, str] = field(default_factory=dict)  # what the compilers and the linker report
    mpi: str = ""  # a digest of MPI's header
    gpu_parts: Mapping[str, str] = field(default_factory=dict)  # what tells the toolkit's and its libraries' versions
    native: str = ""  # a digest of this CPU's features, if any package is compiled for them
    gpu_home: str = "<the toolkit on PATH>"
    gpu_release: str = ""  # the toolkit's version, if it is known
    gpu_target: str = ""  # the toolkit's folder with include/ and lib/, where that is not its home
    has_nvjpeg: bool = True
    library_folders: Mapping[str, str] = field(default_factory=dict)  # lib or lib64, by parent folder
    io_libraries: Mapping[str, FoundLibrary] = field(default_factory=dict)  # only those that an extra needs


@dataclass(frozen=True)
class Checkout:
    identity: str  # of the sources with their patches
    commit: str
    version: str
    front_end: str
    has_cmake_only_flag: bool
    requirements: Sequence[str]
    is_its_commit: bool = False  # whether the files, before the patches, are exactly those of the commit
    interface: str = ""  # of an editable torch: what other packages are compiled against
    frame: str = ""  # of an editable torch: all but the content of the files that only Ninja reads
    patches: Sequence[str] = ()  # the digests of the patches that were applied
    cures: Sequence[str] = ()  # the rows of data/cures.yaml that these sources need
    remark: str = ""  # for the manifest
    triton: str = ""  # the version that these sources pin
    downloads: str = ""  # a digest of the wheels that were fetched beside the sources
    builds_on: Sequence[str] = ()  # of an extra: the build's other packages that it names as needed for its compile
    from_the_build: Sequence[str] = ()  # of an extra: its requirements that were not fetched, since the build has them


@dataclass(frozen=True)
class OfficialWheel:
    version: str
    url: str
    sha256: str


@dataclass(frozen=True)
class Official:
    """What the prebuilt route has installed."""

    version: str  # as torch.__version__ has it, with the variant
    commit: str
    wheels: Mapping[str, OfficialWheel]
    nccl: str = ""  # the site's NCCL, if that is loaded in place of the wheel's


@dataclass(frozen=True)
class Environment:
    prefix: str
    python: str
    identity: str  # of the installed packages
    libraries: Mapping[str, str] = field(default_factory=dict)  # the versions of packages with headers or libraries
    official: Official | None = None


@dataclass(frozen=True)
class ResourceLimits:
    cpus: int
    memory: int


@dataclass(frozen=True)
class Facts:
    toolchain: Toolchain
    checkouts: Mapping[str, Checkout] = field(default_factory=dict)
    environment: Environment | None = None
    allowance: ResourceLimits | None = None
    setup: Mapping[str, str] = field(default_factory=dict)  # what `setup` does to each variable
    has_aotriton: bool = True  # false if these sources pin none that can be downloaded
    copied: str = ""  # with paths.scratch: identifies the verified wheels there
