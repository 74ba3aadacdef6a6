"""sbatch, squeue, scontrol and scancel. Nothing here needs an accounting database."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpctorch.errors import BuildError
from hpctorch.host.executor import Answer, Executor
from hpctorch.text import last_lines

FORGOTTEN = "FORGOTTEN"
UNREACHABLE = "UNREACHABLE"
ENDED = {
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
}

# Settings of the cluster or the user. Any other SLURM_ variable describes the job that the caller is in.
_NOT_PER_JOB = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_MPI_TYPE", "SLURM_CLUSTERS", "SLURM_ACCOUNT")


@dataclass(frozen=True)
class JobState:
    name: str
    reason: str = ""

    @property
    def is_over(self) -> bool:
        return self.name in ENDED or self.name == FORGOTTEN


def in_allocation(env: Mapping[str, str]) -> bool:
    """A salloc shell on the login node has the job's id, but was not started by a slurmd."""
    return "SLURM_JOB_ID" in env and "SLURMD_NODENAME" in env


def enclosing_job(env: Mapping[str, str]) -> str:
    return env["SLURM_JOB_ID"] if in_allocation(env) else ""


def _ask(program: str, *arguments: str | Path, cwd: Path | str = "/") -> Answer:
    # The caller's defaults for these commands could hide a job, or make sbatch wait.
    hidden = ("SLURM_", "SQUEUE_", "SCANCEL_", "SBATCH_WAIT", "SBATCH_ARRAY_INX")
    env = {name: value for name, value in os.environ.items() if name in _NOT_PER_JOB or not name.startswith(hidden)}
    return Executor(env).ask(program, *arguments, cwd=cwd)


def _addressed(job: str) -> list[str]:
    """sbatch --parsable gives `id` or `id;cluster`."""
    number, _, cluster = job.partition(";")
    return [*([f"--clusters={cluster}"] if cluster else []), number]


def is_installed() -> bool:
    return Executor().which("sbatch") is not None


def submit(script: Path, arguments: Sequence[str], cwd: str) -> str:
    """The options are repeated on the command line, where they win over the caller's SBATCH_ variables."""
    answer = _ask("sbatch", "--parsable", *arguments, script, cwd=cwd)
    if not answer.ok:
        raise BuildError(f"sbatch refused the job; change the profile's slurm section:\n{last_lines(answer.text)}")
    return answer.out.split()[-1]


def try_request(arguments: Sequence[str]) -> Answer:
    return _ask("sbatch", "--test-only", *arguments, "--wrap=true", cwd=os.getcwd())


def time_limits(partitions: str) -> dict[str, str]:
    """By name, for a comma-separated list."""
    listing = _ask("scontrol", "--oneliner", "show", "partition").out
    found = dict(re.findall(r"^PartitionName=(\S+) .*?\bMaxTime=(\S+)", listing, re.MULTILINE))
    return {name: found[name] for name in partitions.split(",") if name in found}


def state(job: str) -> JobState:
    *cluster, number = _addressed(job)
    answer = _ask("squeue", *cluster, "--noheader", "--states=all", "--format=%T|%r", f"--jobs={number}")
    if not answer.ok:
        return JobState(FORGOTTEN) if "Invalid job id" in answer.err else JobState(UNREACHABLE, answer.err.strip())
    rows = [line.strip().split("|", 1) for line in answer.out.splitlines() if "|" in line]
    return JobState(rows[0][0], rows[0][1].removeprefix("None")) if rows else JobState(FORGOTTEN)


def other_nodes(env: Mapping[str, str]) -> list[str]:
    """Of the job that this process is in."""
    names = _ask("scontrol", "show", "hostnames", env.get("SLURM_JOB_NODELIST", "")).out.split()
    return [name for name in names if name != env["SLURMD_NODENAME"]]


def step_on(node: str) -> list[str]:
    """Runs the command that follows once on this node, with all that the job has there."""
    one_task = ["--nodes=1", "--ntasks=1", "--ntasks-per-node=1", f"--nodelist={node}", "--mpi=none"]
    return ["srun", *one_task, "--overlap", "--cpu-bind=none", "--export=ALL", "--immediate=60"]


def requeue(job: str) -> Answer:
    return _ask("scontrol", "requeue", job)


def cancel(job: str) -> None:
    answer = _ask("scancel", *_addressed(job))
    if not answer.ok:
        raise BuildError(f"scancel failed:\n{last_lines(answer.text)}")
