"""The venvs that a workspace's owner has made on its builds, so that `clean` does not pull a build from under one."""

from __future__ import annotations

import contextlib
import re
from pathlib import Path

from hpctorch.plan.identity import fingerprint
from hpctorch.plan.layout import Layout
from hpctorch.system import files
from hpctorch.system.files import text_of

# In a venv, this link leads to its build.
BUILD_LINK = "hpctorch-build"


def register(layout: Layout, build_id: str, venv: Path) -> None:
    with contextlib.suppress(OSError):  # the users of a published build cannot write here
        files.replace_symlink(layout.venvs / build_id / fingerprint(venv), venv)


def on_build(layout: Layout, build_id: str) -> list[Path]:
    """Those that still exist, and have not been made again on another build."""
    known = sorted(link.readlink() for link in (layout.venvs / build_id).glob("[!.]*"))
    return [venv for venv in known if (build := build_of(venv)) and build.name == build_id]


def build_of(venv: Path) -> Path | None:
    """Find the build that `hpctorch venv` made a venv on. Return None for any other folder."""
    link = venv / BUILD_LINK
    if link.is_symlink():
        return link.readlink()
    return _find_build_in_activate_script(venv)


def _find_build_in_activate_script(venv: Path) -> Path | None:
    """Migrate a venv that names its build only in its activate script."""
    found = re.search(r"(/\S+/builds/[^/\s]+)/activate\.sh", text_of(venv / "bin/activate"))
    if found is None:
        return None
    return Path(found[1])
