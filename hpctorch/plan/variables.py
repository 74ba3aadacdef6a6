"""The variables that each package's build reads."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from fnmatch import translate
from functools import cache
from pathlib import PurePath

from hpctorch import data
from hpctorch.data.rows import Cpu, Extra
from hpctorch.plan.facts import Environment, Facts, FoundLibrary, ResourceLimits, Toolchain
from hpctorch.plan.layout import Layout
from hpctorch.plan.versions import add_local_version, get_extra_recipe, meets_specifier
from hpctorch.site import mpi_backend
from hpctorch.site.model import Gpu, Package, Site
from hpctorch.site.schema import BOOLEANS

ATTENTION = ("USE_FLASH_ATTENTION", "USE_MEM_EFF_ATTENTION")
JOB_COUNTS = ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL")


def is_on(value: str | None) -> bool:
    return BOOLEANS.get((value or "0").lower(), False)


def _format_switch(on: object) -> str:
    return "1" if on else "0"


@cache
def _compile_groups(groups: tuple[str, ...]) -> re.Pattern[str]:
    patterns: list[str] = []
    for group in groups:
        patterns += data.variables().groups[group]
    return re.compile("|".join(translate(pattern) for pattern in patterns))


def select_variables(env: Mapping[str, str], *groups: str) -> dict[str, str]:
    """Select the variables that are in these groups of variables.yaml."""
    return {name: value for name, value in env.items() if _compile_groups(groups).match(name)}


def omit_variables(env: Mapping[str, str], *groups: str) -> dict[str, str]:
    """Select the variables that are in none of these groups of variables.yaml."""
    return {name: value for name, value in env.items() if not _compile_groups(groups).match(name)}


def find_native_flags(env: Mapping[str, str]) -> list[str]:
    """Find the compiler flags by which these variables tie the code to the CPU that compiles it."""
    known = data.variables()
    texts = list(env.values())
    if any(is_on(env.get(name)) for name in known.native_switches):
        texts.append(known.native_flags[0])
    found = []
    for flag in known.native_flags:
        if any(flag in text for text in texts):
            found.append(flag)
    return found


def get_cpu_defaults(site: Site) -> Cpu:
    return data.machines().cpus.get(site.cpu, Cpu())


def choose_blas(site: Site) -> str:
    return site.blas or get_cpu_defaults(site).blas


def _get_gpu_kind(site: Site) -> str:
    if site.gpu:
        return site.gpu.kind
    return ""


def downloads_aotriton(site: Site) -> bool:
    """Tell whether the build needs AOTriton, and the profile names no installed copy."""
    if not site.gpu or site.gpu.kind != "rocm":
        return False
    if site.gpu.aotriton != "" or "AOTRITON_INSTALLED_PREFIX" in site.torch.env:
        return False
    return any(is_on(site.torch.env.get(name, "1")) for name in ATTENTION)


def join_search_path(entries: Iterable[str]) -> str:
    """Join folders or search paths into one search path, without empty or repeated entries."""
    folders = ":".join(entries).split(":")
    return ":".join(dict.fromkeys(folder for folder in folders if folder))


def get_library_folder(root: str, toolchain: Toolchain) -> str:
    """Return the lib or lib64 folder under `root`."""
    return f"{root}/{toolchain.library_folders.get(root, 'lib')}"


def find_gpu_library_folders(site: Site, toolchain: Toolchain) -> list[str]:
    """List the folders of the GPU libraries, since a plain folder has no module to put it on the loader's path."""
    if not site.gpu:
        return []
    home = site.gpu.home or toolchain.gpu_home
    folders = []
    for root in (site.gpu.nccl, site.gpu.cudnn, site.gpu.magma, toolchain.gpu_target or home, f"{home}/extras/CUPTI"):
        if isinstance(root, str) and root in toolchain.library_folders:
            folders.append(get_library_folder(root, toolchain))
    return [folder for folder in dict.fromkeys(folders) if not folder.startswith("/usr/lib")]


def make_torch_variables(site: Site, facts: Facts, environment: Environment, version: str) -> dict[str, str]:
    """Make the variables for torch's build."""
    layout = Layout(site.paths.workspace)
    toolchain = facts.toolchain
    variables = {
        **_make_common_variables(site, toolchain, environment, toolchain.cc, toolchain.cxx),
        "CMAKE_C_COMPILER": toolchain.cc,
        "CMAKE_CXX_COMPILER": toolchain.cxx,
        "CMAKE_GENERATOR": "Ninja",
        "CMAKE_PROJECT_INCLUDE": str(layout.cmake_hook),
        "PYTHON_SIX_SOURCE_DIR": f"{environment.prefix}/lib/python{environment.python}/site-packages",
        "PYTORCH_BUILD_VERSION": add_local_version(version),
        "PYTORCH_BUILD_NUMBER": "1",
        "MPI_ROOT": str(PurePath(toolchain.cc).parent.parent),
        "BUILD_TEST": "0",
        **dict.fromkeys(("USE_DISTRIBUTED", "USE_MPI", "USE_GLOO", "USE_OPENMP", "USE_NUMPY", "USE_KINETO"), "1"),
        **dict.fromkeys(("USE_CUDA", "USE_ROCM", "USE_XPU", "USE_CUDNN", "USE_NCCL", "USE_MAGMA"), "0"),
        "USE_CCACHE": "1",
        **get_cpu_defaults(site).env,
    }
    if site.torch.editable:
        # After an edit, only the library that holds the edited file is linked again.
        variables["CMAKE_LINK_DEPENDS_NO_SHARED"] = "ON"
    if "BLAS" not in site.torch.env:
        blas = choose_blas(site)
        variables["BLAS"] = blas
        variables[data.packages().blas[blas].home] = environment.prefix
    if site.gpu:
        variables |= _make_gpu_feature_variables(site.gpu, toolchain, environment)
    if site.gpu and site.gpu.kind == "rocm":
        aotriton = site.gpu.aotriton
        if downloads_aotriton(site) and facts.has_aotriton:
            aotriton = str(layout.aotriton)
        variables |= dict.fromkeys(ATTENTION, _format_switch(aotriton))
        if aotriton:
            variables["AOTRITON_INSTALLED_PREFIX"] = str(aotriton)
    return _apply_overrides(variables, site.torch.env)


def make_backend_variables(site: Site, toolchain: Toolchain, environment: Environment, version: str) -> dict[str, str]:
    """Make the variables for hpctorch's MPI backend. Jobs of a prebuilt torch get the GPU settings among them."""
    layout = Layout(site.paths.workspace)
    usual = _make_extension_variables(site, toolchain, environment)
    return {
        **{name: value for name, value in usual.items() if value},
        "PYTHONPATH": f"{layout.staged}:{layout.extra(mpi_backend.PACKAGE)}/installed",
        "BUILD_VERSION": version,
    }


def make_torchvision_variables(
    site: Site, toolchain: Toolchain, environment: Environment, version: str, torch_version: str
) -> dict[str, str]:
    """Make the variables for torchvision's build."""
    assert site.torchvision
    variables = {
        **_make_extension_variables(site, toolchain, environment),
        "PYTHONPATH": str(Layout(site.paths.workspace).staged),
        "BUILD_VERSION": add_local_version(version),
        "PYTORCH_VERSION": torch_version,
        "TORCHVISION_INCLUDE": f"{environment.prefix}/include",
        "TORCHVISION_LIBRARY": f"{environment.prefix}/lib",
        "TORCHVISION_USE_JPEG": "1",
        "TORCHVISION_USE_PNG": "1",
        "TORCHVISION_USE_WEBP": "1",
        "TORCHVISION_USE_NVJPEG": _format_switch(_get_gpu_kind(site) == "cuda" and toolchain.has_nvjpeg),
        "TORCHVISION_USE_FFMPEG": "0",
        "TORCHVISION_USE_VIDEO_CODEC": "0",
    }
    return _apply_overrides(variables, site.torchvision.env)


def make_extra_variables(
    site: Site, extra: Package, toolchain: Toolchain, environment: Environment, version: str, torch_version: str
) -> dict[str, str]:
    """Make the variables for an extra's build, with those that hpctorch's recipe for that extra sets."""
    layout = Layout(site.paths.workspace)
    variables = _make_extension_variables(site, toolchain, environment)
    variables["PYTHONPATH"] = f"{layout.staged}:{layout.extra(extra.name)}/installed"
    placeholders = {"cc": toolchain.cc, "version": version, "torch": torch_version, **_make_gpu_placeholders(site.gpu)}
    recipe = get_extra_recipe(extra.name)
    overrides = dict(extra.env)
    for library in recipe.libraries:
        placeholders |= _make_library_placeholders(library, toolchain)
        # These have led to the library already, and the recipe passes it on in the way that the package understands.
        for name in data.io_libraries()[library].variables:
            overrides.pop(name, None)
    for name, template in recipe.env.items():
        variables[name] = template.format(**placeholders)
    if recipe.local_version:
        variables["DIST_EXTRA_CONFIG"] = str(layout.setuptools_settings)
    variables = _apply_overrides(variables, overrides)
    flags = _list_workarounds(recipe, toolchain)
    if flags:
        given = {**toolchain.inherited, **variables}.get("CPPFLAGS", "")
        variables["CPPFLAGS"] = " ".join([*flags, given]).strip()
    return variables


def _list_workarounds(recipe: Extra, toolchain: Toolchain) -> list[str]:
    """List the preprocessor's flags that an extra needs for the versions of the site's libraries."""
    flags = []
    for workaround in recipe.workarounds:
        found = toolchain.io_libraries.get(workaround.library)
        if found and found.version and meets_specifier(found.version, workaround.versions):
            flags.append(workaround.cppflags)
    return flags


def _make_library_placeholders(library: str, toolchain: Toolchain) -> dict[str, str]:
    """Make the values that tell an extra's recipe where one of the site's libraries is."""
    found = toolchain.io_libraries.get(library, FoundLibrary())
    root = found.include.removesuffix("/include")
    return {f"{library}_include": found.include, f"{library}_lib": found.lib, f"{library}_root": root}


def _make_gpu_placeholders(gpu: Gpu | None) -> dict[str, str]:
    """Make the values that describe the GPUs to an extra's recipe."""
    if not gpu:
        return {"cuda": "0", "rocm": "0", "gpu": "0", "device": "cpu", "arch": "", "cuda_generations": ""}
    generations = []
    if gpu.kind == "cuda":
        generations = [f"{arch.partition('.')[0]}0" for arch in gpu.arch]
    return {
        "cuda": _format_switch(gpu.kind == "cuda"),
        "rocm": _format_switch(gpu.kind == "rocm"),
        "gpu": "1",
        "device": "cuda",
        "arch": ";".join(gpu.arch),
        "cuda_generations": ";".join(dict.fromkeys(generations)),
    }


def _make_extension_variables(site: Site, toolchain: Toolchain, environment: Environment) -> dict[str, str]:
    """Make the variables for any package that is compiled against torch."""
    # torch's extension builder takes the first word of CXX for the compiler, so ccache has to hide in a script.
    scripts = Layout(site.paths.workspace).cached_compilers
    cc = str(scripts / PurePath(toolchain.cc).name)
    cxx = str(scripts / PurePath(toolchain.cxx).name)
    variables = _make_common_variables(site, toolchain, environment, cc, cxx)
    variables["FORCE_CUDA"] = _format_switch(site.gpu)
    if _get_gpu_kind(site) == "cuda":
        variables["PYTORCH_NVCC"] = str(scripts / "nvcc")
        variables["CUDAHOSTCXX"] = site.torch.env.get("CUDAHOSTCXX", toolchain.real_cxx)
    return variables


def _make_common_variables(
    site: Site, toolchain: Toolchain, environment: Environment, cc: str, cxx: str
) -> dict[str, str]:
    # CMake looks there before PATH, and would take any other Ninja or ccache that it finds.
    prefixes = [str(Layout(site.paths.workspace).tools), environment.prefix]
    variables = {
        "CC": cc,
        "CXX": cxx,
        # Python's own link commands would put conda's compiler_compat linker ahead of the site's.
        "LDSHARED": f"{cc} -pthread -shared",
        "LDCXXSHARED": f"{cxx} -pthread -shared",
        "CMAKE_PREFIX_PATH": join_search_path([*prefixes, toolchain.inherited.get("CMAKE_PREFIX_PATH", "")]),
    }
    if not site.gpu:
        return variables
    home = site.gpu.home or toolchain.gpu_home
    if site.gpu.kind == "rocm":
        variables["ROCM_PATH"] = home
        variables["ROCM_HOME"] = home
        variables["ROCM_SOURCE_DIR"] = home  # The profiler's build reads this.
        variables["PYTORCH_ROCM_ARCH"] = ";".join(site.gpu.arch)
    else:
        variables["CUDA_HOME"] = home
        variables["CUDA_PATH"] = home
        variables["CUDA_TOOLKIT_ROOT"] = toolchain.gpu_target or home
        variables["CUDAToolkit_ROOT"] = toolchain.gpu_target or home
        variables["CUDAHOSTCXX"] = toolchain.real_cxx
        variables["TORCH_CUDA_ARCH_LIST"] = ";".join(site.gpu.arch)
    return variables


def _make_gpu_feature_variables(gpu: Gpu, toolchain: Toolchain, environment: Environment) -> dict[str, str]:
    """Make the variables that turn torch's GPU libraries on or off, and that say where they are."""
    magma = gpu.magma
    if gpu.magma_package:
        magma = environment.prefix
    variables = {
        f"USE_{gpu.kind.upper()}": "1",
        "USE_CUDNN": _format_switch(gpu.kind == "cuda" and gpu.cudnn is not False),
        "USE_NCCL": _format_switch(gpu.nccl is not False),
        "USE_SYSTEM_NCCL": _format_switch(gpu.nccl or gpu.kind == "rocm"),
        "USE_MAGMA": _format_switch(magma),
    }
    if isinstance(gpu.cudnn, str) and gpu.cudnn:
        variables["CUDNN_ROOT"] = gpu.cudnn
        variables["CUDNN_INCLUDE_DIR"] = f"{gpu.cudnn}/include"
        variables["CUDNN_LIB_DIR"] = get_library_folder(gpu.cudnn, toolchain)
    if isinstance(gpu.nccl, str) and gpu.nccl:
        if gpu.kind == "rocm":
            variables["RCCL_PATH"] = gpu.nccl
            variables["rccl_ROOT"] = gpu.nccl
        else:
            variables["NCCL_ROOT"] = gpu.nccl
            variables["NCCL_INCLUDE_DIR"] = f"{gpu.nccl}/include"
            variables["NCCL_LIB_DIR"] = get_library_folder(gpu.nccl, toolchain)
    if magma:
        variables["MAGMA_HOME"] = magma
    return variables


def _apply_overrides(derived: dict[str, str], overrides: Mapping[str, str]) -> dict[str, str]:
    """Put the profile's variables over the derived variables. hpctorch's tools stay first in CMAKE_PREFIX_PATH."""
    variables = {**derived, **overrides}
    if "CMAKE_PREFIX_PATH" in overrides:
        tools, _, rest = derived["CMAKE_PREFIX_PATH"].partition(":")
        variables["CMAKE_PREFIX_PATH"] = join_search_path([tools, overrides["CMAKE_PREFIX_PATH"], rest])
    for name, value in select_variables(overrides, "strictly_numeric").items():
        variables[name] = _format_switch(is_on(value))
    return variables


def estimate_memory_per_job(site: Site) -> int:
    """Estimate the bytes that one compile job needs, going by the most demanding kind of file in the build."""
    compiles_only_backend = site.torch.prebuilt and not site.extras
    if compiles_only_backend or not site.gpu:
        kind = "cpu"
    elif site.gpu.kind == "cuda" and is_on(site.torch.env.get("USE_FLASH_ATTENTION", "1")):
        kind = "flash_attention"
    else:
        kind = "gpu"
    return int(data.compiling().files[kind].memory * 2**30)


def count_compile_jobs(site: Site, allowance: ResourceLimits) -> int:
    """Count the compile jobs that fit the CPUs and the memory. There is always at least one."""
    return max(1, min(allowance.cpus, allowance.memory // estimate_memory_per_job(site)))


def make_speed_variables(site: Site, toolchain: Toolchain, jobs: str) -> dict[str, str]:
    """Make the variables that change how fast a build goes and never what it makes. No fingerprint holds them."""
    variables = {}
    if _get_gpu_kind(site) == "rocm":
        # USE_CCACHE leaves HIP out. The first is for a torch that has CMake compile HIP, the second for hipcc.
        ccache = str(Layout(site.paths.workspace).tools_bin / "ccache")
        variables["CMAKE_HIP_COMPILER_LAUNCHER"] = ccache
        variables["HIP_CLANG_LAUNCHER"] = ccache
    compiler = [part for part in (toolchain.identity, toolchain.native, str(data.recalls().generation)) if part]
    return variables | {
        "MAX_JOBS": jobs,
        "CMAKE_BUILD_PARALLEL_LEVEL": jobs,
        "CCACHE_DIR": str(site.paths.cache / "ccache"),
        "CCACHE_MAXSIZE": "25G",
        # By itself ccache would identify the wrapper, and return stale objects after the compiler behind it changed.
        "CCACHE_COMPILERCHECK": "string:" + "-".join(compiler),
        "CCACHE_SLOPPINESS": "locale",
    }
