"""Command lines that enter a container as the calling user."""

import glob
import os
from collections.abc import Iterable
from pathlib import Path

from hpctorch import data
from hpctorch.errors import BuildError, UsageError
from hpctorch.plan.identity import fingerprint
from hpctorch.site.model import Container
from hpctorch.site.schema import is_url
from hpctorch.system import files
from hpctorch.system.executor import Executor

APPTAINER_LIKE = ("apptainer", "singularity")
GPU_OPTIONS = {
    "apptainer": {"cuda": ["--nv"], "rocm": ["--rocm"]},
    "singularity": {"cuda": ["--nv"], "rocm": ["--rocm"]},
    "docker": {"cuda": ["--gpus=all"], "rocm": ["--device=/dev/kfd", "--device=/dev/dri"]},
    "podman": {"cuda": ["--device=nvidia.com/gpu=all"], "rocm": ["--device=/dev/kfd", "--device=/dev/dri"]},
}


def visible_gpu() -> str:
    """The kind of this node's GPUs, if it has any."""
    return next((kind for kind, known in data.machines().gpus.items() if glob.glob(known.devices)), "")


def program(container: Container, executor: Executor) -> str:
    found = executor.which(container.runtime)
    if not found:
        raise BuildError(f"{container.runtime} was not found; load it in modules.load, or set container.runtime")
    return found


def local_image(container: Container, executor: Executor, folder: Path) -> str:
    """Apptainer would ask the registry on every start, and a compute node may have no network."""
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
        with files.replacing(image) as fresh:
            scratch = {f"{container.runtime.upper()}_CACHEDIR": str(folder / "cache")}
            executor.with_env(scratch).run([program(container, executor), "pull", fresh, container.image])
    return str(image)


def command(
    container: Container, runtime: str, image: str, binds: Iterable[str], gpu: str, *, isolated: bool
) -> list[str]:
    """To be followed by what is to run inside. `isolated` keeps the caller's variables out."""
    shown = sorted({*binds, *container.binds})
    shown = [path for path in shown if not any(Path(other) in Path(path).parents for other in shown)]
    for path in shown:
        if set(path) & set(':,"'):
            raise UsageError(f"{path} cannot be bind-mounted, because its path contains a colon, a comma or a quote")
    devices = GPU_OPTIONS[container.runtime].get(gpu, [])
    if container.runtime in APPTAINER_LIKE:
        start = ["--quiet", "exec", "--no-privs", *(["--cleanenv"] if isolated else [])]
        return [runtime, *start, *(f"--bind={path}" for path in shown), *devices, *container.options, image]
    is_rootless_podman = container.runtime == "podman" and os.getuid() != 0
    user = "--userns=keep-id" if is_rootless_podman else f"--user={os.getuid()}:{os.getgid()}"
    start = ["run", "--rm", "--init", "--interactive", "--network=host", "--ipc=host", "--entrypoint=", user]
    source = ["--rootfs", f"{image}:O"] if os.path.isdir(image) else [image]
    return [runtime, *start, *(f"--volume={path}:{path}" for path in shown), *devices, *container.options, *source]
