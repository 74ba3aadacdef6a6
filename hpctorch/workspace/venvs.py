"""The venvs that a workspace's owner has made on its builds, so that `clean` does not pull a build from under one."""

from __future__ import annotations

import contextlib
from pathlib import Path

from hpctorch.plan.identity import fingerprint
from hpctorch.plan.layout import Layout
from hpctorch.scripts.uv.environment import BUILD_LINK
from hpctorch.system import files
from hpctorch.workspace import migrations


def register(layout: Layout, build_id: str, venv: Path) -> None:
    """Note in the workspace that a venv was made on a build."""
    with contextlib.suppress(OSError):  # the users of a published build cannot write here
        files.replace_symlink(layout.venvs / build_id / fingerprint(venv), venv)


def list_venvs(layout: Layout, build_id: str) -> list[Path]:
    """List the venvs of a build that still exist, and have not been made again on another build."""
    registered = sorted(link.readlink() for link in (layout.venvs / build_id).glob("[!.]*"))
    found = []
    for venv in registered:
        build = find_build(venv)
        if build and build.name == build_id:
            found.append(venv)
    return found


def find_build(venv: Path) -> Path | None:
    """Find the build that `hpctorch venv` made a venv on. Return None for any other folder."""
    link = venv / BUILD_LINK
    if link.is_symlink():
        return link.readlink()
    return migrations.find_build_in_activate_script(venv)
