"""Writes `hpctorch-run` and `hpctorch-job` into a build, so that a job needs nothing but that build."""

from __future__ import annotations

from collections.abc import Sequence
from pathlib import Path
from shlex import join, quote

from hpctorch.plan.identity import fingerprint
from hpctorch.scripts import job
from hpctorch.slurm import launching
from hpctorch.system import files, own_python

TOOLS = "libexec"
STAMP = f"{TOOLS}/stamp"

_SITECUSTOMIZE = """\
# Python imports this module when it starts, because hpctorch-run has put this folder on PYTHONPATH.
import os
import sys

tools = os.path.dirname(__file__)
if sys.version_info >= (3, 7):
    from hpctorch_job import startup
sys.path[:] = [entry for entry in sys.path if entry != tools]
if sys.version_info >= (3, 7):
    startup.start()

# This module stands in front of any other of its name, which must run too.
this = sys.modules.pop("sitecustomize")
try:
    import sitecustomize
except ImportError as error:
    sys.modules["sitecustomize"] = this
    if getattr(error, "name", "sitecustomize") != "sitecustomize":
        raise
"""
_RUN_SUPERVISOR = "import sys; sys.path.insert(0, sys.argv.pop(1)); from hpctorch_job.supervisor import main; main()"


def _read_modules() -> dict[str, str]:
    modules = {"sitecustomize.py": _SITECUSTOMIZE}
    for path in sorted(Path(job.__file__).parent.glob("*.py")):
        modules[f"hpctorch_job/{path.name}"] = path.read_text("utf-8")
    return modules


def _make_stamp(local: str) -> str:
    return fingerprint(_read_modules(), launching.render_wrapper_script(), local)


def are_current(build: Path, local: str) -> bool:
    """Tell whether a build has this release's tools, with this value of paths.local."""
    return files.read_text_or_empty(build / STAMP) == _make_stamp(local)


def write(folder: Path, local: str, activate: Sequence[str] = (), through: str = "") -> None:
    """Write the tools into a folder. The lines `activate` activate the build, and `through` enters its container."""
    tools = folder / TOOLS
    for name, text in _read_modules().items():
        files.write_text(tools / name, text)
    files.write_text(
        folder / "bin" / launching.WRAPPER, launching.render_wrapper_script(activate, through, tools), 0o777
    )
    # The Python of a container build cannot run in the batch script, which is outside the container.
    if not through:
        command = ["python", "-I", "-c", _RUN_SUPERVISOR, str(tools)]
        if local:
            command.append(f"--local={local}")
        _write_script(folder / "bin" / launching.SUPERVISOR, activate, join(command))
        _write_script(tools / "hpctorch", (), f"env {own_python.make_job_command('hpctorch')}")
    files.write_text(folder / STAMP, _make_stamp(local))


def write_forwarder(path: Path, build: Path, activate: Sequence[str]) -> None:
    """Write a script that activates a venv, and then runs the build's script of the same name."""
    _write_script(path, activate, quote(str(build / "bin" / path.name)))


def _write_script(path: Path, before: Sequence[str], command: str) -> None:
    files.write_text(path, "\n".join(["#!/bin/sh", *before, f'exec {command} "$@"', ""]), 0o777)
