"""sbatch, squeue, scontrol and scancel. Nothing here needs an accounting database."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpctorch.errors import BuildError
from hpctorch.system.executor import TIMED_OUT, CommandResult, Executor
from hpctorch.text import last_lines

FORGOTTEN = "FORGOTTEN"
UNREACHABLE = "UNREACHABLE"
ENDED = "BOOT_FAIL CANCELLED COMPLETED DEADLINE FAILED NODE_FAIL OUT_OF_MEMORY PREEMPTED TIMEOUT"

# Settings of the cluster or the user. Any other SLURM_ variable describes the job that the caller is in.
_NOT_PER_JOB = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_MPI_TYPE", "SLURM_CLUSTERS", "SLURM_ACCOUNT")


@dataclass(frozen=True)
class JobState:
    name: str
    reason: str = ""

    @property
    def is_over(self) -> bool:
        return self.name in ENDED.split() or self.name == FORGOTTEN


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


class JobEnvironment:
    """What Slurm's variables, and our batch script's, say about the job that this process runs in."""

    def __init__(self, env: Mapping[str, str] = os.environ) -> None:
        self.allocation = env.get("SLURM_JOB_ID", "")
        self.node = env.get("SLURMD_NODENAME", "")
        # A salloc shell on the login node has the allocation's id, but was not started by a slurmd.
        self.id = self.allocation if self.node else ""
        env = env if self.id else {}
        self.is_batch = bool(env.get("HPCTORCH_BATCH"))
        self.is_restarted = bool(env.get("SLURM_RESTART_COUNT"))
        self.node_count = int(env.get("SLURM_JOB_NUM_NODES") or 1)
        self.cpus = int(env.get("SLURM_CPUS_ON_NODE") or 0)
        self.megabytes_per_node = int(env.get("SLURM_MEM_PER_NODE") or 0)
        self.megabytes_per_cpu = int(env.get("SLURM_MEM_PER_CPU") or 0)

    def other_nodes(self) -> list[str]:
        """Those that have not failed."""
        if self.node_count == 1:
            return []
        listing = _ask("squeue", "--noheader", "--format=%N", f"--jobs={self.id}").out.strip()
        names = _ask("scontrol", "show", "hostnames", listing or self.node).out.split()
        return [name for name in names if name != self.node]

    def without_lost_nodes(self, env: Mapping[str, str]) -> dict[str, str]:
        """A launcher goes by these variables, which still name a node that has failed. It is then kept to this one."""
        if len(self.other_nodes()) + 1 >= self.node_count:
            return dict(env)
        return {
            **{name: value for name, value in env.items() if not name.startswith(("SLURM_NTASKS", "SLURM_NPROCS"))},
            **dict.fromkeys(("SLURM_NODELIST", "SLURM_JOB_NODELIST"), self.node),
            **dict.fromkeys(("SLURM_NNODES", "SLURM_JOB_NUM_NODES", "SLURM_TASKS_PER_NODE", "SLURM_OVERCOMMIT"), "1"),
            "SLURM_JOB_CPUS_PER_NODE": str(self.cpus or 1),
        }


def _ask(program: str, *arguments: str | Path, cwd: Path | str = "/") -> CommandResult:
    # The caller's defaults for these commands could hide a job, or make sbatch wait.
    hidden = ("SLURM_", "SQUEUE_", "SINFO_", "SCANCEL_", "SBATCH_WAIT", "SBATCH_ARRAY_INX")
    env = {name: value for name, value in os.environ.items() if name in _NOT_PER_JOB or not name.startswith(hidden)}
    return Executor(env).capture(program, *arguments, cwd=cwd)


def _addressed(job: str) -> list[str]:
    """sbatch --parsable gives `id` or `id;cluster`."""
    number, _, cluster = job.partition(";")
    return [*([f"--clusters={cluster}"] if cluster else []), number]


def is_installed() -> bool:
    return Executor().which("sbatch") is not None


class Refused(BuildError):
    pass


def submit(script: Path, arguments: Sequence[str], cwd: str) -> str:
    """The options are repeated on the command line, where they win over the caller's SBATCH_ variables."""
    answer = _ask("sbatch", "--parsable", *arguments, script, cwd=cwd)
    # A centre's wrapper may print more than the id.
    if answer.ok and (said := re.search(r"^(?:Submitted batch job )?(\d+(?:;\S+)?)[ \t]*$", answer.out, re.M)):
        return said[1]
    if not (answer.ok or answer.code == TIMED_OUT or "timed out" in answer.text):
        raise Refused(f"sbatch refused the job; change the profile's slurm section:\n{last_lines(answer.text)}")
    # The controller may have queued the job without its answer coming through.
    rows = (line.split("|", 1) for line in _ask("squeue", "--noheader", "--me", "--format=%i|%o").out.splitlines())
    if queued := [row[0] for row in rows if row[-1] == str(script) and row[0] != JobEnvironment().id]:
        return queued[0]
    advice = "see whether `squeue --me` lists the job, and if it does not, run the same command again"
    raise BuildError(f"sbatch gave no job id; {advice}:\n{last_lines(answer.text)}")


def try_request(arguments: Sequence[str]) -> CommandResult:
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


def count_nodes(partitions: str) -> tuple[int, int]:
    """Those in service, and those that are drained or down. Without a name, of all partitions."""
    chosen = ["--noheader", "--Node", "--format=%N", *([f"--partition={partitions}"] if partitions else [])]
    every, out = (set(_ask("sinfo", *chosen, *states).out.split()) for states in ([], ["--states=drain,down"]))
    return len(every - out), len(out)


def cpus_of(partitions: str) -> set[str]:
    """The nodes' architectures, as `uname -m` names them. A node that has never been up has none."""
    listing = _ask("scontrol", "--oneliner", "show", "nodes").out
    nodes = re.findall(r"\bArch=(\S+) .*?\bPartitions=(\S+)", listing)
    return {cpu for cpu, names in nodes if set(names.split(",")) & set(partitions.split(","))}


def needs_account() -> bool:
    return bool(re.search(r"^AccountingStorageEnforce\s*=.*associations", _ask("scontrol", "show", "config").out, re.M))


def state(job: str) -> JobState:
    *cluster, number = _addressed(job)
    answer = _ask("squeue", *cluster, "--noheader", "--states=all", "--format=%T|%r", f"--jobs={number}")
    if not answer.ok:
        return JobState(FORGOTTEN) if "Invalid job id" in answer.err else JobState(UNREACHABLE, answer.err.strip())
    rows = [line.strip().split("|", 1) for line in answer.out.splitlines() if "|" in line]
    return JobState(rows[0][0], rows[0][1].removeprefix("None")) if rows else JobState(FORGOTTEN)


def step_on(node: str) -> list[str]:
    """Runs the command that follows once on this node, with all that the job has there."""
    one_task = ["--nodes=1", "--ntasks=1", "--ntasks-per-node=1", f"--nodelist={node}", "--mpi=none"]
    return ["srun", *one_task, "--overlap", "--cpu-bind=none", "--export=ALL", "--immediate=60"]


def requeue(job: str) -> CommandResult:
    return _ask("scontrol", "requeue", job)


def cancel(job: str) -> None:
    answer = _ask("scancel", *_addressed(job))
    if not answer.ok:
        raise BuildError(f"scancel failed:\n{last_lines(answer.text)}")
