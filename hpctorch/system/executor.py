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
from hpctorch.text import indent_last_lines

Argv = Sequence[Union[str, Path]]

MEMORY_SAMPLE_SECONDS = 2
GRACE_SECONDS = 3
LONGEST_LINE_BYTES = 1 << 20
# The exit codes that a shell and `timeout` would give.
NOT_FOUND = 127
TIMED_OUT = 124
_PLUMBUM_ENVIRONMENT_LOCK = threading.RLock()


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
        """Append text to the log, with known secrets redacted.

        Only the owner may read the file, since commands also print secrets that no pattern knows.
        """
        with open(self.path, "a", encoding="utf-8", errors="replace", opener=files.make_opener(files.PRIVATE)) as file:
            file.write(self.reword(redact(text)))

    @property
    def length(self) -> int:
        if not self.path.exists():
            return 0
        return self.path.stat().st_size


@dataclass(frozen=True)
class Executor:
    """Runs commands in one fixed environment."""

    env: Mapping[str, str] = field(default_factory=lambda: dict(os.environ))
    log: Log | None = None

    def with_env(self, variables: Mapping[str, str]) -> Executor:
        """Return a copy of this executor with more variables set."""
        return replace(self, env={**self.env, **variables})

    def which(self, program: str) -> str | None:
        return shutil.which(program, path=self.env.get("PATH", os.defpath))

    def capture(
        self, *argv: str | Path, cwd: Path | str = "/", timeout: float | None = 120, feed: bytes = b""
    ) -> CommandResult:
        """Run a command and keep its output. A missing program or a timeout gets the exit code that a shell gives."""
        if not self.which(str(argv[0])):
            return CommandResult(NOT_FOUND, "", f"{argv[0]}: command not found\n")
        with contextlib.ExitStack() as stack:
            streams = {"stdin": subprocess.PIPE, "stderr": subprocess.PIPE}
            process = stack.enter_context(self._start_in_session(argv, cwd, **streams))
            # A command without a time limit could still be writing when the next build starts.
            if timeout is None:
                stack.enter_context(self._guard_group(process.pid))
            try:
                out, err = process.communicate(feed, timeout)
                code = process.returncode
            except subprocess.TimeoutExpired as expired:
                out = expired.stdout or b""
                err = (expired.stderr or b"") + f"\nno answer after {timeout:.0f} s\n".encode()
                code = TIMED_OUT
        return CommandResult(code, os.fsdecode(out), os.fsdecode(err))

    def output(self, *argv: str | Path, cwd: Path | str = "/", timeout: float | None = 120) -> str:
        """Run a short command and return its standard output. Raise BuildError if the command fails."""
        result = self.capture(*argv, cwd=cwd, timeout=timeout)
        if not result.ok:
            command_line = shlex.join(map(str, argv))
            raise BuildError(redact(f"`{command_line}` failed:\n{indent_last_lines(result.text)}"))
        return result.out

    def run(
        self,
        argv: Argv,
        cwd: Path | str = "/",
        on_line: Callable[[str], None] | None = None,
        timeout: float | None = None,
    ) -> None:
        """Run a long command, copying its output to the log. Raise CommandFailed if the command fails."""
        assert self.log, "long commands are always logged"
        words = [str(word) for word in argv]
        self.log.write(f"$ {shlex.join(words)}\n")
        if not self.which(words[0]):
            raise BuildError(f"{words[0]} was not found; install it, or load its module in the profile")
        with self._start_in_session(words, cwd, stderr=subprocess.STDOUT) as process, self._guard_group(process.pid):
            for text in _stream_output(process, self.log, timeout):
                self.log.write(text)
                if on_line:
                    for line in text.splitlines():
                        on_line(line)
            code = process.wait()
        if code:
            raise CommandFailed(_describe_failure(words, code))

    def start(self, argv: Argv, cwd: Path | str, *, piped: bool = False) -> subprocess.Popen[bytes]:
        """Start a command without waiting for it. This is for code that `run` has itself started.

        The new process stays in the caller's session, and shares the caller's output unless `piped` is set.
        """
        stdout = subprocess.PIPE if piped else None
        process: subprocess.Popen[bytes] = self._popen(argv, cwd, stdout=stdout, stderr=None)
        return process

    def _popen(self, argv: Argv, cwd: Path | str, stdin: int = subprocess.DEVNULL, **options: Any) -> Any:
        # plumbum merges an `env` argument into its own environment, which would bring back what a purge removed.
        with _PLUMBUM_ENVIRONMENT_LOCK, local.env():
            local.env.clear()
            # plumbum would take a missing PATH to mean the current folder.
            local.env.update({"PATH": os.defpath, **self.env})
            program = os.path.abspath(self.which(str(argv[0])) or argv[0])
            arguments = [str(word) for word in argv[1:]]
            return local[program].popen(arguments, cwd=str(cwd), stdin=stdin, **options)

    @contextlib.contextmanager
    def _start_in_session(self, argv: Argv, cwd: Path | str, **streams: Any) -> Iterator[Any]:
        """Start a command in a new session, and end the whole session afterwards unless the command has succeeded.

        In a new session the command has no terminal to prompt on, and all its descendants can be found.
        """
        process = self._popen(argv, cwd, new_session=True, **streams)
        try:
            yield process
        finally:
            # A failed command counts too, because killing pip leaves its compilers running.
            if process.poll() != 0:
                _end_session(process.pid)
                process.wait()
            for stream in (process.stdin, process.stdout, process.stderr):
                if stream:
                    stream.close()

    @contextlib.contextmanager
    def _guard_group(self, group: int) -> Iterator[None]:
        """Keep a shell waiting that ends the process group if hpctorch is killed outright.

        The shell reads from a pipe, which closes when hpctorch dies.
        """
        script = f"read -r _ || kill -TERM -{group}"
        with self._start_in_session(["/bin/sh", "-c", script], "/", stdin=subprocess.PIPE) as guard:
            try:
                yield
            finally:
                guard.kill()
                guard.wait()


def _describe_failure(words: Sequence[str], code: int) -> str:
    """Say how a command has failed. `python -m pip` goes by the name pip."""
    is_python_module = words[1:2] == ["-m"]
    program = words[2] if is_python_module else os.path.basename(words[0])
    if code < 0:
        return f"{program} was killed by signal {-code}"
    return f"{program} exited with {code}"


def _stream_output(process: Any, log: Log, timeout: float | None) -> Iterator[str]:
    """Yield a process's output in batches of whole lines until the process ends, and note its peak memory in `log`."""
    descriptor = process.stdout.fileno()
    pending = b""
    started_at = time.monotonic()
    sampled_at = started_at
    while True:
        readable, _, _ = select.select([descriptor], [], [], 0.5)
        if readable:
            chunk = os.read(descriptor, 1 << 16)
            if not chunk:
                break
            lines, pending = _split_off_whole_lines(pending + chunk)
            if lines:
                yield lines.decode(errors="replace")
        elif process.poll() is not None:
            break  # a daemon that the process started may hold the pipe for ever
        now = time.monotonic()
        if timeout and now - started_at > timeout:
            raise CommandFailed(f"no result after {timeout:.0f} s")
        if now - sampled_at > MEMORY_SAMPLE_SECONDS:
            sampled_at = now
            log.peak_memory = max(log.peak_memory, _measure_resident_bytes(process.pid))
    if pending:
        yield pending.decode(errors="replace") + "\n"


def _split_off_whole_lines(output: bytes) -> tuple[bytes, bytes]:
    """Split output into its whole lines and the unfinished rest. An overlong line counts as whole."""
    if len(output) >= LONGEST_LINE_BYTES:
        return output, b""
    end = max(output.rfind(b"\n"), output.rfind(b"\r")) + 1
    return output[:end], output[end:]


def _find_live_processes(session: int) -> Iterator[psutil.Process]:
    for pid in psutil.pids():
        with contextlib.suppress(OSError, psutil.Error):
            if os.getsid(pid) != session:
                continue
            process = psutil.Process(pid)
            if process.status() != psutil.STATUS_ZOMBIE:
                yield process


def _measure_resident_bytes(session: int) -> int:
    total = 0
    for process in _find_live_processes(session):
        with contextlib.suppress(psutil.Error):
            total += process.memory_info().rss
    return total


def _end_session(session: int) -> None:
    """Send SIGTERM to every process of a session, and SIGKILL to those that outlive the grace period.

    Ninja gives each compiler a separate process group, so signalling one group is not enough.
    """
    for signal_number in (signal.SIGTERM, signal.SIGKILL):
        for process in _find_live_processes(session):
            with contextlib.suppress(psutil.Error):
                process.send_signal(signal_number)
        deadline = time.monotonic() + GRACE_SECONDS
        while any(_find_live_processes(session)) and time.monotonic() < deadline:
            time.sleep(0.05)
