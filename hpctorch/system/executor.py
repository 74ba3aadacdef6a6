"""Starts every process, with exactly the environment it is given, and leaves none behind."""

from __future__ import annotations

import contextlib
import os
import select
import shlex
import shutil
import signal
import subprocess
import threading
import time
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any, Union

import psutil
from plumbum import local

from hpctorch.errors import BuildError, CommandFailed
from hpctorch.secrets import redact
from hpctorch.system import files
from hpctorch.text import last_lines

Argv = Sequence[Union[str, Path]]

SAMPLE_SECONDS = 2
GRACE_SECONDS = 3
TIMED_OUT = 124
_PLUMBUM_ENVIRONMENT = threading.RLock()


@dataclass(frozen=True)
class CommandResult:
    code: int
    out: str
    err: str

    @property
    def ok(self) -> bool:
        return self.code == 0

    @property
    def text(self) -> str:
        return self.out + self.err


class Log:
    """The full record of a run. It also notes the most memory that a logged command has used."""

    def __init__(self, path: Path) -> None:
        self.path = path
        self.peak_memory = 0
        self.reword: Callable[[str], str] = str

    def write(self, text: str) -> None:
        """For its owner alone, since commands print secrets that no pattern knows."""
        with open(self.path, "a", encoding="utf-8", errors="replace", opener=files.opener(files.PRIVATE)) as file:
            file.write(self.reword(redact(text)))

    @property
    def length(self) -> int:
        return self.path.stat().st_size if self.path.exists() else 0


@dataclass(frozen=True)
class Executor:
    env: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    log: Log | None = None

    def with_env(self, variables: Mapping[str, str]) -> Executor:
        return replace(self, env={**self.env, **variables})

    def which(self, program: str) -> str | None:
        return shutil.which(program, path=self.env.get("PATH", os.defpath))

    def capture(
        self, *argv: str | Path, cwd: Path | str = "/", timeout: float | None = 120, feed: bytes = b""
    ) -> CommandResult:
        """Run a short command. A missing program or a timeout gets the exit code that a shell would give."""
        if not self.which(str(argv[0])):
            return CommandResult(127, "", f"{argv[0]}: command not found\n")
        with self._started(argv, cwd, stdin=subprocess.PIPE, stderr=subprocess.PIPE) as process:
            try:
                out, err = process.communicate(feed, timeout)
                code = process.returncode
            except subprocess.TimeoutExpired as expired:
                out, code = expired.stdout or b"", TIMED_OUT
                err = (expired.stderr or b"") + f"\nno answer after {timeout:.0f} s\n".encode()
        return CommandResult(code, os.fsdecode(out), os.fsdecode(err))

    def output(self, *argv: str | Path, cwd: Path | str = "/", timeout: float | None = 120) -> str:
        """What a short command prints, if it succeeds."""
        answer = self.capture(*argv, cwd=cwd, timeout=timeout)
        if not answer.ok:
            raise BuildError(redact(f"`{shlex.join(map(str, argv))}` failed:\n{last_lines(answer.text)}"))
        return answer.out

    def run(
        self,
        argv: Argv,
        cwd: Path | str = "/",
        on_line: Callable[[str], None] | None = None,
        timeout: float | None = None,
    ) -> None:
        """Run a long command, copying its output to the log."""
        assert self.log, "long commands are always logged"
        words = [str(word) for word in argv]
        self.log.write(f"$ {shlex.join(words)}\n")
        if not self.which(words[0]):
            raise BuildError(f"{words[0]} was not found; install it, or load its module in the profile")
        with self._started(words, cwd, stderr=subprocess.STDOUT) as process, self._guarded(process.pid):
            for text in _output(process, self.log, timeout):
                self.log.write(text)
                if on_line:
                    for line in text.splitlines():
                        on_line(line)
            code = process.wait()
        if code:
            ending = f"was killed by signal {-code}" if code < 0 else f"exited with {code}"
            program = words[2] if words[1:2] == ["-m"] else os.path.basename(words[0])
            raise CommandFailed(f"{program} {ending}")

    def start(self, argv: Argv, cwd: Path | str, *, piped: bool = False) -> subprocess.Popen[bytes]:
        """For code that `run` has started: the process stays in that session, and shares its output unless `piped`."""
        process: subprocess.Popen[bytes] = self._popen(
            argv, cwd, stdout=subprocess.PIPE if piped else None, stderr=None
        )
        return process

    def _popen(self, argv: Argv, cwd: Path | str, stdin: int = subprocess.DEVNULL, **options: Any) -> Any:
        # plumbum merges an `env` into its own, which would bring back what a purge removed.
        with _PLUMBUM_ENVIRONMENT, local.env():
            local.env.clear()
            local.env.update({"PATH": os.defpath, **self.env})  # it would make a missing PATH the current folder
            command = local[os.path.abspath(self.which(str(argv[0])) or argv[0])]
            return command.popen([str(word) for word in argv[1:]], cwd=str(cwd), stdin=stdin, **options)

    @contextlib.contextmanager
    def _started(self, argv: Argv, cwd: Path | str, **streams: Any) -> Iterator[Any]:
        # In a session of its own it has no terminal to prompt on, and all its descendants can be found.
        process = self._popen(argv, cwd, new_session=True, **streams)
        try:
            yield process
        finally:
            # Also after a failure: killing pip leaves its compilers running.
            if process.poll() != 0:
                _end_session(process.pid)
                process.wait()
            for stream in filter(None, (process.stdin, process.stdout, process.stderr)):
                stream.close()

    @contextlib.contextmanager
    def _guarded(self, group: int) -> Iterator[None]:
        """If hpctorch is killed outright its pipe closes, and this shell ends the command."""
        script = f"read -r _ || kill -TERM -{group}"
        with self._started(["/bin/sh", "-c", script], "/", stdin=subprocess.PIPE) as guard:
            try:
                yield
            finally:
                guard.kill()
                guard.wait()


def _output(process: Any, log: Log, timeout: float | None) -> Iterator[str]:
    """Whole lines, in batches, until the process has ended."""
    descriptor, pending = process.stdout.fileno(), b""
    started = sampled = time.monotonic()
    while True:
        if select.select([descriptor], [], [], 0.5)[0]:
            chunk = os.read(descriptor, 1 << 16)
            if not chunk:
                break
            pending += chunk
            end = max(pending.rfind(b"\n"), pending.rfind(b"\r")) + 1 if len(pending) < 1 << 20 else len(pending)
            if end:
                yield pending[:end].decode(errors="replace")
                pending = pending[end:]
        elif process.poll() is not None:
            break  # a daemon that it started may hold the pipe for ever
        now = time.monotonic()
        if timeout and now - started > timeout:
            raise CommandFailed(f"no result after {timeout:.0f} s")
        if now - sampled > SAMPLE_SECONDS:
            sampled = now
            log.peak_memory = max(log.peak_memory, _resident_bytes(process.pid))
    if pending:
        yield pending.decode(errors="replace") + "\n"


def _members(session: int) -> Iterator[psutil.Process]:
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(pid) == session and (member := psutil.Process(pid)).status() != psutil.STATUS_ZOMBIE:
                yield member


def _resident_bytes(session: int) -> int:
    total = 0
    for member in _members(session):
        with contextlib.suppress(psutil.Error):
            total += member.memory_info().rss
    return total


def _end_session(session: int) -> None:
    """Ninja gives each compiler a process group of its own, so signalling one group is not enough."""
    for number in (signal.SIGTERM, signal.SIGKILL):
        for member in _members(session):
            with contextlib.suppress(psutil.Error):
                member.send_signal(number)
        deadline = time.monotonic() + GRACE_SECONDS
        while any(_members(session)) and time.monotonic() < deadline:
            time.sleep(0.05)
