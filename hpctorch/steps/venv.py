"""A user's own environment on top of a build."""

from __future__ import annotations

import os
from pathlib import Path
from shlex import quote

from hpctorch.errors import UsageError
from hpctorch.host import files, shell
from hpctorch.host.executor import Executor
from hpctorch.steps.activation import RUN_SCRIPT
from hpctorch.steps.workspace import MANIFEST

PINS = "built-for-this-cluster.txt"


def create(build: Path, folder: Path) -> str:
    """It reads nothing of the workspace but this build, which may be all that the user can read."""
    manifest = files.read_record(build / MANIFEST)
    if (build / RUN_SCRIPT).exists():
        raise UsageError(
            f"this build runs in a container; use: {build / RUN_SCRIPT} python -m venv --system-site-packages DIR"
        )
    if os.path.lexists(folder) and (not folder.is_dir() or any(folder.iterdir())):
        raise UsageError(f"{folder} is already there; choose a new folder")
    if any(character.isspace() or character in "\"'$`\\:" for character in str(folder)):
        raise UsageError(f"{str(folder)!r} holds a space, a quote or the like, which pip's settings cannot take")
    python = f"{manifest['prefix']}/bin/python"
    Executor(shell.scrubbed(os.environ)).output(
        python, "-I", "-m", "venv", "--system-site-packages", "--without-pip", folder
    )
    # The build's own pip serves, and installs here.
    for name in ("pip", "pip3"):
        files.write_text(folder / "bin" / name, f'#!/bin/sh\nexec {folder}/bin/python -m pip "$@"\n', 0o777)
    pins = ["==".join(package["wheel"].split("-")[:2]) for package in manifest["packages"].values()]
    reason = f"# Build {manifest['id']} made these with the cluster's MPI. Any other version would come without it."
    files.write_text(folder / PINS, "\n".join([reason, *pins, ""]))
    files.write_text(folder / "pip.conf", f"[install]\nconstraint = {folder / PINS}\n")
    activate = folder / "bin/activate"
    first = f". {quote(str(build / 'activate.sh'))} || return\n"
    files.write_text(activate, f"# The build that this environment stands on.\n{first}\n{activate.read_text()}")
    return f"made {folder} on build {manifest['id']}\nuse it with: . {activate}"
