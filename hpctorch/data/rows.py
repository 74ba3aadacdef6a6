"""The schema of each table. The tables' own comments say what the fields mean."""

from typing import Literal, Optional, Union

import msgspec


class Row(msgspec.Struct, eq=False, forbid_unknown_fields=True):
    pass


class AssemblerSample(Row):
    name: str
    flags: list[str]
    code: str
    switch: str = ""


class Runtime(Row):
    families: list[str]
    by_hand: str
    also: list[str] = []
    only_if_linked: Optional[tuple[str, str]] = None


class SourceRule(Row):
    summary: str
    evidence: str
    fix: str
    source: str
    enabled: list[str] = []
    disabled: list[str] = []
    unset: list[str] = []
    empty: list[str] = []
    holds: dict[str, str] = {}
    lacks: dict[str, str] = {}
    gpu_aware: bool = False


class Checks(Row):
    minimums: dict[str, dict[str, str]]
    mpi_families: dict[str, str]
    upstream_gpu_test: list[str]
    assembler: list[AssemblerSample]
    runtimes: dict[str, Runtime]
    settings: list[SourceRule]
    downloads: list[SourceRule]
    nested_submodules: list[str]
    submodules_by_feature: dict[str, str]
    source_files: int
    needs: dict[str, dict[str, float]]


class FileClass(Row):
    paths: list[str]
    memory: float
    seconds: float


class Compiling(Row):
    files: dict[str, FileClass]
    overhead: float
    killed: list[str]
    by_products: list[str]
    borrowed: list[str]
    dated: list[str]
    generated: tuple[str, ...]


class Workaround(Row):
    library: str
    versions: str
    cppflags: str


class Extra(Row):
    source: str = ""
    versions: Optional[dict[str, str]] = None
    last: str = ""
    requires: list[str] = []
    after: list[str] = []
    libraries: list[str] = []
    workarounds: list[Workaround] = []
    env: dict[str, str] = {}
    module: str = ""
    local_version: bool = False
    starts_mpi: bool = False
    alone: str = ""
    on_ranks: str = ""


class IoLibrary(Row):
    title: str
    header: str
    file: str
    settings: str
    version_macro: str
    folders: list[tuple[str, str]]
    roots: list[str]
    parallel_macro: str
    parallel_function: str
    parallel_header: str = ""
    parts: dict[str, str] = {}
    built_on: list[str] = []

    @property
    def variables(self) -> list[str]:
        """List all variables that can say where the library is."""
        return [*self.roots, *(variable for pair in self.folders for variable in pair)]


class FabricRule(Row):
    id: str
    source: str
    why: str = ""
    when: list[dict[str, Union[str, bool]]] = []
    set: dict[str, str] = {}
    optional: bool = False
    remove: str = ""
    value: str = ".*"
    aborts: bool = False
    fix: str = ""
    problem: str = ""


class Fallback(Row):
    backend: Literal["nccl", "mpi"]
    cause: str
    fix: str
    sign: str = ""
    fabrics: list[str] = []


class Fabrics(Row):
    fallbacks: list[Fallback]
    sources: dict[str, str]
    rules: dict[str, list[FabricRule]]


class Failure(Row):
    name: str
    cause: str
    fix: str
    example: str
    source: str
    lines: tuple[str, ...] = ()
    rank: Literal[
        "cause", "vague", "error", "layer", "weak", "signal", "echo", "summary", "dropped", "silent", "verdict", "note"
    ] = "cause"
    signal: str = ""
    errno: str = ""
    missing: str = ""
    context: tuple[str, ...] = ()
    unless: str = ""
    explains: str = ""


class Feature(Row):
    name: str
    log: str
    fix: str
    switch: str = ""
    macro: str = ""
    detail: str = ""
    locations: list[str] = []
    root: str = ""
    key: str = ""
    must_locate: bool = False


class OfficialFeature(Row):
    name: str
    sign: str
    key: str
    torch: str = ""
    wheels: list[str] = []


class Libraries(Row):
    roles: dict[str, str]
    belong_to_the_site: list[str]
    variables: str
    plugin_folders: list[str]
    plugin_interfaces: dict[str, tuple[int, int]]
    stay_outside: dict[str, list[str]]
    on_every_system: list[str]


class Suspect(Row):
    line: str
    explains: str


class LogLines(Row):
    prefixes: list[str]
    labels: list[str]
    library_files: list[str]
    whole_job: list[str]
    notes: dict[str, tuple[str, ...]]
    errors: tuple[str, ...]
    complaints: tuple[str, ...]
    summaries: tuple[str, ...]
    last_words: tuple[str, ...]
    harmless: list[str]
    quiet: list[str]
    quiet_headings: list[str]
    ignored_tracebacks: list[str]
    suspect: list[Suspect]
    successes: list[str]
    closing: list[str]
    progress: list[str]
    signals: list[str]
    errnos: list[str]
    missing_names: list[str]


class Wrappers(Row):
    cc: str
    cxx: str
    when: str = ""


class GpuKind(Row):
    compiler: str
    devices: str
    headers: list[str]
    architectures: dict[str, str]
    usual_architecture: str
    query: list[str]
    answer: str


class Cpu(Row):
    blas: str = "OpenBLAS"
    linker: str = ""
    env: dict[str, str] = {}


class Machines(Row):
    cpus: dict[str, Cpu]
    wrappers: list[Wrappers]
    launchers: list[str]
    srun_plugins: list[str]
    name_variables: list[str]
    gpus: dict[str, GpuKind]
    request: dict[Literal["cpus", "gpus", "hours", "memory_percent"], int]


class Blas(Row):
    packages: list[str]
    home: str


class OpenBlas(Row):
    packages: tuple[str, ...]
    wrong_build: str
    right_build: str
    runtime: str
    replaced_with_it: list[str]


class BundledNccl(Row):
    url: str
    folder: str
    pins: list[str]


class Packages(Row):
    tools: list[str]
    python: dict[str, list[str]]
    libraries: dict[str, dict[str, str]]
    blas: dict[str, Blas]
    openblas: OpenBlas
    offline: list[str]
    usual_requirements: list[str]
    not_from_pip: list[str]
    tied_to_torch: list[str]
    companions: list[str]
    mpi: list[str]
    mpi_companions: list[str]
    torch: list[str]
    bundled_nccl: BundledNccl
    own_store_gigabytes: int
    triton_pin: str
    tritons: list[str]
    cudnn_variables: list[str]
    version_headers: dict[str, list[str]]
    drivers: tuple[str, ...]


class Variant(Row):
    torch: str
    variant: str
    machine: str = "*"
    arch: list[str] = []


class Backend(Row):
    torch: str
    mpi4py: str


class Prebuilt(Row):
    index: str
    unnamed: list[Variant]
    gpus: list[Variant]
    checks: list[str]
    minutes: int


class Cure(Row):
    name: str
    source: str
    file: str
    replace: dict[str, str]
    witness: str = ""
    unless: str = ""


class Recall(Row):
    reason: str
    source: str
    fixed_in: Optional[int] = None
    names_backend: Optional[bool] = None
    torch: str = ""
    environment: str = ""
    variables: dict[str, str] = {}
    recorded: Optional[bool] = None


class Recalls(Row):
    generation: int
    cmake_hook: str
    faults: list[Recall]


class Release(Row):
    torchvision: str
    python: tuple[str, str, str]
    oldest: dict[str, str]
    triton: str = ""


class Limit(Row):
    torch: str
    package: str
    allowed: str
    reason: str
    source: str
    level: Literal["fault", "warning"] = "fault"
    unless: str = ""
    cpu: str = ""
    editable: bool = False


class Releases(Row):
    default: str
    upstream: dict[str, str]
    releases: dict[str, Release]
    torchvision_exceptions: dict[str, str]
    scikit_build_core: str
    late_forwarding: str
    limits: list[Limit]


class Variables(Row):
    groups: dict[str, list[str]]
    native_flags: list[str]
    native_switches: list[str]
    launch: dict[str, str]
    per_task: list[str]
