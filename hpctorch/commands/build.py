"""`hpctorch build`: here, as a submitted job, or by attaching to the job that is already at it."""

import os
from dataclasses import replace
from pathlib import Path

from hpctorch.errors import BuildError, HpctorchError, UsageError, reported
from hpctorch.jobs import submit
from hpctorch.jobs.local import LocalRunner
from hpctorch.jobs.loop import ON_LOGIN_NODE
from hpctorch.jobs.runner import holding, runner_for, succeed
from hpctorch.publish.access import Audience
from hpctorch.publish.audience import check_audience_access
from hpctorch.slurm import client
from hpctorch.system import files
from hpctorch.workspace import from_manifest, standing
from hpctorch.workspace.lock import Owner
from hpctorch.workspace.request import Request
from hpctorch.workspace.runs import FAILED, SUCCEEDED, Display, Outcome, RunRecord
from hpctorch.workspace.state import Workspace


class StoppedFollowing(KeyboardInterrupt):
    """Ctrl-C, with the job running on. The argument is its id."""


def build(request: Request, display: Display, *, here: bool = False, detach: bool = False) -> str:
    """Returns what to tell the user. Any failure, the job's included, is raised."""
    if request.profile.has_scratch and not request.copy_of:
        return _through_scratch(request, display, here=here, detach=detach)
    submits = submit.will_submit(request, here=here)
    if request.keep_current and request.profile.site(os.environ).has_mutable_build:
        raise UsageError(
            "--keep-current does not go with conda.in_place or torch.editable, which change a build in use"
        )
    needs_job = submits and request.until not in ON_LOGIN_NODE
    if detach and not needs_job:
        raise UsageError("--detach needs a job to leave running, and this build would not submit one")
    request.profile.require_inputs(for_slurm=submits)
    if needs_job and not client.is_installed():
        raise BuildError("the profile asks for Slurm, but sbatch was not found; to build on this machine, add --here")

    job = client.JobEnvironment()
    workspace = Workspace(request.profile.site(os.environ, strict=("paths",)).paths.workspace)
    run = RunRecord(workspace.layout, f"job-{job.id}" if job.is_batch else "", display)
    owner, holder = Owner(run.name, request.identity, job.id, job.is_batch), workspace.lock.holder()
    if holder and holder.run != run.name:
        if not (needs_job and holder.is_batch and holder.request == owner.request) or request.update:
            raise workspace.lock.busy(holder)
        display.say(f"{holder} is already building this")
        message = _await(RunRecord(workspace.layout, holder.run), holder.job, display, detach=detach, seen=0)
        if detach:
            return message
        display.say(message.partition("\n")[0])  # and carry on, as a source folder may have been edited since

    runner = runner_for(request, submits=submits)
    if message := runner.nothing_to_do():
        return message
    if job.is_batch and not job.is_restarted:
        run.outcome = Outcome()  # Slurm's ids come round again
    with holding(runner.workspace, run, owner):
        result = runner.run(run, [])
        if not result.needs_job:
            return succeed(runner.workspace, run, result)
        seen, submitted = len(run.outcome.notes), submit.submit(runner, run, owner)
    display.say(f"submitted job {submitted}")
    return _await(run, submitted, display, detach=detach, seen=seen)


def _through_scratch(request: Request, display: Display, *, here: bool, detach: bool) -> str:
    """Two builds: a job's in paths.scratch, and from its wheels the login node's in the workspace."""
    profile = request.profile
    profile.require_inputs(for_slurm=False)
    site = profile.site(os.environ, strict=("paths",))
    paths = site.paths
    if not client.JobEnvironment().id:  # what would stop the second build must not wait for the compile
        if site.publish:
            check_audience_access(LocalRunner(request, submits=False).for_reading().build, Audience.named(site.publish))
        Workspace(paths.workspace).create()
    message = build(
        replace(request, profile=profile.in_scratch(), keep_current=False), display, here=here, detach=detach
    )
    scratch = Workspace(Path(paths.scratch))
    if request.until != "verify" or scratch.lock.holder() or client.JobEnvironment().id:
        return f"{message}\nafterwards, to install it into {paths.workspace}, run on a login node: {request.command}"
    folder = scratch.layout.builds / scratch.current
    if site.publish and scratch.manifest(scratch.current).awaits_gpu:
        raise BuildError(standing.why_not_published(folder))
    display.say(f"installing {folder} into {paths.workspace}")
    same_as = replace(from_manifest.pinned(scratch.manifest(scratch.current)), compilers={})
    copy = replace(request, profile=from_manifest.copy_of(profile, folder), same_as=same_as, copy_of=str(folder))
    return build(replace(copy, update=False), display, here=True)


def run_job(frozen: Path, display: Display) -> str:
    """The inside of a job that `build` submitted."""
    if not frozen.exists():
        raise BuildError(f"{frozen} is missing: can this node see the workspace?")
    request = files.read_record(frozen, Request)
    run = RunRecord(Workspace(request.profile.site(request.caller).paths.workspace).layout, frozen.parent.name, display)
    _, separator, cluster = run.job.partition(";")  # its number may still be that of the job before this one
    owner = Owner(run.name, request.identity, client.JobEnvironment().id + separator + cluster, is_batch=True)
    try:
        runner = runner_for(request, submits=False)
    except HpctorchError as error:
        run.end(FAILED, f"on {owner.host}: {error}", error.exit_code)
        raise
    with holding(runner.workspace, run, owner):
        return succeed(runner.workspace, run, runner.run(run, []))


def _await(run: RunRecord, job: str, display: Display, *, detach: bool, seen: int) -> str:
    if detach:
        return f"job {job} is building; see `hpctorch status` and `hpctorch logs`"
    try:
        submit.follow(run, job, display, seen)
    except KeyboardInterrupt:
        raise StoppedFollowing(run.job or job) from None
    if run.outcome.status != SUCCEEDED:
        raise reported(run.outcome.message, run.outcome.exit_code)
    return run.outcome.message
