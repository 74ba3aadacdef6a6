"""Writes the `uv` command of a build or a venv, which is scripts/uv_wrapper.py."""

from pathlib import Path
from shlex import join

from hpctorch import data
from hpctorch.scripts import uv_wrapper
from hpctorch.system import files


def write(folder: Path, prefix: Path) -> None:
    """Write the command into a folder on PATH. It runs with the Python of the environment at `prefix`."""
    packages = data.packages()
    source = Path(uv_wrapper.__file__).read_text("utf-8")
    source = source.replace("TIED_TO_TORCH: list[str] = []", f"TIED_TO_TORCH = {packages.tied_to_torch!a}")
    source = source.replace("COMPANIONS: list[str] = []", f"COMPANIONS = {packages.companions!a}")
    script = folder / uv_wrapper.FILE_NAME
    files.write_text(script, source)
    command = join([f"{prefix}/bin/python", "-I", "-S", str(script)])
    files.write_text(folder / "uv", f'#!/bin/sh\nexec {command} "$@"\n', 0o777)
