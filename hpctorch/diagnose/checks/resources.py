"""Checks of disk space, of memory, and of the request to Slurm."""

from __future__ import annotations

import math
import os
import re
import tempfile
from collections.abc import Iterator, Mapping
from pathlib import Path

from hpctorch import data
from hpctorch.diagnose.checks.subject import CheckContext, defer_to_job, fault, ok
from hpctorch.finding import UNCHECKED, WARNING, Finding
from hpctorch.site.model import Site
from hpctorch.slurm import batch
from hpctorch.slurm import client as scheduler
from hpctorch.system.executor import CommandResult
from hpctorch.text import format_duration, format_size

MB = 2**20
GB = 2**30
MEMORY_UNITS = {"K": 2**10, "M": MB, "G": GB, "T": 2**40}


def _estimate_need(context: CheckContext, resource: str) -> float:
    """Estimate how much of a resource the build needs, in GB or as a number of files.

    The table's figures are for all of PyTorch, so they are scaled down for smaller sources.
    """
    table = data.checks()
    build_kind = "gpu" if context.site.gpu else "cpu"
    scale = min(1, context.source_files / table.source_files)
    return table.needs[build_kind][resource] * scale


def _find_shortage(folder: Path, key: str, needed_bytes: float, needed_files: float) -> Finding | None:
    """Return a fault if the folder lacks space or inodes, or cannot be written. `key` is its key under `paths`."""
    fix = f"free some disk space, or move it: --set paths.{key}=DIR"
    stats = os.statvfs(folder)
    free_bytes = stats.f_bavail * stats.f_frsize
    if free_bytes < needed_bytes:
        evidence = f"{format_size(free_bytes)} free, and about {format_size(needed_bytes)} needed"
        return fault(f"{folder} has too little free space", evidence, fix)

    # Some file systems do not count inodes, and report a total of 0.
    if stats.f_files and stats.f_favail < needed_files:
        evidence = f"{stats.f_favail} free, and about {needed_files:.0f} needed"
        return fault(f"{folder} has too few inodes", evidence, fix)

    # A quota does not show in statvfs, so try to write.
    try:
        with tempfile.TemporaryFile(dir=folder) as trial:
            trial.write(bytes(64 * 1024))
            trial.flush()
            os.fsync(trial.fileno())
    except OSError as error:
        return fault(f"{folder} cannot be written", str(error), fix)
    return None


def check_disk(context: CheckContext) -> Iterator[Finding]:
    """Check that the workspace and the cache have room for the build."""
    paths = context.site.paths
    workspace_gb = _estimate_need(context, "result")
    cache_gb = 0.0
    # A build that resumes has its build tree already.
    if not (context.tree / "build/build.ninja").exists():
        workspace_gb += _estimate_need(context, "tree")
        cache_gb = _estimate_need(context, "cache")
    if paths.cache.stat().st_dev == paths.workspace.stat().st_dev:
        workspace_gb += cache_gb

    workspace_files = _estimate_need(context, "result_files")
    cache_files = _estimate_need(context, "cache_files")
    workspace_shortage = _find_shortage(paths.workspace, "workspace", workspace_gb * GB, workspace_files)
    cache_shortage = _find_shortage(paths.cache, "cache", cache_gb * GB, cache_files)
    if workspace_shortage:
        yield workspace_shortage
    if cache_shortage:
        yield cache_shortage
    if not workspace_shortage and not cache_shortage:
        yield ok("the workspace and the cache have enough free space")


def check_tmpdir(context: CheckContext) -> Iterator[Finding]:
    """Check that TMPDIR has room for the temporary files of all compile jobs."""
    tmp = context.tmp
    if not tmp or (context.host.submits and not tmp.is_relative_to(context.site.paths.workspace)):
        yield defer_to_job("the free space in TMPDIR")
        return
    jobs = 1 if context.host.submits else int(context.plan.first.variables["MAX_JOBS"])
    needed_gb = _estimate_need(context, "tmp") + _estimate_need(context, "tmp_per_job") * jobs
    shortage = _find_shortage(tmp, "tmp", max(MB, needed_gb * GB), 10 + 10 * jobs)
    if shortage:
        yield shortage
    else:
        yield ok(f"{tmp} has enough free space")


def check_memory(context: CheckContext) -> Iterator[Finding]:
    """Check that there is enough memory to compile the largest file."""
    granted: float = context.host.allowance.memory
    if context.host.submits:
        requested = _parse_requested_memory(context.site)
        if requested is None:
            yield defer_to_job("the job's memory")
            return
        granted = requested

    if context.site.gpu and not context.is_on("USE_FLASH_ATTENTION"):
        needed = _estimate_need(context, "memory_without_attention") * GB
    else:
        needed = _estimate_need(context, "memory") * GB

    if granted < needed:
        evidence = f"{format_size(granted)} allowed, and the largest file takes about {format_size(needed)}"
        fix = "--set slurm.mem=16G, or use a larger machine"
        yield fault("there is too little memory for even one compile job", evidence, fix)
    else:
        yield ok(format_size(granted))


def _parse_requested_memory(site: Site) -> int | None:
    """Return slurm.mem in bytes, or None if the profile does not ask for a definite amount."""
    setting = (site.slurm or {}).get("mem", "")
    match = re.fullmatch(r"([1-9]\d*)([KMGT]?)B?", setting.upper())
    if not match:
        return None
    unit = match[2] or "M"
    return int(match[1]) * MEMORY_UNITS[unit]


def check_slurm(context: CheckContext) -> Iterator[Finding]:
    """Check the request to Slurm if this host submits a job. In a container, report it as unchecked."""
    if not context.host.submits:
        return
    if context.site.container:
        yield Finding("", UNCHECKED, "Slurm cannot be asked from inside the container")
        return
    yield from check_slurm_request(context.site)


def check_slurm_request(site: Site) -> Iterator[Finding]:
    """Check that Slurm would accept the profile's request, and that the job could then start and run."""
    if not scheduler.is_installed():
        yield fault("the profile asks for Slurm", "sbatch was not found", "to build on this machine, add --here")
        return

    options = batch.make_build_options(site)
    trial = _try_request(options)
    outage = _find_outage(site, options, trial)
    if outage:
        yield outage
    elif not trial.ok:
        fix = "correct the profile's slurm section; `sinfo` lists the partitions"
        yield fault("Slurm would reject the request", trial.text, fix)
        return

    # sbatch accepts a request with these problems, and the job then waits for ever or dies without a log.
    partitions = options.get("partition") or "".join(re.findall(r"in partition (\S+)", trial.text))
    problems = [
        *_check_time_limit(options, partitions),
        *_check_node_cpus(site, partitions),
        *_check_log_folders(options),
    ]
    yield from problems
    if not problems:
        yield ok("the request would be accepted")


def _try_request(options: dict[str, str]) -> CommandResult:
    """Ask Slurm whether it would take the request, and ask again without --requeue if that is refused."""
    trial = scheduler.try_request(batch.format_sbatch_arguments(options))
    if trial.ok:
        return trial
    fewer_options = batch.drop_refused_requeue(options, trial.text)
    if fewer_options == options:
        return trial
    return scheduler.try_request(batch.format_sbatch_arguments(fewer_options))


def _find_outage(site: Site, options: Mapping[str, str], trial: CommandResult) -> Finding | None:
    """Return a warning if the job would have to wait for nodes that are drained or down.

    A trial request cannot tell nodes that are out of service from nodes that do not exist, although sbatch can.
    """
    if "not available" not in trial.text:
        return None
    in_service, out_of_service = scheduler.count_nodes(options.get("partition", ""))
    if out_of_service and in_service < site.nodes:
        summary = f"the job will wait, because {out_of_service} node(s) are drained or down"
        return Finding("", WARNING, summary, trial.text.strip())
    return None


def _check_time_limit(options: Mapping[str, str], partitions: str) -> Iterator[Finding]:
    """Yield a fault if slurm.time exceeds the limit of every partition, unless a QOS is set."""
    requested = batch.parse_time_limit(options.get("time", ""))
    limits = scheduler.query_time_limits(partitions)
    longest = max(limits, key=lambda partition: batch.parse_time_limit(limits[partition]) or math.inf, default="")
    allowed = batch.parse_time_limit(limits.get(longest, ""))
    # A QOS may lift the limit.
    if requested and allowed and requested > allowed and "qos" not in options:
        evidence = f"slurm.time is {format_duration(requested)}; partition {longest} allows {format_duration(allowed)}"
        fix = f"--set slurm.time={limits[longest]}; the job requeues itself when time runs out"
        yield fault("the job would never start", evidence, fix)


def _check_node_cpus(site: Site, partitions: str) -> Iterator[Finding]:
    """Yield a fault if no node of the partitions has this node's CPU architecture."""
    cpus = scheduler.query_architectures(partitions)
    if cpus and site.cpu not in cpus:
        evidence = f"this node is {site.cpu}; the nodes of {partitions} are {' and '.join(sorted(cpus))}"
        fix = "install hpctorch on a node with that CPU and a network, and run `hpctorch build` there"
        yield fault("the job could not run the programs that this node installs", evidence, fix)


def _check_log_folders(options: Mapping[str, str]) -> Iterator[Finding]:
    """Yield a fault if the folder of slurm.output or of slurm.error does not exist."""
    for key in ("output", "error"):
        if key not in options:
            continue
        folder = Path(options.get("chdir", ""), options[key]).parent
        if "%" not in str(folder) and not folder.is_dir():
            yield fault(f"the job could not open slurm.{key}", f"there is no folder {folder}", f"mkdir -p '{folder}'")
