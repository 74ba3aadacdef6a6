"""The record of one attempt at a build. It is how a job reports, since Slurm soon forgets it."""

from __future__ import annotations

import os
import time
import uuid
from dataclasses import dataclass, field
from typing import Protocol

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
    """Of the steps on one host."""

    message: str = ""
    needs_job: bool = False  # the login node has done its part


@dataclass
class Outcome:
    status: str = RUNNING
    message: str = ""
    exit_code: int = 0
    notes: list[str] = field(default_factory=list)
    progress: Progress | None = None
    requeues: int = 0
    files_left: int | None = None  # at the last requeue


class RunRecord:
    def __init__(self, layout: Layout, name: str = "", display: Display | None = None) -> None:
        self.name = name or f"{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}"
        self.display = display
        self.folder = layout.runs / self.name
        self.record = self.folder / "outcome.json"
        self.frozen = self.folder / "request.json"
        self.script = self.folder / "job.sbatch"
        self._job = self.folder / "job"  # apart, as the job may write its outcome before sbatch returns
        self.log = Log(layout.logs / f"{self.name}.log")
        self.slurm_log = layout.logs / f"{self.name}.slurm.out"
        self._saved = 0.0
        self._pace = Pace()
        self.has_compiled = False  # the prefill has compiled a file that ccache lacked
        self.read()

    @classmethod
    def latest(cls, layout: Layout) -> RunRecord | None:
        """None also for anyone but its owner."""
        records = sorted(layout.runs.glob("*/outcome.json"), key=os.path.getmtime)
        return cls(layout, records[-1].parent.name) if records and os.access(records[-1], os.R_OK) else None

    def read(self) -> None:
        self.outcome = files.read_record(self.record, Outcome)

    def save(self) -> None:
        self._saved = time.monotonic()
        files.write_record(self.record, self.outcome, files.PRIVATE)

    @property
    def job(self) -> str:
        return files.text_of(self._job)

    def record_job(self, job: str) -> None:
        files.write_text(self._job, job)

    def say(self, text: str) -> None:
        text = redact(text)
        if self.display:
            self.display.say(text)
        self.log.write(f"{text}\n")
        self.outcome.notes.append(text)
        self.save()

    def show(self, step: str, done: int = 0, total: int = 0, share: float = 0) -> None:
        """`share` is that of the work, where files differ much."""
        now = time.monotonic()
        left = self._pace.seconds_left(now, done, share or (done / total if total else 0))
        self.outcome.progress = Progress(step, done, total, left)
        if self.display:
            self.display.show(self.outcome.progress)
        if not total or now - self._saved > SAVE_SECONDS:
            self.save()

    def end(self, status: str, message: str, exit_code: int) -> None:
        self.outcome.status, self.outcome.message, self.outcome.exit_code = status, redact(message), exit_code
        self.outcome.progress = None
        self.save()
        self.log.write(f"{message}\n")
