"""The CUDA toolkit, cuDNN and NCCL. None of this needs a GPU."""

from __future__ import annotations

import re
from collections.abc import Iterator
from pathlib import Path

from hpctorch.diagnose.checks.subject import PROGRAMS, Subject, failed, fault, ok
from hpctorch.diagnose.checks.toolchain import compile_as
from hpctorch.diagnose.checks.versions import judge
from hpctorch.finding import Finding
from hpctorch.plan.variables import library_folder
from hpctorch.site.model import Gpu
from hpctorch.system.files import text_of

EXTENSION_BUILDER = "torch/utils/cpp_extension.py"


def _cuda_of(subject: Subject) -> Gpu | None:
    gpu = subject.site.gpu
    return gpu if gpu and gpu.kind == "cuda" else None


def _nvcc(subject: Subject) -> str:
    return f"{subject.toolchain.gpu_home}/bin/nvcc"


def _headers(subject: Subject) -> Path:
    return Path(subject.toolchain.gpu_target or subject.toolchain.gpu_home, "include")


def cuda(subject: Subject) -> Iterator[Finding]:
    if not _cuda_of(subject):
        return
    found, fix = subject.toolchain.gpu_release, "set cuda.home to one complete toolkit"
    if not found:
        yield failed(f"{_nvcc(subject)} does not run", subject.capture(_nvcc(subject), "--version"), fix)
        return
    header = _headers(subject) / "cuda_runtime_api.h"
    codes = [int(code) for code in re.findall(r"#define\s+CUDART_VERSION\s+(\d+)", text_of(header))]
    stated = f"{codes[0] // 1000}.{codes[0] % 1000 // 10}" if codes else "missing"
    if stated != found:
        yield fault("nvcc and the CUDA headers do not match", f"nvcc is {found}; {header} is {stated}", fix)
    yield from judge(subject, "cuda", found, f"{_nvcc(subject)} is {found}", "load a CUDA{}, and set cuda.home to it")


def nvcc(subject: Subject) -> Iterator[Finding]:
    gpu = _cuda_of(subject)
    if not gpu or not (release := subject.toolchain.gpu_release):
        return
    host = subject.executor.env["CUDAHOSTCXX"]
    command = [_nvcc(subject), "-ccbin", host, "-c", str(PROGRAMS / "kernel.cu"), "-o", "kernel.o"]
    names = [arch.removesuffix("+PTX") for arch in gpu.arch]
    targets = {name: "-gencode=arch=compute_{0},code=sm_{0}".format(name.replace(".", "")) for name in names}
    problems = []
    for name in names:
        if "nsupported gpu architecture" in (answer := subject.capture(*command, targets[name], "--dryrun")).text:
            fix = f"remove {name} from cuda.arch, or load a CUDA that has it"
            problems.append(fault(f"CUDA {release} does not have the architecture {name}", answer.text, fix))
            del targets[name]
    listed = re.search(r"supported_arches = \[([^]]*)\]", subject.source(EXTENSION_BUILDER))
    for name in targets if listed and subject.site.torchvision else ():
        if listed and name not in re.findall(r"[\w.]+", listed[1]):
            summary = f"this torch cannot build torchvision for the architecture {name}"
            evidence = f"{EXTENSION_BUILDER} lists {' '.join(listed[1].split())}"
            fix = "build a newer torch, or give an older architecture with +PTX in cuda.arch"
            problems.append(fault(summary, evidence, fix))
    if not (answer := subject.capture(*command, *list(targets.values())[:1], timeout=120)).ok:
        fix = "set torch.env.CUDAHOSTCXX to a compiler that this CUDA supports"
        problems.append(failed(f"nvcc {release} cannot compile with {host}", answer, fix))
    yield from problems or [ok(f"compiles with {host}, and has {', '.join(names)}")]


def _versions(subject: Subject, name: str, root: str) -> list[str] | Finding:
    """What programs/NAME.c prints once it is linked against the library under `root`."""
    fix = f"set cuda.{name} to the folder that has include/{name}.h and lib/lib{name}.so"
    library = Path(library_folder(root, subject.toolchain), f"lib{name}.so")
    for needed in (Path(root, f"include/{name}.h"), library):
        if not needed.exists():
            return fault(f"{root} does not contain {name}", f"there is no {needed}", fix)
    includes = [f"-I{root}/include", f"-I{_headers(subject)}"]
    answer = compile_as(subject, "c", *includes, PROGRAMS / f"{name}.c", library, "-o", name)
    if answer.ok:
        answer = subject.capture(subject.scratch / name)
    return answer.out.split() if answer.ok else failed(f"a program cannot use the {name} in {root}", answer, fix)


def _library(subject: Subject, name: str, root: str) -> Iterator[Finding]:
    found = _versions(subject, name, root)
    if isinstance(found, Finding):
        yield found
        return
    header, loaded, *for_cuda = found
    fix = f"set cuda.{name} to one complete installation, and load no other"
    if header != loaded:
        evidence = f"the header is {header}; the library that loads is {loaded}"
        yield fault(f"{name}'s header and library do not match", evidence, fix)
    elif for_cuda and (release := subject.toolchain.gpu_release) and for_cuda[0] != release.partition(".")[0]:
        yield fault(f"this {name} is for another CUDA", f"it was built for CUDA {for_cuda[0]}; nvcc is {release}", fix)
    else:
        yield from judge(subject, name, loaded, f"{root} has {loaded}", f"load a {name}{{}}, and set cuda.{name} to it")


def cudnn(subject: Subject) -> Iterator[Finding]:
    gpu = _cuda_of(subject)
    if not (gpu and subject.is_on("USE_CUDNN")):
        return
    if isinstance(gpu.cudnn, str) and gpu.cudnn:
        yield from _library(subject, "cudnn", gpu.cudnn)
    else:
        evidence = "there is no include/cudnn.h in the toolkit, in the modules' folders or in /usr"
        fix = "load cuDNN's module or set cuda.cudnn to its folder; to build without cuDNN, --set cuda.cudnn=false"
        yield fault("no cuDNN was found", evidence, fix)


def nccl(subject: Subject) -> Iterator[Finding]:
    if (gpu := _cuda_of(subject)) and isinstance(gpu.nccl, str) and gpu.nccl and subject.is_on("USE_NCCL"):
        yield from _library(subject, "nccl", gpu.nccl)
