"""Runs a uv command, with its sync replaced by one that leaves the build's packages out."""

from __future__ import annotations

import json
import os
import shutil
import sys
from pathlib import Path

from . import environment
from .command_line import SYNC_AFTERWARDS, CommandLine, make_sync_command, parse_command_line
from .lock import LockedPackage, choose_skipped, compare_with_build, read_lock
from .overlay import refuse_second_torch
from .program import Uv, fail

# hpctorch writes this file from data/packages.yaml.
KNOWLEDGE = "packages.json"
# With one of these options, uv does not touch a project's environment.
NO_ENVIRONMENT = ("--help", "--script", "--gui-script", "--no-project", "--isolated")
LEAVE_THE_LOCK = ("--locked", "--frozen", "--no-sync", "--check", "--dry-run")


def read_knowledge() -> dict[str, list[str]]:
    knowledge: dict[str, list[str]] = json.loads(Path(__file__).with_name(KNOWLEDGE).read_bytes())
    return knowledge


def find_project(uv: Uv, line: CommandLine) -> Path | None:
    """Find the root of the project's workspace, where uv.lock belongs. Return None unless uv manages a project."""
    answer = uv.ask("workspace", "dir", *line.select(["--directory", "--project"]))
    if answer.returncode == 0:
        return Path(answer.stdout.rstrip("\n"))
    if "marked as unmanaged" in answer.stderr:
        return None

    # An older uv lacks that command.
    start = Path(line.get("--directory", "UV_WORKING_DIR"), line.get("--project", "UV_PROJECT")).resolve()
    projects = [folder for folder in (start, *start.parents) if (folder / "pyproject.toml").is_file()]
    for folder in projects:
        if (folder / "uv.lock").is_file():
            return folder
    return next(iter(projects), None)


def locate_environment(line: CommandLine, project: Path) -> Path:
    if line.has("--active") and os.environ.get("VIRTUAL_ENV"):
        return Path(os.environ["VIRTUAL_ENV"])
    return project / (os.environ.get("UV_PROJECT_ENVIRONMENT") or ".venv")


def choose_python(line: CommandLine, venv: Path) -> CommandLine:
    """Name the venv's Python. If .python-version asked for another, uv would replace the venv."""
    version = environment.find_site_packages(venv).parent.name[len("python") :]
    python = str(venv / "bin/python")
    if line.get("--python") not in ("", version, f"python{version}", python):
        fail(f"the build's torch needs the build's Python {version}, so leave out --python")
    return line.add(f"--python={python}")


def sync_without_torch(uv: Uv, line: CommandLine, venv: Path, locked: list[LockedPackage]) -> None:
    """Sync a venv with the lock, apart from what the build provides."""
    built = environment.find_build_packages(venv)
    skipped = choose_skipped(locked, built, read_knowledge()["tied_to_torch"])
    sync = make_sync_command(uv, line)
    installed = [
        info
        for info in environment.find_site_packages(venv).glob("*.dist-info")
        if environment.parse_name(info) in built
    ]
    # A uv that ran without this script may have installed another torch.
    intruders = [environment.parse_name(info) for info in installed if not environment.is_only_listed(info)]
    if intruders and not line.has("--dry-run", "--check"):
        uv.run(["pip", "uninstall", *line.select(["--python"]), *intruders])
    if not sync.has("--inexact"):
        # uv would report that it has removed torch.
        for info in filter(environment.is_only_listed, installed):
            shutil.rmtree(info, ignore_errors=True)

    words = [*sync.words, *[f"--no-install-package={name}" for name in sorted(skipped)]]
    caller = dict(os.environ)
    environment.use_compiler_wrappers(venv)
    try:
        # `uv run` says nothing if the venv is up to date.
        if line.command != "run" or uv.ask(*words, "--check").returncode:
            uv.run(words)
    finally:
        environment.list_build_packages_in(venv)
        os.environ.clear()
        os.environ.update(caller)


def is_set(variable: str) -> bool:
    return os.environ.get(variable, "").lower() in ("1", "true", "yes", "on")


def run_project_command(uv: Uv, line: CommandLine, project: Path) -> None:
    """Bring the lock up to date, sync without torch, and run the command."""
    provided = environment.list_active_packages()
    # `uv add` would write the build's pins into the lock.
    if line.command == "add":
        environment.remove_pins(os.environ)

    venv = locate_environment(line, project)
    if environment.is_on_a_build(venv):
        environment.check_build(venv)
        line = choose_python(line, venv)
    is_frozen = line.has("--frozen") or is_set("UV_FROZEN")
    skips_sync = line.command != "sync" and (line.has("--no-sync") or is_set("UV_NO_SYNC"))
    if line.command in SYNC_AFTERWARDS:
        if is_frozen or skips_sync or line.has("--dry-run"):
            uv.hand_over(line.words)
        uv.run(line.add("--no-sync").words)
    elif not (line.has(*LEAVE_THE_LOCK) or is_frozen or skips_sync or is_set("UV_LOCKED")):
        uv.run(["lock", "--quiet", *uv.select_options("lock", line.drop("--quiet", "--verbose").options)])

    # With an older uv, only the lock that has now appeared shows the root of a workspace.
    project = find_project(uv, line) or project
    venv = locate_environment(line, project)
    locked = read_lock(project)
    needed = sorted({package.name for package in locked if package.name in provided})
    if needed and not environment.is_on_a_build(venv):
        environment.create_environment(venv, needed)
    if not environment.is_on_a_build(venv):
        ordinary = make_sync_command(uv, line) if line.command in SYNC_AFTERWARDS else line
        uv.hand_over(ordinary.words)

    line = choose_python(line, venv)
    if not skips_sync:
        sync_without_torch(uv, line, venv, locked)
    compare_with_build(locked, environment.find_build_packages(venv), read_knowledge()["companions"])
    if line.command in ("run", "check"):
        refuse_second_torch(uv, line)
        uv.hand_over(line.add("--no-sync").words)


def wrap(words: list[str]) -> None:
    uv = Uv()
    line = parse_command_line(uv, words)
    if line is None:
        active = os.environ.get("VIRTUAL_ENV")
        if "pip" in words and active and environment.is_on_a_build(Path(active)):
            # `uv pip sync` removes the listings of those packages that its file leaves out.
            environment.list_build_packages_in(Path(active))
            environment.use_compiler_wrappers(Path(active))
        uv.hand_over(words)
    project = find_project(uv, line)
    only_reads = line.command == "version" and not line.arguments and not line.has("--bump")
    if project is None or only_reads or line.has(*NO_ENVIRONMENT):
        uv.hand_over(words)
    run_project_command(uv, line, project)


def main() -> None:
    try:
        wrap(sys.argv[1:])
    except KeyboardInterrupt:
        sys.exit(130)
