"""Works out the variables that a job needs in order to use a build, as data for activate.sh and the modulefiles."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hpctorch.cluster import shell
from hpctorch.cluster.description import Host, list_gpu_library_folders
from hpctorch.envs import guard
from hpctorch.plan.changes import Changes
from hpctorch.plan.planner import Plan
from hpctorch.secrets import is_secret
from hpctorch.system.files import read_text_or_empty

# A job keeps these variables of the build, so that it can compile extensions.
FOR_EXTENSIONS = ("CUDA_HOME", "ROCM_HOME", "TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH")


@dataclass(frozen=True)
class Build:
    """A finished build, with the host and the plan that it was made for."""

    host: Host
    plan: Plan
    folder: Path
    prefix: Path  # of the build's conda environment
    entry: Sequence[str]  # the command by which a user's job enters the container, if there is a container
    srun_plugin: str = ""


def describe_missing_python(python: Path) -> str:
    return f"{python} is gone; its owner can repair the build by running its `hpctorch build` command again"


def make_job_changes(build: Build) -> Changes:
    """Return the changes to a job's environment that activate a build, after its modules and its `setup`."""
    prepended = _make_search_paths(build)
    variables = _make_variables(build)
    hooks = _measure_conda_hooks(build.prefix)
    for name, entries in hooks.prepended.items():
        prepended[name] = [*entries, *prepended.get(name, ())]
    return Changes(
        unset=["PYTHONHOME"],
        prepended=prepended,
        appended=hooks.appended,
        assigned={**hooks.assigned, **variables, **build.host.site.run_env},
    )


def _make_search_paths(build: Build) -> dict[str, list[str]]:
    """Return the entries to put in front of PATH and of the other variables that hold lists."""
    host = build.host
    site = host.site
    programs = [f"{build.prefix}/bin"]
    # The bin folder of a container build holds the scripts that enter the container, and is for use outside.
    if not site.container:
        # It comes first, so that its uv stands in front of one in the environment.
        programs.insert(0, f"{build.folder}/bin")
    libraries = list_gpu_library_folders(build.plan, build.prefix)

    mpi_bin = Path(host.toolchain.cc).parent
    mpi_root = mpi_bin.parent
    if host.unpacked_mpi:
        programs += host.unpacked_mpi.programs
        libraries += host.unpacked_mpi.libraries
    elif not site.modules and not site.setup and mpi_root not in (Path("/"), Path("/usr")):
        # This MPI came from the builder's shell, which a job need not share.
        programs.append(str(mpi_bin))
        searched = host.shell.env.get("LD_LIBRARY_PATH", "").split(":")
        libraries += [entry for entry in searched if mpi_root in Path(entry).parents]

    paths = {"PATH": programs}
    if libraries:
        paths["LD_LIBRARY_PATH"] = libraries
    paths["UV_CONSTRAINT"] = [str(build.prefix / guard.UV_PINS)]
    return paths


def _make_variables(build: Build) -> dict[str, str]:
    """Return the variables that hpctorch sets outright."""
    host = build.host
    variables = {
        "CONDA_PREFIX": str(build.prefix),
        "PYTHONNOUSERSITE": "1",  # a torch under ~/.local would win
        "HPCTORCH_BUILD": str(build.folder),
    }
    if build.srun_plugin:
        variables["SLURM_MPI_TYPE"] = build.srun_plugin
    if host.site.backend:
        variables["HPCTORCH_GPU_AWARE_MPI"] = str(int(host.site.mpi.gpu_aware))
    if host.unpacked_mpi:
        variables.update(host.unpacked_mpi.variables)
    for name, value in build.plan.first.variables.items():
        if name in FOR_EXTENSIONS:
            variables[name] = value
    # A compiler that names itself is GCC.
    if any(build.prefix.glob("lib/libmkl_rt.so*")) and host.toolchain.real_cxx != host.toolchain.cxx:
        variables["MKL_THREADING_LAYER"] = "GNU"  # NumPy's MKL would load a second OpenMP beside torch's
    return variables


def _measure_conda_hooks(prefix: Path) -> Changes:
    """Return what `conda activate` would set, without secrets. A modulefile cannot run the hooks itself."""
    hooks = [path for path in sorted(prefix.glob("etc/conda/activate.d/*.sh")) if path.name != "hpctorch.sh"]
    start = {"PATH": f"{prefix}/bin:{os.defpath}", "CONDA_PREFIX": str(prefix), "HOME": os.environ.get("HOME", "/")}
    changes = Changes.of(shell.measure_script_effect(hooks, start))
    # `conda env config vars` keeps its variables in this file.
    state = json.loads(read_text_or_empty(prefix / "conda-meta/state") or "{}")
    changes.assigned |= state.get("env_vars", {})
    secret_names = [name for name, value in changes.values.items() if is_secret(name, value)]
    return changes.drop_variables(secret_names)
