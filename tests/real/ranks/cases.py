"""What the MPI backend does within one job. Usage, on three ranks: cases.py RESULTS_FOLDER DEVICE [CASE ...]

Each case leaves a file for each rank, which is empty if the case passed. A case that hangs ends the job.
"""

import contextlib
import faulthandler
import os
import signal
import sys
import threading
import time
import traceback
from datetime import timedelta
from pathlib import Path
from unittest import mock

import torch
import torch.distributed as dist
from expected import COMBINE, FLOATS, INTEGERS, assert_equal, get_op, make_values, reduce_locally, with_gaps

DEVICE = sys.argv[2]
torch.set_num_threads(1)
dist.init_process_group("mpi")
RANK = dist.get_rank()
SIZE = dist.get_world_size()
RANKS = range(SIZE)
LAST = SIZE - 1
NEXT = (RANK + 1) % SIZE
PREVIOUS = (RANK - 1) % SIZE
# A scalar sum, a small collective, and one that takes MPI's blocking calls.
COUNTS = (3, 100, 20_001)


def own(seed, count, dtype=torch.float32):
    return make_values((RANK, seed), count, dtype).to(DEVICE)


def of_all(seed, count, dtype=torch.float32):
    return [make_values((rank, seed), count, dtype) for rank in RANKS]


def blank(count, dtype=torch.float32):
    return torch.ones(count, device=DEVICE).to(dtype)


@contextlib.contextmanager
def raises(*phrases):
    try:
        yield
    except (RuntimeError, ValueError) as error:
        for phrase in phrases:
            assert phrase in str(error), f"{phrase!r} is not in: {error}"
    else:
        raise AssertionError(f"there was no error with {phrases}")


def check_reductions(count, dtype, op, place=torch.clone):
    what = f"{op} of {count} {dtype}"
    wanted = reduce_locally(of_all(0, count, dtype), op)
    tensor = place(own(0, count, dtype))
    dist.all_reduce(tensor, get_op(op))
    assert_equal(tensor, wanted, f"all_reduce, {what}")
    tensor = place(own(0, count, dtype))
    dist.reduce(tensor, LAST, get_op(op))
    assert_equal(tensor, wanted if RANK == LAST else own(0, count, dtype), f"reduce, {what}")
    blocks = [place(own(rank, count, dtype)) for rank in RANKS]
    wanted = reduce_locally(of_all(RANK, count, dtype), op)
    tensor = place(blank(count, dtype))
    dist.reduce_scatter(tensor, blocks, get_op(op))
    assert_equal(tensor, wanted, f"reduce_scatter, {what}")
    whole = place(torch.cat(blocks))
    tensor = place(blank(count, dtype))
    dist.reduce_scatter_tensor(tensor, whole, get_op(op))
    assert_equal(tensor, wanted, f"reduce_scatter_tensor, {what}")
    assert_equal(whole, torch.cat(blocks), f"the input of reduce_scatter_tensor, {what}")


def check_moves(count, dtype, place=torch.clone):
    def make_blanks():
        return [place(blank(count, dtype)) for _ in RANKS]

    everyone = of_all(0, count, dtype)
    tensor = place(own(0, count, dtype))
    dist.broadcast(tensor, LAST)
    assert_equal(tensor, everyone[LAST], "broadcast")
    outputs = make_blanks()
    dist.all_gather(outputs, place(own(0, count, dtype)))
    assert_equal(outputs, everyone, "all_gather")
    whole = place(blank(count * SIZE, dtype))
    dist.all_gather_into_tensor(whole, place(own(0, count, dtype)))
    assert_equal(whole, torch.cat(everyone), "all_gather_into_tensor")
    outputs = make_blanks() if RANK == LAST else None
    dist.gather(place(own(0, count, dtype)), outputs, LAST)
    if RANK == LAST:
        assert_equal(outputs, everyone, "gather")
    dist.scatter(tensor, outputs, LAST)
    assert_equal(tensor, everyone[RANK], "scatter")
    outputs = make_blanks()
    dist.all_to_all(outputs, [place(own(rank, count, dtype)) for rank in RANKS])
    assert_equal(outputs, of_all(RANK, count, dtype), "all_to_all")
    dist.all_to_all_single(whole, place(torch.cat([own(rank, count, dtype) for rank in RANKS])))
    assert_equal(whole, torch.cat(of_all(RANK, count, dtype)), "all_to_all_single")
    work = dist.isend(place(own(0, count, dtype)), NEXT)
    dist.recv(tensor, PREVIOUS)
    work.wait()
    assert_equal(tensor, everyone[PREVIOUS], "send")


def case_every_op_on_every_type():
    for count in COUNTS:
        for op in COMBINE:
            types = list(INTEGERS)
            if op != "AVG":
                types.append(torch.bool)
            if not op.startswith("B"):
                types += FLOATS
            if op in ("SUM", "AVG"):
                types.append(torch.complex64)
            for dtype in types:
                check_reductions(count, dtype, op)


def case_every_move_of_every_type():
    for dtype in (*FLOATS, *INTEGERS, torch.bool, torch.complex64):
        for count in (0, *COUNTS):
            check_moves(count, dtype)


def case_tensors_with_gaps_on_some_ranks_only():
    place = with_gaps if RANK % 2 else torch.clone
    for count in (*COUNTS, 1_300_001):
        for dtype in (torch.float32, torch.bfloat16):
            check_reductions(count, dtype, "SUM", place)
            check_reductions(count, dtype, "AVG", place)
            check_moves(count, dtype, place)


def case_uneven_blocks():
    outputs = [blank(rank * 3000) for rank in RANKS]
    dist.all_gather(outputs, own(0, RANK * 3000))
    assert_equal(outputs, [make_values((rank, 0), rank * 3000) for rank in RANKS])
    output = blank(RANK + 1)
    dist.reduce_scatter(output, [own(rank, rank + 1) for rank in RANKS])
    assert_equal(output, sum(of_all(RANK, RANK + 1)))
    outputs = [blank(RANK * rank * 2000) for rank in RANKS]
    dist.all_to_all(outputs, [own(rank, RANK * rank * 2000) for rank in RANKS])
    assert_equal(outputs, [make_values((rank, RANK), RANK * rank * 2000) for rank in RANKS])


def case_moves_in_rounds():
    """A low limit stands in for tensors of several gigabytes."""
    with mock.patch("hpctorch_mpi.transfers.LARGEST_CALL_BYTES", 5000):
        check_moves(20_001, torch.float32)
        case_uneven_blocks()


def case_half_types_as_on_many_ranks():
    """A low limit stands in for a large group."""
    with mock.patch("hpctorch_mpi.sums.MOST_RANKS_FOR_EXCHANGE", 1):
        check_reductions(700_001, torch.bfloat16, "AVG")
        case_half_types_are_summed_in_float32()


def case_half_types_are_summed_in_float32():
    for count in COUNTS:
        # In float16, the sum overflows before it is divided.
        tensor = torch.full((count,), 60000.0, dtype=torch.float16, device=DEVICE)
        dist.all_reduce(tensor, dist.ReduceOp.AVG)
        assert tensor.eq(60000).all()
        # In bfloat16, 256 + 1 is 256.
        tensor = torch.full((count,), 256.0 if RANK == 0 else 1.0, dtype=torch.bfloat16, device=DEVICE)
        dist.all_reduce(tensor)
        assert tensor.eq(torch.tensor(256.0 + LAST).bfloat16()).all()


def case_every_rank_gets_the_same_bits():
    for dtype in FLOATS:
        for count in (*COUNTS, 1_300_001):
            tensor = torch.randn(count, generator=torch.Generator().manual_seed(RANK)).to(DEVICE, dtype)
            dist.all_reduce(tensor)
            first = tensor.clone()
            dist.broadcast(first, 0)
            assert torch.equal(tensor, first)


def case_a_nan_wins_minimum_and_maximum():
    for op in ("MIN", "MAX"):
        everyone = [torch.tensor([-float(rank), float("inf"), 1.5 * rank - 2]).repeat(SIZE) for rank in RANKS]
        for rank in RANKS:
            everyone[rank][3 * rank] = float("nan")
        tensor = everyone[RANK].to(DEVICE, copy=True)
        dist.all_reduce(tensor, get_op(op))
        assert_equal(tensor, reduce_locally(everyone, op), op)


def case_unsigned_integers_are_compared_without_a_sign():
    for dtype in (torch.uint16, torch.uint32, torch.uint64):
        largest = torch.iinfo(dtype).max
        tensor = torch.tensor([largest if RANK == 0 else 1], dtype=dtype)
        dist.all_reduce(tensor, dist.ReduceOp.MAX)
        assert tensor.tolist() == [largest]


def case_premultiplied_sum():
    tensor = own(0, 100)
    dist.all_reduce(tensor, dist._make_nccl_premul_sum(0.5))
    assert_equal(tensor, sum(of_all(0, 100)) / 2)


def case_sparse_and_coalesced():
    tensor = own(0, 60, torch.bfloat16).view(20, 3).to_sparse(1)
    dist.all_reduce(tensor)
    assert_equal(tensor.to_dense().flatten(), sum(of_all(0, 60, torch.bfloat16)))
    tensors = [own(seed, 10 + seed) for seed in range(3)]
    with dist._coalescing_manager(device=torch.device(DEVICE), async_ops=True) as manager:
        for tensor in tensors:
            dist.all_reduce(tensor)
    manager.wait()
    assert_equal(tensors, [sum(of_all(seed, 10 + seed)) for seed in range(3)])


def case_input_and_output_share_memory():
    whole = torch.cat([own(rank, 5000) for rank in RANKS])
    dist.reduce_scatter_tensor(whole[2500:7500], whole)
    assert_equal(whole[2500:7500], sum(of_all(RANK, 5000)))
    whole = torch.cat([own(rank, 5000) for rank in RANKS])
    dist.all_to_all_single(whole, whole)
    assert_equal(whole, torch.cat(of_all(RANK, 5000)))


def case_autograd_does_not_see_the_backend():
    weight = torch.nn.Parameter(own(0, 5000, torch.bfloat16))
    loss = (weight * weight).sum()
    dist.all_reduce(weight)
    loss.backward()
    assert_equal(weight.detach(), sum(of_all(0, 5000, torch.bfloat16)))


def case_calls_that_make_no_sense_are_refused_and_harm_nothing():
    with raises("cannot reduce torch.float32 with ReduceOp.BAND"):
        dist.all_reduce(blank(3), dist.ReduceOp.BAND)
    with raises("all_gather_into_tensor needs", "but got 1"):
        dist.all_gather_into_tensor(blank(1), blank(2))
    with raises("cannot split 4 rows evenly among 3 ranks"):
        dist.all_to_all_single(blank(4), blank(4))
    check_reductions(3, torch.float32, "SUM")


def case_ranks_that_disagree_get_an_error():
    odd_calls = {
        "all_reduce of 5001 float32": lambda group: dist.all_reduce(blank(5001), group=group),
        "all_reduce of 5000 int32": lambda group: dist.all_reduce(blank(5000, torch.int32), group=group),
        "with MAX": lambda group: dist.all_reduce(blank(5000), dist.ReduceOp.MAX, group),
        "all_reduce of 1 float32": lambda group: dist.all_reduce(blank(1), group=group),
        "broadcast": lambda group: dist.broadcast(blank(5000), 0, group),
    }
    for words, odd_call in odd_calls.items():
        group = dist.new_group()
        with raises("the ranks disagree: rank 0 called all_reduce of 5000 float32", f"rank {LAST} called", words):
            if RANK == LAST:
                odd_call(group)
            else:
                dist.all_reduce(blank(5000), group=group)
        with raises("an earlier operation of that group failed"):
            dist.barrier(group)


def case_an_all_to_all_whose_sizes_disagree_gets_an_error():
    group = dist.new_group()
    expected = [2] * SIZE
    if RANK == 0:
        expected[:2] = [1, 3]
    with raises("disagree about its sizes"):
        dist.all_to_all_single(blank(2 * SIZE), blank(2 * SIZE), expected, [2] * SIZE, group)


def case_a_message_of_another_size_or_type_gets_an_error():
    for sent in (blank(40_000), blank(10), blank(20, torch.int32)):
        work = dist.isend(sent, NEXT)
        with raises("recv of 20 float32 values", f"sent {sent.numel()} "):
            dist.recv(blank(20), PREVIOUS)
        work.wait()
    check_moves(3, torch.float32)


def case_an_isend_keeps_its_tensor_even_without_its_handle():
    dist.isend(torch.ones(20_000, device=DEVICE) * RANK, NEXT)
    others = [torch.full((20_000,), 77.0, device=DEVICE) for _ in range(4)]
    time.sleep(0.1)
    assert dist.recv(others[0]) == PREVIOUS
    assert others[0].eq(PREVIOUS).all()


def case_a_timeout_names_the_operation_and_the_group():
    group = dist.new_group(timeout=timedelta(seconds=1), group_desc="slow")
    if RANK == 0:
        with raises("MPI recv of 3 float32 values from rank 1 in group slow", "timed out after 1 s"):
            dist.recv(blank(3), 1, group)
        with raises("an earlier message failed"):
            dist.recv(blank(3), 1, group)
        with raises("MPI all_reduce of 5000 float32 values with SUM in group slow", "timed out after 1 s"):
            dist.all_reduce(blank(5000), group=group)
    dist.barrier()
    # Those who come too late must not block in MPI, waiting for the rank that gave up.
    if RANK != 0:
        with raises("timed out after 1 s"):
            dist.all_reduce(blank(5000), group=group)


def case_a_rank_that_is_late_for_a_new_group_gets_an_error_too():
    if RANK == LAST:
        time.sleep(2)
    if RANK in (1, LAST):
        with raises("MPI new_group", "timed out after 1 s"):
            dist.new_group([1, LAST], timeout=timedelta(seconds=1))
    else:
        dist.new_group([1, LAST])


def case_a_tensor_may_get_other_memory_while_it_is_reduced():
    if RANK != 0:
        time.sleep(0.2)
    tensors = [blank(5000), blank(4)]
    works = [dist.all_reduce(tensor, async_op=True) for tensor in tensors]
    results = [tensor.data for tensor in tensors] if RANK else []
    for tensor in tensors:
        if RANK == 0:
            tensor.data = tensor.data.clone()
    litter = [torch.full((4,), 77.0) for _ in range(20)]
    for work in works:
        work.wait()
    assert all(result.eq(SIZE).all() for result in results)
    assert all(tensor.eq(77).all() for tensor in litter)


def case_ctrl_c_interrupts_a_wait():
    group = dist.new_group()
    signal.signal(signal.SIGINT, signal.default_int_handler)
    for wait in (lambda: dist.recv(blank(3), 1, group), lambda: dist.barrier(group)):
        if RANK == 0:
            threading.Timer(0.2, os.kill, (os.getpid(), signal.SIGINT)).start()
            with contextlib.suppress(KeyboardInterrupt):
                wait()
                raise AssertionError("the wait ended by itself")
        dist.barrier()
    if RANK == 1:
        dist.send(blank(3), 0, group)


def case_a_listening_thread_blocks_nothing():
    inbox = blank(50_000)
    listener = threading.Thread(target=dist.recv, args=(inbox, PREVIOUS))
    listener.start()
    time.sleep(0.1)
    check_reductions(20_001, torch.float32, "SUM")
    dist.send(own(0, 50_000), NEXT)
    listener.join()
    assert_equal(inbox, make_values((PREVIOUS, 0), 50_000))


def case_mpi4py_shares_the_job():
    from mpi4py import MPI

    for round_number in range(100):
        tensor = own(round_number, 3000)
        work = dist.all_reduce(tensor, async_op=True)
        assert MPI.COMM_WORLD.allreduce(round_number) == round_number * SIZE
        work.wait()
        assert_equal(tensor, sum(of_all(round_number, 3000)))


def case_gloo_groups_work_beside_it():
    for backend in ("gloo", "cpu:mpi,cuda:gloo"):
        group = dist.new_group(list(RANKS)[1:], backend=backend)
        if RANK > 0:
            tensor = own(0, 100)
            dist.all_reduce(tensor, group=group)
            assert_equal(tensor, sum(of_all(0, 100)[1:]))
            dist.destroy_process_group(group)


def case_ddp_with_a_bool_buffer_and_a_hook_that_waits():
    from torch.distributed.algorithms.ddp_comm_hooks import powerSGD_hook

    torch.manual_seed(0)
    model = torch.nn.Linear(100, 100).to(DEVICE)
    model.register_buffer("mask", torch.tensor([RANK == 0], device=DEVICE))
    wrapped = torch.nn.parallel.DistributedDataParallel(model)
    wrapped.register_comm_hook(powerSGD_hook.PowerSGDState(None, start_powerSGD_iter=2), powerSGD_hook.powerSGD_hook)
    for _ in range(4):
        model.zero_grad()
        wrapped(blank(100) * RANK).sum().backward()
    assert model.mask.item()
    torch.testing.assert_close(model.weight.grad, torch.full((100, 100), LAST / 2, device=DEVICE))


def case_the_callers_stream_is_respected():
    """On a CPU, this only passes tensors around."""
    stream = torch.cuda.stream(torch.cuda.Stream()) if DEVICE == "cuda" else contextlib.nullcontext()

    def fill_slowly(tensor):
        if DEVICE == "cuda":
            torch.cuda._sleep(100_000_000)
        return tensor.fill_(RANK + 1)

    with stream:
        for count in COUNTS:
            tensor = blank(count)
            future = dist.all_reduce(fill_slowly(tensor), async_op=True).get_future()
            assert future.then(lambda done: done.value()[0] * 2).wait().eq(SIZE * (SIZE + 1)).all()
            inbox = blank(count)
            sending = dist.P2POp(dist.isend, fill_slowly(tensor), NEXT)
            for work in dist.batch_isend_irecv([sending, dist.P2POp(dist.irecv, fill_slowly(inbox), PREVIOUS)]):
                work.wait()
            assert inbox.eq(PREVIOUS + 1).all()


def case_the_profiler_sees_collectives():
    with torch.profiler.profile(activities=[torch.profiler.ProfilerActivity.CPU]) as profile:
        dist.all_reduce(blank(5000), async_op=True).wait()
    assert "mpi:all_reduce" in {event.name for event in profile.events()}


def case_torch_compile_leaves_the_backend_alone():
    compiled = []

    def note_graph(graph, inputs):
        compiled.append(str(graph.graph))
        return graph

    @torch.compile(backend=note_graph)
    def step(tensor):
        dist.all_reduce(tensor, dist.ReduceOp.MAX, async_op=True).wait()
        return tensor.sin()

    assert_equal(step(own(0, 10)), reduce_locally(of_all(0, 10), "MAX").to(DEVICE).sin())
    assert len(compiled) == 1, compiled


def main(folder, names):
    for name in names or [name.removeprefix("case_") for name in globals() if name.startswith("case_")]:
        faulthandler.dump_traceback_later(120, exit=True)
        try:
            globals()[f"case_{name}"]()
            problem = ""
        except Exception:
            problem = traceback.format_exc()
        Path(folder, f"{name}.{RANK}").write_text(problem)
        dist.barrier()


main(sys.argv[1], sys.argv[3:])
