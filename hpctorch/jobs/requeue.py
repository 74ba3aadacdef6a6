"""Near its time limit, a job asks to be run again."""

from __future__ import annotations

import os
import signal
from types import FrameType

from hpctorch.errors import BuildError
from hpctorch.jobs.queueing import queue_job
from hpctorch.scripts.job.slurm import make_successor_options
from hpctorch.slurm import batch, client
from hpctorch.system import files
from hpctorch.workspace.lock import Owner
from hpctorch.workspace.runs import REQUEUED, RUNNING, RunRecord
from hpctorch.workspace.state import Workspace

MAX_REQUEUES = 10


class Requeuer:
    """Requeues the job when SIGUSR1 warns of its time limit. Creating a Requeuer installs the signal handler.

    A job that is not requeued works on, because it may yet finish, and nothing is lost if it does not.
    """

    def __init__(self, workspace: Workspace, run: RunRecord, owner: Owner) -> None:
        self.workspace = workspace
        self.run = run
        self.owner = owner
        self.job = client.JobEnvironment().id
        self.finished_at_start = self._list_finished_steps()
        signal.signal(signal.SIGUSR1, self._on_warning)

    def _on_warning(self, number: int, frame: FrameType | None) -> None:
        """Requeue the job, if it has made progress and has requeues left."""
        run = self.run
        outcome = run.outcome
        files_left = self._count_files_left()
        if not self._has_made_progress(files_left):
            run.say("the job is near its time limit and has made no progress, so it is not requeued; raise slurm.time")
            return
        if outcome.requeues >= MAX_REQUEUES:
            run.say(f"the job has used all of its {MAX_REQUEUES} requeues; if it times out, run the same command again")
            return

        outcome.requeues += 1
        outcome.files_left = files_left
        outcome.status = REQUEUED
        run.say(f"the job is near its time limit: requeueing ({outcome.requeues} of at most {MAX_REQUEUES})")
        try:
            self._requeue()
        except (BuildError, OSError) as refusal:
            outcome.status = RUNNING
            run.say(f"Slurm refused ({refusal}); if the job times out, run the same command again")

    def _list_finished_steps(self) -> set[tuple[str, float]]:
        """Return the name and the finishing time of every finished step but `check`."""
        steps = self.workspace.state.steps
        return {(name, step.finished) for name, step in steps.items() if name != "check"}

    def _count_files_left(self) -> int | None:
        """Return how many files Ninja has left, or None if no count can be compared with the previous job's."""
        progress = self.run.outcome.progress
        # The prefill's files are counted apart from Ninja's, so the two remainders cannot be compared.
        if not progress or not progress.done or self.run.has_compiled:
            return None
        return progress.total - progress.done

    def _has_made_progress(self, files_left: int | None) -> bool:
        """Tell whether this job has compiled files or finished a step that the previous job had not."""
        if self.run.has_compiled:
            return True
        # Ninja repeats a few rules on every run, so only a shorter remainder counts.
        previously_left = self.run.outcome.files_left
        if files_left is not None and (previously_left is None or files_left < previously_left):
            return True
        return bool(self._list_finished_steps() - self.finished_at_start)

    def _requeue(self) -> None:
        """Ask Slurm to requeue the job. If Slurm will not, submit a new job to continue, and stop this job."""
        answer = client.requeue(self.job)
        if answer.ok:
            return
        # There are no options here if the user submitted the job.
        options = batch.parse_script_options(files.read_text_or_empty(self.run.script))
        if not options or "no-requeue" in options:
            raise BuildError(answer.text.strip())
        successor = queue_job(
            self.workspace, self.run, self.owner, make_successor_options(options, self.job), os.getcwd()
        )
        self.run.say(f"Slurm did not requeue the job, so job {successor} was submitted to continue")
        raise KeyboardInterrupt  # stop as Slurm's signal would have stopped a requeued job
