"""Batch scripts, as pure functions of their options."""

from __future__ import annotations

import re
import shlex
from collections.abc import Collection, Mapping, Sequence
from pathlib import Path

from hpctorch import data
from hpctorch.site.expand import references
from hpctorch.site.model import Site

LONGEST_WARNING = 300
GPUS = ("gres", "gpus-per-node")
ONLY_FOR_THE_BUILD = ("job-name", "output", "error", "signal", "requeue", "ntasks", "ntasks-per-node", "tasks-per-node")

_FIND_HPCTORCH = """\
# Slurm runs a copy of this file, so hpctorch is looked for where sbatch was typed, then on PATH.
hpctorch=${HPCTORCH:-$SLURM_SUBMIT_DIR/.venv/bin/hpctorch}
if [[ ! -x $hpctorch ]] && ! hpctorch=$(command -v "${HPCTORCH:-hpctorch}"); then
  echo "hpctorch was not found: put it on PATH, or set HPCTORCH to it" >&2
  exit 2
fi"""


def seconds_of(limit: str) -> int | None:
    """One of sbatch's forms: M, M:S, H:M:S, D-H, D-H:M, D-H:M:S. None for no limit."""
    found = re.fullmatch(r"(?:(\d+)-)?(\d+(?::\d+){0,2})", limit)
    if not found:
        return None
    parts = [int(part) for part in found[2].split(":")]
    units = (3600, 60, 1) if found[1] or len(parts) == 3 else (60, 1)
    return int(found[1] or 0) * 86400 + sum(part * unit for part, unit in zip(parts, units)) or None


def options(site: Site, log: Path | None = None) -> dict[str, str]:
    """The profile's options over those that requeueing needs."""
    own = site.slurm or {}
    if site.torch.prebuilt and not site.extras:  # a short job starts sooner
        minutes = data.prebuilt().minutes
        is_shorter = (seconds_of(own.get("time", "")) or 2**31) < minutes * 60
        own = {**own, "time": own["time"] if is_shorter else str(minutes)}
    # A warning longer than the limit would come at once.
    warning = min(LONGEST_WARNING, (seconds_of(own.get("time", "")) or 480) // 4)
    usual = {
        "job-name": f"hpctorch-{site.name}",
        "nodes": "1",
        "requeue": "false" if own.get("no-requeue") == "true" else "true",
        "signal": f"B:USR1@{warning}",
        "open-mode": "append",
        "propagate": "NONE",  # a login node's CPU-time limit would end the compilers
        **({"output": str(log).replace("%", "%%")} if log else {}),
    }
    if site.nodes > 1:
        # One task a node, and the job outlives any node but its first.
        usual |= {"ntasks-per-node": "1", "no-kill": "true"}
        own = {name: value for name, value in own.items() if (name, value) != ("ntasks", "1")}
    return {name: value for name, value in {**usual, **own}.items() if value.lower() != "false"}


def for_training(site: Site, typed: Collection[str], *, one_task: bool) -> tuple[dict[str, str], int]:
    """The profile's request with a task for each GPU, and how many GPUs a task sees. `typed` options are kept."""
    own = {name: value for name, value in (site.slurm or {}).items() if value.lower() != "false"}
    chosen = {name: value for name, value in own.items() if name in typed or name not in ONLY_FOR_THE_BUILD}
    # The build's job has one task on one node, so these count for a node.
    if per_job := [chosen.pop(name) for name in ("gpus", "gpus-per-task") if name in chosen and name not in typed]:
        chosen.setdefault("gpus-per-node", per_job[0])
    from_gres = re.findall(r"\bgpu(?::[\w.-]*[A-Za-z][\w.-]*)?(?::(\d+))?(?:,|$)", chosen.get("gres", ""))
    gpus = sum(int(count or 1) for count in from_gres)
    gpus = gpus or sum(map(int, re.findall(r"(\d+)(?:,|$)", chosen.get("gpus-per-node", ""))))
    in_all, per_task = (
        int("".join(re.findall(r"\d+$", chosen.get(name, ""))) or 0) for name in ("gpus", "gpus-per-task")
    )
    if in_all:
        gpus, chosen = (
            max(1, in_all // site.nodes),
            {name: chosen[name] for name in chosen if name in typed or name not in GPUS},
        )
    if "ntasks" not in chosen:
        usual = 1 if one_task else max(1, gpus // (per_task or 1))
        chosen.setdefault("ntasks-per-node", chosen.pop("tasks-per-node", "") or str(usual))
    gpus = per_task or gpus
    cpus, tasks = chosen.get("cpus-per-task", ""), chosen.get("ntasks-per-node", "")
    if cpus.isdigit() and tasks.isdigit() and "cpus-per-task" not in typed:
        chosen["cpus-per-task"] = str(max(1, int(cpus) // max(1, int(tasks))))
    return {"job-name": "train", "nodes": "1", **chosen}, gpus


def after_refusal(chosen: Mapping[str, str], refusal: str) -> dict[str, str]:
    """Some centres' submit filters refuse --requeue. The job then continues by submitting itself again."""
    return {name: value for name, value in chosen.items() if not (name == "requeue" and name in refusal.lower())}


def options_in(script: str) -> dict[str, str]:
    """The inverse of `script`."""
    words = (shlex.split(line)[1] for line in script.splitlines() if line.startswith("#SBATCH "))
    return {name: value or "true" for name, _, value in (word.removeprefix("--").partition("=") for word in words)}


def continuing(chosen: Mapping[str, str], job: str) -> dict[str, str]:
    """For a job that takes over from this one, without the conditions for its first start."""
    kept = {name: value for name, value in chosen.items() if name not in ("begin", "hold")}
    return {**kept, "dependency": f"afterany:{job}"}


def arguments(chosen: Mapping[str, str]) -> list[str]:
    return [f"--{name}" if value.lower() == "true" else f"--{name}={value}" for name, value in chosen.items()]


def _directive(argument: str) -> str:
    name, equals, value = argument.partition("=")
    if re.search(r"""[\s"'#\\]""", value):
        value = '"' + re.sub(r'(["\\])', r"\\\1", value) + '"'
    return f"#SBATCH {name}{equals}{value}"


def plain_script(chosen: Mapping[str, str], body: Sequence[str], *, missing: Collection[str] = ()) -> str:
    """An option that waits for one of the `missing` inputs is left to sbatch's command line."""
    open_options = [name for name, value in chosen.items() if set(references(value)) & set(missing)]
    lines = [
        "#!/bin/bash",
        *map(_directive, arguments({name: value for name, value in chosen.items() if name not in open_options})),
        *(f"# Give sbatch --{name} yourself." for name in open_options),
    ]
    return "\n".join([*lines, "", *body, ""])


def script(chosen: Mapping[str, str], body: Sequence[str], *, missing: Collection[str] = ()) -> str:
    """For a job that builds."""
    opening = [
        "# The time-limit warning must not end the job before hpctorch is listening for it.",
        "trap '' USR1",
        "export HPCTORCH_BATCH=1",
    ]
    return plain_script(chosen, [*opening, *body], missing=missing)


def pinned_body(hpctorch: Sequence[str], build_arguments: Sequence[str]) -> list[str]:
    return [f'exec {shlex.join([*hpctorch, "build", *build_arguments])} "$@"']


def portable_body(build_arguments: Sequence[str]) -> list[str]:
    """Holds no path, so that it can be checked in."""
    return ["", _FIND_HPCTORCH, f'exec "$hpctorch" build {shlex.join(build_arguments)} "$@"']
