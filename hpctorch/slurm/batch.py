"""Batch scripts, as pure functions of their options."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from hpctorch import data
from hpctorch.site.expand import list_references
from hpctorch.site.model import Site

LONGEST_WARNING_SECONDS = 300
PER_NODE_GPU_OPTIONS = ("gres", "gpus-per-node")
ONLY_FOR_THE_BUILD = ("job-name", "output", "error", "signal", "requeue", "ntasks", "ntasks-per-node", "tasks-per-node")

_FIND_HPCTORCH = """\
# Slurm runs a copy of this file, so hpctorch is looked for where sbatch was typed, then on PATH.
hpctorch=${HPCTORCH:-$SLURM_SUBMIT_DIR/.venv/bin/hpctorch}
if [[ ! -x $hpctorch ]] && ! hpctorch=$(command -v "${HPCTORCH:-hpctorch}"); then
  echo "hpctorch was not found: put it on PATH, or set HPCTORCH to it" >&2
  exit 2
fi"""


def parse_time_limit(limit: str) -> int | None:
    """Parse a time limit into seconds. Return None for no limit.

    sbatch's forms are M, M:S, H:M:S, D-H, D-H:M and D-H:M:S.
    """
    match = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", limit)
    if not match:
        return None
    days, clock = match.groups()
    parts = [int(part) for part in clock.split(":")]
    starts_with_hours = bool(days) or len(parts) == 3
    units = (3600, 60, 1) if starts_with_hours else (60, 1)
    seconds = int(days or 0) * 86400
    for part, unit in zip(parts, units):
        seconds += part * unit
    return seconds or None


def make_build_options(site: Site, log: Path | None = None) -> dict[str, str]:
    """Make the sbatch options of a build job: the defaults that requeueing needs, overridden by the profile's."""
    from_profile = dict(site.slurm or {})
    if site.torch.prebuilt and not site.extras:  # a short job starts sooner
        _cap_time_limit(from_profile, data.prebuilt().minutes)
    defaults = {
        "job-name": f"hpctorch-{site.name}",
        "nodes": "1",
        "requeue": "true",
        "signal": f"B:USR1@{choose_warning_seconds(from_profile.get('time', ''))}",
        "open-mode": "append",
        "propagate": "NONE",  # a login node's CPU-time limit would end the compilers
    }
    if from_profile.get("no-requeue") == "true":
        defaults["requeue"] = "false"
    if log:
        defaults["output"] = str(log).replace("%", "%%")
    if site.nodes > 1:
        # Each node runs one task, and the job outlives any node but its first.
        defaults["ntasks-per-node"] = "1"
        defaults["no-kill"] = "true"
        if from_profile.get("ntasks") == "1":
            del from_profile["ntasks"]
    return _drop_false_options({**defaults, **from_profile})


def choose_warning_seconds(limit: str) -> int:
    """Choose how long before this limit Slurm warns the job. A warning longer than the limit would come at once."""
    return min(LONGEST_WARNING_SECONDS, (parse_time_limit(limit) or 480) // 4)


def _cap_time_limit(chosen: dict[str, str], minutes: int) -> None:
    """Set the time limit in `chosen` to `minutes`, unless the limit there is already shorter."""
    limit_seconds = parse_time_limit(chosen.get("time", ""))
    if limit_seconds is None or limit_seconds >= minutes * 60:
        chosen["time"] = str(minutes)


def _drop_false_options(chosen: Mapping[str, str]) -> dict[str, str]:
    return {name: value for name, value in chosen.items() if value.lower() != "false"}


def make_training_options(site: Site, typed: Collection[str], *, one_task: bool) -> tuple[dict[str, str], int]:
    """Turn the profile's request into the sbatch options of a training job, with a task for each GPU.

    Return the options, and the number of GPUs that a task sees. `typed` names the options that the user gave on the
    command line, which are kept as they are. With `one_task`, each node runs a single task.
    """
    from_profile = _drop_false_options(site.slurm or {})
    chosen = {name: value for name, value in from_profile.items() if name in typed or name not in ONLY_FOR_THE_BUILD}
    # The build's job has one task on one node, so the profile's counts for a job or a task are counts for a node.
    for name in ("gpus", "gpus-per-task"):
        if name in chosen and name not in typed:
            chosen.setdefault("gpus-per-node", chosen.pop(name))

    gpus_per_node = _count_gpus_per_node(chosen)
    gpus_in_job = _parse_gpu_count(chosen.get("gpus", ""))
    gpus_per_task = _parse_gpu_count(chosen.get("gpus-per-task", ""))
    if gpus_in_job:
        gpus_per_node = max(1, gpus_in_job // site.nodes)
        for name in PER_NODE_GPU_OPTIONS:
            if name not in typed:
                chosen.pop(name, None)

    if "ntasks" not in chosen:
        default_tasks = 1
        if not one_task:
            default_tasks = max(1, gpus_per_node // (gpus_per_task or 1))
        tasks_per_node = chosen.pop("tasks-per-node", "") or str(default_tasks)
        chosen.setdefault("ntasks-per-node", tasks_per_node)
    if "cpus-per-task" not in typed:
        _share_cpus_among_tasks(chosen)
    return {"job-name": "train", "nodes": "1", **chosen}, gpus_per_task or gpus_per_node


def _count_gpus_per_node(chosen: Mapping[str, str]) -> int:
    """Count the GPUs that --gres asks for, or else those that --gpus-per-node asks for."""
    gres_counts = re.findall(r"\bgpu(?::[\w.-]*[A-Za-z][\w.-]*)?(?::(\d+))?(?:,|$)", chosen.get("gres", ""))
    from_gres = sum(int(count or 1) for count in gres_counts)
    if from_gres:
        return from_gres
    counts = re.findall(r"(\d+)(?:,|$)", chosen.get("gpus-per-node", ""))
    return sum(int(count) for count in counts)


def _parse_gpu_count(value: str) -> int:
    """Parse the count at the end of a value such as `4` or `a100:4`. Return 0 if there is no count."""
    match = re.search(r"\d+$", value)
    if not match:
        return 0
    return int(match[0])


def _share_cpus_among_tasks(chosen: dict[str, str]) -> None:
    """Divide cpus-per-task in `chosen`, which was meant for the build's single task, among the tasks of a node."""
    cpus = chosen.get("cpus-per-task", "")
    tasks = chosen.get("ntasks-per-node", "")
    if cpus.isdigit() and tasks.isdigit():
        chosen["cpus-per-task"] = str(max(1, int(cpus) // max(1, int(tasks))))


def drop_refused_requeue(chosen: Mapping[str, str], refusal: str) -> dict[str, str]:
    """Return the options without --requeue if sbatch's refusal names that option.

    Some centres' submit filters refuse --requeue. The job then continues by submitting itself again.
    """
    remaining = dict(chosen)
    if "requeue" in refusal.lower():
        remaining.pop("requeue", None)
    return remaining


def parse_script_options(script: str) -> dict[str, str]:
    """Parse the #SBATCH lines of a batch script that this module has rendered back into options."""
    parsed = {}
    for line in script.splitlines():
        if line.startswith("#SBATCH "):
            argument = shlex.split(line)[1]
            name, _, value = argument.removeprefix("--").partition("=")
            parsed[name] = value or "true"
    return parsed


def format_sbatch_arguments(chosen: Mapping[str, str]) -> list[str]:
    """Format options as arguments for sbatch. An option whose value is "true" becomes a bare flag."""
    words = []
    for name, value in chosen.items():
        if value.lower() == "true":
            words.append(f"--{name}")
        else:
            words.append(f"--{name}={value}")
    return words


def _format_directive(argument: str) -> str:
    """Format an argument as an #SBATCH line, quoting its value where sbatch needs that."""
    name, equals, value = argument.partition("=")
    if re.search(r"""[\s"'#\\]""", value):
        value = '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return f"#SBATCH {name}{equals}{value}"


def render_batch_script(chosen: Mapping[str, str], body: Sequence[str], *, missing: Collection[str] = ()) -> str:
    """Render a batch script. An option that refers to a `missing` input is left to sbatch's command line."""
    complete = {}
    reminders = []
    for name, value in chosen.items():
        if set(list_references(value)) & set(missing):
            reminders.append(f"# Give sbatch --{name} yourself.")
        else:
            complete[name] = value
    directives = [_format_directive(argument) for argument in format_sbatch_arguments(complete)]
    return "\n".join(["#!/bin/bash", *directives, *reminders, "", *body, ""])


def render_build_script(chosen: Mapping[str, str], body: Sequence[str], *, missing: Collection[str] = ()) -> str:
    """Render the batch script of a build job."""
    opening = [
        "# The time-limit warning must not end the job before hpctorch is listening for it.",
        "trap '' USR1",
        "export HPCTORCH_BATCH=1",
    ]
    return render_batch_script(chosen, [*opening, *body], missing=missing)


def make_pinned_body(hpctorch: Sequence[str], build_arguments: Sequence[str]) -> list[str]:
    """Make the body of a batch script that builds with exactly the given hpctorch command."""
    command_line = shlex.join([*hpctorch, "build", *build_arguments])
    return [f'exec {command_line} "$@"']


def make_portable_body(build_arguments: Sequence[str]) -> list[str]:
    """Make the body of a batch script that finds hpctorch when it runs. It holds no path, so it can be checked in."""
    return ["", _FIND_HPCTORCH, f'exec "$hpctorch" build {shlex.join(build_arguments)} "$@"']
