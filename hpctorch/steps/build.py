"""`hpctorch build`: here, as a submitted job, or by attaching to the job that is already at it."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from pathlib import Path

from hpctorch.diagnose import logs
from hpctorch.diagnose.finding import FAULT, Finding, faults
from hpctorch.errors import BuildError, Diagnosed, HpctorchError, UsageError
from hpctorch.host import slurm
from hpctorch.host.lock import Owner
from hpctorch.plan import batch
from hpctorch.plan.build import fingerprint
from hpctorch.steps import loop, submit
from hpctorch.steps.context import Build, Request
from hpctorch.steps.requeue import Requeuer
from hpctorch.steps.run import FAILED, INTERRUPTED, REQUEUED, RUNNING, SUCCEEDED, Display, Outcome, Run
from hpctorch.steps.workspace import Workspace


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

    job = os.environ["SLURM_JOB_ID"] if slurm.in_allocation(os.environ) else ""
    is_batch = bool(job and os.environ.get("HPCTORCH_BATCH"))
    workspace = Workspace(request.profile.site(os.environ, strict=("paths",)).paths.workspace)
    run = Run(workspace.layout, f"job-{job}" if is_batch else "", display)
    owner = Owner(run.name, _identity(request), job, is_batch)
    holder = workspace.lock.holder()
    if holder and holder.run != run.name:
        if not (needs_job and holder.is_batch and holder.request == owner.request):
            raise workspace.lock.busy(holder)
        display.say(f"{holder} is already building this")
        return _await(Run(workspace.layout, holder.run), holder.job, display, detach=detach, seen=0)

    context = _enter(request, submits=submits)
    context.run = run
    early = [step for step in loop.steps_of(context) if step.downloads]
    if (
        workspace.current
        and not any(step.is_needed() for step in early)
        and loop.finished_build(context) == workspace.current
    ):
        return _nothing_to_do(context)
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
        job = os.environ["SLURM_JOB_ID"] if slurm.in_allocation(os.environ) else ""
        with _holding(context, Owner(context.run.name, job=job)):
            _succeed(context, _work(context))
    except BuildError as error:
        if not faults(findings):
            summary, _, detail = str(error).partition("\n")
            findings.append(Finding("preparation", FAULT, summary, detail))
    return findings


def _enter(request: Request, *, submits: bool) -> Build:
    try:
        return Build(request, submits=submits)
    except BuildError as error:
        if known := logs.known_cause(str(error)):
            raise Diagnosed(f"{error}\n{known.summary}\nfix: {known.fix}") from None
        raise


def run_job(frozen: Path, display: Display) -> str:
    """The inside of a job that `build` submitted."""
    request = submit.thaw(frozen)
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
    return fingerprint({key: value for key, value in request.profile.tree.items() if key != "slurm"}, request.until)


@contextlib.contextmanager
def _holding(context: Build, owner: Owner) -> Iterator[None]:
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
            Requeuer(context, os.environ["SLURM_JOB_ID"])
            run.say(
                f"job {owner.job} {'resumes' if os.environ.get('SLURM_RESTART_COUNT') else 'starts'} on {owner.host}"
            )
        with context.temporary_folder():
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
        workspace.lock.release()
        with contextlib.suppress(OSError):  # the disk may be full
            run.end(FAILED, str(error), getattr(error, "exit_code", 1))
        raise


def _work(context: Build) -> str:
    """Run this host's steps. Returns the result, or nothing if the rest is for a job."""
    workspace, request = context.workspace, context.request
    steps = loop.steps_of(context)
    loop.run_steps(context, [step for step in steps if step.downloads])
    if finished := loop.finished_build(context):
        if finished == workspace.current:
            return _nothing_to_do(context)
        workspace.make_current(finished)
        return f"build {finished} was verified earlier and is current again\n{_how_to_use(context)}"

    loop.run_steps(context, [step for step in steps if step.stage == "check"])
    rest = [step for step in steps if step.stage not in loop.ON_LOGIN_NODE]
    if context.submits and (needed := [step.name for step in rest if step.is_needed()]):
        versions = " and ".join(f"{package.name} {package.version}" for package in context.plan.packages.values())
        asked = " ".join(batch.arguments(context.site.slurm or {}))
        context.run.say(f"{versions}; the job will: {', '.join(needed)}\nrequesting: {asked or 'the defaults'}")
        return ""
    loop.run_steps(context, rest)
    if request.until != "verify":
        return f"done up to {request.until}"
    if request.prepared not in ("", context.plan.id):
        workspace.aliases[request.prepared] = context.plan.id
        workspace.save()
    return f"build {context.plan.id} is verified and current\n{_how_to_use(context)}"


def _succeed(context: Build, message: str) -> str:
    # In this order, so that whoever sees the result finds the workspace free.
    context.workspace.lock.release()
    context.run.end(SUCCEEDED, message, 0)
    return message


def _nothing_to_do(context: Build) -> str:
    return f"nothing to do: build {context.workspace.current} is up to date\n{_how_to_use(context)}"


def _how_to_use(context: Build) -> str:
    return f"use it with: . {context.layout.current}/activate.sh"


def _await(run: Run, job: str, display: Display, *, detach: bool, seen: int) -> str:
    if detach:
        return f"job {job} is building; see `hpctorch status` and `hpctorch logs`"
    try:
        submit.follow(run, job, display, seen)
    except KeyboardInterrupt:
        raise StoppedFollowing(job) from None
    if run.outcome.status != SUCCEEDED:
        raise (UsageError if run.outcome.exit_code == UsageError.exit_code else BuildError)(run.outcome.message)
    return run.outcome.message
