"""Checks whether a build will work. Each check makes a real trial where it can, and yields what it found."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from functools import partial

from hpctorch.diagnose.checks import gpu, mpi, parallel_io, resources, sources, toolchain, versions
from hpctorch.diagnose.checks.subject import CheckContext
from hpctorch.errors import BuildError
from hpctorch.finding import FAULT, UNCHECKED, Finding
from hpctorch.plan.routes import choose_route

Check = Callable[[CheckContext], Iterator[Finding]]

# Users write these names in `check.skip`, so the profile's schema lists them too.
CHECKS: dict[str, Check] = {
    "torchvision": versions.check_torchvision,
    "python": versions.check_python,
    "gcc": versions.check_gcc,
    "cmake": versions.check_cmake,
    "packages": versions.check_packages,
    "cuda": gpu.check_cuda,
    "settings": sources.check_settings,
    "wrappers": toolchain.check_wrappers,
    "assembler": toolchain.check_assembler,
    "linker": toolchain.check_linker,
    "runtime": toolchain.check_runtime,
    "nvcc": gpu.check_nvcc,
    "cudnn": gpu.check_cudnn,
    "nccl": gpu.check_nccl,
    "mpi": mpi.check_mpi,
    "ranks": mpi.check_ranks,
    "gpu-aware": mpi.check_gpu_aware,
    "parallel-io": parallel_io.check_parallel_io,
    "submodules": sources.check_submodules,
    "downloads": sources.check_downloads,
    "disk": resources.check_disk,
    "tmpdir": resources.check_tmpdir,
    "memory": resources.check_memory,
    "slurm": resources.check_slurm,
}


def run_checks(context: CheckContext) -> list[Finding]:
    """Run the checks of the build's route, several at a time, and return their findings in order."""
    names = choose_route(context.site).checks or CHECKS
    findings = []
    with ThreadPoolExecutor(min(4, context.host.allowance.cpus + 1)) as pool:
        for check_findings in pool.map(partial(_run_check, context), names):
            findings.extend(check_findings)
    return findings


def _run_check(context: CheckContext, name: str) -> list[Finding]:
    """Run one check in a scratch folder of its own, and put the check's name on its findings."""
    if name in context.site.check.skip:
        return [Finding(name, UNCHECKED, "skipped by check.skip")]
    try:
        scratch = context.scratch / name
        scratch.mkdir()
        findings = CHECKS[name](replace(context, scratch=scratch))
        return [replace(finding, name=name) for finding in findings]
    except (BuildError, OSError) as error:
        return [Finding(name, FAULT, "it could not be tried", str(error))]
