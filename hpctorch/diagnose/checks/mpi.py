"""One MPI throughout, ranks that start, and whether GPU tensors will be taken."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from hpctorch import data
from hpctorch.diagnose.checks.subject import Subject, failed, fault, for_the_job, ok
from hpctorch.diagnose.checks.toolchain import build_mpi_program, not_built
from hpctorch.finding import NOTE, WARNING, Finding
from hpctorch.site.mpi_backend import UPSTREAM_FILE
from hpctorch.slurm.ranks import two_ranks, with_launch_settings

LAUNCH_SECONDS = 120
ONE_MPI = "load one MPI in modules.load, and take compilers.cc, compilers.cxx and mpi.launcher from it"


def _facts(subject: Subject, language: str) -> dict[str, str]:
    """What programs/mpi.c prints. Empty if it cannot be built or run."""
    if not build_mpi_program(subject, language).ok:
        return {}
    return dict(re.findall(r"^(\w+)=(.*)$", subject.capture(subject.scratch / language).out, re.MULTILINE))


def _library(facts: dict[str, str]) -> str:
    return " ".join(facts["library"].split()).partition(",")[0][:80]


def _family(text: str) -> str:
    return next((name for name, sign in data.checks().mpi_families.items() if re.search(sign, text)), "")


def mpi(subject: Subject) -> Iterator[Finding]:
    c, cxx = _facts(subject, "c"), _facts(subject, "c++")
    if "library" not in c:
        yield not_built()
        return
    header, library = c["header"], _library(c)
    seen = {f"{subject.toolchain.cc}'s mpi.h": header, "the library that loads": library}
    # Open MPI's header and library both give their release. MPICH's derivatives share an ABI, and number their own way.
    is_same = _family(header) == _family(library) or not (_family(header) and _family(library))
    if _family(header) == _family(library) == "Open MPI":
        is_same = re.findall(r"\d+", header)[:2] == re.findall(r"\d+", library)[:2]
    if cxx.get("header", header) != header:
        seen[f"{subject.toolchain.cxx}'s mpi.h"], is_same = cxx["header"], False
    launcher = subject.executor.which(shlex.split(subject.site.mpi.launcher)[0])
    if launcher and Path(launcher).name.startswith(("mpirun", "mpiexec")):
        said = subject.capture(launcher, "--version").text.strip().partition("\n")[0]
        if _family(said) and _family(header) and _family(said) != _family(header):
            seen[launcher], is_same = said, False
    evidence = "\n".join(f"{part}: {answer}" for part, answer in seen.items())
    yield ok(library) if is_same else fault("two MPIs are mixed", evidence, ONE_MPI)


def _launch(subject: Subject) -> tuple[str, Finding | None]:
    """The output of two ranks, or why there is none."""
    launcher, executor = two_ranks(subject.site.mpi.launcher), subject.executor.with_env(subject.site.run_env)
    command = [*with_launch_settings(), *launcher, str(subject.scratch / "c"), "start"]
    answer = executor.capture(*command, cwd=subject.scratch, timeout=LAUNCH_SECONDS)
    fix = "set mpi.launcher to a command that starts this MPI's ranks, such as mpirun or srun --mpi=pmix"
    if not answer.ok:
        return "", failed(f"`{shlex.join(launcher)}` cannot start two ranks", answer, fix)
    sizes = re.findall(r"world=(\d+)", answer.out)
    if sizes != ["2", "2"]:
        evidence = f"{len(sizes)} process(es) started, in worlds of {', '.join(sizes) or 'nothing'}"
        return "", fault(f"`{shlex.join(launcher)}` does not put its processes into one MPI_COMM_WORLD", evidence, fix)
    return answer.out, None


def ranks(subject: Subject) -> Iterator[Finding]:
    if subject.host.submits:
        yield for_the_job("whether two ranks start")
    elif not build_mpi_program(subject, "c").ok:
        yield not_built()
    else:
        yield _launch(subject)[1] or ok(f"two ranks start under `{subject.site.mpi.launcher}`")


def gpu_aware(subject: Subject) -> Iterator[Finding]:
    """Check that this MPI takes GPU memory. Upstream's backend has its own test, which is read from the sources."""
    gpu = subject.site.gpu
    if not (subject.site.mpi.gpu_aware and gpu):
        return
    facts = _facts(subject, "c")
    if "library" not in facts:
        yield not_built()
        return
    test = "".join(re.findall(r"bool cudaAwareMpiCheck\(\) \{.*?\n\}", subject.source(UPSTREAM_FILE), re.DOTALL))
    names = set(re.findall(r"\w+", re.sub(r"//.*", "", test)))
    library = _library(facts)
    otherwise = "or set mpi.gpu_aware: false and send GPU tensors over NCCL"
    cray_switch = "MPICH_GPU_SUPPORT_ENABLED"
    if facts.get("cuda_aware") == "1" and gpu.kind == "cuda":
        yield from _ask_open_mpi(subject, otherwise)
    elif (subject.site.backend or cray_switch in names) and "gpu_query" in facts:
        if {**subject.executor.env, **subject.site.run_env}.get(cray_switch) == "1":
            yield ok(f"this torch takes GPU tensors over {library} when {cray_switch} is 1, and it is")
        else:
            fix = f"--set run_env.{cray_switch}=1, {otherwise}"
            yield fault(f"this torch takes GPU tensors only when {cray_switch} is 1", library, fix)
    elif _family(library) == "Open MPI" and gpu.kind == "cuda":
        evidence = f"{library}: its mpi-ext.h does not set MPIX_CUDA_AWARE_SUPPORT to 1"
        yield fault("this Open MPI was built without CUDA", evidence, f"load one that was built with it, {otherwise}")
    elif subject.site.backend:
        yield Finding("", NOTE, f"{library} cannot be asked whether it takes GPU memory; verify will try it")
    elif not names or names - set(data.checks().upstream_gpu_test) or "MPIX_Query_cuda_support" not in names:
        yield Finding("", NOTE, f"these sources have their own test for GPU-aware MPI; verify will try it on {library}")
    else:
        evidence = f"cudaAwareMpiCheck in {UPSTREAM_FILE} asks only Open MPI, and only about CUDA"
        fix = f"change that function with torch.patches or a fork, {otherwise}"
        yield fault(f"this torch will refuse GPU tensors over {library}", evidence, fix)


def _ask_open_mpi(subject: Subject, otherwise: str) -> Iterator[Finding]:
    """Built with CUDA, it may still be switched off, and answers truly only beside a GPU."""
    # UCX lists its CUDA transports only beside a GPU, but says anywhere how it was built.
    built = subject.capture("ucx_info", "-b").out if "pml:ucx" in subject.capture("ompi_info", "--parsable").out else ""
    if "uct_MODULES" in built and not re.search(r"define\s+uct_MODULES\s.*:cuda\b", built):
        summary = "this Open MPI sends through a UCX that was built without CUDA, which crashes on GPU tensors"
        fix = f"load the site's module for UCX with CUDA, such as UCX-CUDA, {otherwise}"
        # EasyBuild adds the CUDA transports to a plain UCX through this variable.
        if "EB_UCX_uct_MODULES" not in subject.executor.env:
            yield Finding("", WARNING, summary, "`ucx_info -b` has no cuda among its uct_MODULES", fix)
    if subject.host.submits:
        yield for_the_job("whether this Open MPI, which was built with CUDA, has it switched on")
    elif "GPU " in subject.capture("nvidia-smi", "--list-gpus").out and "cuda_now=0" in _launch(subject)[0]:
        fix = f"load the site's module for CUDA-aware MPI, or export OMPI_MCA_opal_cuda_support=1 in setup, {otherwise}"
        yield fault("this Open MPI has CUDA switched off", "MPIX_Query_cuda_support() is 0", fix)
    else:
        yield ok("this Open MPI was built with CUDA, which this torch recognises")
