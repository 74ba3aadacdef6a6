"""The agent on each node. It lives as long as the job's command, so that it can clean up even after a `scancel`.

It reads one request on each line of its input, and prints each answer as JSON in short pieces.
"""

from __future__ import annotations

import contextlib
import json
import os
import queue
import random
import shutil
import signal
import subprocess
import threading
import time
from typing import Any, NamedTuple

from . import archive, places, stacks
from .startup import STACK_SIGNAL

WARNINGS = (signal.SIGUSR1, signal.SIGUSR2)
STACK_REQUEST = signal.SIGURG  # a process ignores it by default, so it can be sent to a whole job
# Slurm sends SIGTERM to end a job. But a grace time begins with it too, and --signal may name any of these.
ENDINGS = (signal.SIGTERM, signal.SIGINT, signal.SIGHUP, signal.SIGXCPU)
SAMPLES = 20
PIECE_LENGTH = 800  # srun mixes longer lines of several tasks
SPARE_BYTES = 256 << 20  # for the caches, and for whatever else the job writes there
SAME_WARNING_SECONDS = 2
REMOVAL_SECONDS = 3


class Status(NamedTuple):
    """What /proc says of a process."""

    name: str
    parent: int
    caught: int  # a bit for each signal that has a handler

    def catches(self, number: int) -> bool:
        return bool(self.caught >> (number - 1) & 1)


def read_status(pid: int) -> Status | None:
    try:
        with open(f"/proc/{pid}/status", errors="replace") as file:
            fields = dict(line.rstrip("\n").split(":\t", 1) for line in file if ":\t" in line)
    except OSError:
        return None
    return Status(fields["Name"], int(fields["PPid"]), int(fields["SigCgt"], 16))


def list_ancestors(pid: int) -> dict[int, Status]:
    """List a process's ancestors up to the task that Slurm has started, which comes last."""
    ancestors = {}
    status = read_status(pid)
    while status:
        parent = status.parent
        status = read_status(parent)
        if not status or status.name == "slurmstepd":
            break
        ancestors[parent] = status
    return ancestors


class Rank(NamedTuple):
    pid: int
    number: int
    has_joined: bool  # it has told torch its number
    is_in_step: bool  # the first node's ranks of mpirun are not


def list_ranks(folder: str) -> list[Rank]:
    """List the living ranks of this node, without the processes that have started them or that they have started."""
    registered = []
    for name in os.listdir(f"{folder}/{places.RANKS}"):
        status = read_status(int(name))
        # Without its handler, the id now belongs to another program.
        if not status or not status.catches(STACK_SIGNAL):
            continue
        with contextlib.suppress(OSError, ValueError), open(f"{folder}/{places.RANKS}/{name}") as file:
            number, has_joined, is_in_step = map(int, file.readline().split())
            registered.append(Rank(int(name), number, bool(has_joined), bool(is_in_step)))

    ancestors = {rank.pid: list_ancestors(rank.pid) for rank in registered}
    above_joined = {pid for rank in registered if rank.has_joined for pid in ancestors[rank.pid]}
    numbers = {rank.pid: rank.number for rank in registered}
    joined = {rank.pid for rank in registered if rank.has_joined}
    ranks = []
    for rank in registered:
        is_helper = any(pid in joined or numbers.get(pid) == rank.number for pid in ancestors[rank.pid])
        if rank.has_joined or not (is_helper or rank.pid in above_joined):
            ranks.append(rank)
    return ranks


class Crash(NamedTuple):
    pid: int
    rank: int
    signal_name: str | None  # None stands for an uncaught exception
    frames: tuple[stacks.Frame, ...]


def list_crashes(folder: str) -> list[Crash]:
    """List the Pythons of this node that have died of a fatal signal or of an uncaught exception."""
    crashes = []
    for name in os.listdir(f"{folder}/{places.RANKS}"):
        with contextlib.suppress(OSError, ValueError), open(f"{folder}/{places.RANKS}/{name}") as file:
            rank = int(file.readline().partition(" ")[0])
            earlier, is_fatal, dump = file.read().partition(places.FATAL_SIGNAL)
            if is_fatal:
                frames = stacks.parse_dump(dump, os.path.join(folder, places.COPY))
                crashes.append(Crash(int(name), rank, dump.partition("\n")[0], frames))
            elif places.UNCAUGHT_EXCEPTION in earlier.splitlines():
                crashes.append(Crash(int(name), rank, None, ()))
    return crashes


def choose_pauses(seconds: float) -> list[float]:
    """Split a watch into uneven pauses. A fixed pause could keep time with a training loop, and hide its moves."""
    weights = [random.uniform(0.7, 1.3) for _ in range(SAMPLES)]
    return [seconds * weight / sum(weights) for weight in weights]


class Witnesses:
    """Two idle children that a warning kills. They show how far down Slurm has sent that warning.

    proctrack/cgroup signals only the tasks, proctrack/pgid their process groups, and proctrack/linuxproc every
    descendant. A rank must get the warning once, because a second one would interrupt its checkpoint.
    """

    def __init__(self) -> None:
        self._in_group = self._start(new_session=False)
        self._apart = self._start(new_session=True)

    def _start(self, *, new_session: bool) -> subprocess.Popen[bytes]:
        return subprocess.Popen("cat", stdin=subprocess.PIPE, stdout=subprocess.DEVNULL, start_new_session=new_session)

    def has_reached(self, rank: Rank, number: int, ranks: list[Rank]) -> bool:
        """Tell whether Slurm's warning has reached a rank, or a program above it that handles the warning."""
        if not rank.is_in_step:
            return False
        ancestors = list_ancestors(rank.pid)
        if not ancestors or self._apart.poll() is not None:
            return True
        task = list(ancestors)[-1]
        if self._in_group.poll() is not None and os.getpgid(rank.pid) == os.getpgid(task):
            return True
        return ancestors[task].catches(number) and task not in [each.pid for each in ranks]

    def dismiss(self) -> None:
        for witness in (self._in_group, self._apart):
            witness.communicate()


class Agent:
    def __init__(self, kill_wait: float) -> None:
        self.kill_wait = kill_wait
        self.requests: queue.SimpleQueue[list[Any]] = queue.SimpleQueue()
        self.folder = ""
        self.problem = ""
        self.unpacked: str | None = None  # the archive that the copy is from
        self.witnesses = Witnesses()
        self.warned_at: dict[int, float] = {}
        self.output = threading.Lock()
        self.leave_by: float | None = None

    def answer(self, kind: str, content: object = None) -> None:
        text = json.dumps([kind, content]).encode().hex()
        pieces = [text[start : start + PIECE_LENGTH] for start in range(0, len(text), PIECE_LENGTH)]
        with self.output:
            for piece in [*pieces, "end"]:
                os.write(1, f"{places.get_node_name()} {piece}\n".encode())

    def make_folder(self) -> None:
        """Make the node's folder in the local folder. If that fails, note why, and take a fallback."""
        for job_folder in places.list_job_folders():
            try:
                if "$" in job_folder:
                    raise OSError(f"a variable in {os.path.dirname(job_folder)} is not set")
                os.makedirs(job_folder, 0o700, exist_ok=True)
                if not places.is_private(job_folder):
                    raise OSError(f"{job_folder} belongs to someone else")
                folder = os.path.join(job_folder, places.get_node_name())
                os.makedirs(os.path.join(folder, places.RANKS))
            except OSError as error:
                self.problem = self.problem or str(error)
                continue
            self.folder = folder
            self._start_sweeper()
            return

    def _start_sweeper(self) -> None:
        """Leave an orphan behind that removes the folder if the agent is killed.

        Without cgroups, a cancelled job's srun gets SIGTERM too, and then kills its tasks at once.
        """
        script = 'exec 3<&0; (trap "" TERM USR1 USR2; read -r _; rm -rf "$0"; rmdir "${0%/*}") <&3 >/dev/null 2>&1 &'
        self.sweeper = subprocess.Popen(
            ["sh", "-c", script, self.folder], stdin=subprocess.PIPE, start_new_session=True
        )

    def wait_for_ranks(self) -> None:
        """Leave the copy to ranks that save their work on SIGTERM, until shortly before Slurm kills this process."""
        self._prepare_to_leave()
        while not self._must_leave():
            time.sleep(0.1)

    def _prepare_to_leave(self) -> None:
        if self.leave_by is None:
            self.leave_by = time.monotonic() + self.kill_wait - REMOVAL_SECONDS

    def _must_leave(self) -> bool:
        if self.leave_by is None:
            return False
        return time.monotonic() >= self.leave_by or not self._list_ranks()

    def _stay(self) -> None:
        """Go on after a signal that has not ended the job. That signal may have killed the witnesses."""
        self.leave_by = None
        self.witnesses.dismiss()
        self.witnesses = Witnesses()

    def remove_folder(self) -> None:
        if self.folder:
            shutil.rmtree(self.folder, ignore_errors=True)
            with contextlib.suppress(OSError):
                os.rmdir(os.path.dirname(self.folder))

    def unpack(self, path: str) -> str:
        """Unpack an archive, unless that is done already. Return why that is not possible, or an empty text."""
        if self.problem or path == self.unpacked:
            return self.problem
        copy = os.path.join(self.folder, places.COPY)
        self.unpacked = None
        shutil.rmtree(copy, ignore_errors=True)
        try:
            local = os.path.dirname(os.path.dirname(self.folder))
            if os.statvfs(self.folder).f_flag & os.ST_NOEXEC:
                return f"{local} is mounted with noexec, so Python could not load its compiled modules from there"
            needed = archive.read_unpacked_size(path) + SPARE_BYTES
            if shutil.disk_usage(self.folder).free < needed:
                return f"{local} has no room for {needed / 1e6:.0f} MB"
            os.mkdir(copy)
            tar = subprocess.run(archive.make_unpack_command(path), cwd=copy, capture_output=True, check=False)
            if tar.returncode:
                raise OSError(os.fsdecode(tar.stderr).partition("\n")[0] or f"tar exited with {tar.returncode}")
        except OSError as error:
            shutil.rmtree(copy, ignore_errors=True)
            return str(error)
        self.unpacked = path
        return ""

    def provide_copy(self, path: str, stamps: dict[str, str]) -> str:
        """Unpack the current archive, and let the ranks use the copy. Return why that is not possible, if so."""
        problem = self.unpack(path)
        if problem:
            return problem
        marker = os.path.join(self.folder, places.COPIED)
        try:
            with open(f"{marker}.part", "w") as file:
                file.writelines(f"{stamp} {root}\n" for root, stamp in stamps.items())
            os.replace(f"{marker}.part", marker)
        except OSError as error:
            return str(error)
        return ""

    def pass_warning_on(self, number: int, *, is_from_slurm: bool) -> None:
        """Send a warning to each rank that does not have it yet."""
        self.answer("warned")
        time.sleep(0.2)  # Slurm signals one process after the other
        is_repeated = time.monotonic() < self.warned_at.get(number, 0) + SAME_WARNING_SECONDS
        self.warned_at[number] = time.monotonic()
        ranks = self._list_ranks()
        for rank in ranks:
            with contextlib.suppress(ProcessLookupError):
                if not is_repeated and not (is_from_slurm and self.witnesses.has_reached(rank, number, ranks)):
                    os.kill(rank.pid, number)
        self.witnesses.dismiss()
        self.witnesses = Witnesses()
        self._forget_survived_crashes(ranks)

    def _forget_survived_crashes(self, ranks: list[Rank]) -> None:
        """Forget each crash after which the rank has gone on in another Python, as in `python probe.py || true`."""
        if not self.folder:
            return
        for crash in list_crashes(self.folder):
            if any(rank.number == crash.rank and rank.pid != crash.pid for rank in ranks):
                with contextlib.suppress(FileNotFoundError):
                    os.unlink(f"{self.folder}/{places.RANKS}/{crash.pid}")

    def report_crashes(self) -> tuple[bool, list[str]]:
        """Tell whether a rank has crashed, and describe each fatal signal. A rank describes its exception itself."""
        if not self.folder:
            return False, []
        self._forget_survived_crashes(self._list_ranks())
        crashes = list_crashes(self.folder)
        descriptions = []
        for crash in crashes:
            if crash.signal_name:
                frame = stacks.find_users_frame(crash.frames)
                place = f"rank {crash.rank} on {places.get_node_name()} failed at {frame.file}:{frame.line}"
                stack = "".join(f"\n    {each}" for each in crash.frames)
                descriptions.append(f"{place}: Signal: {crash.signal_name}{stack}")
        return bool(crashes) or os.path.exists(os.path.join(self.folder, places.CRASHED)), descriptions

    def sample_stacks(self, seconds: float) -> None:
        """Watch the ranks for some seconds, and answer with their stacks. A rank that has moved is then left alone."""
        ranks = self._list_ranks()
        seen: dict[Rank, tuple[stacks.Frame, ...]] = {}
        moved = set()
        for pause in choose_pauses(seconds):
            watched = [rank for rank in ranks if rank not in moved]
            for rank, frames in self._dump_stacks(watched, pause).items():
                if seen.get(rank, frames) != frames:
                    moved.add(rank)
                seen[rank] = frames
        node = places.get_node_name()
        self.answer("stacks", [stacks.Sample(rank.number, node, rank in moved, seen.get(rank, ())) for rank in ranks])

    def _dump_stacks(self, ranks: list[Rank], seconds: float) -> dict[Rank, tuple[stacks.Frame, ...]]:
        with contextlib.ExitStack() as opened:
            dumps = {}
            for rank in ranks:
                status = read_status(rank.pid)
                if not status or not status.catches(STACK_SIGNAL):
                    continue
                with contextlib.suppress(OSError):
                    dumps[rank] = opened.enter_context(open(f"{self.folder}/{places.RANKS}/{rank.pid}"))
                    dumps[rank].seek(0, os.SEEK_END)
                    os.kill(rank.pid, STACK_SIGNAL)
            time.sleep(seconds)
            copy = os.path.join(self.folder, places.COPY)
            parsed = {rank: stacks.parse_dump(dump.read(), copy) for rank, dump in dumps.items()}
        return {rank: frames for rank, frames in parsed.items() if frames}

    def _list_ranks(self) -> list[Rank]:
        if not self.folder:
            return []
        return list_ranks(self.folder)

    def read_requests(self) -> None:
        # Python cannot exit while a thread holds the lock of sys.stdin.
        for line in open(0, "rb", buffering=0):  # noqa: SIM115
            self.requests.put(json.loads(line))
        self.requests.put(["stop"])

    def serve(self) -> None:
        self.answer("started")
        while not self._must_leave():
            try:
                kind, *arguments = self.requests.get(timeout=None if self.leave_by is None else 0.1)
            except queue.Empty:
                continue
            if kind == "unpack":
                self.unpack(*arguments)
            elif kind == "provide":
                self.answer("unpacked", self.provide_copy(*arguments))
            elif kind == "warn":
                self.pass_warning_on(arguments[0], is_from_slurm=arguments[1])
            elif kind == "ask for stacks":
                self.answer("stacks wanted")
            elif kind == "sample":
                threading.Thread(target=self.sample_stacks, args=arguments, daemon=True).start()
            elif kind == "prepare to leave":
                self._prepare_to_leave()
                self.answer("leaving")
            elif kind == "stay":
                self._stay()
            elif kind == "report":
                self.answer("crashed", self.report_crashes())
            else:
                return


def main(kill_wait: str) -> None:
    agent = Agent(float(kill_wait))
    for number in WARNINGS:
        signal.signal(number, lambda number, _: agent.requests.put(["warn", number, True]))
    signal.signal(STACK_REQUEST, lambda *_: agent.requests.put(["ask for stacks"]))
    for number in ENDINGS:
        signal.signal(number, lambda *_: agent.requests.put(["prepare to leave"]))
    threading.Thread(target=agent.read_requests, daemon=True).start()
    try:
        agent.make_folder()
        agent.serve()
    finally:
        agent.wait_for_ranks()
        agent.remove_folder()
