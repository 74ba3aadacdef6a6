"""Progress on stderr: a live bar on a terminal, and occasional plain lines anywhere else."""

from __future__ import annotations

import contextlib
import sys
import time
from collections.abc import Iterator

from hpctorch.text import format_duration
from hpctorch.workspace.runs import Display, Progress

SECONDS_BETWEEN_LINES = 60


@contextlib.contextmanager
def open_display() -> Iterator[Display]:
    """Yield the display that suits stderr, and take a progress bar down afterwards."""
    if not sys.stderr.isatty():
        yield LineDisplay()
        return
    display = BarDisplay()
    try:
        yield display
    finally:
        display.bar.stop()


def format_progress(progress: Progress) -> str:
    """Format the count and the time left. A step without a total gives an empty string."""
    if not progress.total:
        return ""
    text = f"{progress.done}/{progress.total}"
    if progress.seconds_left is not None:
        text += f", about {format_duration(progress.seconds_left)} left"
    return text


class LineDisplay:
    """A display for logs and pipes. It prints a line for each new step, and a long step's count now and then."""

    def __init__(self) -> None:
        self.step = ""
        self.last_printed = 0.0

    def say(self, text: str) -> None:
        print(text, file=sys.stderr, flush=True)

    def show(self, progress: Progress | None) -> None:
        """Print a line for a new step, or a step's count once a minute. Do nothing for None."""
        if not progress:
            return
        now = time.monotonic()
        is_count_due = progress.total and now - self.last_printed > SECONDS_BETWEEN_LINES
        if progress.step == self.step and not is_count_due:
            return
        self.step = progress.step
        self.last_printed = now
        if progress.total:
            self.say(f"{progress.step}: {format_progress(progress)}")
        else:
            self.say(f"{progress.step} ...")


class BarDisplay:
    """A display for terminals, with a live bar for the current step."""

    def __init__(self) -> None:
        from rich import console, progress  # slow to load

        self.bar = progress.Progress(
            progress.TextColumn("{task.description}", markup=False),
            progress.BarColumn(),
            progress.TextColumn("{task.fields[detail]}"),
            progress.TimeElapsedColumn(),
            console=console.Console(stderr=True),
            transient=True,
            refresh_per_second=2,
        )
        self.step = ""

    def say(self, text: str) -> None:
        self.bar.console.print(text, markup=False, highlight=False, emoji=False, soft_wrap=True)

    def show(self, progress: Progress | None) -> None:
        """Update the bar, or replace it when a new step begins. Leave the bar as it is for None."""
        if not progress:
            return
        if progress.step != self.step:
            self._start_step(progress.step)
        task = self.bar.task_ids[0]
        self.bar.update(task, completed=progress.done, total=progress.total or None, detail=format_progress(progress))

    def _start_step(self, step: str) -> None:
        self.step = step
        for task in self.bar.task_ids:
            self.bar.remove_task(task)
        self.bar.add_task(step, total=None, detail="")
        self.bar.start()
