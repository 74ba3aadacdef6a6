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


@dataclass(frozen=True)
class Partition:
    name: str
    is_default: bool
    limit: str
    cpus: int  # of a node
    megabytes: int
    gres: str
    features: str

    @property
    def gpus(self) -> int:
        return sum(map(int, re.findall(r"\bgpu:(?:[\w.-]*[A-Za-z][\w.-]*:)?(\d+)", self.gres)))


def in_allocation(env: Mapping[str, str]) -> bool:
    """A salloc shell on the login node has the job's id, but was not started by a slurmd."""
    return "SLURM_JOB_ID" in env and "SLURMD_NODENAME" in env


def enclosing_job(env: Mapping[str, str]) -> str:
    return env["SLURM_JOB_ID"] if in_allocation(env) else ""


def _ask(program: str, *arguments: str | Path, cwd: Path | str = "/") -> Answer:
    # The caller's defaults for these commands could hide a job, or make sbatch wait.
    hidden = ("SLURM_", "SQUEUE_", "SINFO_", "SCANCEL_", "SBATCH_WAIT", "SBATCH_ARRAY_INX")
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


def partitions() -> list[Partition]:
    """Those that are up. Where nodes differ, sinfo gives the least of each number."""
    found: dict[str, Partition] = {}
    for line in _ask("sinfo", "--noheader", "--format=%P|%a|%l|%c|%m|%G|%f").out.splitlines():
        if row := re.fullmatch(r"([^|*]+)(\*?)\|up\|([^|]*)\|(\d+)\+?\|(\d+)\+?\|([^|]*)\|(.*)", line):
            found.setdefault(row[1], Partition(row[1], bool(row[2]), row[3], int(row[4]), int(row[5]), row[6], row[7]))
    return list(found.values())


def needs_account() -> bool:
    return bool(re.search(r"^AccountingStorageEnforce\s*=.*associations", _ask("scontrol", "show", "config").out, re.M))


def state(job: str) -> JobState:
    *cluster, number = _addressed(job)
    answer = _ask("squeue", *cluster, "--noheader", "--states=all", "--format=%T|%r", f"--jobs={number}")
    if not answer.ok:
        return JobState(FORGOTTEN) if "Invalid job id" in answer.err else JobState(UNREACHABLE, answer.err.strip())
    rows = [line.strip().split("|", 1) for line in answer.out.splitlines() if "|" in line]
    return JobState(rows[0][0], rows[0][1].removeprefix("None")) if rows else JobState(FORGOTTEN)


def other_nodes(env: Mapping[str, str]) -> list[str]:
    """Those of this process's job that have not failed."""
    if not in_allocation(env) or env.get("SLURM_JOB_NUM_NODES", "1") == "1":
        return []
    listing = _ask("squeue", "--noheader", "--format=%N", f"--jobs={env['SLURM_JOB_ID']}").out.strip()
    names = _ask("scontrol", "show", "hostnames", listing or env["SLURMD_NODENAME"]).out.split()
    return [name for name in names if name != env["SLURMD_NODENAME"]]


def without_lost_nodes(env: Mapping[str, str]) -> dict[str, str]:
    """A launcher goes by these variables, which still name a node that has failed. It is then kept to this one."""
    if not in_allocation(env) or len(other_nodes(env)) + 1 >= int(env.get("SLURM_JOB_NUM_NODES", "1")):
        return dict(env)
    here = {
        **dict.fromkeys(("SLURM_NODELIST", "SLURM_JOB_NODELIST"), env["SLURMD_NODENAME"]),
        **dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES", "SLURM_TASKS_PER_NODE", "SLURM_OVERCOMMIT"), "1"),
        "SLURM_JOB_CPUS_PER_NODE": env.get("SLURM_CPUS_ON_NODE", "1"),
    }
    return {
        name: value for name, value in {**env, **here}.items() if not name.startswith(("SLURM_NTASKS", "SLURM_NPROCS"))
    }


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
