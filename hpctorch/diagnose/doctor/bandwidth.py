"""Measures all-reduce across nodes, and judges whether the fast network has carried it."""

from __future__ import annotations

import re
import statistics
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path
from typing import Optional

import msgspec

from hpctorch import data
from hpctorch.diagnose import logs
from hpctorch.finding import FAULT, WARNING, Finding
from hpctorch.probes import bandwidth as probe
from hpctorch.slurm import launching
from hpctorch.system.executor import Executor
from hpctorch.text import last_lines

SIZES = (8, 64 << 10, 1 << 20, 16 << 20, 64 << 20)
GPU_SIZES = (*SIZES, 512 << 20)
SOCKETS = "TCP sockets"
SLOW = 0.5  # of the usual rate between two nodes
TIME_LIMIT = 300


@dataclass(frozen=True)
class NodeResult:
    node: int
    host: str
    ranks: int
    seconds: dict[int, float]  # by the size in bytes
    to_next_node: Optional[float]  # noqa: UP045
    uses_ip: bool
    links: list[float]  # in Gb/s
    gpus: int


@dataclass(frozen=True)
class Measurement:
    backend: str
    nodes: Sequence[NodeResult]  # empty if it failed
    log: str = field(repr=False)

    def times(self) -> dict[int, float]:
        return {size: max(node.seconds[size] for node in self.nodes) for size in self.nodes[0].seconds}

    def bus_bandwidth(self, size: int) -> float:
        """In GB/s, as doc/PERFORMANCE.md of NVIDIA/nccl-tests defines it for all-reduce."""
        ranks = self.nodes[0].ranks
        return size / self.times()[size] * 2 * (ranks - 1) / ranks / 1e9

    @property
    def transport(self) -> str:
        if self.backend == "nccl":
            return nccl_transport(self.log)
        return SOCKETS if all(node.uses_ip for node in self.nodes) else "not TCP"


def nccl_transport(log: str) -> str:
    """From the output of NCCL_DEBUG=INFO. One rank on sockets decides it."""
    networks = set(re.findall(r"NCCL INFO Using network (.*\S)", log))
    providers = set(re.findall(r"NET/OFI Selected [Pp]rovider is ([\w;]+)", log))
    if "Socket" in networks or any(name.startswith(("tcp", "sockets")) for name in providers):
        return SOCKETS
    remarks = [*sorted(providers), *(["GPUDirect RDMA"] if "/GDRDMA" in log else [])]
    return ", ".join([*sorted(networks), *remarks]) or "unknown"


def measure(executor: Executor, srun: Sequence[str], python: Sequence[str], backend: str) -> Measurement:
    """`srun` starts the ranks."""
    sizes = ",".join(map(str, GPU_SIZES if backend == "nccl" else SIZES))
    wrapper = ["/bin/sh", "-c", launching.wrapper_script(), launching.WRAPPER]
    source = Path(probe.__file__).read_text("utf-8")  # on the command line, since other nodes may not see our files
    verbose = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET,ENV", "NCCL_DEBUG_FILE": "/dev/stdout"}
    answer = executor.with_env(verbose).capture(
        *srun, *wrapper, *python, "-c", source, backend, sizes, timeout=TIME_LIMIT
    )
    lines = re.findall(f"^{probe.MARK}(.*)", answer.out if answer.ok else "", re.MULTILINE)
    nodes = sorted((msgspec.json.decode(line, type=NodeResult) for line in lines), key=lambda each: each.node)
    return Measurement(backend, nodes, answer.text)


def judge(found: Measurement, fabrics: Sequence[str], env: Mapping[str, str]) -> Iterator[Finding]:
    name = f"bandwidth {found.backend}"
    if not found.nodes:
        known = logs.known_cause(found.log)
        summary = f"the all-reduce failed. {known.summary}" if known else "the all-reduce failed"
        yield Finding(
            name, FAULT, summary, known.evidence if known else last_lines(found.log, 6), known.fix if known else ""
        )
        return
    # Gloo knows nothing but TCP.
    if fabrics and found.backend != "gloo" and found.transport == SOCKETS:
        text = "\n".join([*(f"{key}={value}" for key, value in env.items()), found.log])
        rows = (row for row in data.fabrics().fallbacks if row.backend == found.backend)
        row = next(
            row
            for row in rows
            if (not row.fabrics or set(row.fabrics) & set(fabrics)) and re.search(row.sign, text, re.M)
        )
        evidence = next(line for line in text.splitlines() if re.search(row.sign, line)) if row.sign else ""
        summary = f"it uses TCP sockets although {fabrics[0]} is present, probably because {row.cause}"
        yield Finding(name, FAULT, summary, evidence, row.fix)
    yield from _slow_nodes(found, name)


def _slow_nodes(found: Measurement, name: str) -> Iterator[Finding]:
    rates = [node.to_next_node or 0 for node in found.nodes]
    for index, node in enumerate(found.nodes if all(rates) else ()):
        own = max(rates[index], rates[index - 1])
        usual = statistics.median(
            rate for other, rate in enumerate(rates) if other not in (index, (index - 1) % len(rates))
        )
        if own < SLOW * usual:
            summary = (
                f"{node.host} is slow: {own / 1e9:.2f} GB/s to its neighbours, against {usual / 1e9:.2f} between others"
            )
            yield Finding(name, WARNING, summary, fix=f"leave it out with --exclude={node.host}, and tell your centre")
