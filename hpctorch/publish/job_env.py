"""What a job needs in order to use a build, as data for activate.sh and for the modulefiles."""

import json
import os
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

from hpctorch.cluster import shell
from hpctorch.cluster.description import Host, gpu_libraries
from hpctorch.envs import guard
from hpctorch.plan.changes import Changes
from hpctorch.plan.planner import Plan
from hpctorch.secrets import is_secret
from hpctorch.system.files import text_of

FOR_EXTENSIONS = ("CUDA_HOME", "ROCM_HOME", "TORCH_CUDA_ARCH_LIST", "PYTORCH_ROCM_ARCH")


@dataclass(frozen=True)
class Build:
    """The finished product, with the host and the plan that it answers."""

    host: Host
    plan: Plan
    folder: Path
    prefix: Path  # of its environment
    entry: Sequence[str]  # in a container: the command by which a user's job gets in
    srun_plugin: str = ""


def gone(python: Path) -> str:
    return f"{python} is gone; its owner can repair the build by running its `hpctorch build` command again"


def changes_for(build: Build) -> Changes:
    host, prefix = build.host, build.prefix
    site, toolchain, unpacked = host.site, host.toolchain, host.unpacked_mpi
    # A container's bin has the scripts that enter it, and is for the outside.
    programs = [f"{prefix}/bin", *([] if site.container else [f"{build.folder}/bin"])]
    libraries = gpu_libraries(build.plan, prefix)
    mpi = Path(toolchain.cc).parent.parent
    if unpacked:
        programs += unpacked.programs
        libraries += unpacked.libraries
    elif not site.modules and not site.setup and mpi not in (Path("/"), Path("/usr")):
        # This MPI came from the builder's shell, which a job need not share.
        programs.append(str(Path(toolchain.cc).parent))
        searched = host.shell.env.get("LD_LIBRARY_PATH", "").split(":")
        libraries += [entry for entry in searched if mpi in Path(entry).parents]
    variables = {
        "CONDA_PREFIX": str(prefix),
        "PYTHONNOUSERSITE": "1",  # a torch under ~/.local would win
        "HPCTORCH_BUILD": str(build.folder),
        **({"SLURM_MPI_TYPE": build.srun_plugin} if build.srun_plugin else {}),
        **({"HPCTORCH_GPU_AWARE_MPI": str(int(site.mpi.gpu_aware))} if site.backend else {}),
        **(unpacked.variables if unpacked else {}),
        **{name: value for name, value in build.plan.first.variables.items() if name in FOR_EXTENSIONS},
    }
    # A compiler that names itself is GCC.
    if any(prefix.glob("lib/libmkl_rt.so*")) and toolchain.real_cxx != toolchain.cxx:
        variables["MKL_THREADING_LAYER"] = "GNU"  # NumPy's MKL would load a second OpenMP beside torch's
    paths = {"PATH": programs, **({"LD_LIBRARY_PATH": libraries} if libraries else {})}
    paths["UV_CONSTRAINT"] = [str(prefix / guard.UV_PINS)]
    hooks = _of_conda_hooks(prefix)
    return Changes(
        unset=["PYTHONHOME"],
        prepended={
            name: [*hooks.prepended.get(name, ()), *paths.get(name, ())] for name in {**paths, **hooks.prepended}
        },
        appended=hooks.appended,
        assigned={**hooks.assigned, **variables, **site.run_env},
    )


def _of_conda_hooks(prefix: Path) -> Changes:
    """What `conda activate` would set. It is measured here, since a modulefile cannot run the hooks."""
    hooks = [path for path in sorted(prefix.glob("etc/conda/activate.d/*.sh")) if path.name != "hpctorch.sh"]
    start = {"PATH": f"{prefix}/bin:{os.defpath}", "CONDA_PREFIX": str(prefix), "HOME": os.environ.get("HOME", "/")}
    changes = Changes.of(shell.effect_of(hooks, start))
    # `conda env config vars` keeps its variables here.
    changes.assigned |= json.loads(text_of(prefix / "conda-meta/state") or "{}").get("env_vars", {})
    return changes.leaving_out([name for name, value in changes.values.items() if is_secret(name, value)])
