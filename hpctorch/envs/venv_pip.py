"""Installs into a user's venv, with the user's own settings for pip and with its progress on the terminal."""

from __future__ import annotations

import os
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

from hpctorch.errors import BuildError
from hpctorch.system import files
from hpctorch.system.executor import Executor
from hpctorch.text import indent_last_lines


def run_visibly(command: Sequence[str | Path], env: Mapping[str, str] = os.environ) -> bool:
    """Run a command, and tell whether it has succeeded. Its output is progress, so it goes to stderr."""
    # The variable keeps an unfinished venv from warning of itself.
    executor = Executor(env).with_env({"HPCTORCH_FILLING": "1"})
    process = executor.start(["/bin/sh", "-c", 'exec "$0" "$@" >&2', *command], os.getcwd())
    return process.wait() == 0


def run_python(venv: Path, title: str, *arguments: str | Path) -> None:
    """Run the venv's Python. `title` names the program in the error."""
    if not run_visibly([venv / "bin/python", *arguments]):
        raise BuildError(f"{title} failed, with the message above")


def install(venv: Path, requirements: Sequence[str], *options: str) -> None:
    """Run `pip install`. The requirements go into a file, because others can read a command line."""
    if not requirements:
        return
    with tempfile.TemporaryDirectory() as scratch:
        files.write_text(Path(scratch, "requirements.txt"), "\n".join(requirements))
        run_python(venv, "pip", "-m", "pip", "install", *options, f"--requirement={scratch}/requirements.txt")


def compile_and_install(venv: Path, requirement: str, *options: str, needs_torch: bool) -> None:
    """Compile one package afresh, since pip's cache has it as it was compiled against another torch or MPI."""
    if needs_torch:
        options = (*options, "--no-build-isolation")
    install(venv, [requirement], "--no-deps", "--no-cache-dir", *options)


def check_requirements(venv: Path) -> list[str]:
    """Return a note if the venv's packages do not suit each other or the build."""
    answer = Executor().capture(venv / "bin/pip", "check")
    if answer.ok:
        return []
    return [f"pip check reports:\n{indent_last_lines(answer.out)}"]
