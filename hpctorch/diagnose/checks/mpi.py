"""Checks that one MPI is used throughout, that its ranks start, and that it will take GPU tensors."""

from __future__ import annotations

import re
import shlex
from collections.abc import Iterator
from pathlib import Path

from hpctorch import data
from hpctorch.diagnose.checks.subject import CheckContext, defer_to_job, explain_failure, fault, ok
from hpctorch.diagnose.checks.toolchain import build_mpi_program, skip_for_broken_wrappers
from hpctorch.finding import NOTE, WARNING, Finding
from hpctorch.site.mpi_backend import UPSTREAM_FILE
from hpctorch.slurm.ranks import make_launch_prefix, make_two_rank_prefix

LAUNCH_SECONDS = 120
CRAY_GPU_SWITCH = "MPICH_GPU_SUPPORT_ENABLED"
USE_ONE_MPI = "load one MPI in modules.load, and take compilers.cc, compilers.cxx and mpi.launcher from it"
OR_USE_NCCL = "or set mpi.gpu_aware: false and send GPU tensors over NCCL"


def _read_mpi_facts(context: CheckContext, language: str) -> dict[str, str]:
    """Build and run programs/mpi.c, and return what it prints. The result is empty if it cannot be built or run."""
    if not build_mpi_program(context, language).ok:
        return {}
    output = context.capture(context.scratch / language).out
    return dict(re.findall(r"^(\w+)=(.*)$", output, re.MULTILINE))


def _shorten_library_name(description: str) -> str:
    """Cut an MPI library's description of itself down to its name and version."""
    one_line = " ".join(description.split())
    return one_line.partition(",")[0][:80]


def _identify_family(description: str) -> str | None:
    """Return the family of MPIs, such as Open MPI, that a header, a library or a launcher belongs to."""
    for family, pattern in data.checks().mpi_families.items():
        if re.search(pattern, description):
            return family
    return None


def _have_different_families(first: str, second: str) -> bool:
    """Tell whether two descriptions are known to belong to different families of MPIs."""
    first_family = _identify_family(first)
    second_family = _identify_family(second)
    return first_family is not None and second_family is not None and first_family != second_family


def _header_matches_library(header: str, library: str) -> bool:
    # Open MPI's header and library both give their release.
    if _identify_family(header) == _identify_family(library) == "Open MPI":
        return re.findall(r"\d+", header)[:2] == re.findall(r"\d+", library)[:2]
    # MPICH's derivatives share an ABI, and each numbers its releases in its own way.
    return not _have_different_families(header, library)


def check_mpi(context: CheckContext) -> Iterator[Finding]:
    """Check that both wrappers' headers, the library that loads and the launcher belong to the same MPI."""
    c_facts = _read_mpi_facts(context, "c")
    cxx_facts = _read_mpi_facts(context, "c++")
    if "library" not in c_facts:
        yield skip_for_broken_wrappers()
        return

    header = c_facts["header"]
    library = _shorten_library_name(c_facts["library"])
    descriptions = {f"{context.toolchain.cc}'s mpi.h": header, "the library that loads": library}
    is_mixed = not _header_matches_library(header, library)

    cxx_header = cxx_facts.get("header", header)
    if cxx_header != header:
        descriptions[f"{context.toolchain.cxx}'s mpi.h"] = cxx_header
        is_mixed = True

    launcher = context.executor.which(shlex.split(context.site.mpi.launcher)[0])
    if launcher and Path(launcher).name.startswith(("mpirun", "mpiexec")):
        launcher_version = context.capture(launcher, "--version").text.strip().partition("\n")[0]
        if _have_different_families(launcher_version, header):
            descriptions[launcher] = launcher_version
            is_mixed = True

    if is_mixed:
        evidence = "\n".join(f"{part}: {description}" for part, description in descriptions.items())
        yield fault("two MPIs are mixed", evidence, USE_ONE_MPI)
    else:
        yield ok(library)


def check_ranks(context: CheckContext) -> Iterator[Finding]:
    """Check that the launcher starts two ranks in one MPI_COMM_WORLD."""
    if context.host.submits:
        yield defer_to_job("whether two ranks start")
        return
    if not build_mpi_program(context, "c").ok:
        yield skip_for_broken_wrappers()
        return
    _, failure = _launch_two_ranks(context)
    if failure:
        yield failure
    else:
        yield ok(f"two ranks start under `{context.site.mpi.launcher}`")


def _launch_two_ranks(context: CheckContext) -> tuple[str, Finding | None]:
    """Run the built MPI program on two ranks. Return their output and None, or no output and a fault."""
    launcher = make_two_rank_prefix(context.site.mpi.launcher)
    executor = context.executor.with_env(context.site.run_env)
    command = [*make_launch_prefix(), *launcher, str(context.scratch / "c"), "start"]
    result = executor.capture(*command, cwd=context.scratch, timeout=LAUNCH_SECONDS)
    fix = "set mpi.launcher to a command that starts this MPI's ranks, such as mpirun or srun --mpi=pmix"
    if not result.ok:
        return "", explain_failure(f"`{shlex.join(launcher)}` cannot start two ranks", result, fix)

    world_sizes = re.findall(r"world=(\d+)", result.out)
    if world_sizes != ["2", "2"]:
        summary = f"`{shlex.join(launcher)}` does not put its processes into one MPI_COMM_WORLD"
        evidence = f"{len(world_sizes)} process(es) started, in worlds of {', '.join(world_sizes) or 'nothing'}"
        return "", fault(summary, evidence, fix)
    return result.out, None


def check_gpu_aware(context: CheckContext) -> Iterator[Finding]:
    """Check that this MPI takes GPU memory. Upstream's backend has its own test, which is read from the sources."""
    gpu = context.site.gpu
    if not (context.site.mpi.gpu_aware and gpu):
        return
    facts = _read_mpi_facts(context, "c")
    if "library" not in facts:
        yield skip_for_broken_wrappers()
        return

    upstream_names = _read_names_in_upstream_test(context)
    library = _shorten_library_name(facts["library"])
    if facts.get("cuda_aware") == "1" and gpu.kind == "cuda":
        yield from _check_ucx_has_cuda(context)
        yield _check_open_mpi_enables_cuda(context)
    elif (context.site.backend or CRAY_GPU_SWITCH in upstream_names) and "gpu_query" in facts:
        yield _check_cray_gpu_switch(context, library)
    elif _identify_family(library) == "Open MPI" and gpu.kind == "cuda":
        evidence = f"{library}: its mpi-ext.h does not set MPIX_CUDA_AWARE_SUPPORT to 1"
        yield fault("this Open MPI was built without CUDA", evidence, f"load one that was built with it, {OR_USE_NCCL}")
    elif context.site.backend:
        yield Finding("", NOTE, f"{library} cannot be asked whether it takes GPU memory; verify will try it")
    elif _is_stock_upstream_test(upstream_names):
        evidence = f"cudaAwareMpiCheck in {UPSTREAM_FILE} asks only Open MPI, and only about CUDA"
        fix = f"change that function with torch.patches or a fork, {OR_USE_NCCL}"
        yield fault(f"this torch will refuse GPU tensors over {library}", evidence, fix)
    else:
        yield Finding("", NOTE, f"these sources have their own test for GPU-aware MPI; verify will try it on {library}")


def _read_names_in_upstream_test(context: CheckContext) -> set[str]:
    """Return the identifiers in cudaAwareMpiCheck, with which upstream's backend tests for a GPU-aware MPI."""
    source = context.read_source(UPSTREAM_FILE)
    function = "".join(re.findall(r"bool cudaAwareMpiCheck\(\) \{.*?\n\}", source, re.DOTALL))
    without_comments = re.sub(r"//.*", "", function)
    return set(re.findall(r"\w+", without_comments))


def _is_stock_upstream_test(names: set[str]) -> bool:
    """Tell from its identifiers whether cudaAwareMpiCheck is the released version, which asks only Open MPI."""
    return "MPIX_Query_cuda_support" in names and names.issubset(data.checks().upstream_gpu_test)


def _check_cray_gpu_switch(context: CheckContext, library: str) -> Finding:
    run_env = {**context.executor.env, **context.site.run_env}
    if run_env.get(CRAY_GPU_SWITCH) == "1":
        return ok(f"this torch takes GPU tensors over {library} when {CRAY_GPU_SWITCH} is 1, and it is")
    fix = f"--set run_env.{CRAY_GPU_SWITCH}=1, {OR_USE_NCCL}"
    return fault(f"this torch takes GPU tensors only when {CRAY_GPU_SWITCH} is 1", library, fix)


def _check_ucx_has_cuda(context: CheckContext) -> Iterator[Finding]:
    """Warn if Open MPI sends through a UCX that was built without CUDA."""
    if "pml:ucx" not in context.capture("ompi_info", "--parsable").out:
        return
    # UCX lists its CUDA transports only on a node with a GPU, but it says on any node how it was built.
    build_settings = context.capture("ucx_info", "-b").out
    if "uct_MODULES" not in build_settings or re.search(r"define\s+uct_MODULES\s.*:cuda\b", build_settings):
        return
    # EasyBuild adds the CUDA transports to a plain UCX through this variable.
    if "EB_UCX_uct_MODULES" in context.executor.env:
        return
    summary = "this Open MPI sends through a UCX that was built without CUDA, which crashes on GPU tensors"
    fix = f"load the site's module for UCX with CUDA, such as UCX-CUDA, {OR_USE_NCCL}"
    yield Finding("", WARNING, summary, "`ucx_info -b` has no cuda among its uct_MODULES", fix)


def _check_open_mpi_enables_cuda(context: CheckContext) -> Finding:
    """Check that an Open MPI which was built with CUDA also has CUDA switched on.

    Open MPI answers this question truly only on a node with a GPU.
    """
    if context.host.submits:
        return defer_to_job("whether this Open MPI, which was built with CUDA, has it switched on")
    if "GPU " in context.capture("nvidia-smi", "--list-gpus").out:
        output, _ = _launch_two_ranks(context)
        if "cuda_now=0" in output:
            fix = (
                "load the site's module for CUDA-aware MPI, or export OMPI_MCA_opal_cuda_support=1 in setup, "
                f"{OR_USE_NCCL}"
            )
            return fault("this Open MPI has CUDA switched off", "MPIX_Query_cuda_support() is 0", fix)
    return ok("this Open MPI was built with CUDA, which this torch recognises")
