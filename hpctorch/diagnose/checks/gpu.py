"""Checks of the CUDA toolkit, cuDNN and NCCL. None of them needs a GPU."""

from __future__ import annotations

import re
from collections.abc import Iterable, Iterator
from pathlib import Path

from hpctorch.diagnose.checks.subject import PROGRAMS, CheckContext, explain_failure, fault, ok
from hpctorch.diagnose.checks.toolchain import run_compiler
from hpctorch.diagnose.checks.versions import judge_version
from hpctorch.finding import Finding
from hpctorch.plan.variables import get_library_folder
from hpctorch.site.model import Gpu
from hpctorch.system.files import read_text_or_empty

EXTENSION_BUILDER = "torch/utils/cpp_extension.py"


def _get_cuda_settings(context: CheckContext) -> Gpu | None:
    gpu = context.site.gpu
    if gpu and gpu.kind == "cuda":
        return gpu
    return None


def _locate_nvcc(context: CheckContext) -> str:
    return f"{context.toolchain.gpu_home}/bin/nvcc"


def _locate_cuda_headers(context: CheckContext) -> Path:
    return Path(context.toolchain.gpu_target or context.toolchain.gpu_home, "include")


def check_cuda(context: CheckContext) -> Iterator[Finding]:
    """Check that nvcc runs, matches the CUDA headers, and has a version that this torch supports."""
    if not _get_cuda_settings(context):
        return
    nvcc = _locate_nvcc(context)
    release = context.toolchain.gpu_release
    fix = "set cuda.home to one complete toolkit"
    if not release:
        yield explain_failure(f"{nvcc} does not run", context.capture(nvcc, "--version"), fix)
        return

    header = _locate_cuda_headers(context) / "cuda_runtime_api.h"
    header_release = _read_header_release(header) or "missing"
    if header_release != release:
        yield fault("nvcc and the CUDA headers do not match", f"nvcc is {release}; {header} is {header_release}", fix)
    yield judge_version(context, "cuda", release, f"{nvcc} is {release}", "load a CUDA{}, and set cuda.home to it")


def _read_header_release(header: Path) -> str | None:
    """Read the CUDA release from CUDART_VERSION, in which 12040 stands for 12.4."""
    match = re.search(r"#define\s+CUDART_VERSION\s+(\d+)", read_text_or_empty(header))
    if not match:
        return None
    code = int(match[1])
    return f"{code // 1000}.{code % 1000 // 10}"


def check_nvcc(context: CheckContext) -> Iterator[Finding]:
    """Check that nvcc has every architecture of cuda.arch, and compiles a kernel with the host compiler."""
    cuda = _get_cuda_settings(context)
    if not cuda:
        return
    release = context.toolchain.gpu_release
    if not release:
        return
    host_compiler = context.executor.env["CUDAHOSTCXX"]
    command = [_locate_nvcc(context), "-ccbin", host_compiler, "-c", str(PROGRAMS / "kernel.cu"), "-o", "kernel.o"]
    architectures = [arch.removesuffix("+PTX") for arch in cuda.arch]

    problems = []
    gencode_flags = {arch: _format_gencode_flag(arch) for arch in architectures}
    for arch in architectures:
        result = context.capture(*command, gencode_flags[arch], "--dryrun")
        if "nsupported gpu architecture" in result.text:
            fix = f"remove {arch} from cuda.arch, or load a CUDA that has it"
            problems.append(fault(f"CUDA {release} does not have the architecture {arch}", result.text, fix))
            del gencode_flags[arch]
    problems.extend(_check_torchvision_architectures(context, gencode_flags))

    first_flag = list(gencode_flags.values())[:1]
    result = context.capture(*command, *first_flag, timeout=120)
    if not result.ok:
        fix = "set torch.env.CUDAHOSTCXX to a compiler that this CUDA supports"
        problems.append(explain_failure(f"nvcc {release} cannot compile with {host_compiler}", result, fix))

    yield from problems
    if not problems:
        yield ok(f"compiles with {host_compiler}, and has {', '.join(architectures)}")


def _format_gencode_flag(arch: str) -> str:
    number = arch.replace(".", "")
    return f"-gencode=arch=compute_{number},code=sm_{number}"


def _check_torchvision_architectures(context: CheckContext, architectures: Iterable[str]) -> Iterator[Finding]:
    """Yield a fault for each architecture that is unknown to torch's extension builder, which builds torchvision."""
    match = re.search(r"supported_arches = \[([^]]*)\]", context.read_source(EXTENSION_BUILDER))
    if not match or not context.site.torchvision:
        return
    supported = re.findall(r"[\w.]+", match[1])
    for arch in architectures:
        if arch not in supported:
            summary = f"this torch cannot build torchvision for the architecture {arch}"
            evidence = f"{EXTENSION_BUILDER} lists {' '.join(match[1].split())}"
            fix = "build a newer torch, or give an older architecture with +PTX in cuda.arch"
            yield fault(summary, evidence, fix)


def check_cudnn(context: CheckContext) -> Iterator[Finding]:
    cuda = _get_cuda_settings(context)
    if not cuda or not context.is_on("USE_CUDNN"):
        return
    if isinstance(cuda.cudnn, str) and cuda.cudnn:
        yield _check_cuda_library(context, "cudnn", cuda.cudnn)
    else:
        evidence = "there is no include/cudnn.h in the toolkit, in the modules' folders or in /usr"
        fix = "load cuDNN's module or set cuda.cudnn to its folder; to build without cuDNN, --set cuda.cudnn=false"
        yield fault("no cuDNN was found", evidence, fix)


def check_nccl(context: CheckContext) -> Iterator[Finding]:
    cuda = _get_cuda_settings(context)
    if cuda and isinstance(cuda.nccl, str) and cuda.nccl and context.is_on("USE_NCCL"):
        yield _check_cuda_library(context, "nccl", cuda.nccl)


def _check_cuda_library(context: CheckContext, name: str, root: str) -> Finding:
    """Link programs/NAME.c against the library under `root`, run the program, and judge the versions it prints."""
    fix = f"set cuda.{name} to the folder that has include/{name}.h and lib/lib{name}.so"
    library = Path(get_library_folder(root, context.toolchain), f"lib{name}.so")
    for needed in (Path(root, f"include/{name}.h"), library):
        if not needed.exists():
            return fault(f"{root} does not contain {name}", f"there is no {needed}", fix)

    includes = [f"-I{root}/include", f"-I{_locate_cuda_headers(context)}"]
    result = run_compiler(context, "c", *includes, PROGRAMS / f"{name}.c", library, "-o", name)
    if result.ok:
        result = context.capture(context.scratch / name)
    if not result.ok:
        return explain_failure(f"a program cannot use the {name} in {root}", result, fix)
    return _judge_library_versions(context, name, root, result.out.split())


def _judge_library_versions(context: CheckContext, name: str, root: str, versions: list[str]) -> Finding:
    """Judge the versions of a library's header, of the copy that loads and, if given, of the CUDA it was built for."""
    header_version, loaded_version, *built_for = versions
    fix = f"set cuda.{name} to one complete installation, and load no other"
    if header_version != loaded_version:
        evidence = f"the header is {header_version}; the library that loads is {loaded_version}"
        return fault(f"{name}'s header and library do not match", evidence, fix)

    if built_for:
        release = context.toolchain.gpu_release
        if release and built_for[0] != release.partition(".")[0]:
            evidence = f"it was built for CUDA {built_for[0]}; nvcc is {release}"
            return fault(f"this {name} is for another CUDA", evidence, fix)

    fix_template = f"load a {name}{{}}, and set cuda.{name} to it"
    return judge_version(context, name, loaded_version, f"{root} has {loaded_version}", fix_template)
