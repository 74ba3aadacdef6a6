"""Starting ranks: which of srun's MPI plugins suits an MPI, and the script that gives each rank torch's variables."""

from __future__ import annotations

import re
import shlex
from collections.abc import Sequence
from pathlib import Path

from hpctorch import data
from hpctorch.slurm import ranks
from hpctorch.system.executor import Executor

WRAPPER = "hpctorch-run"
SUPERVISOR = "hpctorch-job"
TRIAL_SECONDS = 30


def render_wrapper_script(before: Sequence[str] = (), through: str = "", tools: Path | None = None) -> str:
    """Render the hpctorch-run script, which sets torch's variables for a rank and then runs the user's command.

    The lines `before` activate the script's build. `through` is a command that in turn runs the user's. The folder
    `tools` holds the `sitecustomize` module that each Python of the rank is to start with.
    """
    lines = ["#!/bin/sh", *before, (data.FOLDER / "run.sh").read_text("utf-8")]
    if tools:
        folder = shlex.quote(str(tools))
        prepend = f'export PYTHONPATH={folder}"${{PYTHONPATH:+:$PYTHONPATH}}"'
        lines.append(f"case ${{PYTHONPATH-}}: in {folder}:*) ;; *) {prepend} ;; esac")
        lines.append(f"export HPCTORCH_TOOLS={folder}")
    if through:
        lines.append(f'exec {through} "$@"')
    else:
        lines.append('exec "$@"')
    return "\n".join([*lines, ""])


def find_srun_plugin(executor: Executor, program: Path) -> str:
    """Find the MPI plugin with which srun puts two ranks of `program` into one world. Return "" if no plugin does."""
    for plugin in _list_candidate_plugins(executor):
        command = [*ranks.make_launch_prefix(), *ranks.TWO_UNDER_SRUN, f"--mpi={plugin}", str(program)]
        result = executor.capture(*command, cwd=program.parent, timeout=TRIAL_SECONDS)
        if result.ok and result.out.split().count("world=2") == 2:
            return plugin
    return ""


def _list_candidate_plugins(executor: Executor) -> list[str]:
    """List the plugins to try: the user's choice, the cluster's default, then the usual plugins that srun offers."""
    offered = re.findall(r"\w+", executor.capture("srun", "--mpi=list").text)
    config = executor.capture("scontrol", "show", "config").out
    cluster_defaults = re.findall(r"^MpiDefault\s*= (\w+)", config, re.MULTILINE)
    candidates = []
    if executor.env.get("SLURM_MPI_TYPE"):
        candidates.append(executor.env["SLURM_MPI_TYPE"])
    candidates += [plugin for plugin in cluster_defaults if plugin != "none"]
    candidates += [plugin for plugin in data.machines().srun_plugins if plugin in offered]
    return list(dict.fromkeys(candidates))
