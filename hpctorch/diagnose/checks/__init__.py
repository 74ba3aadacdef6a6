"""Will this build work? Each check tries the thing where it can, and yields what it found."""

from collections.abc import Callable, Iterator
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

from hpctorch.diagnose.checks import gpu, mpi, resources, sources, toolchain, versions
from hpctorch.diagnose.checks.subject import Subject
from hpctorch.errors import BuildError
from hpctorch.finding import FAULT, UNCHECKED, Finding
from hpctorch.plan.routes import route_for

Check = Callable[[Subject], Iterator[Finding]]

# A check's name is its function's, and schema.json lists them for `check.skip`.
CHECKS: dict[str, Check] = {
    check.__name__.replace("_", "-"): check
    for check in (
        versions.torchvision,
        versions.python,
        versions.gcc,
        versions.cmake,
        versions.packages,
        gpu.cuda,
        sources.settings,
        toolchain.wrappers,
        toolchain.assembler,
        toolchain.linker,
        toolchain.runtime,
        gpu.nvcc,
        gpu.cudnn,
        gpu.nccl,
        mpi.mpi,
        mpi.ranks,
        mpi.gpu_aware,
        sources.submodules,
        sources.downloads,
        resources.disk,
        resources.tmpdir,
        resources.memory,
        resources.slurm,
    )
}


def run_checks(subject: Subject) -> list[Finding]:
    def run(name: str) -> list[Finding]:
        if name in subject.site.check.skip:
            return [Finding(name, UNCHECKED, "skipped by check.skip")]
        try:
            scratch = subject.scratch / name
            scratch.mkdir()
            return [replace(finding, name=name) for finding in CHECKS[name](replace(subject, scratch=scratch))]
        except (BuildError, OSError) as error:
            return [Finding(name, FAULT, "it could not be tried", str(error))]

    chosen = route_for(subject.site).checks
    with ThreadPoolExecutor(min(4, subject.host.allowance.cpus + 1)) as pool:
        return [finding for found in pool.map(run, chosen or CHECKS) for finding in found]
