"""The folder that a job has on each node. Every rank imports this module, so it imports nothing but `os`."""

from __future__ import annotations

import os

# `hpctorch-job` sets these: the job's id with a random suffix, and the node-local folder that the profile names.
JOB_VARIABLE = "HPCTORCH_JOB"
LOCAL_VARIABLE = "HPCTORCH_LOCAL"
# Each Python sets this to the folder that stands in front of the paths of its copied modules.
COPY_VARIABLE = "HPCTORCH_COPY"
# `hpctorch-job --rounds` sets this, because it must learn of every crash.
ROUNDS_VARIABLE = "HPCTORCH_ROUNDS"
DEFAULT_LOCAL = "/tmp"
# Stacks and signals need only a few small files, which go here if the local folder cannot be used.
FALLBACKS = ("/tmp", "/dev/shm")

# The names in a node's folder.
COPY = "copy"
COPIED = "copied"  # lists the copied folders, and is written last
RANKS = "ranks"
CRASHED = "crashed"  # a launcher makes this file

# A line in a rank's file begins with one of these if that Python has crashed. faulthandler writes the first.
FATAL_SIGNAL = "Fatal Python error: "
UNCAUGHT_EXCEPTION = "Uncaught exception"
# This begins each line that a node's agent sends to the supervisor.
ANSWER_MARK = "hpctorch-agent:"


def list_job_folders() -> list[str]:
    """List the places where this job's folder may be, with the local folder first."""
    name = os.environ.get(JOB_VARIABLE, "")
    # A job that was submitted from another job has inherited the variable.
    if name.partition("-")[0] != os.environ.get("SLURM_JOB_ID"):
        return []
    local = os.path.expandvars(os.environ.get(LOCAL_VARIABLE, DEFAULT_LOCAL))
    return [os.path.join(parent, f"hpctorch-{name}") for parent in (local, *FALLBACKS)]


def is_private(folder: str) -> bool:
    """Tell whether a folder belongs to this user alone. Anyone can make a folder of any name in /tmp."""
    try:
        status = os.lstat(folder)
    except OSError:
        return False
    return status.st_uid == os.geteuid() and not status.st_mode & 0o077


def get_node_name() -> str:
    return os.environ.get("SLURMD_NODENAME") or os.uname().nodename


def find_node_folder() -> str | None:
    """Find the folder that this node's agent has made."""
    for job_folder in list_job_folders():
        if not is_private(job_folder):
            continue
        nodes = os.listdir(job_folder)
        if get_node_name() in nodes:
            return os.path.join(job_folder, get_node_name())
        # MPICH's mpiexec gives every rank the name of the first node.
        if nodes:
            return os.path.join(job_folder, nodes[0])
    return None
