"""Writes the `uv` command of a build or a venv, which is the package scripts/uv."""

import json
from pathlib import Path
from shlex import join

from hpctorch import data
from hpctorch.scripts.uv import program, wrapper
from hpctorch.system import files

_START = f"import sys; sys.path.insert(0, sys.argv.pop(1)); from {program.PACKAGE}.wrapper import main; main()"


def write(folder: Path, prefix: Path) -> None:
    """Write the command into a folder on PATH. It runs with the Python of the environment at `prefix`."""
    package = folder / program.PACKAGE
    for module in Path(wrapper.__file__).parent.glob("*.py"):
        files.write_text(package / module.name, module.read_text("utf-8"))
    knowledge = {"tied_to_torch": data.packages().tied_to_torch, "companions": data.packages().companions}
    files.write_text(package / wrapper.KNOWLEDGE, json.dumps(knowledge))
    command = join([f"{prefix}/bin/python", "-I", "-S", "-B", "-c", _START, str(folder)])
    files.write_text(folder / "uv", f'#!/bin/sh\nexec {command} "$@"\n', 0o777)
