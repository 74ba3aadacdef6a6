"""Asks the site's compilers and GPU toolkit what they are."""

import glob
import hashlib
import os
import platform
import re
from collections.abc import Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path

from hpctorch import data
from hpctorch.cluster import io_libraries
from hpctorch.cluster.shell import SiteShell
from hpctorch.errors import BuildError
from hpctorch.plan.facts import Toolchain
from hpctorch.plan.variables import find_native_flags, is_on, select_variables
from hpctorch.site.model import Gpu, Site
from hpctorch.system.executor import Executor
from hpctorch.system.files import read_text_or_empty


def probe(site: Site, shell: SiteShell) -> Toolchain:
    """Find the site's compilers, MPI and GPU toolkit, and record everything about them that shapes a build."""
    # torch.env may change what is behind a wrapper, as OMPI_CXX does.
    executor = Executor({**shell.env, **site.torch.env, "LC_ALL": "C"})
    cc = _find_wrapper(Executor(shell.env), "cc", site.compilers.cc)
    cxx = _find_wrapper(Executor(shell.env), "cxx", site.compilers.cxx)
    inherited = select_variables(shell.env, "shaping")
    native = _collect_native_flags(site, inherited)
    programs, mpi_digest = _query_compilers(executor, cc, cxx)

    gpu_home = ""
    gpu_target = ""
    gpu_parts: dict[str, str] = {}
    library_folders: dict[str, str] = {}
    if site.gpu:
        gpu_home = site.gpu.home or _find_gpu_home(executor, site.gpu, is_needed=not site.torch.prebuilt)
        gpu_parts = _describe_gpu_parts(executor, site.gpu, gpu_home)
        gpu_target = _find_gpu_target(gpu_home)
        library_folders = _find_library_folders(site.gpu, gpu_home, gpu_target)
    gpu_compiler = gpu_parts.get("compiler", "")

    modules = []
    if site.modules:
        modules = [name for name in shell.env.get("LOADEDMODULES", "").split(":") if name]
    native_digest = ""
    if native:
        native_digest = _hash_preprocessed(executor, [cc, cxx], [*native, "-dM"])
    return Toolchain(
        cc=cc,
        cxx=cxx,
        real_cxx=_find_real_compiler(executor, cxx, programs["c++"]),
        identity=_hash_text(programs["c"] + programs["c++"] + gpu_compiler),
        platform=describe_platform(),
        modules=modules,
        inherited=inherited,
        ambient=select_variables(shell.env, "also_shaping"),
        programs=programs,
        mpi=mpi_digest,
        gpu_parts=gpu_parts,
        native=native_digest,
        gpu_home=gpu_home,
        gpu_release=_parse_gpu_release(gpu_compiler),
        gpu_target=gpu_target,
        has_nvjpeg=bool(gpu_home) and os.path.exists(f"{gpu_home}/include/nvjpeg.h"),
        library_folders=library_folders,
        io_libraries=io_libraries.find_needed(site, shell.env),
    )


def fill_in_cudnn(site: Site, env: Mapping[str, str]) -> Site:
    """Return the site with cuda.cudnn filled in, where the profile has left that key out."""
    gpu = site.gpu
    if not gpu or gpu.kind != "cuda" or gpu.cudnn != "" or site.torch.prebuilt:
        return site
    env = {**env, **site.torch.env}
    gpu_home = gpu.home or _find_gpu_home(Executor(env), gpu, is_needed=True)
    if not is_on(env.get("USE_CUDNN", "1")):
        return replace(site, gpu=replace(gpu, cudnn=False))
    return replace(site, gpu=replace(gpu, cudnn=_find_cudnn(env, gpu_home)))


def _find_cudnn(env: Mapping[str, str], gpu_home: str) -> str:
    """Find cuDNN's root folder in the modules, the toolkit or the system. Return "" if there is no cuDNN."""
    roots = [
        os.path.dirname(env.get("CUDNN_INCLUDE_DIR", "").rstrip("/")),
        *(env.get(name, "") for name in data.packages().cudnn_variables),
        gpu_home,
        *_list_target_folders(gpu_home),
        *env.get("CMAKE_PREFIX_PATH", "").split(":"),
        *(os.path.dirname(folder) for folder in env.get("LD_LIBRARY_PATH", "").split(":")),
        "/usr/local",
        "/usr",
    ]
    for root in roots:
        if root and os.path.exists(f"{root}/include/cudnn.h"):
            return root
    return ""


def describe_platform() -> str:
    """Return the CPU architecture and the glibc version, as in "x86_64 glibc 2.34"."""
    return f"{platform.machine()} {os.confstr('CS_GNU_LIBC_VERSION')}"


def compile_mpi_test_program(executor: Executor, wrapper: str, folder: Path) -> Path:
    """Compile a program in `folder` whose ranks each print the size of their MPI world. Return the program's path."""
    body = 'int size; MPI_Init(0, 0); MPI_Comm_size(MPI_COMM_WORLD, &size); printf("world=%d\\n", size);'
    source = f"#include <mpi.h>\n#include <stdio.h>\nint main(void) {{ {body} return MPI_Finalize(); }}\n"
    (folder / "world.c").write_text(source)
    executor.output(wrapper, "world.c", "-o", "world", cwd=folder)
    return folder / "world"


def _find_wrapper(executor: Executor, key: str, name: str) -> str:
    """Find the MPI compiler wrapper that the profile's compilers.KEY names. Raise BuildError if it is not on PATH."""
    found = executor.which(name)
    if not found:
        raise BuildError(
            f"{name} was not found once the modules and setup had run; load an MPI in modules.load,"
            f" or name its wrapper in compilers.{key}"
        )
    # Symlinks stay unresolved, because Open MPI's wrappers tell their language from their name.
    return os.path.abspath(found)


def _collect_native_flags(site: Site, inherited: Mapping[str, str]) -> list[str]:
    """Collect the flags, such as -march=native, with which any package would be tuned for this host's CPU."""
    flags: set[str] = set()
    for package in site.packages:
        flags.update(find_native_flags({**inherited, **package.env}))
    return sorted(flags)


def _query_compilers(executor: Executor, cc: str, cxx: str) -> tuple[dict[str, str], str]:
    """Return the descriptions of the two compilers and the linker, and a hash of what mpi.h declares.

    The queries run in parallel, because even a build with nothing to do waits for them.
    """
    with ThreadPoolExecutor() as pool:
        descriptions = {
            "c": pool.submit(_describe_compiler, executor, cc, "c"),
            "c++": pool.submit(_describe_compiler, executor, cxx, "c++"),
            "linker": pool.submit(_describe_linker, executor, cxx),
        }
        mpi_digest = pool.submit(_hash_preprocessed, executor, [cc], ["-dD", "-P"], b"#include <mpi.h>\n")
    programs = {name: future.result() for name, future in descriptions.items()}
    return programs, mpi_digest.result()


def _describe_compiler(executor: Executor, wrapper: str, language: str) -> str:
    """Ask the compiler behind a wrapper for its name, its version, and the flags that the wrapper adds."""
    result = executor.capture(wrapper, "-###", "-E", "-x", language, "/dev/null")
    if not result.ok:
        result = executor.capture(wrapper, "--version")
    lines = result.text.splitlines(keepends=True)
    return "".join(line for line in lines if not line.startswith("LIBRARY_PATH="))


def _describe_linker(executor: Executor, wrapper: str) -> str:
    linker = executor.capture(wrapper, "-print-prog-name=ld").out.strip() or "ld"
    return executor.capture(linker, "--version").out


def _find_real_compiler(executor: Executor, wrapper: str, description: str) -> str:
    """Find the GCC behind a wrapper. Only GCC names itself, so for any other compiler return the wrapper."""
    match = re.search(r"^COLLECT_GCC=(.+)$", description, re.MULTILINE)
    if not match:
        return wrapper
    return executor.which(match[1]) or wrapper


def _hash_text(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _hash_preprocessed(executor: Executor, wrappers: Sequence[str], flags: Sequence[str], code: bytes = b"") -> str:
    """Hash the declarations and macros that the wrappers see when they preprocess `code`."""
    lines = []
    for wrapper in wrappers:
        result = executor.capture(wrapper, *flags, "-E", "-x", "c", "-", feed=code)
        lines += sorted(result.out.splitlines())
    return _hash_text("\n".join(lines))


def _find_gpu_home(executor: Executor, gpu: Gpu, *, is_needed: bool) -> str:
    """Find the GPU toolkit by its compiler on PATH. Return "" if the toolkit is missing and not needed."""
    program = data.machines().gpus[gpu.kind].compiler
    found = executor.which(program)
    if found:
        return str(Path(found).resolve().parent.parent)
    if is_needed:
        raise BuildError(f"{program} was not found once the modules and setup had run; load it, or set {gpu.kind}.home")
    return ""


def _describe_gpu_parts(executor: Executor, gpu: Gpu, gpu_home: str) -> dict[str, str]:
    """Describe the GPU compiler by its version, and each GPU library by a hash of its version headers.

    A path would not do, since a library may be upgraded behind the same path.
    """
    compiler = data.machines().gpus[gpu.kind].compiler
    parts = {"compiler": executor.capture(f"{gpu_home}/bin/{compiler}", "--version").out}
    for library, headers in data.packages().version_headers.items():
        root = getattr(gpu, library)
        if isinstance(root, str) and root:
            parts[library] = _hash_text("".join(read_text_or_empty(Path(root, header)) for header in headers))
    return parts


def _parse_gpu_release(version_text: str) -> str:
    """Parse a release such as 12.4 from what nvcc or hipcc prints for --version. Return "" if there is no release."""
    match = re.search(r"(?:release|HIP version:) (\d+\.\d+)", version_text)
    if not match:
        return ""
    return match[1]


def _list_target_folders(gpu_home: str) -> list[str]:
    return glob.glob(f"{glob.escape(gpu_home)}/targets/*-linux")


def _find_gpu_target(gpu_home: str) -> str:
    """Find the folder under targets/ of a toolkit that keeps its headers only there, as conda's toolkit does.

    Return "" for any other toolkit.
    """
    if os.path.exists(f"{gpu_home}/include/cuda_runtime.h"):
        return ""
    targets = _list_target_folders(gpu_home)
    if not targets:
        return ""
    return targets[0]


def _find_library_folders(gpu: Gpu, gpu_home: str, gpu_target: str) -> dict[str, str]:
    """Map the root of the toolkit and of each GPU library to its subfolder of libraries, such as lib64."""
    subfolders = ("lib64", f"lib/{platform.machine()}-linux-gnu", "lib")
    library_folders = {}
    for root in (gpu.nccl, gpu.cudnn, gpu.magma, gpu_target or gpu_home, f"{gpu_home}/extras/CUPTI"):
        if not isinstance(root, str) or not root:
            continue
        for subfolder in subfolders:
            if glob.glob(f"{glob.escape(root)}/{subfolder}/lib*"):
                library_folders[root] = subfolder
                break
    return library_folders
