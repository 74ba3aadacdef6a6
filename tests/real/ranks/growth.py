"""Prints how much a process grows over many groups and collectives. Usage: growth.py GROUPS COLLECTIVES"""

import json
import os
import resource
import sys
from pathlib import Path

import torch
import torch.distributed as dist


def measure():
    pages = int(Path("/proc/self/statm").read_text().split()[1])
    return {
        "bytes": pages * resource.getpagesize(),
        "threads": len(os.listdir("/proc/self/task")),
        "files": len(os.listdir("/proc/self/fd")),
    }


def work(groups, collectives):
    large = torch.zeros(5000)
    for _ in range(groups):
        group = dist.new_group()
        dist.all_reduce(large, group=group, async_op=True).wait()
        dist.destroy_process_group(group)
    small = torch.zeros(20, dtype=torch.int64)
    for _ in range(collectives // 2):
        dist.all_reduce(small)
        dist.all_reduce(large, async_op=True).get_future().wait()


dist.init_process_group("mpi")
work(100, 1000)
before = measure()
work(int(sys.argv[1]), int(sys.argv[2]))
if dist.get_rank() == 0:
    print(json.dumps({name: value - before[name] for name, value in measure().items()}))
