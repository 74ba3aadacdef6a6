"""`hpctorch sbatch --run`: write a batch script that runs the user's command on a verified build."""

from __future__ import annotations

import os
import re
import shlex
from collections.abc import Mapping, Sequence
from dataclasses import dataclass, replace
from pathlib import Path

from hpctorch.errors import BuildError, UsageError
from hpctorch.publish import job_tools
from hpctorch.publish.activation import RUN_SCRIPT
from hpctorch.scripts.job import launchers
from hpctorch.site.lookup import get_xdg_folder
from hpctorch.site.model import Site
from hpctorch.site.profile import Profile
from hpctorch.slurm import batch, client, ranks
from hpctorch.slurm.launching import SUPERVISOR, WRAPPER
from hpctorch.system import own_python
from hpctorch.workspace import venvs
from hpctorch.workspace.history import choose_build
from hpctorch.workspace.manifest import Manifest

PLAIN_COMMAND_PATTERN = r"[\w./+-]+( [\w./=:,@%+ -]*)?"
RANKS_BY_COMMAND = "command"
WARNING_NAMES = ("USR1", "USR2", "10", "12")
FORGET_THE_SUBMITTER = [
    "# The shell or the job that has submitted this one must not decide its ranks.",
    'unset RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE MASTER_ADDR MASTER_PORT "${!PET_@}" "${!TORCHELASTIC_@}"',
]


@dataclass(frozen=True)
class Training:
    """The values of --run, --ranks-by and --rounds."""

    command: str
    ranks_by: str | None = None
    rounds: int | None = None

    @property
    def starts_its_own_ranks(self) -> bool:
        if self.ranks_by:
            return self.ranks_by == RANKS_BY_COMMAND
        return begins_with_launcher(self.command)


@dataclass(frozen=True)
class BuildChoice:
    """The values of --workspace, --build and --venv."""

    workspace: str | None
    build: str | None
    venv: str | None


def begins_with_launcher(command: str) -> bool:
    """Tell whether a command's own first word is a launcher such as torchrun. Assignments in front do not count."""
    words = command.split()
    while words and re.fullmatch(r"\w+=\S*|env|exec", words[0]):
        del words[0]
    if not words:
        return False
    program = re.sub(r"^python[\d.]*$", "python", os.path.basename(words[0]))
    arguments = [word for word in words[1:] if word != "-u"]
    return any(program == first and arguments[: len(rest)] == rest for first, *rest in launchers.FIRST_WORDS)


def make_training_script(profile: Profile, training: Training, choice: BuildChoice, settings: Sequence[str]) -> str:
    """Write a batch script that runs the command on each GPU, or on each node if the command starts the ranks.

    `settings` are those of --set. A Slurm option among them is meant for this job, and is taken as it is.
    """
    site = profile.site(os.environ)
    build, venv = _choose_build_and_venv(site.paths.workspace, choice)
    if not (build / "bin" / WRAPPER).exists():
        raise BuildError(f"build {build.name} is older than {WRAPPER}; run `hpctorch build` again")
    options, gpus = _choose_slurm_options(site, settings, one_task=training.starts_its_own_ranks)
    ranks_per_task = None
    if training.starts_its_own_ranks:
        ranks_per_task = max(gpus, 1)
    elif _hides_gpus_from_tasks(options):
        # With device cgroups, NCCL fails on the GPUs that a task cannot see. The job gets as many GPUs as before.
        gpu_type = options.pop("gpus-per-task")[:-1]
        gpus = int(options["ntasks-per-node"])
        if not set(batch.PER_NODE_GPU_OPTIONS) & set(options):
            options["gpus-per-node"] = f"{gpu_type}{gpus}"
    is_container = (build / RUN_SCRIPT).exists()
    if training.rounds and is_container:
        raise UsageError("--rounds does not work with a container build, whose Python cannot run in the batch script")
    if training.rounds:
        options = _add_options_for_rounds(options)
    launcher = _make_launcher(build, options, is_container=is_container)
    is_srun = launcher.startswith("srun ")
    warning = options.get("signal", "")
    if not is_srun and not is_container and _is_passed_on(warning) and ":" not in warning:
        # Slurm signals only its own steps, and mpirun's first ranks are in none. So the batch script is told.
        options["signal"] = f"B:{warning}"

    body = [*FORGET_THE_SUBMITTER, "", f"# Build {build.name} of the site {site.name}."]
    if not is_container:
        activate = venv / "bin/activate" if venv else build / "activate.sh"
        body.append(f". {shlex.quote(str(activate))} || exit")
    body.append("")
    if is_srun and site.gpu and site.gpu.kind == "cuda":
        body += _make_gpu_lines(options, gpus)

    launch_line = f"{launcher} {_wrap_in_shell_if_needed(training.command)}"
    if is_container:
        body += [*_make_container_lines(build, ranks_per_task), launch_line]
    else:
        supervisor = _make_supervisor_words(build, site, training.rounds, ranks_per_task)
        body.append(f"# {SUPERVISOR} checks torch, copies the packages to the nodes, and watches the time limit.")
        body.append(f"exec {shlex.join(supervisor)} {launch_line}")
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


def _choose_slurm_options(site: Site, settings: Sequence[str], *, one_task: bool) -> tuple[dict[str, str], int]:
    """Return the job's Slurm options, and the number of GPUs that a task sees."""
    typed_options = []
    for setting in settings:
        if setting.startswith("slurm."):
            typed_options.append(setting.partition("=")[0].removeprefix("slurm."))
    options, gpus = batch.make_training_options(site, typed_options, one_task=one_task)
    if gpus or not site.gpu:
        return options, gpus

    # The profile compiles for GPUs in a job that has none. A training job takes all that a node has.
    node_gpus = _count_gpus_per_node(options.get("partition", ""))
    if not node_gpus:
        return options, gpus
    slurm = {**(site.slurm or {}), "gpus-per-node": str(node_gpus)}
    return batch.make_training_options(replace(site, slurm=slurm), typed_options, one_task=one_task)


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


def _hides_gpus_from_tasks(options: Mapping[str, str]) -> bool:
    """Tell whether each task would see only its own GPU, although the user has chosen no binding."""
    if {"gpu-bind", "tres-bind", "gres-flags", "gpus"} & set(options):
        return False
    has_several_tasks = options.get("ntasks-per-node", "1").isdigit() and options.get("ntasks-per-node", "1") != "1"
    return has_several_tasks and options.get("gpus-per-task", "").rpartition(":")[2] == "1"


def _is_passed_on(warning: str) -> bool:
    """Tell whether a value of --signal, such as B:USR1@300, names a signal that the supervisor passes on."""
    name = warning.rpartition(":")[2].partition("@")[0]
    return name.upper().removeprefix("SIG") in WARNING_NAMES


def _add_options_for_rounds(options: Mapping[str, str]) -> dict[str, str]:
    """Add the options that a job needs in order to continue, but not --requeue if the cluster refuses that."""
    warning = f"USR1@{batch.choose_warning_seconds(options.get('time', ''))}"
    added = {**options, "signal": options.get("signal", warning), "open-mode": "append"}
    if not _is_passed_on(added["signal"]):
        raise UsageError(f"--rounds needs USR1 or USR2 as Slurm's warning, but slurm.signal is {added['signal']}")
    if "no-requeue" in options:
        return added
    added["requeue"] = "true"
    answer = client.try_request(batch.format_sbatch_arguments(added))
    if answer.ok:
        return added
    return batch.drop_refused_requeue(added, answer.text)


def _make_gpu_lines(options: Mapping[str, str], gpus: int) -> list[str]:
    """Return the lines that let each task see all GPUs of its node, unless the user has asked for a binding."""
    if gpus < 2 or {"gpu-bind", "tres-bind", "gpus-per-task", "gpus"} & set(options):
        return []
    devices = ",".join(map(str, range(gpus)))
    return [
        "# Without this, ParaStation's Slurm shows each task only one GPU. Any other srun sets the variable anew.",
        f"export CUDA_VISIBLE_DEVICES={devices}",
        "",
    ]


def _make_supervisor_words(build: Path, site: Site, rounds: int | None, ranks_per_task: int | None) -> list[str]:
    words = [SUPERVISOR]
    if not (build / "bin" / SUPERVISOR).exists():
        # The build has been stored without the tools, and may be someone else's.
        folder = get_xdg_folder(os.environ, "XDG_DATA_HOME", ".local/share") / "job-tools"
        job_tools.write(folder, "")
        words = [str(folder / "bin" / SUPERVISOR)]
    if site.paths.local:
        words.append(f"--local={site.paths.local}")
    if rounds:
        words.append(f"--rounds={rounds}")
    if ranks_per_task:
        words.append(f"--ranks-per-task={ranks_per_task}")
    return words


def _make_container_lines(build: Path, ranks_per_task: int | None) -> list[str]:
    """Return the lines that stand in for the supervisor in the job of a container build."""
    doctor = f"{own_python.make_job_command('hpctorch')} doctor --export --python={build}/bin/python"
    lines = [
        'unset "${!SLURM_CPU_BIND@}" "${!SLURM_MEM_BIND@}"',
        "export SLURM_EXPORT_ENV=ALL",
        "# This sets the variables that the network needs, and stops the job if torch loads a wrong library.",
        f'network=$(cd / && {doctor}) || [ -n "$network" ] || exit',
        'eval "$network"',
    ]
    if ranks_per_task:
        lines.append(f"export PET_NPROC_PER_NODE={ranks_per_task}")
    return [*lines, ""]


def _make_launcher(build: Path, options: Mapping[str, str], *, is_container: bool) -> str:
    """Return the launcher with its options and the wrapper, as shell text."""
    expectations = Manifest.read(build).expectations
    if is_container:
        # srun starts the container, so the build's checks, which ran inside it, could not try srun.
        plugin = ranks.parse_srun_plugin(expectations.launcher) or "pmix"
        words = ["srun", f"--mpi={plugin}", f"{build}/bin/{WRAPPER}"]
    else:
        words = list(expectations.launch_words)
    if words[0] != "srun":
        return shlex.join(words)
    # Between Slurm 22.05 and 23.02, srun does not take --cpus-per-task from the job.
    return f"srun --cpus-per-task={_format_cpus_per_task(options)} --kill-on-bad-exit {shlex.join(words[1:])}"


def _wrap_in_shell_if_needed(command: str) -> str:
    """Leave anything but plain words to a shell on each rank, so that `cd data && ...` and `$RANK` work there."""
    # srun and mpirun would take a lone colon for the start of a second command.
    if re.fullmatch(PLAIN_COMMAND_PATTERN, command, re.ASCII) and ":" not in command.split():
        return command
    return f"bash -c {shlex.quote(command)}"
