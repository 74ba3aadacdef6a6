"""The CPUs and memory that this process may use, which in a job is not the node's."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from pathlib import Path

import psutil

from hpctorch.host.slurm import in_allocation
from hpctorch.plan.facts import Allowance


def allowance(env: Mapping[str, str], root: Path = Path("/")) -> Allowance:
    """The least that any source grants."""
    cpus = [len(os.sched_getaffinity(0))]
    memory = [psutil.virtual_memory().total]
    if in_allocation(env):
        granted = int(env.get("SLURM_CPUS_ON_NODE") or cpus[0])
        megabytes = (int(env.get("SLURM_MEM_PER_NODE") or 0), int(env.get("SLURM_MEM_PER_CPU") or 0) * granted)
        cpus.append(granted)
        memory += [amount * 2**20 for amount in megabytes if amount]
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
