"""The record of one attempt at a build. It is how a job reports, since Slurm soon forgets it."""

from __future__ import annotations

import os
import time
import uuid
from dataclasses import dataclass, field
from typing import Protocol

from hpctorch.finding import Finding
from hpctorch.plan.layout import Layout
from hpctorch.secrets import redact
from hpctorch.system import files
from hpctorch.system.executor import Log
from hpctorch.workspace.pace import Pace

QUEUED = "queued"
RUNNING = "running"
REQUEUED = "requeued"
SUCCEEDED = "succeeded"
FAILED = "failed"
INTERRUPTED = "interrupted"

SAVE_SECONDS = 2


@dataclass(frozen=True)
class Progress:
    step: str
    done: int = 0
    total: int = 0
    seconds_left: float | None = None


class Display(Protocol):
    def say(self, text: str) -> None: ...

    def show(self, progress: Progress | None) -> None: ...


@dataclass(frozen=True)
class Result:
    """The result of the steps on one host."""

    message: str = ""
    needs_job: bool = False  # the login node has done its part
    findings: list[Finding] = field(default_factory=list)  # of a run that ends with the check


@dataclass
class Outcome:
    """The stored state of a run, which other commands read while it goes on and afterwards."""

    status: str = RUNNING
    message: str = ""
    exit_code: int = 0
    notes: list[str] = field(default_factory=list)
    progress: Progress | None = None
    requeues: int = 0
    files_left: int | None = None  # at the last requeue


class RunRecord:
    """The files of one run, and the way by which its steps report to the user."""

    def __init__(self, layout: Layout, name: str = "", display: Display | None = None) -> None:
        """Open the named run and read its outcome, or choose a name for a new run. Nothing is written yet."""
        self.name = name or f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
        self.display = display
        self.folder = layout.runs / self.name
        self.record = self.folder / "outcome.json"
        self.frozen = self.folder / "request.json"
        self.script = self.folder / "job.sbatch"
        # The job's id has a separate file, as the job may write its outcome before sbatch returns.
        self._job_file = self.folder / "job"
        self.log = Log(layout.logs / f"{self.name}.log")
        self.slurm_log = layout.logs / f"{self.name}.slurm.out"
        self._saved_at = 0.0
        self._pace = Pace()
        self.has_compiled = False  # the prefill has compiled a file that ccache lacked
        self.read()

    @classmethod
    def find_latest(cls, layout: Layout) -> RunRecord | None:
        """Return the workspace's latest run. Return None if there is none, or if it is another user's."""
        records = sorted(layout.runs.glob("*/outcome.json"), key=os.path.getmtime)
        if not records or not os.access(records[-1], os.R_OK):
            return None
        return cls(layout, records[-1].parent.name)

    def read(self) -> None:
        self.outcome = files.read_record(self.record, Outcome)

    def save(self) -> None:
        self._saved_at = time.monotonic()
        files.write_record(self.record, self.outcome, files.PRIVATE)

    @property
    def job(self) -> str:
        """Return the id of the run's Slurm job, or an empty string if it has none."""
        return files.read_text_or_empty(self._job_file)

    def record_job(self, job: str) -> None:
        files.write_text(self._job_file, job)

    def say(self, text: str) -> None:
        """Send a line, without its secrets, to the display, the log and the stored outcome."""
        text = redact(text)
        if self.display:
            self.display.say(text)
        self.log.write(f"{text}\n")
        self.outcome.notes.append(text)
        self.save()

    def show(self, step: str, done: int = 0, total: int = 0, share: float = 0) -> None:
        """Report a step's progress. `share` is the part of the work that is done, for files that differ much."""
        now = time.monotonic()
        if not share and total:
            share = done / total
        seconds_left = self._pace.seconds_left(now, done, share)
        self.outcome.progress = Progress(step, done, total, seconds_left)
        if self.display:
            self.display.show(self.outcome.progress)
        if not total or now - self._saved_at > SAVE_SECONDS:
            self.save()

    def end(self, status: str, message: str, exit_code: int) -> None:
        """Record how the run has ended."""
        self.outcome.status = status
        self.outcome.message = redact(message)
        self.outcome.exit_code = exit_code
        self.outcome.progress = None
        self.save()
        self.log.write(f"{message}\n")
