"""`hpctorch build`: build on this host, submit a job, or follow the job that is already making this build."""

import os
from dataclasses import replace
from pathlib import Path

from hpctorch.errors import BuildError, HpctorchError, UsageError, rebuild_error
from hpctorch.jobs.local import LocalRunner
from hpctorch.jobs.runner import hold_workspace, make_runner, record_success
from hpctorch.jobs.submit import follow_job, submit_job, will_submit
from hpctorch.plan import stages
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
    """The user pressed Ctrl-C, and the job runs on. The argument is the job's id."""


def build(request: Request, display: Display, *, here: bool = False, detach: bool = False) -> str:
    """Make the requested build, and return the message for the user. Raise on any failure, the job's included."""
    if request.profile.has_scratch and not request.copy_of:
        return _build_through_scratch(request, display, here=here, detach=detach)
    submits = will_submit(request, here=here)
    needs_job = submits and request.until not in stages.ON_LOGIN_NODE
    _validate_request(request, submits=submits, needs_job=needs_job, detach=detach)

    job = client.JobEnvironment()
    workspace = Workspace(request.profile.site(os.environ, strict=("paths",)).paths.workspace)
    run_name = f"job-{job.id}" if job.is_batch else ""
    run = RunRecord(workspace.layout, run_name, display)
    owner = Owner(run.name, request.identity, job.id, job.is_batch)

    holder = workspace.lock.find_holder()
    if holder and holder.run != run.name:
        is_same_build = needs_job and holder.is_batch and holder.request == owner.request
        if not is_same_build or request.update:
            raise workspace.lock.make_busy_error(holder)
        display.say(f"{holder} is already building this")
        holders_run = RunRecord(workspace.layout, holder.run)
        message = _wait_for_job(holders_run, holder.job, display, detach=detach, notes_shown=0)
        if detach:
            return message
        # Carry on afterwards, because a source folder may have been edited since that job started.
        display.say(message.partition("\n")[0])

    runner = make_runner(request, submits=submits)
    up_to_date_message = runner.report_if_up_to_date()
    if up_to_date_message:
        return up_to_date_message
    if job.is_batch and not job.is_restarted:
        run.outcome = Outcome()  # Slurm reuses job ids, so the record may be an earlier job's
    with hold_workspace(runner.workspace, run, owner):
        result = runner.run(run)
        if not result.needs_job:
            return record_success(runner.workspace, run, result)
        notes_shown = len(run.outcome.notes)
        submitted_job = submit_job(runner, run, owner)
    display.say(f"submitted job {submitted_job}")
    return _wait_for_job(run, submitted_job, display, detach=detach, notes_shown=notes_shown)


def build_and_locate(request: Request, display: Display, *, here: bool) -> Path:
    """Make the requested build, and return its folder."""
    workspace = Workspace(request.profile.site(os.environ, strict=("paths",)).paths.workspace)
    earlier = set(workspace.verified())
    display.say(build(request, display, here=here).partition("\n")[0])
    workspace.read()
    made = [build_id for build_id in workspace.verified() if build_id not in earlier]
    if len(made) == 1:
        return workspace.layout.builds / made[0]
    # The build was there before, and was perhaps repaired.
    runner = LocalRunner(replace(request, update=False), submits=will_submit(request, here=here))
    build_id = runner.find_finished_build(runner.make_idle_pipeline())
    if not build_id:
        raise BuildError(f"the build has not arrived in {workspace.layout.root}; run this command on a login node")
    return workspace.layout.builds / build_id


def _validate_request(request: Request, *, submits: bool, needs_job: bool, detach: bool) -> None:
    """Refuse options that do not go together, missing inputs, and a job on a machine without Slurm."""
    if request.keep_current and request.profile.site(os.environ).has_mutable_build:
        raise UsageError(
            "--keep-current does not go with conda.in_place or torch.editable, which change a build in use"
        )
    if detach and not needs_job:
        raise UsageError("--detach needs a job to leave running, and this build would not submit one")
    request.profile.require_inputs(for_slurm=submits)
    if needs_job and not client.is_installed():
        raise BuildError("the profile asks for Slurm, but sbatch was not found; to build on this machine, add --here")


def _build_through_scratch(request: Request, display: Display, *, here: bool, detach: bool) -> str:
    """Make two builds: a job compiles in paths.scratch, and the login node installs its wheels in the workspace."""
    profile = request.profile
    profile.require_inputs(for_slurm=False)
    site = profile.site(os.environ, strict=("paths",))
    paths = site.paths
    is_in_job = bool(client.JobEnvironment().id)
    if not is_in_job:
        # Whatever would stop the second build must show before the long compile.
        if site.publish:
            context = LocalRunner(request, submits=False).make_idle_pipeline().context
            check_audience_access(context.describe_build(context.make_plan()), Audience.named(site.publish))
        Workspace(paths.workspace).create()

    scratch_request = replace(request, profile=profile.make_scratch_profile(), keep_current=False)
    message = build(scratch_request, display, here=here, detach=detach)
    scratch = Workspace(Path(paths.scratch))
    if request.until != stages.LAST or scratch.lock.find_holder() or is_in_job:
        return f"{message}\nafterwards, to install it into {paths.workspace}, run on a login node: {request.command}"

    folder = scratch.layout.builds / scratch.current
    if site.publish and scratch.manifest(scratch.current).awaits_gpu:
        raise BuildError(standing.explain_not_published(folder))
    display.say(f"installing {folder} into {paths.workspace}")
    same_as = replace(from_manifest.collect_pins(scratch.manifest(scratch.current)), compilers={})
    copy_request = replace(
        request,
        profile=from_manifest.pin_profile_to_build(profile, folder),
        same_as=same_as,
        copy_of=str(folder),
        update=False,
    )
    return build(copy_request, display, here=True)


def run_submitted_job(request_file: Path, display: Display) -> str:
    """Make the build inside a job that `build` submitted, from the request that `build` stored."""
    if not request_file.exists():
        raise BuildError(f"{request_file} is missing: can this node see the workspace?")
    request = files.read_record(request_file, Request)
    workspace = Workspace(request.profile.site(request.caller).paths.workspace)
    run = RunRecord(workspace.layout, request_file.parent.name, display)
    # Take only the cluster from the record, whose job number may still be that of the previous job.
    _, separator, cluster = run.job.partition(";")
    job = client.JobEnvironment().id + separator + cluster
    owner = Owner(run.name, request.identity, job, is_batch=True)
    try:
        runner = make_runner(request, submits=False)
    except HpctorchError as error:
        run.end(FAILED, f"on {owner.host}: {error}", error.exit_code)
        raise
    with hold_workspace(runner.workspace, run, owner):
        result = runner.run(run)
        return record_success(runner.workspace, run, result)


def _wait_for_job(run: RunRecord, job: str, display: Display, *, detach: bool, notes_shown: int) -> str:
    """Follow a job to its end, and return its message or raise its error. With `detach`, return at once."""
    if detach:
        return f"job {job} is building; see `hpctorch status` and `hpctorch logs`"
    try:
        follow_job(run, job, display, notes_shown)
    except KeyboardInterrupt:
        raise StoppedFollowing(run.job or job) from None
    if run.outcome.status != SUCCEEDED:
        raise rebuild_error(run.outcome.message, run.outcome.exit_code)
    return run.outcome.message
