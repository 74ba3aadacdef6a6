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


def _birth(pid: int) -> str:
    """Tells a process from a later one with its id. Empty once it has ended."""
    with contextlib.suppress(OSError):
        state, *fields = Path(f"/proc/{pid}/stat").read_text().rpartition(") ")[2].split()
        if state != "Z":
            return fields[18]
    return ""


@dataclass(frozen=True)
class Owner:
    run: str
    request: str = ""  # the same command has the same request
    job: str = ""
    is_batch: bool = False  # the job itself is the owner, in the queue and across requeues
    user: str = field(default_factory=lambda: psutil.Process().username())
    host: str = field(default_factory=socket.gethostname)
    pid: int = field(default_factory=os.getpid)
    born: str = field(default_factory=lambda: _birth(os.getpid()))

    def __str__(self) -> str:
        return (
            f"job {self.job} of {self.user}" if self.is_batch else f"process {self.pid} of {self.user} on {self.host}"
        )

    @property
    def is_local(self) -> bool:
        return not self.is_batch and self.host == socket.gethostname()

    def is_alive(self) -> bool:
        if self.is_local:
            return _birth(self.pid) == self.born
        return not (self.job and client.state(self.job).is_over)


class Lock:
    def __init__(self, folder: Path) -> None:
        self.folder = folder
        self.held: Path | None = None

    def _newest(self) -> tuple[int, Owner | None]:
        number = max((int(path.name) for path in self.folder.glob("[0-9]*")), default=0)
        with contextlib.suppress(FileNotFoundError):
            if content := (self.folder / str(number)).read_bytes():
                return number, Owner(**json.loads(content))
        return number, None

    def holder(self) -> Owner | None:
        owner = self._newest()[1]
        return owner if owner and owner.is_alive() else None

    def acquire(self, me: Owner) -> None:
        """A job takes over from the command that submitted it, and from its own earlier runs."""
        self.folder.mkdir(parents=True, exist_ok=True)
        while self.held is None:
            number, owner = self._newest()
            if owner and owner.run != me.run and owner.is_alive():
                raise self.busy(owner)
            claim, draft = self.folder / str(number + 1), self.folder / f".{uuid.uuid4().hex}"
            try:
                draft.write_text(json.dumps(asdict(me)))
                with contextlib.suppress(FileExistsError):
                    os.link(draft, claim)
                    self.held = claim if self._newest()[0] == number + 1 else None
            finally:
                draft.unlink(missing_ok=True)
        for old in self.folder.glob("[0-9]*"):
            if int(old.name) < int(self.held.name) - 1:
                old.unlink(missing_ok=True)

    def busy(self, owner: Owner) -> WorkspaceBusy:
        advice = "wait for it, or stop it with `hpctorch cancel`"
        if not owner.is_local and not owner.job:
            advice = f"wait for it or, if that process is gone, delete {self.folder}"
        return WorkspaceBusy(f"this workspace is locked by {owner}; {advice}")

    def hand_over(self, successor: Owner) -> None:
        assert self.held
        files.write_text(self.held, json.dumps(asdict(successor)))
        self.held = None

    def release(self) -> None:
        if self.held:
            with contextlib.suppress(FileNotFoundError):
                os.truncate(self.held, 0)  # needs no room on a full disk
            self.held = None
