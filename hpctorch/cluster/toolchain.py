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
from hpctorch.cluster.shell import SiteShell
from hpctorch.errors import BuildError
from hpctorch.plan.facts import Toolchain
from hpctorch.plan.variables import is_on, matching, native_flags
from hpctorch.site.model import Gpu, Site
from hpctorch.system.executor import Executor
from hpctorch.system.files import text_of


def probe(site: Site, shell: SiteShell) -> Toolchain:
    # torch.env may change what is behind a wrapper, as OMPI_CXX does.
    executor = Executor({**shell.env, **site.torch.env, "LC_ALL": "C"})
    cc, cxx = (_wrapper(Executor(shell.env), key, getattr(site.compilers, key)) for key in ("cc", "cxx"))
    inherited = matching(shell.env, "shaping")
    native = sorted({flag for package in site.packages for flag in native_flags({**inherited, **package.env})})
    with ThreadPoolExecutor() as pool:  # a build with nothing to do waits for these
        asked = {
            "c": pool.submit(describe, executor, cc, "c"),
            "c++": pool.submit(describe, executor, cxx, "c++"),
            "linker": pool.submit(_linker, executor, cxx),
        }
        mpi = pool.submit(_preprocessed, executor, [cc], ["-dD", "-P"], b"#include <mpi.h>\n")
    programs = {name: answer.result() for name, answer in asked.items()}
    home = target = ""
    roots: list[str] = []
    gpu_parts: dict[str, str] = {}
    if site.gpu:
        home = site.gpu.home or _gpu_home(executor, site.gpu, is_needed=not site.torch.prebuilt)
        gpu_parts = _gpu_parts(executor, site.gpu, home)
        # conda's toolkit keeps its headers under targets/ alone.
        if not os.path.exists(f"{home}/include/cuda_runtime.h"):
            target = next(iter(glob.glob(f"{glob.escape(home)}/targets/*-linux")), "")
        named = (site.gpu.nccl, site.gpu.cudnn, site.gpu.magma, target or home, f"{home}/extras/CUPTI")
        roots = [root for root in named if isinstance(root, str) and root]
    # GCC names itself. Any other compiler is reached through the wrapper.
    gcc = re.search(r"^COLLECT_GCC=(.+)$", programs["c++"], re.MULTILINE)
    return Toolchain(
        cc=cc,
        cxx=cxx,
        real_cxx=(gcc and executor.which(gcc[1])) or cxx,
        identity=_digest(programs["c"] + programs["c++"] + gpu_parts.get("compiler", "")),
        platform=platform_name(),
        modules=[name for name in shell.env.get("LOADEDMODULES", "").split(":") if name] if site.modules else [],
        inherited=inherited,
        ambient=matching(shell.env, "also_shaping"),
        programs=programs,
        mpi=mpi.result(),
        gpu_parts=gpu_parts,
        native=_preprocessed(executor, [cc, cxx], [*native, "-dM"]) if native else "",
        gpu_home=home,
        gpu_release="".join(re.findall(r"(?:release|HIP version:) (\d+\.\d+)", gpu_parts.get("compiler", ""))[:1]),
        gpu_target=target,
        has_nvjpeg=bool(home) and os.path.exists(f"{home}/include/nvjpeg.h"),
        library_folders={root: name for root in roots if (name := _library_folder(root))},
    )


def with_cudnn(site: Site, env: Mapping[str, str]) -> Site:
    """Fills in cuda.cudnn where the profile has left it out: from the modules, the toolkit or the system."""
    gpu = site.gpu
    if not gpu or gpu.kind != "cuda" or gpu.cudnn != "" or site.torch.prebuilt:
        return site
    env = {**env, **site.torch.env}
    home = gpu.home or _gpu_home(Executor(env), gpu, is_needed=True)
    roots = [
        os.path.dirname(env.get("CUDNN_INCLUDE_DIR", "").rstrip("/")),
        *(env.get(name, "") for name in data.packages().cudnn_variables),
        home,
        *glob.glob(f"{glob.escape(home)}/targets/*-linux"),
        *env.get("CMAKE_PREFIX_PATH", "").split(":"),
        *map(os.path.dirname, env.get("LD_LIBRARY_PATH", "").split(":")),
        "/usr/local",
        "/usr",
    ]
    found = next((root for root in roots if root and os.path.exists(f"{root}/include/cudnn.h")), "")
    return replace(site, gpu=replace(gpu, cudnn=found if is_on(env.get("USE_CUDNN", "1")) else False))


def _digest(text: str) -> str:
    return hashlib.sha256(os.fsencode(text)).hexdigest()[:16]


def _preprocessed(executor: Executor, wrappers: Sequence[str], flags: Sequence[str], code: bytes = b"") -> str:
    """A digest of the declarations and macros that the wrappers see."""
    answers = (executor.capture(wrapper, *flags, "-E", "-x", "c", "-", feed=code) for wrapper in wrappers)
    return _digest("\n".join(line for answer in answers for line in sorted(answer.out.splitlines())))


def _linker(executor: Executor, wrapper: str) -> str:
    return executor.capture(executor.capture(wrapper, "-print-prog-name=ld").out.strip() or "ld", "--version").out


def _gpu_parts(executor: Executor, gpu: Gpu, home: str) -> dict[str, str]:
    """By their contents, since a library may be upgraded behind the same path."""
    parts = {"compiler": executor.capture(f"{home}/bin/{data.machines().gpus[gpu.kind].compiler}", "--version").out}
    for key, headers in data.packages().version_headers.items():
        if isinstance(root := getattr(gpu, key), str) and root:
            parts[key] = _digest("".join(text_of(Path(root, header)) for header in headers))
    return parts


def describe(executor: Executor, wrapper: str, language: str) -> str:
    """The real compiler, its version, and the flags that the wrapper adds, in the compiler's own words."""
    answer = executor.capture(wrapper, "-###", "-E", "-x", language, "/dev/null")
    text = answer.text if answer.ok else executor.capture(wrapper, "--version").text
    return "".join(line for line in text.splitlines(keepends=True) if not line.startswith("LIBRARY_PATH="))


def platform_name() -> str:
    return f"{platform.machine()} {os.confstr('CS_GNU_LIBC_VERSION')}"


def mpi_program(executor: Executor, wrapper: str, folder: Path) -> Path:
    """Each of its ranks prints the size of its world."""
    body = 'int size; MPI_Init(0, 0); MPI_Comm_size(MPI_COMM_WORLD, &size); printf("world=%d\\n", size);'
    source = f"#include <mpi.h>\n#include <stdio.h>\nint main(void) {{ {body} return MPI_Finalize(); }}\n"
    (folder / "world.c").write_text(source)
    executor.output(wrapper, "world.c", "-o", "world", cwd=folder)
    return folder / "world"


def _wrapper(executor: Executor, key: str, name: str) -> str:
    found = executor.which(name)
    if not found:
        raise BuildError(
            f"{name} was not found once the modules and setup had run; load an MPI in modules.load,"
            f" or name its wrapper in compilers.{key}"
        )
    return os.path.abspath(found)  # not resolved: Open MPI's wrappers tell their language from their name


def _gpu_home(executor: Executor, gpu: Gpu, *, is_needed: bool) -> str:
    program = data.machines().gpus[gpu.kind].compiler
    found = executor.which(program)
    if is_needed and not found:
        raise BuildError(f"{program} was not found once the modules and setup had run; load it, or set {gpu.kind}.home")
    return str(Path(found).resolve().parent.parent) if found else ""


def _library_folder(root: str) -> str:
    names = ("lib64", f"lib/{platform.machine()}-linux-gnu", "lib")
    return next((name for name in names if glob.glob(f"{glob.escape(root)}/{name}/lib*")), "")
