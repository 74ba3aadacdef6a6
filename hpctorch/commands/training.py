"""`hpctorch sbatch --run`: a batch script that runs the user's command on a verified build."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hpctorch.errors import BuildError, UsageError
from hpctorch.publish.activation import RUN_SCRIPT
from hpctorch.site.profile import Profile
from hpctorch.slurm import batch, ranks
from hpctorch.slurm.launching import WRAPPER
from hpctorch.system import own_python
from hpctorch.workspace import venvs
from hpctorch.workspace.history import choose_build
from hpctorch.workspace.manifest import Manifest


@dataclass(frozen=True)
class Choice:
    workspace: str | None
    build: str | None
    venv: str | None


def script(profile: Profile, command: str, choice: Choice, settings: Sequence[str]) -> str:
    """`settings` are those of --set. A Slurm option among them is meant for this job, and is taken as it is."""
    site = profile.site(os.environ)
    build, venv = _build_and_venv(site.paths.workspace, choice)
    if not (build / "bin" / WRAPPER).exists():
        raise BuildError(f"build {build.name} is older than {WRAPPER}; run `hpctorch build` again")
    typed = [each.partition("=")[0].removeprefix("slurm.") for each in settings if each.startswith("slurm.")]
    is_torchrun = bool(re.search(r"(?:^|[\s/;&(])(?:torchrun|torch\.distributed\.(?:run|launch))\s", command))
    options, gpus = batch.for_training(site, typed, one_task=is_torchrun)
    if site.gpu and not gpus and (offered := _gpus_of_a_node(options.get("partition", ""))):  # the build asks for none
        with_gpus = replace(site, slurm={**(site.slurm or {}), "gpus-per-node": str(offered)})
        options, gpus = batch.for_training(with_gpus, typed, one_task=is_torchrun)

    expected, is_container = Manifest.read(build).expectations, (build / RUN_SCRIPT).exists()
    if is_container:  # srun starts the container, so nothing inside it could try srun
        activate, launch = (
            [],
            ["srun", f"--mpi={ranks.plugin_in(expected.launcher) or 'pmix'}", f"{build}/bin/{WRAPPER}"],
        )
    else:
        activate = [f". {shlex.quote(str(venv / 'bin/activate' if venv else build / 'activate.sh'))} || exit"]
        launch = expected.launch_words
    doctor = f"{own_python.in_a_job('hpctorch')} doctor --export" + f" --python={build}/bin/python" * is_container
    tasks = options.get("ntasks-per-node") or "((SLURM_NTASKS + SLURM_NNODES - 1) / SLURM_NNODES)"
    cpus = options.get("cpus-per-task") or f"$((SLURM_CPUS_ON_NODE / {tasks}))"
    # Between Slurm 22.05 and 23.02, srun does not take this from the job.
    launcher = f"srun --cpus-per-task={cpus} --kill-on-bad-exit" if launch[0] == "srun" else shlex.quote(launch[0])
    for_torchrun = [
        "# torchrun starts the ranks of each node.",
        f"export PET_NPROC_PER_NODE={gpus or 1}",
        f'export OMP_NUM_THREADS="${{OMP_NUM_THREADS:-$(( ({cpus} + {max(gpus, 1) - 1}) / {gpus or 1} ))}}"',
    ]
    body = [
        f"# Build {build.name} of the site {site.name}.",
        *activate,
        "export SLURM_EXPORT_ENV=ALL",
        "",
        "# This sets the variables that the network needs, and stops the job if torch loads a wrong library.",
        f'network=$(cd / && {doctor}) || [ -n "$network" ] || exit',
        'eval "$network"',
        "",
        *(for_torchrun if is_torchrun else ()),
        f"{launcher} {shlex.join(launch[1:])} {_as_one_command(command)}",
    ]
    return batch.plain_script(options, body, missing=profile.missing)


def _gpus_of_a_node(partition: str) -> int:
    return next(
        (each.gpus for each in client.partitions() if each.name == partition or (each.is_default and not partition)), 0
    )


def _build_and_venv(workspace: Path, choice: Choice) -> tuple[Path, Path | None]:
    if choice.venv:
        venv = Path(os.path.abspath(os.path.expanduser(choice.venv)))
        if not (build := venvs.build_of(venv)):
            raise UsageError(f"{venv} was not made by `hpctorch venv`")
        return build, venv
    active = Path(os.environ.get("VIRTUAL_ENV", "/"))
    under_venv = venvs.build_of(active)
    is_in_workspace = under_venv and under_venv.parent.parent.resolve() == workspace.resolve()
    if under_venv and not choice.build and (is_in_workspace or not choice.workspace):
        return under_venv, active
    is_loaded = os.environ.get("HPCTORCH_BUILD") and not choice.workspace
    build = choose_build(None, None if is_loaded else str(workspace), choice.build)
    return build, active if build == under_venv else None


def _as_one_command(command: str) -> str:
    """Anything but plain words is left to a shell on each rank, so that `cd data && ...` and `$RANK` work there."""
    is_plain = re.fullmatch(r"[\w./+-]+( [\w./=:,@%+ -]*)?", command, re.ASCII)
    return command if is_plain else f"bash -c {shlex.quote(command)}"
