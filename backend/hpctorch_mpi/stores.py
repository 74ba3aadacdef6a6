"""Makes the store through which Gloo or NCCL connects, in a job whose default group is MPI and therefore has none."""

from __future__ import annotations

import os
import socket
from datetime import timedelta

import torch
import torch.distributed as dist

from hpctorch_mpi.group import Group

ADDRESS_BYTES = 300


def make_store(group: Group, timeout: timedelta) -> dist.Store:
    """Start a store on the group's first rank, on a free port, and connect the other ranks to it."""
    address = bytearray(ADDRESS_BYTES)
    store = None
    if group.communicator.rank == 0:
        host = find_own_host()
        store = dist.TCPStore(host, 0, is_master=True, timeout=timeout, wait_for_workers=False)
        address[:] = f"{store.port} {host}".ljust(ADDRESS_BYTES).encode()
    group.start("mpi:broadcast", False, 0, [torch.frombuffer(address, dtype=torch.uint8)], 0)
    if store is None:
        port, host = address.decode().split()
        store = dist.TCPStore(host, int(port), is_master=False, timeout=timeout)
    return store


def find_own_host() -> str:
    """Find the name by which other nodes reach this one."""
    host = socket.gethostname()
    # Some sites add a suffix for the fast network, as in jwb0001i, and the job's MASTER_ADDR then has it.
    master = os.environ.get("MASTER_ADDR", "")
    short_name = host.partition(".")[0]
    suffix = master.removeprefix(short_name)
    if master.startswith(short_name) and not suffix[:1].isdigit():
        return master
    return host
