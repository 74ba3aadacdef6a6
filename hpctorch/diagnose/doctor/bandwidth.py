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
from hpctorch.data.rows import Fallback
from hpctorch.diagnose import logs
from hpctorch.finding import FAULT, WARNING, Finding
from hpctorch.probes import bandwidth as probe
from hpctorch.slurm import launching
from hpctorch.system.executor import Executor
from hpctorch.text import indent_last_lines

KB = 2**10
MB = 2**20
SIZES = (8, 64 * KB, 1 * MB, 16 * MB, 64 * MB)
GPU_SIZES = (*SIZES, 512 * MB)
SOCKETS = "TCP sockets"
SLOW_FRACTION = 0.5  # a node is slow below this fraction of the usual rate between two nodes
TIME_LIMIT = 300
NCCL_DEBUG_VARIABLES = {"NCCL_DEBUG": "INFO", "NCCL_DEBUG_SUBSYS": "INIT,NET,ENV", "NCCL_DEBUG_FILE": "/dev/stdout"}


@dataclass(frozen=True)
class NodeResult:
    node: int
    host: str
    ranks: int
    seconds: dict[int, float]  # by the message's size in bytes
    to_next_node: Optional[float]  # noqa: UP045
    uses_ip: bool
    links: list[float]  # in Gb/s
    gpus: int


@dataclass(frozen=True)
class Measurement:
    backend: str
    nodes: Sequence[NodeResult]  # empty if the all-reduce failed
    log: str = field(repr=False)

    def times(self) -> dict[int, float]:
        """Return the seconds that the slowest node took, for each size of message."""
        slowest = {}
        for size in self.nodes[0].seconds:
            slowest[size] = max(node.seconds[size] for node in self.nodes)
        return slowest

    def compute_bus_bandwidth(self, size: int) -> float:
        """Compute the bus bandwidth in GB/s, as doc/PERFORMANCE.md of NVIDIA/nccl-tests defines it for all-reduce."""
        ranks = self.nodes[0].ranks
        return size / self.times()[size] * 2 * (ranks - 1) / ranks / 1e9

    @property
    def transport(self) -> str:
        if self.backend == "nccl":
            return parse_nccl_transport(self.log)
        if all(node.uses_ip for node in self.nodes):
            return SOCKETS
        return "not TCP"


def parse_nccl_transport(log: str) -> str:
    """Read the transport from the output of NCCL_DEBUG=INFO. If any rank uses sockets, the answer is sockets."""
    networks = set(re.findall(r"NCCL INFO Using network (.*\S)", log))
    providers = set(re.findall(r"NET/OFI Selected [Pp]rovider is ([\w;]+)", log))
    if "Socket" in networks or any(name.startswith(("tcp", "sockets")) for name in providers):
        return SOCKETS
    parts = sorted(networks) + sorted(providers)
    if "/GDRDMA" in log:
        parts.append("GPUDirect RDMA")
    return ", ".join(parts) or "unknown"


def measure_all_reduce(executor: Executor, srun: Sequence[str], python: Sequence[str], backend: str) -> Measurement:
    """Time all-reduces of several sizes over one backend. `srun` is the command that starts the ranks."""
    sizes = GPU_SIZES if backend == "nccl" else SIZES
    sizes_argument = ",".join(str(size) for size in sizes)
    wrapper = ["/bin/sh", "-c", launching.render_wrapper_script(), launching.WRAPPER]
    # The probe travels on the command line, because other nodes may not see hpctorch's files.
    source = Path(probe.__file__).read_text("utf-8")
    command = [*srun, *wrapper, *python, "-c", source, backend, sizes_argument]
    result = executor.with_env(NCCL_DEBUG_VARIABLES).capture(*command, timeout=TIME_LIMIT)

    nodes = []
    if result.ok:
        for line in re.findall(f"^{probe.MARK}(.*)", result.out, re.MULTILINE):
            nodes.append(msgspec.json.decode(line, type=NodeResult))
    nodes.sort(key=lambda node: node.node)
    return Measurement(backend, nodes, result.text)


def judge_bandwidth(measurement: Measurement, fabrics: Sequence[str], env: Mapping[str, str]) -> Iterator[Finding]:
    """Report a failed all-reduce, a fallback from the fast network to TCP, and slow nodes."""
    name = f"bandwidth {measurement.backend}"
    if not measurement.nodes:
        yield _explain_failure(name, measurement.log)
        return
    # Gloo can use nothing but TCP.
    if fabrics and measurement.backend != "gloo" and measurement.transport == SOCKETS:
        yield _explain_tcp_fallback(name, measurement, fabrics, env)
    yield from _find_slow_nodes(name, measurement.nodes)


def _explain_failure(name: str, log: str) -> Finding:
    cause = logs.find_known_cause(log)
    if cause:
        return Finding(name, FAULT, f"the all-reduce failed. {cause.summary}", cause.evidence, cause.fix)
    return Finding(name, FAULT, "the all-reduce failed", indent_last_lines(log, 6))


def _explain_tcp_fallback(
    name: str, measurement: Measurement, fabrics: Sequence[str], env: Mapping[str, str]
) -> Finding:
    """Name the likely cause of a fallback to TCP, from the first row that matches the environment or the log."""
    env_lines = [f"{key}={value}" for key, value in env.items()]
    text = "\n".join([*env_lines, measurement.log])
    rows = [row for row in data.fabrics().fallbacks if row.backend == measurement.backend]
    fallback = next(row for row in rows if _fallback_matches(row, fabrics, text))
    evidence = ""
    if fallback.sign:
        evidence = next(line for line in text.splitlines() if re.search(fallback.sign, line))
    summary = f"it uses TCP sockets although {fabrics[0]} is present, probably because {fallback.cause}"
    return Finding(name, FAULT, summary, evidence, fallback.fix)


def _fallback_matches(fallback: Fallback, fabrics: Sequence[str], text: str) -> bool:
    if fallback.fabrics and set(fallback.fabrics).isdisjoint(fabrics):
        return False
    return re.search(fallback.sign, text, re.MULTILINE) is not None


def _find_slow_nodes(name: str, nodes: Sequence[NodeResult]) -> Iterator[Finding]:
    """Warn of each node whose links to both of its neighbours in the ring are much slower than the other links."""
    rates = [node.to_next_node or 0 for node in nodes]
    if not all(rates):
        return
    for index, node in enumerate(nodes):
        previous = (index - 1) % len(rates)
        best_rate = max(rates[index], rates[previous])
        other_rates = [rate for link, rate in enumerate(rates) if link not in (index, previous)]
        usual_rate = statistics.median(other_rates)
        if best_rate < SLOW_FRACTION * usual_rate:
            summary = (
                f"{node.host} is slow: {best_rate / 1e9:.2f} GB/s to its neighbours, "
                f"against {usual_rate / 1e9:.2f} between others"
            )
            yield Finding(name, WARNING, summary, fix=f"leave it out with --exclude={node.host}, and tell your centre")
