"""Freezing a request into a Slurm job, and following that job."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import replace

from hpctorch.diagnose import logs
from hpctorch.host import files, own_python, slurm
from hpctorch.host.checkout import text_of
from hpctorch.host.lock import Owner
from hpctorch.plan import batch
from hpctorch.steps.contained import Contained
from hpctorch.steps.context import Build
from hpctorch.steps.run import FAILED, QUEUED, RUNNING, SUCCEEDED, Display, Progress, Run
from hpctorch.text import last_lines

POLL_SECONDS = 0.3
LONGEST_SQUEUE_PAUSE = 20


def own_start(build_arguments: Sequence[str]) -> list[str]:
    """Script lines that start this hpctorch again."""
    return batch.pinned_body(own_python.command("hpctorch"), build_arguments)


def submit(build: Build | Contained, owner: Owner) -> str:
    run, profile = build.run, build.request.profile
    named = {"HOME", "MODULESHOME", *profile.variables(without=("setup", "paths.tmp"))}
    frozen = {name: os.environ[name] for name in named if name in os.environ and not name.startswith("SLURM_")}
    request = replace(build.request, update=False, frozen=frozen, prepared=True)
    request.write(run.frozen)
    options = batch.options(build.site, run.slurm_log)
    files.write_text(run.script, batch.script(options, own_start(["--job", str(run.frozen)])), files.PRIVATE)
    files.write_text(run.slurm_log, "", files.PRIVATE)  # Slurm appends, and would create it for all to read
    run.outcome.status, run.outcome.progress = QUEUED, None
    run.save()
    run.job = job = slurm.submit(run.script, batch.arguments(options), profile.cwd)
    build.workspace.lock.hand_over(replace(owner, job=job, is_batch=True))
    return job


def follow(run: Run, job: str, display: Display, seen: int) -> None:
    """Relay the job's notes until it has a result. Slurm's own word is not enough: it calls some failures a success."""
    pause, next_query = 1.0, 0.0
    state = slurm.JobState("PENDING")
    while True:
        is_over = state.is_over  # before reading, so that a last-moment result is seen
        run.read()
        outcome = run.outcome
        for note in outcome.notes[seen:]:
            display.say(note)
        seen = len(outcome.notes)
        if outcome.status in (SUCCEEDED, FAILED):
            return
        if is_over:
            break
        if time.monotonic() >= next_query:
            state = slurm.state(job)
            pause = min(pause * 1.2, LONGEST_SQUEUE_PAUSE)
            next_query = time.monotonic() + pause
        is_waiting = state.name == "PENDING" and outcome.status != RUNNING
        waiting = Progress(f"job {job} is waiting" + (f" ({state.reason})" if state.reason else ""))
        display.show(waiting if is_waiting else outcome.progress)
        time.sleep(POLL_SECONDS)
    ending = "ended" if state.name == slurm.FORGOTTEN else f"ended as {state.name}"
    step = f" during {outcome.progress.step}" if outcome.progress else ""
    tail = last_lines(text_of(run.slurm_log), 5)
    known = logs.known_cause(tail)
    outcome.status, outcome.exit_code = FAILED, 1
    outcome.message = "\n".join(
        filter(
            None, [f"job {job} {ending}{step}; the same command resumes", str(known or tail), f"log: {run.log.path}"]
        )
    )
