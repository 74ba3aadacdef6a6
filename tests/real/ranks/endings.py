"""Ways in which a job of two ranks can end. Usage: endings.py NAME"""

import contextlib
import os
import sys
import threading
import time

import torch
import torch.distributed as dist


def raises_while_the_other_computes():
    if dist.get_rank() == 1:
        raise FileNotFoundError("shard-0001.tar")
    time.sleep(600)


def leaves_before_a_collective():
    if dist.get_rank() == 0:
        dist.all_reduce(torch.ones(5000))


def leaves_before_a_message():
    if dist.get_rank() == 0:
        dist.recv(torch.ones(1))


def leaves_before_a_new_group():
    if dist.get_rank() == 0:
        dist.new_group()


def leaves_before_a_future():
    if dist.get_rank() == 0:
        dist.irecv(torch.ones(1), 1).get_future().wait()


def exits_while_the_other_waits_in_gloo():
    group = dist.new_group(backend="gloo")
    if dist.get_rank() == 1:
        sys.exit(3)
    dist.barrier(group)


def an_exit_is_caught():
    dist.new_group(backend="gloo")
    with contextlib.suppress(SystemExit):
        sys.exit(3)
    if dist.get_rank() == 0:
        time.sleep(12)


def one_rank_works_on_alone():
    dist.all_reduce(torch.ones(5000), async_op=True)
    if dist.get_rank() == 0:
        time.sleep(4)
        print("saved the checkpoint")


def a_daemon_thread_still_listens():
    threading.Thread(target=dist.recv, args=(torch.ones(1),), daemon=True).start()
    time.sleep(1.5)


def the_program_finalises_mpi():
    from mpi4py import MPI

    dist.all_reduce(torch.ones(5000), async_op=True).wait()
    MPI.Finalize()


def the_default_group_is_made_again():
    for backend in ("cpu:mpi,cuda:gloo", "cpu:mpi", "mpi"):
        dist.destroy_process_group()
        dist.init_process_group(backend)
        total = torch.ones(1)
        dist.all_reduce(total)
        dist.barrier()
        assert total.item() == 2


def ranks_are_numbered_as_the_launcher_says():
    rank = 1 - dist.get_rank()
    dist.destroy_process_group()
    os.environ.update(RANK=str(rank), WORLD_SIZE="2")
    dist.init_process_group("mpi")
    first = torch.tensor([rank])
    dist.broadcast(first, 0)
    assert dist.get_rank() == rank
    assert first.item() == 0


def a_data_loader_forks():
    for batch in torch.utils.data.DataLoader(range(4), num_workers=2, multiprocessing_context="fork"):
        dist.all_reduce(batch)
    assert batch.item() == 6


dist.init_process_group("mpi")
dist.barrier()
globals()[sys.argv[1]]()
