"""`hpctorch build`: here, as a submitted job, or by attaching to the job that is already at it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from hpctorch.diagnose.finding import FAULT, Finding, faults
from hpctorch.errors import BuildError, HpctorchError, UsageError, reported
from hpctorch.host import slurm
from hpctorch.host.lock import Owner
from hpctorch.plan.identity import fingerprint
from hpctorch.steps import loop, submit, work
from hpctorch.steps.contained import Contained
from hpctorch.steps.context import Build, Request
from hpctorch.steps.requeue import Requeuer
from hpctorch.steps.run import FAILED, INTERRUPTED, REQUEUED, RUNNING, SUCCEEDED, Display, Outcome, Run
from hpctorch.workspace.state import Workspace


class StoppedFollowing(KeyboardInterrupt):
    """Ctrl-C, with the job running on. The argument is its id."""


def will_submit(request: Request, *, here: bool) -> bool:
    return "slurm" in request.profile.tree and not here and not slurm.in_allocation(os.environ)


def build(request: Request, display: Display, *, here: bool = False, detach: bool = False) -> str:
    """Returns what to tell the user. Any failure, the job's included, is raised."""
    submits = will_submit(request, here=here)
    needs_job = submits and request.until not in loop.ON_LOGIN_NODE
    if detach and not needs_job:
        raise UsageError("--detach needs a job to leave running, and this build would not submit one")
    request.profile.require_inputs(for_slurm=submits)
    if needs_job and not slurm.is_installed():
        raise BuildError("the profile asks for Slurm, but sbatch was not found; to build on this machine, add --here")

    job = slurm.enclosing_job(os.environ)
    is_batch = bool(job and os.environ.get("HPCTORCH_BATCH"))
    workspace = Workspace(request.profile.site(os.environ, strict=("paths",)).paths.workspace)
    run = Run(workspace.layout, f"job-{job}" if is_batch else "", display)
    owner = Owner(run.name, _identity(request), job, is_batch)
    holder = workspace.lock.holder()
    if holder and holder.run != run.name:
        if not (needs_job and holder.is_batch and holder.request == owner.request) or request.update:
            raise workspace.lock.busy(holder)
        display.say(f"{holder} is already building this")
        result = _await(Run(workspace.layout, holder.run), holder.job, display, detach=detach, seen=0)
        if detach:
            return result
        display.say(result.partition("\n")[0])  # and carry on, as a source folder may have been edited since

    context = _enter(request, submits=submits)
    context.run = run
    if isinstance(context, Build) and work.is_up_to_date(context):
        return work.nothing_to_do(context)
    if is_batch and not os.environ.get("SLURM_RESTART_COUNT"):
        run.outcome = Outcome()  # Slurm's ids come round again
    with _holding(context, owner):
        message = _work(context)
        if message:
            return _succeed(context, message)
        seen = len(run.outcome.notes)
        job = submit.submit(context, owner)
    display.say(f"submitted job {job}")
    return _await(run, job, display, detach=detach, seen=seen)


def check(request: Request, display: Display, *, here: bool = False) -> list[Finding]:
    """Everything that was found, and whatever kept the checks from running."""
    submits = will_submit(request, here=here)
    request.profile.require_inputs(for_slurm=submits)
    findings: list[Finding] = []
    try:
        context = _enter(request, submits=submits)
        context.run, findings = Run(context.layout, "", display), context.findings
        job = slurm.enclosing_job(os.environ)
        with _holding(context, Owner(context.run.name, job=job)):
            _succeed(context, _work(context))
    except BuildError as error:
        if not faults(findings):
            summary, _, detail = str(error).partition("\n")
            findings.append(Finding("preparation", FAULT, summary, detail))
    return findings


def _enter(request: Request, *, submits: bool) -> Build | Contained:
    if proxy := request.profile.site({**os.environ, **request.frozen}).proxy:
        # In this process's own environment, since it downloads too.
        os.environ.update(dict.fromkeys(("http_proxy", "https_proxy", "HTTP_PROXY", "HTTPS_PROXY"), proxy))
    if "container" in request.profile.tree:
        return Contained(request, submits=submits)
    return work.enter(request, submits=submits)


def run_job(frozen: Path, display: Display) -> str:
    """The inside of a job that `build` submitted."""
    request = Request.read(frozen)
    workspace = Workspace(request.profile.site({**os.environ, **request.frozen}).paths.workspace)
    run = Run(workspace.layout, frozen.parent.name, display)
    owner = Owner(run.name, _identity(request), run.job or os.environ["SLURM_JOB_ID"], is_batch=True)
    try:
        context = _enter(request, submits=False)
    except HpctorchError as error:
        run.end(FAILED, f"on {owner.host}: {error}", error.exit_code)
        raise
    context.run = run
    with _holding(context, owner):
        return _succeed(context, _work(context))


def _identity(request: Request) -> str:
    """Equal for the same command, whether it is typed again or runs from a wrapper script."""
    return fingerprint(request.profile.tree, request.until)


@contextlib.contextmanager
def _holding(context: Build | Contained, owner: Owner) -> Iterator[None]:
    """Hold the workspace, and record how the run ends."""
    workspace, run = context.workspace, context.run
    workspace.create()
    workspace.lock.acquire(owner)
    try:
        workspace.read()
        workspace.site = context.site.name
        run.outcome.status = RUNNING
        run.save()
        if owner.is_batch:
            run.job = owner.job
            Requeuer(workspace, run, os.environ["SLURM_JOB_ID"])
            run.say(
                f"job {owner.job} {'resumes' if os.environ.get('SLURM_RESTART_COUNT') else 'starts'} on {owner.host}"
            )
        yield
    except KeyboardInterrupt:
        # A job keeps the lock, since Slurm may run it again; the lock lapses when Slurm says that it is over.
        if not owner.is_batch:
            workspace.lock.release()
        if run.outcome.status != REQUEUED:
            run.outcome.status = INTERRUPTED
            run.save()
        raise
    except (HpctorchError, OSError) as error:
        if run.outcome.status == REQUEUED:
            raise  # Slurm's TERM reached a compiler before it reached us
        workspace.lock.release()
        with contextlib.suppress(OSError):  # the disk may be full
            run.end(FAILED, str(error), getattr(error, "exit_code", 1))
        raise


def _work(context: Build | Contained) -> str:
    return context.work() if isinstance(context, Contained) else work.work(context)


def _succeed(context: Build | Contained, message: str) -> str:
    # In this order, so that whoever sees the result finds the workspace free.
    context.workspace.lock.release()
    context.run.end(SUCCEEDED, message, 0)
    return message


def _await(run: Run, job: str, display: Display, *, detach: bool, seen: int) -> str:
    if detach:
        return f"job {job} is building; see `hpctorch status` and `hpctorch logs`"
    try:
        submit.follow(run, job, display, seen)
    except KeyboardInterrupt:
        raise StoppedFollowing(job) from None
    if run.outcome.status != SUCCEEDED:
        raise reported(run.outcome.message, run.outcome.exit_code)
    return run.outcome.message
