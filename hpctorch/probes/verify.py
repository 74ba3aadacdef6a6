"""Exercises a new torch. Usage: verify.py RESULTS_FOLDER CHECK,CHECK,... EXPECTATIONS_AS_JSON

Each check leaves a file before it starts and overwrites it at the end, so that a crash is blamed on that check.
This script is copied to where it runs, so it must stay a single file.
"""

from __future__ import annotations

import atexit
import contextlib
import faulthandler
import glob
import importlib.util
import json
import os
import re
import sys
import traceback
from datetime import timedelta
from functools import partial
from typing import Any, Callable

RANKS = 2
OUR_BACKEND = "hpctorch_mpi.hooks"
# About a third of a second on a GPU.
SLOW_KERNEL_CYCLES = 500_000_000
SUBGROUP_SECONDS = 30
# Upstream's MPI thread aborts the process if it frees a tensor while Python exits. So these outlive that thread.
REDUCED: list[Any] = []
# Four pixels of the colour (10, 20, 30).
IMAGES = {
    "png": "89504e470d0a1a0a0000000d4948445200000002000000020802000000fdd49a730000001249444154789c63e412916360606062"
    "00030002e600401442ce0f0000000049454e44ae426082",
    "webp": "524946461e000000574542505650384c110000002f0140000007508a2ad4a3ff8188e87f0000",
}


class NotChecked(Exception):
    """The check does not apply to this build or this node."""

    level = "not checked"


class NoGpu(NotChecked):
    """This node has no GPU that suits the build, so the check must be run again on one that has."""


class CheckWarning(NotChecked):
    """The check has failed, but the rest of the build is still of use."""

    level = "warning"


def require(condition: object, problem: str) -> None:
    if not condition:
        raise RuntimeError(problem)


def check_import(expected: dict[str, Any]) -> str:
    import torch
    import torch.distributed

    place = os.path.realpath(os.path.dirname(torch.__file__))
    require(place.startswith(os.path.realpath(expected["prefix"]) + "/"), f"another torch was imported: {place}")
    require(str(torch.__version__) == expected["version"], f"it calls itself {torch.__version__}")
    # hpctorch's backend calls itself available only where the launcher suits it.
    require(OUR_BACKEND in sys.modules or torch.distributed.is_mpi_available(), "it has no MPI backend")
    torch.tensor([1.0]).numpy()
    return f"torch {torch.__version__}"


def check_optimiser(expected: dict[str, Any]) -> str:
    import torch

    weight = torch.tensor([3.0], requires_grad=True)
    optimiser = torch.optim.SGD([weight], lr=0.25)
    (weight * weight).sum().backward()
    optimiser.step()
    require(weight.tolist() == [1.5], f"one step gave {weight.tolist()}, not [1.5]")
    return "one SGD step"


def list_number_types() -> list[tuple[Any, complex]]:
    """Pair each complex dtype with the imaginary unit, and each real dtype with 0."""
    import torch

    return [(torch.float32, 0), (torch.float64, 0), (torch.complex64, 1j), (torch.complex128, 1j)]


def flatten(value: Any) -> list[complex]:
    if not isinstance(value, list):
        return [value]
    numbers = []
    for item in value:
        numbers += flatten(item)
    return numbers


def require_close(operation: str, dtype: Any, result: Any, known: Any) -> None:
    """Raise unless the tensor `result` holds the known numbers."""
    found = flatten(result.tolist())
    wanted = flatten(known)
    is_right = len(found) == len(wanted) and all(abs(left - right) < 1e-3 for left, right in zip(found, wanted))
    require(is_right, f"{operation} in {dtype} gave {result.tolist()}, not {known}")


def compute_dot(left: Any, right: Any) -> Any:
    return sum(a * b for a, b in zip(left, right))


def check_blas(expected: dict[str, Any], device: str = "cpu") -> str:
    import torch

    for dtype, i in list_number_types():
        values = [1 + 2 * i, 3 - i]
        rows = [[2 + i, 1], [4, 5 - 3 * i]]
        vector = torch.tensor(values, dtype=dtype, device=device)
        matrix = torch.tensor(rows, dtype=dtype, device=device)
        require_close("torch.dot", dtype, torch.dot(vector, vector), compute_dot(values, values))
        require_close("torch.vdot", dtype, torch.vdot(vector, vector), sum(abs(value) ** 2 for value in values))
        require_close("torch.mv", dtype, torch.mv(matrix, vector), [compute_dot(row, values) for row in rows])
        squared = []
        for row in rows:
            squared.append([compute_dot(row, column) for column in zip(*rows)])
        require_close("torch.mm", dtype, torch.mm(matrix, matrix), squared)
    return "dot, vdot, mv and mm, real and complex"


def check_linalg(expected: dict[str, Any]) -> str:
    import torch

    for dtype, i in list_number_types():
        # The matrix is Hermitian, with the eigenvalues 2 and 6.
        unit = i or 1
        matrix = torch.tensor([[4, 2 * unit.conjugate()], [2 * unit, 4]], dtype=dtype)
        right = torch.tensor([4 + 4 * unit.conjugate(), 8 + 2 * unit], dtype=dtype)
        require_close("solve", dtype, torch.linalg.solve(matrix, right), [1, 2])
        require_close("det", dtype, torch.linalg.det(matrix), 12)
        require_close("cholesky", dtype, torch.linalg.cholesky(matrix), [[2, 0], [unit, 3**0.5]])
        require_close("eigvalsh", dtype, torch.linalg.eigvalsh(matrix), [2, 6])
        require_close("svdvals", dtype, torch.linalg.svdvals(matrix), [6, 2])
    return "solve, det, cholesky, eigvalsh and svdvals, real and complex"


def check_gpu(expected: dict[str, Any]) -> str:
    import torch.distributed as dist

    if dist.is_initialized():
        choose_gpu(expected)
    else:
        require_gpus(expected)
    return check_blas(expected, "cuda")


def check_convolution(expected: dict[str, Any], device: str = "cuda") -> str:
    import torch

    require_gpus(expected)
    rows = [[1.0, 2.0, 3.0], [4.0, 5.0, 6.0], [7.0, 8.0, 9.0]]
    image = torch.tensor([[rows]], device=device, requires_grad=True)
    kernel = torch.tensor([[[[1.0, 0.0], [2.0, 3.0]]]], device=device, requires_grad=True)
    result = torch.nn.functional.conv2d(image, kernel)
    result.sum().backward()
    require_close("conv2d", torch.float32, result, [24, 30, 42, 48])
    require_close("the gradient of conv2d's kernel", torch.float32, kernel.grad, [12, 16, 24, 28])
    require_close("the gradient of conv2d's input", torch.float32, image.grad, [1, 1, 0, 3, 6, 3, 2, 5, 3])
    return "forward and backward"


def check_attention(expected: dict[str, Any], device: str = "cuda") -> str:
    import torch

    require_gpus(expected)
    if not hasattr(torch.nn.functional, "scaled_dot_product_attention"):
        raise NotChecked("this torch has no fused attention")

    def make_sequence(first: int, second: int) -> Any:
        # The fused kernels take only half precision.
        return torch.tensor([[[[first] * 16, [second] * 16]]], dtype=torch.float16, device=device)

    # The first query attends to the first key alone, the second to both.
    query = make_sequence(4, 0)
    key = make_sequence(4, -4)
    value = make_sequence(1, 0)
    result = torch.nn.functional.scaled_dot_product_attention(query, key, value)
    require_close("attention", torch.float16, result, [[1] * 16, [0.5] * 16])
    return "scaled_dot_product_attention in float16"


def check_solver(expected: dict[str, Any], device: str = "cuda") -> str:
    import torch

    require_gpus(expected)
    matrix = torch.tensor([[4, 2], [2, 5]], dtype=torch.float32, device=device)
    right = torch.tensor([8, 12], dtype=torch.float32, device=device)
    require_close("solve", torch.float32, torch.linalg.solve(matrix, right), [1, 2])
    # Before 2.10, ROCm's Cholesky factorisation has only MAGMA: pytorch/pytorch pull request 163977.
    release = tuple(int(part) for part in re.findall(r"\d+", str(torch.__version__))[:2])
    if getattr(torch.version, "hip", None) and release < (2, 10) and not torch.cuda.has_magma:
        raise CheckWarning(
            "solve works, but cholesky needs MAGMA on ROCm; set rocm.magma, or build torch 2.10 or later"
        )
    require_close("cholesky", torch.float32, torch.linalg.cholesky(matrix), [[2, 0], [1, 2]])
    return "cholesky and solve"


def check_compile(expected: dict[str, Any], device: str = "cuda") -> str:
    import torch

    require_gpus(expected)
    if not (hasattr(torch, "compile") and importlib.util.find_spec("triton")):
        raise NotChecked("Triton is not installed")
    try:
        result = torch.compile(lambda x: x * x + x)(torch.tensor([1.0, 2.0], device=device))
    except Exception as error:  # Triton refuses older GPUs, and the rest of torch is still right there
        traceback.print_exc()
        reason = " ".join(str(error).strip().splitlines()[:2]) or type(error).__name__
        raise CheckWarning(f"torch.compile does not work on this node: {reason}") from None
    require_close("torch.compile", torch.float32, result, [2, 6])
    return "torch.compile with Triton"


def check_nms(expected: dict[str, Any]) -> str:
    import torch
    import torchvision

    devices = ["cpu"]
    with contextlib.suppress(NotChecked):
        require_gpus(expected)
        devices.append("cuda")
    for device in devices:
        boxes = torch.tensor([[0.0, 0.0, 9.0, 9.0], [1.0, 1.0, 9.0, 9.0], [20.0, 20.0, 30.0, 30.0]], device=device)
        kept = torchvision.ops.nms(boxes, torch.tensor([0.8, 0.9, 0.7], device=device), 0.5).tolist()
        require(kept == [1, 2], f"it kept the boxes {kept} on {device}, not [1, 2]")
    return f"torchvision {torchvision.__version__} on {' and '.join(devices)}"


def check_jpeg(expected: dict[str, Any]) -> str:
    import torch
    import torchvision

    if not hasattr(torchvision.io, "encode_jpeg"):
        raise NotChecked("this torchvision has no JPEG functions")
    image = torch.tensor([[[200] * 8] * 8], dtype=torch.uint8)
    rows = torchvision.io.decode_jpeg(torchvision.io.encode_jpeg(image)).tolist()[0]
    is_unchanged = len(rows) == 8 and all(abs(value - 200) < 3 for value in flatten(rows))
    require(is_unchanged, "the image came back changed")
    return "encoded and decoded"


def check_image(kind: str, expected: dict[str, Any]) -> str:
    import torch
    import torchvision

    if not hasattr(torchvision.io, f"decode_{kind}"):
        raise NotChecked(f"this torchvision has no decode_{kind}")
    encoded = torch.tensor(list(bytes.fromhex(IMAGES[kind])), dtype=torch.uint8)
    decode = getattr(torchvision.io, f"decode_{kind}")
    require_close(f"decode_{kind}", torch.uint8, decode(encoded), [10] * 4 + [20] * 4 + [30] * 4)
    return "decoded"


def require_all_reduce(device: str, size: int) -> None:
    """Raise unless the world has `size` ranks, and a sum over them is right."""
    import torch
    import torch.distributed as dist

    world = dist.get_world_size()
    require(world == size, f"the world has {world} rank(s), not {size}: mpi.launcher does not belong to this MPI")
    value = torch.tensor([dist.get_rank() + 1.0], device=device)
    REDUCED.append(value)
    dist.all_reduce(value)
    require(value.tolist() == [size * (size + 1) / 2], f"the sum over {size} ranks is {value.tolist()}")


def leave_group() -> None:
    import torch.distributed as dist

    if dist.is_initialized():
        dist.destroy_process_group()


def check_mpi(expected: dict[str, Any]) -> str:
    import torch.distributed as dist

    dist.init_process_group("mpi")
    atexit.register(leave_group)
    require_all_reduce("cpu", RANKS)
    return f"all-reduce on {RANKS} ranks"


def check_backend(expected: dict[str, Any], device: str = "cpu") -> str:
    """Try what today's training code needs, and upstream's backend lacks."""
    import torch
    import torch.distributed as dist

    require(OUR_BACKEND in sys.modules, "hpctorch's MPI backend was not loaded; is TORCH_DEVICE_BACKEND_AUTOLOAD 0?")
    rank = dist.get_rank()
    # Small and large tensors take different ways through MPI.
    for count in (16, 1_000_000):
        halves = torch.full((count,), rank + 1.0, dtype=torch.bfloat16, device=device)
        dist.all_reduce(halves)
        require(halves.eq(3).all(), f"the sum of {count} values in bfloat16 is wrong")
        floats = torch.full((count,), rank + 1.0, device=device)
        dist.all_reduce(floats, dist.ReduceOp.AVG)
        require(floats.eq(1.5).all(), f"the average of {count} values is wrong")
        blocks = [torch.full((count,), 10.0 * block + rank, device=device) for block in range(RANKS)]
        dist.reduce_scatter(floats, blocks)
        require(floats.eq(20 * rank + 1).all(), f"the reduce-scatter of {count} values is wrong")
    return "hpctorch's backend: bfloat16, AVG and reduce-scatter"


def check_gpu_stream(expected: dict[str, Any]) -> str:
    """Reduce a tensor that a slow kernel on another stream has yet to fill."""
    import torch
    import torch.distributed as dist

    choose_gpu(expected)
    check_backend(expected, "cuda")
    values = torch.zeros(1_000_000, device="cuda")
    torch.cuda.synchronize()
    with torch.cuda.stream(torch.cuda.Stream()):
        for is_async in (False, True):
            torch.cuda._sleep(SLOW_KERNEL_CYCLES)
            values.fill_(dist.get_rank() + 1)
            work = dist.all_reduce(values, async_op=is_async)
            if is_async:
                work.wait()
            require(values.eq(3).all(), "MPI read a GPU tensor before the kernel that fills it had ended")
    return "collectives of GPU tensors, right after a slow kernel"


def check_rendezvous(expected: dict[str, Any]) -> str:
    """Try the TCP store. A failure is only a warning, because MPI does without this store."""
    import torch.distributed as dist

    try:
        store = dist.TCPStore("127.0.0.1", 0, 1, True, timedelta(seconds=20))
        store.set("key", "value")
        require(store.get("key") == b"value", "it lost a value")
    except Exception as error:
        reason = str(error).strip().partition("\n")[0]
        raise CheckWarning(f"Gloo, NCCL and torchrun cannot start, because their TCP store fails: {reason}") from None
    return "the TCP store of Gloo, NCCL and torchrun"


def check_launch(expected: dict[str, Any]) -> str:
    import torch.distributed as dist

    check_mpi(expected)
    told = [os.environ.get(name) for name in ("RANK", "WORLD_SIZE")]
    require(told == [str(dist.get_rank()), str(RANKS)], f"MPI's rank {dist.get_rank()} got RANK and WORLD_SIZE {told}")
    return f"{RANKS} ranks through hpctorch-run"


def check_subgroup(expected: dict[str, Any]) -> str:
    """Reduce in a group that leaves a rank out. Upstream's backend hangs here for good, unless it has been fixed."""
    import torch
    import torch.distributed as dist

    faulthandler.dump_traceback_later(SUBGROUP_SECONDS, exit=True)
    group = dist.new_group([RANKS - 1])
    value = torch.tensor([5.0])
    REDUCED.append(value)
    if dist.get_rank() == RANKS - 1:
        dist.all_reduce(value, group=group)
    require(value.tolist() == [5.0], f"the sum over a group of one rank is {value.tolist()}")
    require_all_reduce("cpu", RANKS)
    faulthandler.cancel_dump_traceback_later()
    return "a group that leaves a rank out"


def require_gpus(expected: dict[str, Any]) -> int:
    """Return how many GPUs torch sees. Raise NotChecked or NoGpu if the build cannot run on a GPU here."""
    import torch

    if not expected["gpu_devices"]:
        raise NotChecked("built without GPU support")
    if not torch.cuda.is_available():
        masks = (os.environ.get(f"{maker}_VISIBLE_DEVICES") for maker in ("CUDA", "ROCR", "HIP"))
        is_hidden = any(mask in ("", "-1", "NoDevFiles") for mask in masks)
        is_present = any(can_open(device) for device in glob.glob(expected["gpu_devices"]))
        require(is_hidden or not is_present, "there is a GPU, but torch cannot use it; is the driver too old?")
        raise NoGpu("no GPU in sight")
    gpu = torch.cuda.get_device_properties(0)
    targets = torch.cuda.get_arch_list()
    if not any(runs_on(target, gpu) for target in targets):  # as on many login nodes
        raise NoGpu(f"no GPU in sight for {' '.join(targets)}; this node has a {gpu.name}")
    return int(torch.cuda.device_count())


def runs_on(target: str, gpu: Any) -> bool:
    """Tell whether code for a target, such as sm_80, sm_90a, compute_80 (PTX) or gfx90a, runs on the GPU."""
    if target.startswith("gfx"):
        return bool(target.split(":")[0] == getattr(gpu, "gcnArchName", target).split(":")[0])
    built = divmod(int(re.sub(r"\D", "", target)), 10)
    present = (gpu.major, gpu.minor)
    if target.endswith("a"):
        return built == present
    return built <= present and (target.startswith("compute_") or built[0] == present[0])


def choose_gpu(expected: dict[str, Any]) -> int:
    """Select this rank's GPU, and return how many GPUs the rank sees."""
    import torch
    import torch.distributed as dist

    count = require_gpus(expected)
    torch.cuda.set_device(dist.get_rank() % count)
    return count


def can_open(device: str) -> bool:
    try:
        os.close(os.open(device, os.O_RDONLY))
    except OSError:
        return False
    return True


def check_gpu_mpi(expected: dict[str, Any]) -> str:
    choose_gpu(expected)
    require_all_reduce("cuda", RANKS)
    return f"all-reduce of GPU tensors on {RANKS} ranks"


def gather_text(text: str) -> list[str]:
    """Gather each rank's text over MPI. A shared file would need locks, which some cluster file systems lack."""
    import torch
    import torch.distributed as dist

    encoded = list(text.encode().ljust(200))
    table = [[0] * len(encoded) for _ in range(RANKS)]
    table[dist.get_rank()] = encoded
    rows = torch.tensor(table)
    REDUCED.append(rows)
    dist.all_reduce(rows)
    return [bytes(map(int, row)).decode().strip() for row in rows.tolist()]


def check_nccl(expected: dict[str, Any], backend: str = "nccl", device: str = "cuda") -> str:
    import torch
    import torch.distributed as dist

    count = choose_gpu(expected)
    rank = dist.get_rank()
    node = os.uname().nodename
    if not expected["nccl"]:
        raise NotChecked("built without NCCL")
    # NCCL takes one rank to a GPU. Where each rank sees only one GPU, both call that GPU number 0.
    uuid = getattr(torch.cuda.get_device_properties(rank % count), "uuid", rank % count)
    nodes = gather_text(node)
    gpus = gather_text(f"{node} {uuid}")
    size = len(set(gpus))
    host = nodes[0]
    if host == node:
        host = "127.0.0.1"
    if count == 1:  # Slurm may hide the other rank's GPU, and a direct connection then fails: NVIDIA/nccl issue 1066
        os.environ.setdefault("NCCL_P2P_DISABLE", "1")
    store = None
    offered_port = ""
    if rank == 0:
        store = dist.TCPStore(host, 0, size, True, wait_for_workers=False)
        offered_port = str(store.port)
    port = int(gather_text(offered_port)[0])
    dist.destroy_process_group()
    if rank < size:
        if store is None:
            store = dist.TCPStore(host, port, size)
        dist.init_process_group(backend, store=store, rank=rank, world_size=size)
        require_all_reduce(device, size)
        dist.destroy_process_group()
    return f"all-reduce on {size} GPU(s)"


def check_program(name: str, expected: dict[str, Any]) -> str:
    """Run Python code that came with the expectations, and return its first line."""
    code: str = expected["programs"][name]
    exec(code, {})
    return code.splitlines()[0].lstrip("# ")


CHECKS: dict[str, Callable[[dict[str, Any]], str]] = {
    "import": check_import,
    "optimiser": check_optimiser,
    "blas": check_blas,
    "linalg": check_linalg,
    "rendezvous": check_rendezvous,
    "gpu": check_gpu,
    "convolution": check_convolution,
    "attention": check_attention,
    "solver": check_solver,
    "compile": check_compile,
    "nms": check_nms,
    "jpeg": check_jpeg,
    **{kind: partial(check_image, kind) for kind in IMAGES},
    "mpi": check_mpi,
    "launch": check_launch,
    "backend": check_backend,
    "subgroup": check_subgroup,
    "gpu-mpi": check_gpu_mpi,
    "gpu-stream": check_gpu_stream,
    "nccl": check_nccl,
}


def main(folder: str, names: str, expectations: str) -> None:
    def record(name: str, level: str, summary: str, awaits_gpu: bool = False) -> None:
        path = os.path.join(folder, f"{name}.{os.uname().nodename}.{os.getpid()}")
        with open(f"{path}.part", "w") as file:
            json.dump({"level": level, "summary": summary, "awaits_gpu": awaits_gpu}, file)
        os.replace(f"{path}.part", f"{path}.json")

    for name in names.split(","):
        record(name, "fault", "it crashed, hung or was killed")
        try:
            expected = json.loads(expectations)
            check = CHECKS.get(name, partial(check_program, name))
            record(name, "ok", check(expected))
        except NotChecked as reason:
            record(name, reason.level, str(reason), awaits_gpu=isinstance(reason, NoGpu))
        except Exception as error:
            traceback.print_exc()
            record(name, "fault", f"{type(error).__name__}: {error}")
            sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
