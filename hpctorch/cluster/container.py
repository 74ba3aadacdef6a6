"""Command lines that enter a container as the calling user."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from hpctorch import data
from hpctorch.errors import BuildError, UsageError
from hpctorch.plan.identity import fingerprint
from hpctorch.site.schema import is_url
from hpctorch.site.settings import Container
from hpctorch.system import files
from hpctorch.system.executor import Executor

APPTAINER_LIKE = ("apptainer", "singularity")
GPU_OPTIONS = {
    "apptainer": {"cuda": ["--nv"], "rocm": ["--rocm"]},
    "singularity": {"cuda": ["--nv"], "rocm": ["--rocm"]},
    "docker": {"cuda": ["--gpus=all"], "rocm": ["--device=/dev/kfd", "--device=/dev/dri"]},
    "podman": {"cuda": ["--device=nvidia.com/gpu=all"], "rocm": ["--device=/dev/kfd", "--device=/dev/dri"]},
}


def detect_gpu_kind() -> str:
    """Detect the kind of this node's GPUs from its device files. Return "" if the node has no GPU."""
    for kind, gpu in data.machines().gpus.items():
        if glob.glob(gpu.devices):
            return kind
    return ""


def find_container_runtime(container: Container, executor: Executor) -> str:
    """Find the container runtime's program on PATH. Raise BuildError if the program is not there."""
    found = executor.which(container.runtime)
    if not found:
        raise BuildError(f"{container.runtime} was not found; load it in modules.load, or set container.runtime")
    return found


def prepare_image(container: Container, executor: Executor, folder: Path) -> str:
    """Return the image to give the runtime. For Apptainer, first pull a registry's image into `folder`.

    Apptainer would otherwise ask the registry on every start, and a compute node may have no network.
    """
    if not is_url(container.image):
        if not os.path.exists(container.image):
            raise UsageError(
                f"container.image: there is no {container.image}; write a registry's image as docker://NAME"
            )
        return container.image
    if container.runtime not in APPTAINER_LIKE:
        return container.image.removeprefix("docker://")
    image = folder / f"{fingerprint(container.image)}.sif"
    if not image.exists():
        with files.replacing(image) as temporary:
            cache_variable = {f"{container.runtime.upper()}_CACHEDIR": str(folder / "cache")}
            executor.with_env(cache_variable).run(
                [find_container_runtime(container, executor), "pull", temporary, container.image]
            )
    return str(image)


def make_container_prefix(
    container: Container, runtime: str, image: str, binds: Iterable[str], gpu: str, *, isolated: bool
) -> list[str]:
    """Make the command prefix that runs a command in the container. `isolated` keeps the caller's variables out."""
    mounts = _choose_mounts([*binds, *container.binds])
    gpu_options = GPU_OPTIONS[container.runtime].get(gpu, [])
    if container.runtime in APPTAINER_LIKE:
        words = [runtime, "--quiet", "exec", "--no-privs"]
        if isolated:
            words.append("--cleanenv")
        words += [f"--bind={path}" for path in mounts]
        return [*words, *gpu_options, *container.options, image]

    words = [runtime, "run", "--rm", "--init", "--interactive", "--network=host", "--ipc=host", "--entrypoint="]
    is_rootless_podman = container.runtime == "podman" and os.getuid() != 0
    if is_rootless_podman:
        words.append("--userns=keep-id")
    else:
        words.append(f"--user={os.getuid()}:{os.getgid()}")
    words += [f"--volume={path}:{path}" for path in mounts]
    words += [*gpu_options, *container.options]
    if os.path.isdir(image):
        return [*words, "--rootfs", f"{image}:O"]
    return [*words, image]


def _choose_mounts(paths: Iterable[str]) -> list[str]:
    """Sort the paths to bind-mount, without those inside another. Raise UsageError for a path that cannot be bound."""
    unique_paths = sorted(set(paths))
    mounts = []
    for path in unique_paths:
        if any(Path(other) in Path(path).parents for other in unique_paths):
            continue
        if set(path) & set(':,"'):
            raise UsageError(f"{path} cannot be bind-mounted, because its path contains a colon, a comma or a quote")
        mounts.append(path)
    return mounts
