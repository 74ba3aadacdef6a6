"""Times all-reduce with one backend, on ranks that hpctorch-run has started. Usage: -c SOURCE BACKEND SIZE,SIZE,..."""

from __future__ import annotations

import glob
import json
import os
import re
import socket
import statistics
import sys
import time
from functools import partial
from typing import Any, Callable

MARK = "hpctorch-bandwidth "
ROUNDS = 5
PAIR_BYTES = 16 << 20
# torch's MPI thread aborts the process if it frees a tensor while Python exits. So these outlive that thread.
TENSORS: list[Any] = []


def read_file(path: str) -> str:
    try:
        with open(path) as file:
            return file.read()
    except OSError:  # a link that is down has no speed
        return ""


def read_link_gigabits() -> list[float]:
    """Return the rate of each active port of the fast network, or else of the fastest Ethernet link."""
    infiniband = []
    for port in glob.glob("/sys/class/infiniband/*/ports/*"):
        if "ACTIVE" in read_file(f"{port}/state"):
            infiniband += [float(rate) for rate in re.findall(r"^[\d.]+", read_file(f"{port}/rate"))]
    speeds = {}
    for path in glob.glob("/sys/class/net/*/device"):
        name = path.split("/")[4]
        megabits = read_file(f"/sys/class/net/{name}/speed").strip()
        if megabits.isdigit():
            speeds[name] = int(megabits) / 1000
    slingshot = [speed for name, speed in speeds.items() if name.startswith("hsn")]
    return infiniband or slingshot or sorted(speeds.values())[-1:]


def count_bytes_sent_over_ip() -> int:
    """Count what this node's kernel has sent. RDMA goes past the kernel, and is not counted."""
    total = 0
    # One row holds the names of the counters, and the next their values.
    rows = [line.split() for line in read_file("/proc/net/netstat").splitlines() if line.startswith("IpExt:")]
    if rows:
        counters = dict(zip(*rows))
        total += int(counters["OutOctets"])
    for count in re.findall(r"Ip6OutOctets\s+(\d+)", read_file("/proc/net/snmp6")):
        total += int(count)
    return total


def make_tensor(size: int, device: str) -> Any:
    """Make a tensor of `size` bytes, which is never freed."""
    import torch

    tensor = torch.zeros(max(1, size // 4), device=device)
    TENSORS.append(tensor)
    return tensor


def wait_for_device(device: str) -> None:
    import torch

    if device == "cuda":
        torch.cuda.synchronize()


def time_operation(operation: Callable[[], object], repeats: int, device: str) -> float:
    """Return the seconds for one call: the median of several loops, after a loop to warm up."""
    times = []
    for _ in range(ROUNDS + 1):
        wait_for_device(device)
        started = time.perf_counter()
        for _ in range(repeats):
            operation()
        wait_for_device(device)
        times.append((time.perf_counter() - started) / repeats)
    return statistics.median(times[1:])


def time_all_reduce(sizes: list[int], device: str) -> tuple[dict[int, float], bool]:
    """Return the seconds for an all-reduce of each size, and whether the data went over IP."""
    import torch.distributed as dist

    seconds = {}
    sent_before = count_bytes_sent_over_ip()
    payload = 0
    for size in sizes:
        repeats = max(2, min(50, (32 << 20) // size))
        seconds[size] = time_operation(partial(dist.all_reduce, make_tensor(size, device)), repeats, device)
        payload += size * repeats * (ROUNDS + 1)
    uses_ip = count_bytes_sent_over_ip() - sent_before > payload / 2
    return seconds, uses_ip


def measure_rate_to_next_node(rank: int, world: int, ranks_per_node: int, device: str) -> float | None:
    """Return the bytes a second between this node and the next, on a node's first rank and with three nodes or more.

    Each node exchanges data with its two neighbours in a ring, so a slow node shows in both of its pairs.
    """
    import torch.distributed as dist

    nodes = world // ranks_per_node
    node = rank // ranks_per_node
    message = make_tensor(PAIR_BYTES, device)
    if nodes <= 2:
        return None
    next_rank = (node + 1) % nodes * ranks_per_node
    previous_rank = (node - 1) % nodes * ranks_per_node

    def ping() -> None:
        dist.send(message, next_rank)
        dist.recv(message, next_rank)

    def answer() -> None:
        dist.recv(message, previous_rank)
        dist.send(message, previous_rank)

    # Even and odd nodes take turns to ping. In a ring of odd length, the last node needs a third turn.
    turns = [index % 2 for index in range(nodes)]
    if nodes % 2:
        turns[-1] = 2
    seconds = None
    for turn in range(3):
        dist.all_reduce(make_tensor(4, device))
        if rank % ranks_per_node != 0:
            continue
        if turns[node] == turn:
            seconds = time_operation(ping, 1, device)
        elif turns[node - 1] == turn:
            time_operation(answer, 1, device)
    if not seconds:
        return seconds
    return 2 * PAIR_BYTES / seconds


def main(backend: str, sizes: str) -> None:
    import torch
    import torch.distributed as dist

    device = "cpu"
    if backend == "nccl":
        device = "cuda"
        torch.cuda.set_device(int(os.environ["LOCAL_RANK"]))
    dist.init_process_group(backend)
    rank = dist.get_rank()
    world = dist.get_world_size()
    ranks_per_node = int(os.environ["LOCAL_WORLD_SIZE"])
    if world != int(os.environ["WORLD_SIZE"]):
        raise RuntimeError(f"the ranks did not join one world: this one has {world}; set SLURM_MPI_TYPE for this MPI")

    seconds, uses_ip = time_all_reduce([int(size) for size in sizes.split(",")], device)
    to_next_node = measure_rate_to_next_node(rank, world, ranks_per_node, device)
    dist.all_reduce(make_tensor(4, device))
    wait_for_device(device)
    dist.destroy_process_group()
    if rank % ranks_per_node == 0:
        result = {
            "node": rank // ranks_per_node,
            "host": os.environ.get("SLURMD_NODENAME") or socket.gethostname(),
            "ranks": world,
            "seconds": seconds,
            "to_next_node": to_next_node,
            "uses_ip": uses_ip,
            "links": read_link_gigabits(),
            "gpus": torch.cuda.device_count() if dist.is_nccl_available() else 0,
        }
        os.write(1, f"\n{MARK}{json.dumps(result)}\n".encode())


if __name__ == "__main__":
    main(*sys.argv[1:])
