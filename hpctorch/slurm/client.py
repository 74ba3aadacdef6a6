"""sbatch, squeue, scontrol and scancel. Nothing here needs an accounting database."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpctorch.errors import BuildError
from hpctorch.scripts.job.slurm import make_client_environment
from hpctorch.system.executor import TIMED_OUT, CommandResult, Executor
from hpctorch.text import indent_last_lines

FORGOTTEN = "FORGOTTEN"
UNREACHABLE = "UNREACHABLE"
ENDED_STATES = (
    "BOOT_FAIL",
    "CANCELLED",
    "COMPLETED",
    "DEADLINE",
    "FAILED",
    "NODE_FAIL",
    "OUT_OF_MEMORY",
    "PREEMPTED",
    "TIMEOUT",
)


@dataclass(frozen=True)
class JobState:
    name: str
    reason: str = ""

    @property
    def is_over(self) -> bool:
        return self.name in ENDED_STATES or self.name == FORGOTTEN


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
        counts = re.findall(r"\bgpu:(?:[\w.-]*[A-Za-z][\w.-]*:)?(\d+)", self.gres)
        return sum(int(count) for count in counts)


class JobEnvironment:
    """What Slurm's variables, and our batch script's, say about the job that this process runs in."""

    def __init__(self, env: Mapping[str, str] = os.environ) -> None:
        self.allocation = env.get("SLURM_JOB_ID", "")
        self.node = env.get("SLURMD_NODENAME", "")
        # A salloc shell on the login node has the allocation's id, but was not started by a slurmd.
        self.id = self.allocation if self.node else ""
        if not self.id:
            env = {}
        self.is_batch = bool(env.get("HPCTORCH_BATCH"))
        self.is_restarted = bool(env.get("SLURM_RESTART_COUNT"))
        self.node_count = int(env.get("SLURM_JOB_NUM_NODES") or 1)
        self.cpus = int(env.get("SLURM_CPUS_ON_NODE") or 0)
        self.megabytes_per_node = int(env.get("SLURM_MEM_PER_NODE") or 0)
        self.megabytes_per_cpu = int(env.get("SLURM_MEM_PER_CPU") or 0)

    def other_nodes(self) -> list[str]:
        """List the job's other nodes, without any that have failed."""
        if self.node_count == 1:
            return []
        node_list = _run_slurm("squeue", "--noheader", "--format=%N", f"--jobs={self.id}").out.strip()
        names = _run_slurm("scontrol", "show", "hostnames", node_list or self.node).out.split()
        return [name for name in names if name != self.node]

    def exclude_lost_nodes(self, env: Mapping[str, str]) -> dict[str, str]:
        """Return a copy of `env` that keeps a launcher to this node if any node of the job has failed.

        A launcher goes by Slurm's variables, and those still name the failed node.
        """
        if len(self.other_nodes()) + 1 >= self.node_count:
            return dict(env)
        kept = {name: value for name, value in env.items() if not name.startswith(("SLURM_NTASKS", "SLURM_NPROCS"))}
        return {
            **kept,
            "SLURM_NODELIST": self.node,
            "SLURM_JOB_NODELIST": self.node,
            "SLURM_NNODES": "1",
            "SLURM_JOB_NUM_NODES": "1",
            "SLURM_TASKS_PER_NODE": "1",
            "SLURM_OVERCOMMIT": "1",
            "SLURM_JOB_CPUS_PER_NODE": str(self.cpus or 1),
        }


class JobRefused(BuildError):
    """sbatch has rejected a job."""


def _run_slurm(program: str, *arguments: str | Path, cwd: Path | str = "/") -> CommandResult:
    """Run one of Slurm's commands, without the variables of the caller's job and without the caller's defaults."""
    return Executor(make_client_environment(os.environ)).capture(program, *arguments, cwd=cwd)


def _split_job_id(job: str) -> tuple[str, list[str]]:
    """Split the `id` or `id;cluster` of sbatch --parsable into the id and the options that select its cluster."""
    number, _, cluster = job.partition(";")
    if cluster:
        return number, [f"--clusters={cluster}"]
    return number, []


def is_installed() -> bool:
    return Executor().which("sbatch") is not None


def submit(script: Path, arguments: Sequence[str], cwd: str) -> str:
    """Submit a batch script and return the job's id. Raise Refused if sbatch rejects the job.

    `arguments` repeats the script's options, because the command line wins over the caller's SBATCH_ variables.
    """
    result = _run_slurm("sbatch", "--parsable", *arguments, script, cwd=cwd)
    if result.ok:
        # A centre's wrapper may print more than the id.
        match = re.search(r"^(?:Submitted batch job )?(\d+(?:;\S+)?)[ \t]*$", result.out, re.MULTILINE)
        if match:
            return match[1]
    elif result.code != TIMED_OUT and "timed out" not in result.text:
        raise JobRefused(
            f"sbatch refused the job; change the profile's slurm section:\n{indent_last_lines(result.text)}"
        )
    # The controller may have queued the job without its answer coming through.
    queued_job = _find_queued_job(script)
    if queued_job is not None:
        return queued_job
    advice = "see whether `squeue --me` lists the job, and if it does not, run the same command again"
    raise BuildError(f"sbatch gave no job id; {advice}:\n{indent_last_lines(result.text)}")


def _find_queued_job(script: Path) -> str | None:
    """Find the id of a job of this user that runs `script`, other than the job that this process runs in."""
    listing = _run_slurm("squeue", "--noheader", "--me", "--format=%i|%o").out
    for line in listing.splitlines():
        job, _, command = line.partition("|")
        if command == str(script) and job != JobEnvironment().id:
            return job
    return None


def try_request(arguments: Sequence[str]) -> CommandResult:
    """Ask sbatch whether it would accept a job with these options, without submitting a job."""
    return _run_slurm("sbatch", "--test-only", *arguments, "--wrap=true", cwd=os.getcwd())


def query_time_limits(partitions: str) -> dict[str, str]:
    """Return the time limit of each partition in a comma-separated list. Unknown partitions are left out."""
    listing = _run_slurm("scontrol", "--oneliner", "show", "partition").out
    limits = dict(re.findall(r"^PartitionName=(\S+) .*?\bMaxTime=(\S+)", listing, re.MULTILINE))
    return {name: limits[name] for name in partitions.split(",") if name in limits}


def query_partitions() -> list[Partition]:
    """List the partitions that are up and have nodes. Where nodes differ, sinfo gives the least of each number."""
    by_name: dict[str, Partition] = {}
    listing = _run_slurm("sinfo", "--noheader", "--format=%P|%a|%l|%c|%m|%G|%f").out
    for line in listing.splitlines():
        match = re.fullmatch(r"([^|*]+)(\*?)\|up\|([^|]*)\|(\d+)\+?\|(\d+)\+?\|([^|]*)\|(.*)", line)
        if not match:
            continue
        name, default_mark, limit, cpus, megabytes, gres, features = match.groups()
        has_nodes = int(cpus) > 0
        if has_nodes and name not in by_name:
            by_name[name] = Partition(name, bool(default_mark), limit, int(cpus), int(megabytes), gres, features)
    return list(by_name.values())


def count_nodes(partitions: str) -> tuple[int, int]:
    """Count the nodes that are in service, and the nodes that are drained or down.

    `partitions` is a comma-separated list. If the list is empty, all partitions count.
    """
    arguments = ["--noheader", "--Node", "--format=%N"]
    if partitions:
        arguments.append(f"--partition={partitions}")
    all_nodes = set(_run_slurm("sinfo", *arguments).out.split())
    out_of_service = set(_run_slurm("sinfo", *arguments, "--states=drain,down").out.split())
    return len(all_nodes - out_of_service), len(out_of_service)


def query_architectures(partitions: str) -> set[str]:
    """Return the CPU architectures, as `uname -m` names them, in a comma-separated list of partitions.

    A node that has never been up reports no architecture.
    """
    wanted = set(partitions.split(","))
    listing = _run_slurm("scontrol", "--oneliner", "show", "nodes").out
    architectures = set()
    for architecture, node_partitions in re.findall(r"\bArch=(\S+) .*?\bPartitions=(\S+)", listing):
        if wanted & set(node_partitions.split(",")):
            architectures.add(architecture)
    return architectures


def needs_account() -> bool:
    """Tell whether the cluster accepts only jobs that are charged to an account."""
    config = _run_slurm("scontrol", "show", "config").out
    return bool(re.search(r"^AccountingStorageEnforce\s*=.*associations", config, re.MULTILINE))


def query_job_state(job: str) -> JobState:
    """Ask squeue for a job's state, which is FORGOTTEN for an unknown job, and UNREACHABLE if squeue fails."""
    number, cluster_options = _split_job_id(job)
    result = _run_slurm("squeue", *cluster_options, "--noheader", "--states=all", "--format=%T|%r", f"--jobs={number}")
    if not result.ok:
        if "Invalid job id" in result.err:
            return JobState(FORGOTTEN)
        return JobState(UNREACHABLE, result.err.strip())
    for line in result.out.splitlines():
        if "|" in line:
            name, reason = line.strip().split("|", 1)
            return JobState(name, reason.removeprefix("None"))
    return JobState(FORGOTTEN)


def make_node_prefix(node: str) -> list[str]:
    """Make the srun prefix that runs a command once on `node`, with all that the job has there."""
    one_task = ["--nodes=1", "--ntasks=1", "--ntasks-per-node=1", f"--nodelist={node}", "--mpi=none"]
    return ["srun", *one_task, "--overlap", "--cpu-bind=none", "--export=ALL", "--immediate=60"]


def requeue(job: str) -> CommandResult:
    return _run_slurm("scontrol", "requeue", job)


def cancel(job: str) -> None:
    number, cluster_options = _split_job_id(job)
    result = _run_slurm("scancel", *cluster_options, number)
    if not result.ok:
        raise BuildError(f"scancel failed:\n{indent_last_lines(result.text)}")
