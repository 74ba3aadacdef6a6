"""A project's venv on a build: makes it, and shows uv which packages the build provides."""

from __future__ import annotations

import os
import re
import runpy
import shutil
import subprocess
import sys
from pathlib import Path
from typing import MutableMapping

from .program import fail, warn

PIP_PINS = "built-for-this-cluster.txt"
UV_PINS = "built-for-this-cluster.uv.txt"
GUARD = "_hpctorch_guard"
# In a venv, this link leads to its build.
BUILD_LINK = "hpctorch-build"
INSTALLER = "hpctorch\n"
# Nothing requires the backend, and torch must find its entry point in the build.
UNLISTED = "hpctorch-mpi"


def is_on_a_build(venv: Path) -> bool:
    return (venv / PIP_PINS).exists()


def find_site_packages(prefix: Path) -> Path:
    return next(path for path in prefix.glob("lib/python3.*/site-packages") if not path.parent.is_symlink())


def parse_name(info: Path) -> str:
    return re.sub(r"[-_.]+", "-", info.name.partition("-")[0]).lower()


def find_build_prefix(venv: Path) -> Path:
    """Find the environment that a venv was made on."""
    home = re.findall(r"^home = (.*)", (venv / "pyvenv.cfg").read_text("utf-8"), re.MULTILINE)[0]
    return Path(home).parent


def check_build(venv: Path) -> None:
    """Stop if a venv's build is gone, and warn if another build is active."""
    if not (venv / "pyvenv.cfg").exists() or not any(find_build_prefix(venv).glob("lib/python3.*/site-packages")):
        fail(f"the build that {venv} was made on is gone. Delete that venv, and run the command again.")
    build = (venv / BUILD_LINK).resolve()
    active = Path(os.environ.get("HPCTORCH_BUILD") or build).resolve()
    if build.exists() and build != active:
        warn(f"{venv} stays on build {build.name}. To use the active build {active.name}, delete that venv.")


def read_pinned(prefix: Path) -> list[str]:
    return re.findall(r"^(\S+)==", (prefix / PIP_PINS).read_text("utf-8"), re.MULTILINE)


def list_active_packages() -> list[str]:
    """List the packages that the active build provides."""
    for path in os.environ.get("UV_CONSTRAINT", "").split():
        if path.endswith(UV_PINS) and is_on_a_build(Path(path).parent):
            return read_pinned(Path(path).parent)
    return ["torch"]


def find_build_packages(venv: Path) -> dict[str, Path]:
    """Find the .dist-info folder of each package that a venv must take from its build."""
    pinned = read_pinned(venv)
    infos = find_site_packages(find_build_prefix(venv)).glob("*.dist-info")
    return {parse_name(info): info for info in infos if parse_name(info) in pinned}


def list_build_packages_in(venv: Path) -> None:
    """List the build's packages as installed in a venv, because uv does not look at a venv's base environment."""
    for name, info in find_build_packages(venv).items():
        listing = find_site_packages(venv) / info.name
        if name == UNLISTED or listing.exists():
            continue
        headers = (info / "METADATA").read_text("utf-8").partition("\n\n")[0].splitlines()
        # Without their requirements, which the build has too, and which uv would otherwise install again.
        kept = [line for line in headers if line.startswith(("Metadata-Version:", "Name:", "Version:"))]
        contents = {"METADATA": "\n".join(kept) + "\n", "INSTALLER": INSTALLER}
        for file in ("WHEEL", "entry_points.txt", "top_level.txt"):
            if (info / file).exists():
                contents[file] = (info / file).read_text("utf-8")
        contents["RECORD"] = "".join(f"{info.name}/{file},,\n" for file in (*contents, "RECORD"))
        listing.mkdir(exist_ok=True)
        for file, text in contents.items():
            (listing / file).write_text(text, "utf-8")


def is_only_listed(info: Path) -> bool:
    return (info / "INSTALLER").exists() and (info / "INSTALLER").read_text("utf-8") == INSTALLER


def remove_pins(env: MutableMapping[str, str]) -> None:
    """Take the build's pins, which name wheels that no index has, out of UV_CONSTRAINT."""
    others = [path for path in env.pop("UV_CONSTRAINT", "").split() if not path.endswith(UV_PINS)]
    if others:
        env["UV_CONSTRAINT"] = " ".join(others)


def use_compiler_wrappers(venv: Path) -> None:
    """Set CC and CXX as the venv's guard does for pip."""
    guard = runpy.run_path(str(find_site_packages(venv) / f"{GUARD}.py"))
    if "use_compiler_wrappers" in guard:
        guard["use_compiler_wrappers"]()


def create_environment(venv: Path, needed: list[str]) -> None:
    """Make a project's environment on the active build, of whose packages the project needs some."""
    if venv.exists() and any(venv.iterdir()):
        fail(
            f"{venv} was not made on this cluster's build, and would get the index's {' and '.join(needed)}. "
            "Delete that folder and run the command again, or name another with UV_PROJECT_ENVIRONMENT."
        )
    if not shutil.which("hpctorch"):
        fail(f"this project needs a venv on the build. Install hpctorch, and run: hpctorch venv {venv}")
    print(f"hpctorch: making {venv} on this cluster's build", file=sys.stderr)
    status = subprocess.call(["hpctorch", "venv", str(venv)], stdin=subprocess.DEVNULL, stdout=subprocess.DEVNULL)
    if status:
        sys.exit(status)
