"""Times hpctorch's MPI backend against Gloo and upstream's backend, side by side in one job.

With a prebuilt build active, on an idle machine:

    OMPI_MCA_btl=self,vader mpirun -n 2 python tools/bench_backend.py PYTORCH_SOURCES

Upstream's backend is compiled from the ProcessGroupMPI.cpp in those sources.
"""

import os
import random
import shutil
import statistics
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

import torch
import torch.distributed as dist
from torch.distributed.fsdp import fully_shard
from torch.utils import cpp_extension

ROUNDS = 31
UPSTREAM = "torch/csrc/distributed/c10d/ProcessGroupMPI"
BINDING = f"""
#include "{UPSTREAM}.cpp"
#include <torch/csrc/utils/pybind.h>
PYBIND11_MODULE(upstream_mpi, module) {{
  module.def("create", []() -> c10::intrusive_ptr<c10d::Backend> {{
    // It is never freed, because its destructor would join its thread while Python exits.
    return *new auto(c10d::ProcessGroupMPI::createProcessGroupMPI({{}}));
  }});
}}
"""


def register_upstream(sources):
    """Compile upstream's backend, and give it the name "upstream"."""
    with tempfile.TemporaryDirectory() as folder:
        Path(folder, UPSTREAM).parent.mkdir(parents=True)
        for suffix in (".cpp", ".hpp"):
            shutil.copy(f"{sources}/{UPSTREAM}{suffix}", f"{folder}/{UPSTREAM}{suffix}")
        Path(folder, "binding.cpp").write_text(BINDING)
        os.environ["CXX"] = "mpicxx"
        flags = ["-O2", "-DUSE_C10D_MPI", "-DUSE_DISTRIBUTED", "-DOMPI_SKIP_MPICXX", f"-I{folder}"]
        module = cpp_extension.load(
            "upstream_mpi", [f"{folder}/binding.cpp"], flags, extra_include_paths=[folder], build_directory=folder
        )
    dist.Backend.register_backend("upstream", lambda *arguments: module.create(), devices=["cpu"])


def prepare_all_reduce(size, dtype, group):
    return partial(dist.all_reduce, torch.zeros(size // dtype.itemsize, dtype=dtype), group=group)


def prepare_async_all_reduce(group):
    tensor = torch.zeros(1)
    return lambda: dist.all_reduce(tensor, group=group, async_op=True).wait()


def prepare_all_gather(size, group):
    whole = torch.zeros(size // 4)
    return partial(dist.all_gather_into_tensor, whole, whole.chunk(group.size())[0].clone(), group=group)


def prepare_reduce_scatter(size, group):
    whole = torch.zeros(size // 4)
    return partial(dist.reduce_scatter_tensor, whole.chunk(group.size())[0].clone(), whole, group=group)


def prepare_step(is_sharded, group):
    """Prepare a training step with 25 MB of weights and a batch of 8."""
    model = torch.nn.Sequential(*(torch.nn.Linear(1024, 1024) for _ in range(6)))
    if is_sharded:
        mesh = dist.DeviceMesh.from_group(group, "cpu")
        for module in (*model, model):
            fully_shard(module, mesh=mesh)
    else:
        model = torch.nn.parallel.DistributedDataParallel(model, process_group=group, gradient_as_bucket_view=True)
    optimiser = torch.optim.SGD(model.parameters(), lr=0.001)
    batch = torch.randn(8, 1024)

    def step():
        optimiser.zero_grad()
        model(batch).square().mean().backward()
        optimiser.step()

    return step


# Each has the number of calls that are timed together, and whether upstream's backend can run it.
CASES = {
    "float32 all-reduce, 4 bytes": (partial(prepare_all_reduce, 4, torch.float32), 200, True),
    "The same, asynchronous": (prepare_async_all_reduce, 200, True),
    "float32 all-reduce, 1 MB": (partial(prepare_all_reduce, 10**6, torch.float32), 20, True),
    "float32 all-reduce, 25 MB": (partial(prepare_all_reduce, 25 * 10**6, torch.float32), 2, True),
    "float32 all-reduce, 100 MB": (partial(prepare_all_reduce, 10**8, torch.float32), 1, True),
    "bfloat16 all-reduce, 25 MB": (partial(prepare_all_reduce, 25 * 10**6, torch.bfloat16), 2, False),
    "all-gather, 25 MB": (partial(prepare_all_gather, 25 * 10**6), 2, False),
    "reduce-scatter, 25 MB": (partial(prepare_reduce_scatter, 25 * 10**6), 2, False),
    "A DDP step": (partial(prepare_step, False), 1, True),
    "An FSDP2 step": (partial(prepare_step, True), 1, False),
}


def measure(calls, repeats):
    """Return each backend's median time in seconds. The backends take turns, in the same order on every rank."""
    times = {name: [] for name in calls}
    for number in range(ROUNDS):
        for name in random.Random(number).sample(list(calls), len(calls)):
            dist.barrier()
            calls[name]()
            start = time.perf_counter()
            for _ in range(repeats):
                calls[name]()
            times[name].append((time.perf_counter() - start) / repeats)
    return {name: statistics.median(each) for name, each in times.items()}


def main(sources):
    torch.set_num_threads(1)
    dist.init_process_group("mpi")
    register_upstream(sources)
    groups = {name: dist.new_group(backend=name) for name in ("mpi", "gloo", "upstream")}
    for title, (prepare, repeats, suits_upstream) in CASES.items():
        calls = {name: prepare(group) for name, group in groups.items() if suits_upstream or name != "upstream"}
        times = measure(calls, repeats)
        ours = times.pop("mpi")
        rival = min(times, key=times.get)
        if dist.get_rank() == 0:
            print(f"| {title} | {ours * 1000:.3g} ms | {times[rival] / ours:.2f}x {rival} |", flush=True)


main(sys.argv[1])
