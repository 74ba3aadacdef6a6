"""Exercises a new torch. Usage: verify.py RESULTS_FOLDER CHECK,CHECK,... EXPECTATIONS_AS_JSON

Each check leaves a file before it starts and overwrites it at the end, so that a crash is laid at its door.
"""

from __future__ import annotations

import atexit
import glob
import json
import os
import sys
import traceback
from typing import Any, Callable

RANKS = 2
# torch's MPI thread aborts the process if it frees a tensor while Python exits. So these outlive that thread.
REDUCED: list[Any] = []


class NotChecked(Exception):
    pass


def require(condition: object, problem: str) -> None:
    if not condition:
        raise RuntimeError(problem)


def check_import(expected: dict[str, Any]) -> str:
    import torch
    import torch.distributed

    place = os.path.realpath(os.path.dirname(torch.__file__))
    require(place.startswith(os.path.realpath(expected["prefix"]) + "/"), f"another torch was imported: {place}")
    require(str(torch.__version__) == expected["version"], f"it calls itself {torch.__version__}")
    require(torch.distributed.is_mpi_available(), "it has no MPI backend")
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


def check_linalg(expected: dict[str, Any]) -> str:
    import torch

    found = torch.linalg.solve(torch.tensor([[3.0, 1.0], [1.0, 2.0]]), torch.tensor([9.0, 8.0])).tolist()
    require(abs(found[0] - 2) + abs(found[1] - 3) < 1e-4, f"it gave {found}, not [2, 3]")
    return "solve"


def check_nms(expected: dict[str, Any]) -> str:
    import torch
    import torchvision

    devices = ["cpu", "cuda"] if expected["gpu"] and torch.cuda.is_available() else ["cpu"]
    for device in devices:
        boxes = torch.tensor([[0.0, 0.0, 9.0, 9.0], [1.0, 1.0, 9.0, 9.0], [20.0, 20.0, 30.0, 30.0]], device=device)
        kept = torchvision.ops.nms(boxes, torch.tensor([0.8, 0.9, 0.7], device=device), 0.5).tolist()
        require(kept == [1, 2], f"it kept the boxes {kept} on {device}, not [1, 2]")
    return f"torchvision {torchvision.__version__} on {' and '.join(devices)}"


def check_jpeg(expected: dict[str, Any]) -> str:
    import torch
    import torchvision

    image = torch.tensor([[[200] * 8] * 8], dtype=torch.uint8)
    rows = torchvision.io.decode_jpeg(torchvision.io.encode_jpeg(image)).tolist()[0]
    require(
        len(rows) == 8 and all(abs(value - 200) < 3 for row in rows for value in row), "the image came back changed"
    )
    return "encoded and decoded"


def all_reduce(device: str, size: int) -> None:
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
    all_reduce("cpu", RANKS)
    return f"all-reduce on {RANKS} ranks"


def choose_gpu(expected: dict[str, Any]) -> int:
    """Returns how many GPUs this rank sees."""
    import torch
    import torch.distributed as dist

    if not expected["gpu"]:
        raise NotChecked("built without GPU support")
    if not torch.cuda.is_available():
        is_hidden = os.environ.get("CUDA_VISIBLE_DEVICES") in ("", "-1", "NoDevFiles")
        is_present = any(map(can_open, glob.glob(expected["gpu_devices"])))
        require(is_hidden or not is_present, "there is a GPU, but torch cannot use it; is the driver too old?")
        raise NotChecked("no GPU in sight")
    count: int = torch.cuda.device_count()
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
    all_reduce("cuda", RANKS)
    return f"all-reduce of GPU tensors on {RANKS} ranks"


def check_nccl(expected: dict[str, Any]) -> str:
    import torch.distributed as dist

    size = min(RANKS, choose_gpu(expected))  # NCCL takes one rank to a GPU
    if not expected["nccl"]:
        raise NotChecked("built without NCCL")
    rank = dist.get_rank()
    dist.destroy_process_group()
    if rank < size:
        dist.init_process_group(
            "nccl", store=dist.FileStore(expected["meeting_file"], size), rank=rank, world_size=size
        )
        all_reduce("cuda", size)
        dist.destroy_process_group()
    return f"all-reduce on {size} GPU(s)"


def check_program(name: str, expected: dict[str, Any]) -> str:
    code: str = expected["programs"][name]
    exec(code, {})
    return code.splitlines()[0]


CHECKS: dict[str, Callable[[dict[str, Any]], str]] = {
    "import": check_import,
    "optimiser": check_optimiser,
    "linalg": check_linalg,
    "nms": check_nms,
    "jpeg": check_jpeg,
    "mpi": check_mpi,
    "gpu-mpi": check_gpu_mpi,
    "nccl": check_nccl,
}


def main(folder: str, names: str, expectations: str) -> None:
    def record(name: str, level: str, summary: str) -> None:
        path = os.path.join(folder, f"{name}.{os.uname().nodename}.{os.getpid()}")
        with open(f"{path}.part", "w") as file:
            json.dump([level, summary], file)
        os.replace(f"{path}.part", f"{path}.json")

    for name in names.split(","):
        record(name, "fault", "it crashed, hung or was killed")
        try:
            expected = json.loads(expectations)
            record(name, "ok", CHECKS[name](expected) if name in CHECKS else check_program(name, expected))
        except NotChecked as reason:
            record(name, "not checked", str(reason))
        except Exception as error:
            traceback.print_exc()
            record(name, "fault", f"{type(error).__name__}: {error}")
            sys.exit(1)


if __name__ == "__main__":
    main(*sys.argv[1:])
