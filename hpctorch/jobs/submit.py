"""Submit a request as a Slurm job, and follow that job."""

import os
import time
from dataclasses import replace

from hpctorch.diagnose import logs
from hpctorch.jobs.queueing import queue_job
from hpctorch.jobs.runner import Runner
from hpctorch.site.profile import Profile
from hpctorch.slurm import batch, client
from hpctorch.system import files
from hpctorch.text import indent_last_lines
from hpctorch.workspace.lock import Owner
from hpctorch.workspace.request import Request
from hpctorch.workspace.runs import FAILED, QUEUED, RUNNING, SUCCEEDED, Display, Progress, RunRecord

POLL_SECONDS = 0.3
MAX_SQUEUE_PAUSE_SECONDS = 20
READ_ONLY_HINT = (
    "The job wrote nothing. If it was not cancelled, the compute nodes probably cannot write to the workspace.\n"
    "To compile elsewhere and install from the login node, add: --set paths.scratch=DIR"
)


def will_submit(request: Request, *, here: bool) -> bool:
    """Tell whether the build goes to Slurm. With --here, or inside a job, it does not."""
    return "slurm" in request.profile.tree and not here and not client.JobEnvironment().id


def submit_job(runner: Runner, run: RunRecord, owner: Owner) -> str:
    """Store the request where the job will read it, submit the job, and return the job's id."""
    profile = runner.request.profile
    request = replace(runner.request, update=False, frozen=_capture_variables(profile), prepared=True)
    files.write_record(run.frozen, request, files.PRIVATE)  # a source's URL may hold a token
    files.write_text(run.slurm_log, "", files.PRIVATE)  # Slurm appends, and would create the file for all to read
    run.outcome.status = QUEUED
    run.outcome.progress = None
    run.save()
    options = batch.make_build_options(runner.site, run.slurm_log)
    return queue_job(runner.workspace, run, owner, options, profile.cwd)


def _capture_variables(profile: Profile) -> dict[str, str]:
    """Return the submitter's values of the variables that the profile uses, so that the job sees the same values."""
    names = {"HOME", "MODULESHOME", *profile.variables(without=("setup", "paths.tmp", "paths.local"))}
    return {name: os.environ[name] for name in names if name in os.environ and not name.startswith("SLURM_")}


def follow_job(run: RunRecord, job: str, display: Display, notes_shown: int) -> None:
    """Show the job's notes and progress until `run.outcome` holds a result.

    The result comes from the run's record, because Slurm calls some failures a success.
    """
    squeue_pause = 1.0
    next_query_time = 0.0
    state = client.JobState("PENDING")
    while True:
        # The state is older than the record, so a result that is written at the last moment is seen.
        run.read()
        outcome = run.outcome
        for note in outcome.notes[notes_shown:]:
            display.say(note)
        notes_shown = len(outcome.notes)
        if outcome.status in (SUCCEEDED, FAILED):
            return
        if run.job not in ("", job):
            # The job has submitted a successor.
            job = run.job
            state = client.JobState("PENDING")
        elif state.is_over:
            _mark_as_failed(run, job, state)
            return

        if time.monotonic() >= next_query_time:
            state = client.query_job_state(job)
            squeue_pause = min(squeue_pause * 1.2, MAX_SQUEUE_PAUSE_SECONDS)
            next_query_time = time.monotonic() + squeue_pause
        if state.name == "PENDING" and outcome.status != RUNNING:
            reason = f" ({state.reason})" if state.reason else ""
            display.show(Progress(f"job {job} is waiting{reason}"))
        else:
            display.show(outcome.progress)
        time.sleep(POLL_SECONDS)


def _mark_as_failed(run: RunRecord, job: str, state: client.JobState) -> None:
    """Set the outcome, in memory only, of a job that ended without a result. Take the cause from Slurm's log."""
    outcome = run.outcome
    headline = f"job {job} ended"
    if state.name != client.FORGOTTEN:
        headline += f" as {state.name}"
    if outcome.progress:
        headline += f" during {outcome.progress.step}"
    lines = [f"{headline}; run the same command again to resume"]

    log_tail = indent_last_lines(files.read_text_or_empty(run.slurm_log), 5)
    cause = str(logs.find_known_cause(log_tail) or log_tail)
    if cause:
        lines.append(cause)
    if outcome.status == QUEUED and state.name in ("FAILED", client.FORGOTTEN) and not log_tail:
        lines.append(READ_ONLY_HINT)
    lines.append(f"log: {run.log.path}")

    outcome.status = FAILED
    outcome.exit_code = 1
    outcome.message = "\n".join(lines)
