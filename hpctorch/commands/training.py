"""`hpctorch sbatch --run`: write a batch script that runs the user's command on a verified build."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hpctorch.errors import BuildError, UsageError
from hpctorch.publish.activation import RUN_SCRIPT
from hpctorch.site.model import Site
from hpctorch.site.profile import Profile
from hpctorch.slurm import batch, client, ranks
from hpctorch.slurm.launching import WRAPPER
from hpctorch.system import own_python
from hpctorch.workspace import venvs
from hpctorch.workspace.history import choose_build
from hpctorch.workspace.manifest import Manifest

TORCHRUN_PATTERN = r"(?:^|[\s/;&(])(?:torchrun|torch\.distributed\.(?:run|launch))\s"
PLAIN_COMMAND_PATTERN = r"[\w./+-]+( [\w./=:,@%+ -]*)?"


@dataclass(frozen=True)
class BuildChoice:
    """The values of --workspace, --build and --venv."""

    workspace: str | None
    build: str | None
    venv: str | None


def make_training_script(profile: Profile, command: str, choice: BuildChoice, settings: Sequence[str]) -> str:
    """Write a batch script that runs the command on each GPU, or on each node if the command is torchrun.

    `settings` are those of --set. A Slurm option among them is meant for this job, and is taken as it is.
    """
    site = profile.site(os.environ)
    build, venv = _choose_build_and_venv(site.paths.workspace, choice)
    if not (build / "bin" / WRAPPER).exists():
        raise BuildError(f"build {build.name} is older than {WRAPPER}; run `hpctorch build` again")
    is_torchrun = bool(re.search(TORCHRUN_PATTERN, command))
    options, gpus = _choose_slurm_options(site, settings, is_torchrun=is_torchrun)
    cpus = _format_cpus_per_task(options)
    is_container = (build / RUN_SCRIPT).exists()

    body = [f"# Build {build.name} of the site {site.name}."]
    if not is_container:
        activate = venv / "bin/activate" if venv else build / "activate.sh"
        body.append(f". {shlex.quote(str(activate))} || exit")
    body += ["export SLURM_EXPORT_ENV=ALL", ""]
    body += _make_doctor_lines(build, is_container=is_container)
    body.append("")
    if is_torchrun:
        body += _make_torchrun_lines(cpus, gpus)
    launcher = _format_launcher(build, cpus, is_container=is_container)
    body.append(f"{launcher} {_wrap_in_shell_if_needed(command)}")
    return batch.render_batch_script(options, body, missing=profile.missing)


def _choose_build_and_venv(workspace: Path, choice: BuildChoice) -> tuple[Path, Path | None]:
    """Return the build that the job uses, and the venv on top of that build, if one is named or active."""
    if choice.venv:
        venv = Path(os.path.abspath(os.path.expanduser(choice.venv)))
        build = venvs.find_build(venv)
        if not build:
            raise UsageError(f"{venv} was not made by `hpctorch venv`")
        return build, venv

    active_venv = Path(os.environ.get("VIRTUAL_ENV", "/"))
    venv_build = venvs.find_build(active_venv)
    if venv_build and not choice.build:
        is_in_workspace = venv_build.parent.parent.resolve() == workspace.resolve()
        if is_in_workspace or not choice.workspace:
            return venv_build, active_venv

    if os.environ.get("HPCTORCH_BUILD") and not choice.workspace:
        build = choose_build(None, None, choice.build)
    else:
        build = choose_build(None, str(workspace), choice.build)
    if build == venv_build:
        return build, active_venv
    return build, None


def _choose_slurm_options(site: Site, settings: Sequence[str], *, is_torchrun: bool) -> tuple[dict[str, str], int]:
    """Return the job's Slurm options, and the number of GPUs that a task sees."""
    typed_options = []
    for setting in settings:
        if setting.startswith("slurm."):
            typed_options.append(setting.partition("=")[0].removeprefix("slurm."))
    options, gpus = batch.make_training_options(site, typed_options, one_task=is_torchrun)
    if gpus or not site.gpu:
        return options, gpus

    # The profile compiles for GPUs in a job that has none. A training job takes all that a node has.
    node_gpus = _count_gpus_per_node(options.get("partition", ""))
    if not node_gpus:
        return options, gpus
    slurm = {**(site.slurm or {}), "gpus-per-node": str(node_gpus)}
    return batch.make_training_options(replace(site, slurm=slurm), typed_options, one_task=is_torchrun)


def _count_gpus_per_node(partition_name: str) -> int:
    """Ask Slurm how many GPUs a node of this partition has. An empty name means the default partition."""
    for partition in client.query_partitions():
        if partition.name == partition_name or (partition.is_default and not partition_name):
            return partition.gpus
    return 0


def _format_cpus_per_task(options: Mapping[str, str]) -> str:
    """Return the number of CPUs for a task, or a shell expression that works it out inside the job."""
    if options.get("cpus-per-task"):
        return options["cpus-per-task"]
    tasks_per_node = options.get("ntasks-per-node") or "((SLURM_NTASKS + SLURM_NNODES - 1) / SLURM_NNODES)"
    return f"$((SLURM_CPUS_ON_NODE / {tasks_per_node}))"


def _make_doctor_lines(build: Path, *, is_container: bool) -> list[str]:
    doctor = f"{own_python.make_job_command('hpctorch')} doctor --export"
    if is_container:
        doctor += f" --python={build}/bin/python"
    return [
        "# This sets the variables that the network needs, and stops the job if torch loads a wrong library.",
        f'network=$(cd / && {doctor}) || [ -n "$network" ] || exit',
        'eval "$network"',
    ]


def _make_torchrun_lines(cpus: str, gpus: int) -> list[str]:
    """Return the lines that make torchrun start a rank for each GPU, and share the CPUs among the ranks."""
    ranks_per_node = max(gpus, 1)
    threads = f"$(( ({cpus} + {ranks_per_node - 1}) / {ranks_per_node} ))"
    return [
        "# torchrun starts the ranks of each node.",
        f"export PET_NPROC_PER_NODE={ranks_per_node}",
        f'export OMP_NUM_THREADS="${{OMP_NUM_THREADS:-{threads}}}"',
    ]


def _format_launcher(build: Path, cpus: str, *, is_container: bool) -> str:
    """Return the part of the script's last line that comes before the user's command."""
    expectations = Manifest.read(build).expectations
    if is_container:
        # srun starts the container, so the build's checks, which ran inside it, could not try srun.
        plugin = ranks.parse_srun_plugin(expectations.launcher) or "pmix"
        words = ["srun", f"--mpi={plugin}", f"{build}/bin/{WRAPPER}"]
    else:
        words = list(expectations.launch_words)
    arguments = shlex.join(words[1:])
    if words[0] == "srun":
        # Between Slurm 22.05 and 23.02, srun does not take --cpus-per-task from the job.
        return f"srun --cpus-per-task={cpus} --kill-on-bad-exit {arguments}"
    return f"{shlex.quote(words[0])} {arguments}"


def _wrap_in_shell_if_needed(command: str) -> str:
    """Leave anything but plain words to a shell on each rank, so that `cd data && ...` and `$RANK` work there."""
    if re.fullmatch(PLAIN_COMMAND_PATTERN, command, re.ASCII):
        return command
    return f"bash -c {shlex.quote(command)}"
