"""Near its time limit, a job asks to be run again."""

from __future__ import annotations

import os
import signal
from types import FrameType

from hpctorch.errors import BuildError
from hpctorch.jobs.queueing import queue
from hpctorch.slurm import batch, client
from hpctorch.system import files
from hpctorch.workspace.lock import Owner
from hpctorch.workspace.runs import REQUEUED, RUNNING, RunRecord
from hpctorch.workspace.state import Workspace

MAX_REQUEUES = 10


class Requeuer:
    """When it does not requeue, the job works on: it may yet finish, and nothing is lost if it does not."""

    def __init__(self, workspace: Workspace, run: RunRecord, owner: Owner) -> None:
        self.workspace, self.run, self.owner, self.job = workspace, run, owner, client.JobEnvironment().id
        self.finished_before = self._finished()
        signal.signal(signal.SIGUSR1, self._on_warning)

    def _finished(self) -> dict[str, float]:
        return {name: step.finished for name, step in self.workspace.state.steps.items() if name != "check"}

    def _on_warning(self, number: int, frame: FrameType | None) -> None:
        run, outcome = self.run, self.run.outcome
        progress = outcome.progress
        # The prefill's files are counted apart from Ninja's, so the two remainders cannot be compared.
        files_left = progress.total - progress.done if progress and progress.done and not run.has_compiled else None
        # Ninja repeats a few rules on every run, so only a shorter remainder counts.
        is_closer = files_left is not None and (outcome.files_left is None or files_left < outcome.files_left)
        if not (is_closer or run.has_compiled) and self._finished().items() <= self.finished_before.items():
            run.say("the job is near its time limit and has made no progress, so it is not requeued; raise slurm.time")
        elif outcome.requeues >= MAX_REQUEUES:
            run.say(f"the job has used all of its {MAX_REQUEUES} requeues; if it times out, run the same command again")
        else:
            outcome.requeues, outcome.files_left, outcome.status = outcome.requeues + 1, files_left, REQUEUED
            run.say(f"the job is near its time limit: requeueing ({outcome.requeues} of at most {MAX_REQUEUES})")
            try:
                self._requeue()
            except (BuildError, OSError) as refusal:
                outcome.status = RUNNING
                run.say(f"Slurm refused ({refusal}); if the job times out, run the same command again")

    def _requeue(self) -> None:
        if (answer := client.requeue(self.job)).ok:
            return
        options = batch.options_in(files.text_of(self.run.script))  # empty if the user has submitted the job
        if not options or "no-requeue" in options:
            raise BuildError(answer.text.strip())
        successor = queue(self.workspace, self.run, self.owner, batch.continuing(options, self.job), os.getcwd())
        self.run.say(f"Slurm did not requeue the job, so job {successor} was submitted to continue")
        raise KeyboardInterrupt  # as Slurm's own signal would
