"""Starting ranks: which of srun's MPI plugins suits an MPI, and the script that gives each rank torch's variables."""

import re
from collections.abc import Sequence
from pathlib import Path

from hpctorch import data
from hpctorch.slurm import ranks
from hpctorch.system.executor import Executor

WRAPPER = "hpctorch-run"
TRIAL_SECONDS = 30


def wrapper_script(before: Sequence[str] = (), through: str = "") -> str:
    """The lines `before` activate what it belongs to. `through` is a command that then runs the user's."""
    body = (data.FOLDER / "run.sh").read_text("utf-8")
    return "\n".join(["#!/bin/sh", *before, body, " ".join(filter(None, ["exec", through, '"$@"'])), ""])


def srun_plugin(executor: Executor, program: Path) -> str:
    """The one with which srun puts two ranks of `program` into one world. Empty if there is none."""
    offered = re.findall(r"\w+", executor.capture("srun", "--mpi=list").text)
    default = re.findall(r"^MpiDefault\s*= (\w+)", executor.capture("scontrol", "show", "config").out, re.MULTILINE)
    usual = [plugin for plugin in data.machines().srun_plugins if plugin in offered]
    chosen = [executor.env.get("SLURM_MPI_TYPE", ""), *(name for name in default if name != "none")]
    for plugin in dict.fromkeys(filter(None, [*chosen, *usual])):
        command = [*ranks.with_launch_settings(), *ranks.TWO_UNDER_SRUN, f"--mpi={plugin}", str(program)]
        answer = executor.capture(*command, cwd=program.parent, timeout=TRIAL_SECONDS)
        if answer.ok and answer.out.split().count("world=2") == 2:
            return plugin
    return ""
