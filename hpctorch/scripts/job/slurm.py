"""Asks Slurm about the running job, and continues a job after its time limit."""

from __future__ import annotations

import os
import re
import subprocess
from typing import Mapping

# A job that was submitted from a task of srun or mpirun inherits these. They would bind, or misplace, its own tasks.
STEP_VARIABLES = re.compile(
    r"SLURM_(CPU_BIND|MEM_BIND|STEP|SRUN_COMM|PTY_|PMI|DISTRIBUTION|LAUNCH_NODE).*|SRUN_CPUS_PER_TASK|PMI_.*"
    r"|PMIX_(?!MCA_).*|PMIX_MCA_(gds|ptl|psec)|OMPI_COMM_WORLD_.*|OMPI_MCA_(ess|orte_(?!tmpdir)).*|OMPI_MCA_pmix"
    r"|MPI_LOCAL(NRANKS|RANKID)|MV2_COMM_WORLD_.*|PALS_(RANKID|LOCAL_.*|APID)"
)
# Slurm sets each of these only for a job that has the option, and otherwise leaves an inherited value in place.
# The field of `scontrol show job` tells whether this job has the option.
FIELDS_OF_VARIABLES = {
    "SLURM_MEM_PER_CPU": "MinMemoryCPU",
    "SLURM_MEM_PER_NODE": "MinMemoryNode",
    "SLURM_MEM_PER_GPU": "MemPerTres",
    "SLURM_CPUS_PER_GPU": "CpusPerTres",
    "SLURM_GPUS": "TresPerJob",
    "SLURM_GPUS_PER_NODE": "TresPerNode",
    "SLURM_GPUS_PER_TASK": "TresPerTask",
    "SLURM_TRES_PER_TASK": "TresPerTask",
    "SLURM_GPU_BIND": "TresBind",
    "SLURM_TRES_BIND": "TresBind",
    "SLURM_ARRAY_JOB_ID": "ArrayJobId",
    "SLURM_ARRAY_TASK_ID": "ArrayJobId",
}
# A successor repeats these options, because sbatch's command line may have had them in place of the script.
FIELDS_OF_OPTIONS = {
    "job-name": "JobName",
    "time": "TimeLimit",
    "partition": "Partition",
    "account": "Account",
    "qos": "QOS",
    "reservation": "Reservation",
    "constraint": "Features",
    "nodes": "NumNodes",
    "array": "ArrayTaskId",
    "chdir": "WorkDir",
    "output": "StdOut",
    "error": "StdErr",
}
# The settings of a cluster or a user. Any other SLURM_ variable describes the job that the caller is in.
NOT_PER_JOB = ("SLURM_CONF", "SLURM_CONF_SERVER", "SLURM_JWT", "SLURM_MPI_TYPE", "SLURM_CLUSTERS", "SLURM_ACCOUNT")
# The caller's defaults for Slurm's commands could hide a job, or make sbatch wait.
HIDDEN_PREFIXES = ("SLURM_", "SQUEUE_", "SINFO_", "SCANCEL_", "SBATCH_WAIT", "SBATCH_ARRAY_INX")
EARLIER_ROUNDS = "HPCTORCH_EARLIER_ROUNDS"


class SlurmError(Exception):
    pass


def make_client_environment(env: Mapping[str, str]) -> dict[str, str]:
    """Make the environment for Slurm's commands, without the caller's job and without the caller's defaults."""
    return {name: value for name, value in env.items() if name in NOT_PER_JOB or not name.startswith(HIDDEN_PREFIXES)}


def run(*command: str, feed: str = "", **variables: str) -> str:
    """Run one of Slurm's commands, and return its output. Raise SlurmError if the command fails."""
    env = {**make_client_environment(os.environ), "SLURM_TIME_FORMAT": "%s", **variables}
    try:
        result = subprocess.run(command, input=os.fsencode(feed), capture_output=True, env=env, check=False)
    except OSError as error:
        raise SlurmError(str(error)) from None
    if result.returncode:
        raise SlurmError(os.fsdecode(result.stderr).strip())
    return os.fsdecode(result.stdout)


def parse_job(listing: str) -> dict[str, str]:
    """Parse the first job that `scontrol show job` lists. Fields without a value are left out."""
    fields = {}
    for line in listing.split("\n\n")[0].splitlines():
        # A name or a path can hold spaces, and is the last field of its line.
        for name, value in re.findall(r"(\S+?)=((?:(?<=JobName=)|(?<=WorkDir=)|(?<=Std...=)).*|\S*)", line):
            if value not in ("", "(null)"):
                fields[name] = value
    return fields


def query_job(job: str) -> dict[str, str]:
    listing = run("scontrol", "show", "job", job)
    # The last task of an array has the array's own id, for which scontrol lists all the tasks.
    for record in listing.split("\n\n"):
        if record.startswith(f"JobId={job} "):
            return parse_job(record)
    return parse_job(listing)


def query_settings() -> dict[str, str]:
    """Return the first word of each of the cluster's settings."""
    return dict(re.findall(r"^(\w+)\s*= (\S+)", run("scontrol", "show", "config"), re.MULTILINE))


def drop_inherited_variables(env: Mapping[str, str], job: Mapping[str, str]) -> dict[str, str]:
    """Return a batch script's variables without those that describe the job or the step which has submitted it."""
    cleaned = dict(env)
    if "SLURM_STEP_ID" in env or "OMPI_COMM_WORLD_RANK" in env or "PMI_RANK" in env:
        cleaned = {name: value for name, value in env.items() if not STEP_VARIABLES.fullmatch(name)}
    if not job:
        return cleaned
    for name, field in FIELDS_OF_VARIABLES.items():
        if field not in job:
            cleaned.pop(name, None)
    if job.get("NtasksPerN:B:S:C", "").startswith("0:"):
        cleaned.pop("SLURM_NTASKS_PER_NODE", None)
    for name, field in (
        ("SLURM_NTASKS", "NumTasks"),
        ("SLURM_NPROCS", "NumTasks"),
        ("SLURM_CPUS_PER_TASK", "CPUs/Task"),
    ):
        if name in cleaned and job.get(field, "").isdigit():
            cleaned[name] = job[field]
    return cleaned


def make_successor_options(chosen: Mapping[str, str], job: str) -> dict[str, str]:
    """Make the options of a job that takes over when `job` ends. The conditions for the first start are dropped."""
    kept = {name: value for name, value in chosen.items() if name not in ("begin", "hold")}
    return {**kept, "dependency": f"afterany:{job}"}


def submit_successor(job: Mapping[str, str], rounds_used: int) -> str:
    """Submit the running job's script again, for a cluster that does not requeue. Return the new job's id."""
    script = run("scontrol", "write", "batch_script", job["JobId"], "-")
    options = {option: job[field] for option, field in FIELDS_OF_OPTIONS.items() if field in job}
    options = make_successor_options({**options, "open-mode": "append"}, job["JobId"])
    arguments = [f"--{name}={value}" for name, value in options.items()]
    # The variable must arrive even where the script has --export=NONE.
    arguments.append(f"--export=ALL,{EARLIER_ROUNDS}={rounds_used}")
    return run("sbatch", "--parsable", *arguments, feed=script).split()[-1]
