"""Mixes synchronous and asynchronous operations on several groups and threads. Usage: mixed.py SEED SECONDS [DEVICE]

All ranks draw the same operations from the seed. Each rank pauses, waits and lays out its tensors in its own way.
"""

import faulthandler
import random
import sys
import time
from concurrent.futures import ThreadPoolExecutor

import torch
import torch.distributed as dist
from expected import FLOATS, INTEGERS, assert_equal, get_op, make_values, reduce_locally, with_gaps

OPERATIONS_PER_ROUND = 60
DEVICE = (*sys.argv, "cpu")[3]


def start_operation(shared, private, group, ranks):
    """Start one operation. Return its handles, its output and what that must become."""
    seed = shared.getrandbits(30)
    count = shared.choice([0, 1, 5, 300, 5000, 60_000, 700_001])
    dtype = shared.choice([torch.float32, *FLOATS, *INTEGERS])
    op = shared.choice(["SUM", "SUM", "AVG", "MAX"])
    kind = shared.choice(
        ["all_reduce", "all_reduce", "broadcast", "all_gather", "reduce_scatter", "all_to_all", "send"]
    )
    root = shared.randrange(len(ranks))
    position = ranks.index(dist.get_rank())
    options = {"group": group, "async_op": private.random() < 0.6}
    if kind in ("reduce_scatter", "all_to_all"):
        count = count // len(ranks) * len(ranks)
    everyone = [make_values((seed, rank), count, dtype) for rank in ranks]
    own = private.choice([torch.clone, with_gaps])(everyone[position].to(DEVICE))
    blocks = [tensor.view(len(ranks), -1)[position] for tensor in everyone if count and count % len(ranks) == 0]
    if kind == "all_reduce":
        return [dist.all_reduce(own, get_op(op), **options)], own, reduce_locally(everyone, op)
    if kind == "all_gather":
        output = own.new_empty(count * len(ranks))
        return [dist.all_gather_into_tensor(output, own, **options)], output, torch.cat(everyone)
    if kind == "reduce_scatter" and count:
        output = own.new_empty(count // len(ranks))
        return [dist.reduce_scatter_tensor(output, own, get_op(op), **options)], output, reduce_locally(blocks, op)
    if kind == "all_to_all" and count:
        output = own.new_empty(count)
        return [dist.all_to_all_single(output, own, **options)], output, torch.cat(blocks)
    if kind == "send":
        output = own.new_empty(count)
        tag = seed % 3
        works = [dist.irecv(output, ranks[position - 1], group, tag)]
        works.append(dist.isend(own, ranks[(position + 1) % len(ranks)], group, tag))
        return works, output, everyone[position - 1]
    return [dist.broadcast(own, ranks[root], **options)], own, everyone[root]


def finish_operation(private, works, output, wanted):
    for work in filter(None, works):
        if private.random() < 0.3:
            work.get_future().wait()
        work.wait()
    assert_equal(output, wanted)


def run_thread(seed, groups):
    """Run operations on the groups that only this thread uses."""
    shared = random.Random(seed)
    private = random.Random(f"{seed} {dist.get_rank()}")
    pending = []
    for _ in range(OPERATIONS_PER_ROUND):
        group, ranks = shared.choice(groups)
        operation_seed = shared.getrandbits(30)
        if dist.get_rank() in ranks:
            pending.append(start_operation(random.Random(operation_seed), private, group, ranks))
        if private.random() < 0.2:
            time.sleep(private.random() / 300)
        while pending and private.random() < 0.4:
            finish_operation(private, *pending.pop(private.randrange(len(pending))))
    for operation in pending:
        finish_operation(private, *operation)


def run_round(seed):
    shared = random.Random(seed)
    everyone = range(dist.get_world_size())
    threads = []
    for _ in range(3):
        members = [list(everyone), sorted(shared.sample(everyone, shared.randint(2, len(everyone))))]
        threads.append((shared.getrandbits(30), [(dist.new_group(ranks), ranks) for ranks in members]))
    with ThreadPoolExecutor(len(threads)) as pool:
        for future in [pool.submit(run_thread, *thread) for thread in threads]:
            future.result()
    for _, groups in threads:
        for group, _ in groups:
            dist.destroy_process_group(group)


def main(seed, seconds):
    torch.set_num_threads(1)
    dist.init_process_group("mpi")
    deadline = time.monotonic() + seconds
    rounds = 0
    is_over = torch.zeros(1)
    while not is_over.item():
        faulthandler.dump_traceback_later(200, exit=True)
        run_round(f"{seed} {rounds}")
        rounds += 1
        is_over.fill_(time.monotonic() > deadline)
        dist.all_reduce(is_over)
    print(f"rank {dist.get_rank()} passed {rounds} rounds with seed {seed}")


main(sys.argv[1], float(sys.argv[2]))
