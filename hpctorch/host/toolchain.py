"""Asks the site's compilers and GPU toolkit what they are."""

from __future__ import annotations

import glob
import hashlib
import os
import platform
import re
from pathlib import Path

from hpctorch.errors import BuildError
from hpctorch.host.executor import Executor
from hpctorch.host.shell import SiteShell, matching
from hpctorch.plan.facts import Toolchain
from hpctorch.site.model import Gpu, Site

GPU_COMPILERS = {"cuda": "nvcc", "rocm": "hipcc"}


def probe(site: Site, shell: SiteShell) -> Toolchain:
    executor = Executor({**shell.env, "LC_ALL": "C"})
    cc, cxx = (_wrapper(executor, key, getattr(site.compilers, key)) for key in ("cc", "cxx"))
    description = describe(executor, cc, "c") + describe(executor, cxx, "c++")
    home = target = ""
    roots: list[str] = []
    if site.gpu:
        home = site.gpu.home or _gpu_home(executor, site.gpu)
        description += describe_gpu(executor, site.gpu, home)
        # conda's toolkit keeps its headers under targets/ alone.
        if not os.path.exists(f"{home}/include/cuda_runtime.h"):
            target = next(iter(glob.glob(f"{glob.escape(home)}/targets/*-linux")), "")
        named = (site.gpu.nccl, site.gpu.cudnn, site.gpu.magma, target or home, f"{home}/extras/CUPTI")
        roots = [root for root in named if isinstance(root, str) and root]
    return Toolchain(
        cc=cc,
        cxx=cxx,
        real_cxx=real_compiler(executor, cxx, "c++"),
        identity=hashlib.sha256(os.fsencode(description)).hexdigest()[:16],
        platform=platform_name(),
        modules=[name for name in shell.env.get("LOADEDMODULES", "").split(":") if name] if site.modules else [],
        inherited=matching(shell.env, "shaping"),
        gpu_home=home,
        gpu_target=target,
        has_nvjpeg=bool(home) and os.path.exists(f"{home}/include/nvjpeg.h"),
        library_folders={root: name for root in roots if (name := _library_folder(root))},
    )


def describe(executor: Executor, wrapper: str, language: str) -> str:
    """The real compiler, its version, and the flags that the wrapper adds, in the compiler's own words."""
    answer = executor.ask(wrapper, "-###", "-E", "-x", language, "/dev/null")
    text = answer.text if answer.ok else executor.ask(wrapper, "--version").text
    return "".join(line for line in text.splitlines(keepends=True) if not line.startswith("LIBRARY_PATH="))


def describe_gpu(executor: Executor, gpu: Gpu, home: str) -> str:
    return executor.ask(f"{home}/bin/{GPU_COMPILERS[gpu.kind]}", "--version").out


def platform_name() -> str:
    return f"{platform.machine()} {os.confstr('CS_GNU_LIBC_VERSION')}"


def mpi_macros(executor: Executor, wrapper: str) -> list[str]:
    """They hold its version, which the wrapper's flags do not."""
    return sorted(executor.ask(wrapper, "-E", "-dM", "-x", "c", "-", feed=b"#include <mpi.h>\n").out.splitlines())


def native_target(executor: Executor, wrapper: str) -> list[str]:
    """What -march=native means on this host."""
    return sorted(executor.ask(wrapper, "-march=native", "-E", "-dM", "-x", "c", "/dev/null").out.splitlines())


def real_compiler(executor: Executor, wrapper: str, language: str) -> str:
    """GCC names itself. Any other compiler is reached through the wrapper."""
    named = re.search(r"^COLLECT_GCC=(.+)$", describe(executor, wrapper, language), re.MULTILINE)
    return (named and executor.which(named[1])) or wrapper


def linked_mpi(executor: Executor, wrapper: str, scratch: Path) -> list[str]:
    """The shared libraries of an MPI program that this wrapper builds."""
    (scratch / "linked.c").write_text("#include <mpi.h>\nint main(void) { return MPI_Finalize(); }\n")
    executor.output(wrapper, "linked.c", "-o", "linked", cwd=scratch)
    listing = executor.with_env({"LD_TRACE_LOADED_OBJECTS": "1"}).output(scratch / "linked")
    return re.findall(r"=> (/.*) \(0x", listing)


def _wrapper(executor: Executor, key: str, name: str) -> str:
    found = executor.which(name)
    if not found:
        raise BuildError(
            f"{name} was not found once the modules and setup had run; load an MPI in modules.load,"
            f" or name its wrapper in compilers.{key}"
        )
    return os.path.abspath(found)  # not resolved: Open MPI's wrappers tell their language from their name


def _gpu_home(executor: Executor, gpu: Gpu) -> str:
    program = GPU_COMPILERS[gpu.kind]
    found = executor.which(program)
    if not found:
        raise BuildError(f"{program} was not found once the modules and setup had run; load it, or set {gpu.kind}.home")
    return str(Path(found).resolve().parent.parent)


def _library_folder(root: str) -> str:
    names = ("lib64", f"lib/{platform.machine()}-linux-gnu", "lib")
    return next((name for name in names if glob.glob(f"{glob.escape(root)}/{name}/lib*")), "")
