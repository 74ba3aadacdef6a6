"""Keeps pip from replacing a build's torch, and says so if another torch is imported all the same.

hpctorch copies this file into a build and into each of its venvs, where a .pth file imports it when Python starts.
pip's settings cannot do this job: a site's PIP_CONFIG_FILE or PIP_CONSTRAINT would replace ours, and ours would hide
the user's. Options on the command line are added to all of those, so the guard appends its own there.
"""

from __future__ import annotations

import os
import sys

# hpctorch fills these in.
PIP_OPTIONS: list[str] = []
TORCH_METADATA = ""
# In a venv: CC and CXX, each with the build's compiler wrapper and with the value that the build's modules give it.
COMPILERS: dict[str, tuple[str, str]] = {}
# The modules of the build's extras that start MPI when they are imported.
START_MPI: list[str] = []

# These commands of pip take the name of another command, or of a package, as an argument.
OTHER_COMMANDS = ("cache", "config", "download", "help", "index", "search", "show", "uninstall", "wheel")


def use_compiler_wrappers() -> None:
    """Let the packages that this process compiles find the build's MPI, unless the user has chosen a compiler."""
    for variable, (wrapper, from_modules) in COMPILERS.items():
        if os.environ.get(variable, "") in ("", from_modules) and os.path.exists(wrapper):
            os.environ[variable] = wrapper
            # A wrapper links everything to MPI, and pip's cache gives the same wheel to other environments.
            if "--as-needed" not in os.environ.get("LDFLAGS", ""):
                os.environ["LDFLAGS"] = f"-Wl,--as-needed {os.environ.get('LDFLAGS', '')}".strip()


def guard_pip() -> None:
    """Set the compilers if this process is pip, and add the guard's options if it is `pip install`."""
    program = sys.argv[0]
    is_pip = os.path.basename(program).startswith(("pip", "__pip")) or program.endswith("/pip/__main__.py")
    commands = [word for word in sys.argv[1:] if word == "install" or word in OTHER_COMMANDS]
    # This is pip's own way to ask for no settings at all.
    is_switched_off = os.environ.get("PIP_CONFIG_FILE") == os.devnull
    if is_pip:
        use_compiler_wrappers()
    if is_pip and commands[:1] == ["install"] and not is_switched_off:
        end = sys.argv.index("--") if "--" in sys.argv else len(sys.argv)
        sys.argv[end:end] = PIP_OPTIONS


def check_torch() -> None:
    """Warn if the torch that is about to be imported is not the build's."""
    from importlib.machinery import PathFinder

    spec = PathFinder.find_spec("torch")
    if spec is None or spec.origin is None:
        return
    # A job may import a node-local copy, whose folder stands in front of the original path.
    found = os.path.dirname(spec.origin).replace(os.environ.get("HPCTORCH_COPY", ""), "", 1)
    expected = os.path.join(os.path.dirname(TORCH_METADATA), "torch")
    if found != expected and os.path.realpath(found) != os.path.realpath(expected):
        fix = "Remove that copy with `pip uninstall torch` or a project's `uv sync`, or take it off PYTHONPATH."
    elif not os.path.isdir(TORCH_METADATA):
        fix = "To repair the build, run its `hpctorch build` command again."
    else:
        return
    sys.stderr.write(f"hpctorch: warning: the torch in {found} is not the one that was built for this cluster. {fix}\n")


def keep_mpi_out_of_workers() -> None:
    """Keep mpi4py from starting MPI in a child of multiprocessing, such as a DataLoader's worker.

    Such a child has the launcher's variables, but is no rank, so MPI would abort it. It can still read files alone.
    """
    processes = sys.modules.get("multiprocessing.process")
    # A spawned child imports the main module before it knows its parent.
    if processes and (processes.parent_process() or getattr(processes.current_process(), "_inheriting", False)):
        os.environ.setdefault("MPI4PY_RC_INITIALIZE", "0")


def restore_job_tools() -> None:
    """Let Python find the job's sitecustomize module, although a command has replaced PYTHONPATH.

    The folder comes last, so that the sitecustomize module with which pip isolates a build still wins.
    """
    tools = os.environ.get("HPCTORCH_TOOLS")
    if tools and tools not in sys.path and not sys.flags.ignore_environment:
        sys.path.append(tools)


class Guard:
    """An import hook that finds no module itself. It only notices when pip, torch or an extra is first imported."""

    def __init__(self) -> None:
        self.actions = {"pip._internal": guard_pip, "torch": check_torch}
        self.actions.update(dict.fromkeys(START_MPI, keep_mpi_out_of_workers))

    def find_spec(self, name: str, path: object = None, target: object = None) -> None:
        if name in self.actions:
            self.actions.pop(name)()


if TORCH_METADATA:
    sys.meta_path.insert(0, Guard())
    restore_job_tools()
