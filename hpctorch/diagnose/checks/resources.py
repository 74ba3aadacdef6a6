"""Disk, memory, and a request that Slurm will start."""

import os
import re
import tempfile
from collections.abc import Iterator
from pathlib import Path

from hpctorch import data
from hpctorch.diagnose.checks.subject import Subject, fault, for_the_job, ok
from hpctorch.finding import UNCHECKED, WARNING, Finding
from hpctorch.site.model import Site
from hpctorch.slurm import batch
from hpctorch.slurm import client as scheduler
from hpctorch.text import duration, size

GB = 2**30


def _need(subject: Subject, name: str) -> float:
    """The table is for all of PyTorch. Smaller sources need less."""
    known = data.checks()
    return known.needs["gpu" if subject.site.gpu else "cpu"][name] * min(1, subject.source_files / known.source_files)


def _shortages(folder: Path, key: str, needed_bytes: float, needed_files: float) -> Iterator[Finding]:
    fix = f"free some disk space, or move it: --set paths.{key}=DIR"
    free = os.statvfs(folder)
    if free.f_bavail * free.f_frsize < needed_bytes:
        evidence = f"{size(free.f_bavail * free.f_frsize)} free, and about {size(needed_bytes)} needed"
        yield fault(f"{folder} has too little free space", evidence, fix)
    elif free.f_files and free.f_favail < needed_files:  # some file systems have no count
        yield fault(f"{folder} has too few inodes", f"{free.f_favail} free, and about {needed_files:.0f} needed", fix)
    else:
        try:  # a quota does not show in statvfs
            with tempfile.TemporaryFile(dir=folder) as trial:
                trial.write(bytes(1 << 16))
                trial.flush()
                os.fsync(trial.fileno())
        except OSError as error:
            yield fault(f"{folder} cannot be written", str(error), fix)


def disk(subject: Subject) -> Iterator[Finding]:
    paths = subject.site.paths
    # A build that resumes has its build tree already.
    is_started = (subject.tree / "build/build.ninja").exists()
    needs = {name: _need(subject, name) for name in ("tree", "result", "cache")}
    in_workspace, in_cache = needs["result"] + (0 if is_started else needs["tree"]), 0 if is_started else needs["cache"]
    if paths.cache.stat().st_dev == paths.workspace.stat().st_dev:
        in_workspace += in_cache
    problems = [
        *_shortages(paths.workspace, "workspace", in_workspace * GB, _need(subject, "result_files")),
        *_shortages(paths.cache, "cache", in_cache * GB, _need(subject, "cache_files")),
    ]
    yield from problems or [ok("the workspace and the cache have enough free space")]


def tmpdir(subject: Subject) -> Iterator[Finding]:
    if not subject.tmp or (subject.host.submits and not subject.tmp.is_relative_to(subject.site.paths.workspace)):
        yield for_the_job("the free space in TMPDIR")
        return
    jobs = 1 if subject.host.submits else int(subject.plan.first.variables["MAX_JOBS"])
    needed = max(2**20, (_need(subject, "tmp") + _need(subject, "tmp_per_job") * jobs) * GB)
    yield from list(_shortages(subject.tmp, "tmp", needed, 10 + 10 * jobs)) or [
        ok(f"{subject.tmp} has enough free space")
    ]


def memory(subject: Subject) -> Iterator[Finding]:
    granted: float = subject.host.allowance.memory
    if subject.host.submits:
        asked = re.fullmatch(r"([1-9]\d*)([KMGT]?)B?", (subject.site.slurm or {}).get("mem", "").upper())
        if not asked:
            yield for_the_job("the job's memory")
            return
        granted = int(asked[1]) * 1024 ** ("KMGT".index(asked[2] or "M") + 1)
    is_light = subject.site.gpu and not subject.is_on("USE_FLASH_ATTENTION")
    needed = _need(subject, "memory_without_attention" if is_light else "memory") * GB
    if granted < needed:
        evidence = f"{size(granted)} allowed, and the largest file takes about {size(needed)}"
        fix = "--set slurm.mem=16G, or use a larger machine"
        yield fault("there is too little memory for even one compile job", evidence, fix)
    else:
        yield ok(size(granted))


def slurm(subject: Subject) -> Iterator[Finding]:
    if not subject.host.submits:
        return
    if subject.site.container:
        yield Finding("", UNCHECKED, "Slurm cannot be asked from inside the container")
        return
    yield from request(subject.site)


def request(site: Site) -> Iterator[Finding]:
    if not scheduler.is_installed():
        yield fault("the profile asks for Slurm", "sbatch was not found", "to build on this machine, add --here")
        return
    options = batch.options(site)
    answer = scheduler.try_request(batch.arguments(options))
    if not answer.ok and (fewer := batch.after_refusal(options, answer.text)) != options:
        answer = scheduler.try_request(batch.arguments(fewer))
    # The trial cannot tell nodes that are out of service from nodes that do not exist. sbatch itself can.
    in_service, out = scheduler.count_nodes(options.get("partition", "")) if "not available" in answer.text else (0, 0)
    if out and in_service < site.nodes:
        yield Finding("", WARNING, f"the job will wait, because {out} node(s) are drained or down", answer.text.strip())
    elif not answer.ok:
        fix = "correct the profile's slurm section; `sinfo` lists the partitions"
        yield fault("Slurm would reject the request", answer.text, fix)
        return
    # sbatch accepts the next two, and the job then waits for ever or dies without a log.
    problems = []
    asked = batch.seconds_of(options.get("time", ""))
    partitions = options.get("partition") or "".join(re.findall(r"in partition (\S+)", answer.text))
    limits = scheduler.time_limits(partitions)
    longest = max(limits, key=lambda name: batch.seconds_of(limits[name]) or float("inf"), default="")
    allowed = batch.seconds_of(limits.get(longest, ""))
    if asked and allowed and asked > allowed and "qos" not in options:  # a QOS may lift the limit
        evidence = f"slurm.time is {duration(asked)}; partition {longest} allows {duration(allowed)}"
        fix = f"--set slurm.time={limits[longest]}; the job requeues itself when time runs out"
        problems.append(fault("the job would never start", evidence, fix))
    if (cpus := scheduler.cpus_of(partitions)) and site.cpu not in cpus:
        evidence = f"this node is {site.cpu}; the nodes of {partitions} are {' and '.join(sorted(cpus))}"
        fix = "install hpctorch on a node with that CPU and a network, and run `hpctorch build` there"
        problems.append(fault("the job could not run the programs that this node installs", evidence, fix))
    for key in ("output", "error"):
        folder = Path(options.get("chdir", ""), options.get(key, "")).parent
        if key in options and "%" not in str(folder) and not folder.is_dir():
            fix = f"mkdir -p '{folder}'"
            problems.append(fault(f"the job could not open slurm.{key}", f"there is no folder {folder}", fix))
    yield from problems or [ok("the request would be accepted")]
