"""Freezing a request into a Slurm job, and following that job."""

import os
import time
from dataclasses import replace

from hpctorch.diagnose import logs
from hpctorch.jobs.queueing import queue
from hpctorch.jobs.runner import Runner
from hpctorch.slurm import batch, client
from hpctorch.system import files
from hpctorch.text import last_lines
from hpctorch.workspace.lock import Owner
from hpctorch.workspace.request import Request
from hpctorch.workspace.runs import FAILED, QUEUED, RUNNING, SUCCEEDED, Display, Progress, RunRecord

POLL_SECONDS = 0.3
LONGEST_SQUEUE_PAUSE = 20
READ_ONLY = (
    "The job wrote nothing. If it was not cancelled, the compute nodes probably cannot write to the workspace.\n"
    "To compile elsewhere and install from the login node, add: --set paths.scratch=DIR"
)


def will_submit(request: Request, *, here: bool) -> bool:
    return "slurm" in request.profile.tree and not here and not client.JobEnvironment().id


def submit(runner: Runner, run: RunRecord, owner: Owner) -> str:
    profile = runner.request.profile
    named = {"HOME", "MODULESHOME", *profile.variables(without=("setup", "paths.tmp"))}
    frozen = {name: os.environ[name] for name in named if name in os.environ and not name.startswith("SLURM_")}
    request = replace(runner.request, update=False, frozen=frozen, prepared=True)
    files.write_record(run.frozen, request, files.PRIVATE)  # a source's URL may hold a token
    files.write_text(run.slurm_log, "", files.PRIVATE)  # Slurm appends, and would create it for all to read
    run.outcome.status, run.outcome.progress = QUEUED, None
    run.save()
    return queue(runner.workspace, run, owner, batch.options(runner.site, run.slurm_log), profile.cwd)


def follow(run: RunRecord, job: str, display: Display, seen: int) -> None:
    """Relay the job's notes until it has a result. Slurm's own word is not enough: it calls some failures a success."""
    pause, next_query = 1.0, 0.0
    state = client.JobState("PENDING")
    while True:
        is_over = state.is_over  # before reading, so that a last-moment result is seen
        run.read()
        outcome = run.outcome
        for note in outcome.notes[seen:]:
            display.say(note)
        seen = len(outcome.notes)
        if outcome.status in (SUCCEEDED, FAILED):
            return
        if run.job not in ("", job):  # it has submitted itself again
            job, state = run.job, client.JobState("PENDING")
        elif is_over:
            break
        if time.monotonic() >= next_query:
            state = client.state(job)
            pause = min(pause * 1.2, LONGEST_SQUEUE_PAUSE)
            next_query = time.monotonic() + pause
        is_waiting = state.name == "PENDING" and outcome.status != RUNNING
        waiting = Progress(f"job {job} is waiting" + (f" ({state.reason})" if state.reason else ""))
        display.show(waiting if is_waiting else outcome.progress)
        time.sleep(POLL_SECONDS)
    ending = "ended" if state.name == client.FORGOTTEN else f"ended as {state.name}"
    step = f" during {outcome.progress.step}" if outcome.progress else ""
    tail = last_lines(files.text_of(run.slurm_log), 5)
    lines = [f"job {job} {ending}{step}; run the same command again to resume", str(logs.known_cause(tail) or tail)]
    if outcome.status == QUEUED and state.name in ("FAILED", client.FORGOTTEN) and not tail:
        lines.append(READ_ONLY)
    outcome.status, outcome.exit_code = FAILED, 1
    outcome.message = "\n".join([*filter(None, lines), f"log: {run.log.path}"])
