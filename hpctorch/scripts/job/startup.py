"""Runs in each Python of a job before the user's program, as `sitecustomize`.

Until `use_local_copy` has run, each import goes to the shared file system. So most imports here are in the functions.
"""

from __future__ import annotations

import os
import sys

from . import places

TYPE_CHECKING = False
if TYPE_CHECKING:
    from types import ModuleType, TracebackType
    from typing import Any, Callable

# `hpctorch-run` describes the task in this variable.
TASK_VARIABLE = "HPCTORCH_TASK"
# SIGRTMIN+7 with glibc. Neither Slurm, MPI nor torch uses it.
STACK_SIGNAL = 41
# Its own path goes into Ninja's commands, so a copy's path would make every job compile the user's extensions again.
NEVER_FROM_THE_COPY = "torch.utils.cpp_extension"
CACHE_VARIABLES = ("TRITON_CACHE_DIR", "TORCHINDUCTOR_CACHE_DIR")
CACHES = "hpctorch-caches"


class Task:
    """The task that srun or mpirun has started, as `hpctorch-run` saw it."""

    def __init__(self, description: str) -> None:
        self.job, self.step, rank, size, on_node = description.split()
        self.rank = int(rank)
        self.size = int(size)
        self.on_node = int(on_node)


def read_task() -> Task | None:
    description = os.environ.get(TASK_VARIABLE, "")
    if description.partition(" ")[0] != os.environ.get("SLURM_JOB_ID", "0"):
        return None
    return Task(description)


class Process:
    """This Python process, as the node's agent and the job's log know it."""

    def __init__(self, folder: str | None) -> None:
        self.folder = folder
        self.rank = os.environ.get("RANK") or os.environ.get("OMPI_COMM_WORLD_RANK") or os.environ.get("SLURM_PROCID")
        self.is_launcher = False

    def register(self, *, has_joined: bool = False) -> None:
        """Make the file through which the agent finds this rank, and into which the rank writes its stack."""
        if not self.folder or not self.rank:
            return
        import faulthandler

        in_step = int("SLURM_STEP_ID" in os.environ)
        try:
            file = os.open(self._get_path(), os.O_WRONLY | os.O_CREAT | os.O_TRUNC | os.O_APPEND, 0o600)
            os.write(file, f"{self.rank} {int(has_joined)} {in_step}\n".encode())
        except OSError:
            return  # a full disk must not end the job
        # Reading the frames of another thread while that thread runs can crash Python.
        faulthandler.register(STACK_SIGNAL, file, all_threads=False)
        # srun's exit code is often that of the ranks which it has ended after the crash.
        if places.ROUNDS_VARIABLE in os.environ:
            faulthandler.enable(file, all_threads=False)

    def become_launcher(self) -> None:
        self.is_launcher = True
        if self.folder and os.path.exists(self._get_path()):
            os.unlink(self._get_path())

    def note_crash(self) -> None:
        """Tell the agent that a launcher has failed, after which the job does not continue."""
        if self.folder and os.path.isdir(self.folder):
            os.close(os.open(os.path.join(self.folder, places.CRASHED), os.O_WRONLY | os.O_CREAT, 0o600))

    def report_exceptions(self) -> None:
        """Follow the traceback of an uncaught exception with a line that names the rank, the node and the place."""
        print_traceback = sys.excepthook

        def report(kind: type[BaseException], error: BaseException, trace: TracebackType | None) -> None:
            print_traceback(kind, error, trace)
            if self.is_launcher or not self.rank or not issubclass(kind, Exception) or hasattr(sys, "ps1"):
                return
            import traceback

            from . import stacks

            frames = [stacks.Frame(each.filename, each.lineno or 0, each.name) for each in traceback.extract_tb(trace)]
            if isinstance(error, SyntaxError):
                frames.append(stacks.Frame(error.filename or "", error.lineno or 0, ""))
            frame = stacks.find_users_frame(frames)
            message = str(error).partition("\n")[0][:200]
            place = f"rank {self.rank} on {places.get_node_name()} failed at {frame.file}:{frame.line}"
            sys.stderr.write(f"hpctorch: {place}: {kind.__name__}: {message}\n")
            self._note_exception()

        sys.excepthook = report

    def _note_exception(self) -> None:
        if not self.folder:
            return
        import contextlib

        with contextlib.suppress(OSError), open(self._get_path(), "r+") as file:
            file.seek(0, os.SEEK_END)
            file.write(f"{places.UNCAUGHT_EXCEPTION}\n")

    def _get_path(self) -> str:
        return f"{self.folder}/{places.RANKS}/{os.getpid()}"


class ImportHook:
    """Changes a few of torch's modules as soon as they have been imported."""

    def __init__(self, changes: dict[str, Callable[[ModuleType], None]], copy: str) -> None:
        self.changes = changes
        self.copy = copy

    def find_spec(self, name: str, path: Any = None, target: object = None) -> Any:
        if name not in self.changes and name != NEVER_FROM_THE_COPY:
            return None
        from importlib.machinery import PathFinder

        if name == NEVER_FROM_THE_COPY:
            return PathFinder.find_spec(name, [strip_prefix(entry, self.copy) for entry in path])
        spec: Any = PathFinder.find_spec(name, path)
        if spec is None:
            return None
        execute = spec.loader.exec_module

        def execute_and_change(module: ModuleType) -> None:
            execute(module)
            self.changes[name](module)

        spec.loader.exec_module = execute_and_change
        return spec


def strip_prefix(path: str, prefix: str) -> str:
    if path.startswith(prefix):
        return path[len(prefix) :]
    return path


def read_program() -> str:
    """Return the name of the script that Python runs, or of the module after -m."""
    if sys.argv[0] != "-m":
        return os.path.basename(sys.argv[0])
    # Python has not yet put the module into sys.argv. It is the word before the module's own arguments.
    with open("/proc/self/cmdline", "rb") as file:
        words = os.fsdecode(file.read()).split("\0")[:-1]
    return strip_prefix(words[-len(sys.argv)], "-m")


def is_pip(program: str) -> bool:
    return program.rstrip("0123456789.") in ("pip", "__pip-runner__.py")


def use_local_copy(folder: str) -> str:
    """Import from the node's copy, unless a package has been installed since. Return the copy's folder, or ""."""
    try:
        with open(os.path.join(folder, places.COPIED), "rb") as file:
            lines = os.fsdecode(file.read()).splitlines()
    except FileNotFoundError:
        return ""
    roots = []
    for line in lines:
        stamp, root = line.split(" ", 1)
        if stamp != read_stamp(root):
            return ""
        roots.append(f"{root}/")
    copy = os.path.join(folder, places.COPY)

    def move(path: str) -> str:
        # Python looks for lib/python312.zip again and again, although there is none.
        is_archive = path.endswith(".zip") and not os.path.exists(path)
        if is_archive or f"{path}/".startswith(tuple(roots)):
            return copy + path
        return path

    sys.path[:] = map(move, sys.path)
    # torch has `inspect` resolve the file of every module, also of those that Python has started with.
    for module in list(sys.modules.values()):
        names = getattr(module, "__dict__", {})
        if isinstance(names.get("__file__"), str):
            names["__file__"] = move(names["__file__"])
        if isinstance(names.get("__path__"), list):
            names["__path__"][:] = map(move, names["__path__"])
    return copy


def read_stamp(root: str) -> str:
    """Return a text that changes when a package is installed below a folder such as lib/python3.12, or is removed."""
    try:
        return str(os.stat(os.path.join(root, "site-packages")).st_mtime_ns)
    except FileNotFoundError:
        return "none"


def keep_caches_on_node(folder: str | None) -> None:
    """Put the compilers' caches into the node's folder, if the job has several nodes and the user has not set them."""
    is_wanted = folder and os.path.exists(os.path.join(folder, places.COPIED))
    for name in CACHE_VARIABLES:
        # The job that submitted this one may have set the variable.
        if f"/{CACHES}/" in os.environ.get(name, ""):
            del os.environ[name]
        if is_wanted:
            os.environ.setdefault(name, f"{folder}/{CACHES}/{name.lower()}")


def survive_warnings() -> None:
    """Ignore Slurm's warning signals until the program handles them.

    Lightning installs no handler where Python reports SIG_IGN, so they are ignored without Python's knowledge.
    """
    import ctypes
    import signal

    warnings = {signal.SIGUSR1, signal.SIGUSR2}
    blocked = signal.pthread_sigmask(signal.SIG_BLOCK, warnings)
    libc = ctypes.CDLL(None)
    for number in warnings:
        signal.signal(number, signal.SIG_DFL)
        libc.signal(int(number), ctypes.c_void_p(int(signal.SIG_IGN)))
    signal.pthread_sigmask(signal.SIG_SETMASK, blocked)


def start() -> None:
    """Prepare this Python for the job that it runs in."""
    task = read_task()
    folder = places.find_node_folder()
    is_started = any(isinstance(finder, ImportHook) for finder in sys.meta_path)
    if is_started or not (task or folder):
        return
    program = read_program()

    copy = ""
    # pip must see, and change, the real environment.
    if folder and not is_pip(program):
        copy = use_local_copy(folder)
    os.environ[places.COPY_VARIABLE] = copy
    keep_caches_on_node(folder)
    if places.list_job_folders():
        survive_warnings()
    # A job that is killed would lose what is still in the buffer.
    if hasattr(sys.stdout, "reconfigure"):
        sys.stdout.reconfigure(line_buffering=True)

    process = Process(folder)
    process.register()
    process.report_exceptions()

    from . import launchers

    changes: dict[str, Callable[[ModuleType], None]] = {}
    if task:
        guard = launchers.Guard(task, process)
        changes = {
            "torch.distributed.launcher.api": guard.watch_torchrun,
            "torch.distributed.rendezvous": guard.watch_store,
        }
        guard.prepare_launcher(program)
    sys.meta_path.insert(0, ImportHook(changes, copy))
