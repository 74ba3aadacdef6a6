"""The CPUs and memory that this process may use, which in a job is not the node's."""

import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from hpctorch.plan.facts import Allowance
from hpctorch.slurm.client import JobEnvironment


def allowance(job: JobEnvironment, root: Path = Path("/")) -> Allowance:
    """The least that any source grants."""
    own_cpus = len(os.sched_getaffinity(0))
    cpus = [own_cpus, job.cpus or own_cpus]
    megabytes = (job.megabytes_per_node, job.megabytes_per_cpu * cpus[1])
    memory = [psutil.virtual_memory().total, *(amount * 2**20 for amount in megabytes if amount)]
    for folder in _cgroups(root):
        for name in ("memory.max", "memory.limit_in_bytes"):
            memory += _numbers(folder / name)
        if len(quota := _numbers(folder / "cpu.max")) == 2:
            cpus.append(max(1, quota[0] // quota[1]))
    return Allowance(min(cpus), min(memory))


def _cgroups(root: Path) -> Iterator[Path]:
    """This process's groups and their ancestors, any of which may hold the limit."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers in ("", "memory"):
            own = Path(path.lstrip("/"))
            yield from (root / "sys/fs/cgroup" / controllers / folder for folder in (own, *own.parents))


def _numbers(path: Path) -> list[int]:
    return [int(word) for word in path.read_text().split() if word.isdigit()] if os.access(path, os.R_OK) else []
