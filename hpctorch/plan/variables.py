"""The variables that each package's build reads."""

from __future__ import annotations

import re
from collections.abc import Iterable, Mapping
from fnmatch import translate
from functools import cache
from pathlib import PurePath

from hpctorch import data
from hpctorch.data.rows import Cpu
from hpctorch.plan.facts import Allowance, Environment, Facts, Toolchain
from hpctorch.plan.layout import Layout
from hpctorch.plan.versions import known_extra, marked
from hpctorch.site import mpi_backend
from hpctorch.site.model import Gpu, Package, Site
from hpctorch.site.schema import BOOLEANS

ATTENTION = ("USE_FLASH_ATTENTION", "USE_MEM_EFF_ATTENTION")
JOB_COUNTS = ("MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL")


def is_on(value: str | None) -> bool:
    return BOOLEANS.get((value or "0").lower(), False)


@cache
def _pattern(groups: tuple[str, ...]) -> re.Pattern[str]:
    return re.compile("|".join(translate(name) for group in groups for name in data.variables().groups[group]))


def matching(env: Mapping[str, str], *groups: str) -> dict[str, str]:
    """The variables in these groups of variables.yaml."""
    return {name: value for name, value in env.items() if _pattern(groups).match(name)}


def without(env: Mapping[str, str], *groups: str) -> dict[str, str]:
    return {name: value for name, value in env.items() if not _pattern(groups).match(name)}


def native_flags(env: Mapping[str, str]) -> list[str]:
    """Those by which these variables tie the code to the CPU that compiles it."""
    known = data.variables()
    is_switched = any(is_on(env.get(name)) for name in known.native_switches)
    texts = [*env.values(), known.native_flags[0] if is_switched else ""]
    return [flag for flag in known.native_flags if any(flag in text for text in texts)]


def cpu_defaults(site: Site) -> Cpu:
    return data.machines().cpus.get(site.cpu, Cpu())


def blas_of(site: Site) -> str:
    return site.blas or cpu_defaults(site).blas


def downloads_aotriton(site: Site) -> bool:
    is_wanted = any(is_on(site.torch.env.get(name, "1")) for name in ATTENTION)
    is_named = "AOTRITON_INSTALLED_PREFIX" in site.torch.env
    return bool(site.gpu and site.gpu.kind == "rocm" and site.gpu.aotriton == "" and is_wanted and not is_named)


def _switch(on: object) -> str:
    return "1" if on else "0"


def search_path(entries: Iterable[str]) -> str:
    return ":".join(dict.fromkeys(entry for joined in entries for entry in joined.split(":") if entry))


def library_folder(root: str, toolchain: Toolchain) -> str:
    return f"{root}/{toolchain.library_folders.get(root, 'lib')}"


def gpu_library_folders(site: Site, toolchain: Toolchain) -> list[str]:
    """Plain folders have no module to put them on the loader's path."""
    if not site.gpu:
        return []
    home = site.gpu.home or toolchain.gpu_home
    roots = (site.gpu.nccl, site.gpu.cudnn, site.gpu.magma, toolchain.gpu_target or home, f"{home}/extras/CUPTI")
    found = [
        library_folder(root, toolchain) for root in roots if isinstance(root, str) and root in toolchain.library_folders
    ]
    return [folder for folder in dict.fromkeys(found) if not folder.startswith("/usr/lib")]


def torch_variables(site: Site, facts: Facts, environment: Environment, version: str) -> dict[str, str]:
    layout, toolchain = Layout(site.paths.workspace), facts.toolchain
    variables = {
        **_common(site, toolchain, environment, toolchain.cc, toolchain.cxx),
        "CMAKE_C_COMPILER": toolchain.cc,
        "CMAKE_CXX_COMPILER": toolchain.cxx,
        "CMAKE_GENERATOR": "Ninja",
        "CMAKE_PROJECT_INCLUDE": str(layout.cmake_hook),
        "PYTHON_SIX_SOURCE_DIR": f"{environment.prefix}/lib/python{environment.python}/site-packages",
        "PYTORCH_BUILD_VERSION": marked(version),
        "PYTORCH_BUILD_NUMBER": "1",
        "MPI_ROOT": str(PurePath(toolchain.cc).parent.parent),
        "BUILD_TEST": "0",
        **dict.fromkeys(("USE_DISTRIBUTED", "USE_MPI", "USE_GLOO", "USE_OPENMP", "USE_NUMPY", "USE_KINETO"), "1"),
        **dict.fromkeys(("USE_CUDA", "USE_ROCM", "USE_XPU", "USE_CUDNN", "USE_NCCL", "USE_MAGMA"), "0"),
        "USE_CCACHE": "1",
        **cpu_defaults(site).env,
        # After an edit, only the library that holds the edited file is linked again.
        **({"CMAKE_LINK_DEPENDS_NO_SHARED": "ON"} if site.torch.editable else {}),
    }
    if "BLAS" not in site.torch.env:
        variables |= {"BLAS": blas_of(site), data.packages().blas[blas_of(site)].home: environment.prefix}
    if site.gpu:
        variables |= _gpu_features(site.gpu, toolchain, environment)
    if site.gpu and site.gpu.kind == "rocm":
        aotriton = str(layout.aotriton) if downloads_aotriton(site) and facts.has_aotriton else site.gpu.aotriton
        variables |= dict.fromkeys(ATTENTION, _switch(aotriton))
        variables |= {"AOTRITON_INSTALLED_PREFIX": str(aotriton)} if aotriton else {}
    return _with_overrides(variables, site.torch.env)


def backend_variables(site: Site, toolchain: Toolchain, environment: Environment, version: str) -> dict[str, str]:
    """List the variables for hpctorch's MPI backend. Jobs of a prebuilt torch get the GPU settings among them."""
    layout = Layout(site.paths.workspace)
    usual = _against_torch(site, toolchain, environment)
    return {
        **{name: value for name, value in usual.items() if value},
        "PYTHONPATH": f"{layout.staged}:{layout.extra(mpi_backend.PACKAGE)}/installed",
        "BUILD_VERSION": version,
    }


def torchvision_variables(
    site: Site, toolchain: Toolchain, environment: Environment, version: str, torch_version: str
) -> dict[str, str]:
    assert site.torchvision
    layout = Layout(site.paths.workspace)
    has_cuda = bool(site.gpu and site.gpu.kind == "cuda")
    variables = {
        **_against_torch(site, toolchain, environment),
        "PYTHONPATH": str(layout.staged),
        "BUILD_VERSION": marked(version),
        "PYTORCH_VERSION": torch_version,
        "TORCHVISION_INCLUDE": f"{environment.prefix}/include",
        "TORCHVISION_LIBRARY": f"{environment.prefix}/lib",
        "TORCHVISION_USE_JPEG": "1",
        "TORCHVISION_USE_PNG": "1",
        "TORCHVISION_USE_WEBP": "1",
        "TORCHVISION_USE_NVJPEG": _switch(has_cuda and toolchain.has_nvjpeg),
        "TORCHVISION_USE_FFMPEG": "0",
        "TORCHVISION_USE_VIDEO_CODEC": "0",
    }
    return _with_overrides(variables, site.torchvision.env)


def extra_variables(
    site: Site, extra: Package, toolchain: Toolchain, environment: Environment, version: str, torch_version: str
) -> dict[str, str]:
    layout = Layout(site.paths.workspace)
    kind = site.gpu.kind if site.gpu else ""
    facts = {"cc": toolchain.cc, "version": version, "torch": torch_version}
    facts |= {each: _switch(each == kind) for each in ("cuda", "rocm")}
    facts |= {"gpu": _switch(kind), "device": "cuda" if kind else "cpu"}
    arch = site.gpu.arch if site.gpu else ()
    generations = dict.fromkeys(f"{name.partition('.')[0]}0" for name in arch if kind == "cuda")
    facts |= {"arch": ";".join(arch), "cuda_generations": ";".join(generations)}
    variables = {
        **_against_torch(site, toolchain, environment),
        "PYTHONPATH": f"{layout.staged}:{layout.extra(extra.name)}/installed",
        **{name: value.format(**facts) for name, value in known_extra(extra.name).env.items()},
    }
    return _with_overrides(variables, extra.env)


def _against_torch(site: Site, toolchain: Toolchain, environment: Environment) -> dict[str, str]:
    layout = Layout(site.paths.workspace)
    # torch's extension builder takes the first word of CXX for the compiler, so ccache has to hide in a script.
    cc, cxx = (str(layout.cached_compilers / PurePath(path).name) for path in (toolchain.cc, toolchain.cxx))
    variables = {**_common(site, toolchain, environment, cc, cxx), "FORCE_CUDA": _switch(site.gpu)}
    if site.gpu and site.gpu.kind == "cuda":
        variables["PYTORCH_NVCC"] = str(layout.cached_compilers / "nvcc")
        variables["CUDAHOSTCXX"] = site.torch.env.get("CUDAHOSTCXX", toolchain.real_cxx)
    return variables


def _common(site: Site, toolchain: Toolchain, environment: Environment, cc: str, cxx: str) -> dict[str, str]:
    # CMake looks there before PATH, and would take any other Ninja or ccache that it finds.
    prefixes = [str(Layout(site.paths.workspace).tools), environment.prefix]
    variables = {
        "CC": cc,
        "CXX": cxx,
        # Python's own link commands would put conda's compiler_compat linker ahead of the site's.
        "LDSHARED": f"{cc} -pthread -shared",
        "LDCXXSHARED": f"{cxx} -pthread -shared",
        "CMAKE_PREFIX_PATH": search_path([*prefixes, toolchain.inherited.get("CMAKE_PREFIX_PATH", "")]),
    }
    if not site.gpu:
        return variables
    home = site.gpu.home or toolchain.gpu_home
    if site.gpu.kind == "rocm":
        homes = dict.fromkeys(("ROCM_PATH", "ROCM_HOME", "ROCM_SOURCE_DIR"), home)  # the last is the profiler's
        return variables | homes | {"PYTORCH_ROCM_ARCH": ";".join(site.gpu.arch)}
    return variables | {
        **dict.fromkeys(("CUDA_HOME", "CUDA_PATH"), home),
        **dict.fromkeys(("CUDA_TOOLKIT_ROOT", "CUDAToolkit_ROOT"), toolchain.gpu_target or home),
        "CUDAHOSTCXX": toolchain.real_cxx,
        "TORCH_CUDA_ARCH_LIST": ";".join(site.gpu.arch),
    }


def _gpu_features(gpu: Gpu, toolchain: Toolchain, environment: Environment) -> dict[str, str]:
    magma = environment.prefix if gpu.magma_package else gpu.magma
    variables = {
        f"USE_{gpu.kind.upper()}": "1",
        "USE_CUDNN": _switch(gpu.kind == "cuda" and gpu.cudnn is not False),
        "USE_NCCL": _switch(gpu.nccl is not False),
        "USE_SYSTEM_NCCL": _switch(gpu.nccl or gpu.kind == "rocm"),
        "USE_MAGMA": _switch(magma),
    }
    if isinstance(gpu.cudnn, str) and gpu.cudnn:
        variables |= {
            "CUDNN_ROOT": gpu.cudnn,
            "CUDNN_INCLUDE_DIR": f"{gpu.cudnn}/include",
            "CUDNN_LIB_DIR": library_folder(gpu.cudnn, toolchain),
        }
    if isinstance(gpu.nccl, str) and gpu.nccl:
        if gpu.kind == "rocm":
            variables |= {"RCCL_PATH": gpu.nccl, "rccl_ROOT": gpu.nccl}
        else:
            variables |= {
                "NCCL_ROOT": gpu.nccl,
                "NCCL_INCLUDE_DIR": f"{gpu.nccl}/include",
                "NCCL_LIB_DIR": library_folder(gpu.nccl, toolchain),
            }
    if magma:
        variables["MAGMA_HOME"] = magma
    return variables


def _with_overrides(derived: dict[str, str], overrides: Mapping[str, str]) -> dict[str, str]:
    variables = {**derived, **overrides}
    if "CMAKE_PREFIX_PATH" in overrides:
        tools, _, rest = derived["CMAKE_PREFIX_PATH"].partition(":")
        variables["CMAKE_PREFIX_PATH"] = search_path([tools, overrides["CMAKE_PREFIX_PATH"], rest])
    return variables | {name: _switch(is_on(value)) for name, value in matching(overrides, "strictly_numeric").items()}


def memory_per_job(site: Site) -> int:
    if site.torch.prebuilt and not site.extras:
        return int(data.compiling().files["cpu"].memory * 2**30)
    has_attention = site.gpu and site.gpu.kind == "cuda" and is_on(site.torch.env.get("USE_FLASH_ATTENTION", "1"))
    largest = "flash_attention" if has_attention else "gpu" if site.gpu else "cpu"
    return int(data.compiling().files[largest].memory * 2**30)


def job_count(site: Site, allowance: Allowance) -> int:
    return max(1, min(allowance.cpus, allowance.memory // memory_per_job(site)))


def speed_variables(site: Site, toolchain: Toolchain, jobs: str) -> dict[str, str]:
    """These change how fast a build goes and never what it makes, so no fingerprint holds them."""
    compiler = filter(None, [toolchain.identity, toolchain.native, str(data.recalls().generation)])
    # USE_CCACHE leaves HIP out. The first is for a torch that has CMake compile HIP, the second for hipcc.
    launchers = ("CMAKE_HIP_COMPILER_LAUNCHER", "HIP_CLANG_LAUNCHER") if site.gpu and site.gpu.kind == "rocm" else ()
    return {
        **dict.fromkeys(launchers, str(Layout(site.paths.workspace).tools_bin / "ccache")),
        "MAX_JOBS": jobs,
        "CMAKE_BUILD_PARALLEL_LEVEL": jobs,
        "CCACHE_DIR": str(site.paths.cache / "ccache"),
        "CCACHE_MAXSIZE": "25G",
        # By itself ccache would identify the wrapper, and return stale objects after the compiler behind it changed.
        "CCACHE_COMPILERCHECK": "string:" + "-".join(compiler),
        "CCACHE_SLOPPINESS": "locale",
    }
