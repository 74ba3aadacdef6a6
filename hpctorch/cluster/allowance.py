"""The CPUs and memory that this process may use, which in a job may be less than the node has."""

import os
from collections.abc import Iterator
from pathlib import Path

import psutil

from hpctorch.plan.facts import ResourceLimits
from hpctorch.slurm.client import JobEnvironment


def measure_resource_limits(job: JobEnvironment, root: Path = Path("/")) -> ResourceLimits:
    """Measure the CPUs and memory that this process may use: the least that the node, Slurm or any cgroup grants."""
    affinity_cpus = len(os.sched_getaffinity(0))
    job_cpus = job.cpus or affinity_cpus
    cpu_limits = [affinity_cpus, job_cpus]
    memory_limits = [psutil.virtual_memory().total]
    for megabytes in (job.megabytes_per_node, job.megabytes_per_cpu * job_cpus):
        if megabytes:
            memory_limits.append(megabytes * 2**20)
    for folder in _find_cgroup_folders(root):
        memory_limits += _read_numbers(folder / "memory.max")
        memory_limits += _read_numbers(folder / "memory.limit_in_bytes")
        cpu_max = _read_numbers(folder / "cpu.max")
        if len(cpu_max) == 2:
            quota, period = cpu_max
            cpu_limits.append(max(1, quota // period))
    return ResourceLimits(min(cpu_limits), min(memory_limits))


def _find_cgroup_folders(root: Path) -> Iterator[Path]:
    """Yield the folders of this process's cgroups and of their ancestors, any of which may hold the limit."""
    for line in (root / "proc/self/cgroup").read_text().splitlines():
        _, controllers, path = line.split(":", 2)
        if controllers not in ("", "memory"):
            continue
        group = Path(path.lstrip("/"))
        for folder in (group, *group.parents):
            yield root / "sys/fs/cgroup" / controllers / folder


def _read_numbers(path: Path) -> list[int]:
    """Read the whole numbers in a file. An unreadable file holds none."""
    if not os.access(path, os.R_OK):
        return []
    return [int(word) for word in path.read_text().split() if word.isdigit()]
