"""One build at a time in a workspace, from any host.

filelock, which guards small records, cannot serve here: a job that waits in the queue holds the workspace, and has no
process to hold a lock. flock is also missing or per node on many cluster file systems. So the lock is a folder of
numbered owner files, of which the highest counts. Creating the next number is atomic, so of several builds that find
the owner gone, one wins.
"""

from __future__ import annotations

import contextlib
import json
import os
import socket
import uuid
from dataclasses import asdict, dataclass, field
from pathlib import Path

import psutil

from hpctorch.errors import WorkspaceBusy
from hpctorch.slurm import client
from hpctorch.system import files


def _read_start_time(pid: int) -> str:
    """Return a process's start time, which tells it from a later process with its id. It is empty once it has ended."""
    with contextlib.suppress(OSError):
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
        if state != "Z":
            return fields[18]
    return ""


@dataclass(frozen=True)
class Owner:
    """The process or Slurm job that holds a lock."""

    run: str
    request: str = ""  # the same command has the same request
    job: str = ""
    is_batch: bool = False  # the job itself is the owner, in the queue and across requeues
    user: str = field(default_factory=lambda: psutil.Process().username())
    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)
    born: str = field(default_factory=lambda: _read_start_time(os.getpid()))

    def __str__(self) -> str:
        if self.is_batch:
            return f"job {self.job} of {self.user}"
        return f"process {self.pid} of {self.user} on {self.host}"

    @property
    def is_local(self) -> bool:
        """Tell whether the owner is a process on this host."""
        return not self.is_batch and self.host == socket.gethostname()

    def is_alive(self) -> bool:
        """Tell whether the owner may still be running."""
        if self.is_local:
            return _read_start_time(self.pid) == self.born
        if self.job:
            return not client.query_job_state(self.job).is_over
        return True  # nothing tells whether a process on another host has ended


class Lock:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.held: Path | None = None  # the owner file, while this object holds the lock

    def _read_newest(self) -> tuple[int, Owner | None]:
        """Return the highest number, and the owner that its file names. A released lock has no owner."""
        number = max((int(path.name) for path in self.folder.glob("[0-9]*")), default=0)
        try:
            content = (self.folder / str(number)).read_bytes()
        except FileNotFoundError:
            return number, None
        if not content:
            return number, None
        try:
            return number, Owner(**json.loads(content))
        except (ValueError, TypeError):
            # Its owner may still be running, so the lock cannot be taken for free.
            raise WorkspaceBusy(f"the lock is damaged; if no build is running, delete {self.folder}") from None

    def find_holder(self) -> Owner | None:
        """Return the lock's owner, or None if the lock is free or its owner is gone."""
        _, owner = self._read_newest()
        if owner and owner.is_alive():
            return owner
        return None

    def acquire(self, me: Owner) -> None:
        """Take the lock, or raise WorkspaceBusy.

        A job takes over from the command that submitted it, and from its earlier runs before a requeue.
        """
        self.folder.mkdir(parents=True, exist_ok=True)
        while self.held is None:
            number, owner = self._read_newest()
            if owner and owner.run != me.run and owner.is_alive():
                raise self.make_busy_error(owner)
            self._try_to_claim(number + 1, me)
        for old in self.folder.glob("[0-9]*"):
            if int(old.name) < int(self.held.name) - 1:
                old.unlink(missing_ok=True)

    def _try_to_claim(self, number: int, me: Owner) -> None:
        """Create the owner file with this number, and set `held` unless another build was faster."""
        claim = self.folder / str(number)
        draft = self.folder / f".{uuid.uuid4().hex}"
        try:
            draft.write_text(json.dumps(asdict(me)))
            with contextlib.suppress(FileExistsError):
                os.link(draft, claim)
                newest, _ = self._read_newest()
                if newest == number:
                    self.held = claim
        finally:
            draft.unlink(missing_ok=True)

    def make_busy_error(self, owner: Owner) -> WorkspaceBusy:
        """Make the error that says who holds the lock, and what to do about it."""
        if owner.is_local or owner.job:
            advice = "wait for it, or stop it with `hpctorch cancel`"
        else:
            advice = f"wait for it or, if that process is gone, delete {self.folder}"
        return WorkspaceBusy(f"this workspace is locked by {owner}; {advice}")

    def hand_over(self, successor: Owner) -> None:
        """Pass the lock to another owner, without a moment in which it is free."""
        assert self.held
        files.write_text(self.held, json.dumps(asdict(successor)))
        self.held = None

    def release(self) -> None:
        if self.held:
            with contextlib.suppress(FileNotFoundError):
                os.truncate(self.held, 0)  # this needs no room on a full disk
            self.held = None
