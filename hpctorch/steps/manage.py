"""Looking at a workspace, stopping its build, and tidying it."""

from __future__ import annotations

import os
import signal
import time
from dataclasses import asdict
from pathlib import Path
from typing import Any

from hpctorch.diagnose.finding import UNCHECKED, Finding
from hpctorch.errors import BuildError, UsageError
from hpctorch.host import files, slurm
from hpctorch.host.lock import Lock, Owner
from hpctorch.host.store import Store
from hpctorch.steps import publish
from hpctorch.steps.run import FAILED, INTERRUPTED, SUCCEEDED, Run
from hpctorch.text import size, suggest
from hpctorch.workspace import standing, venvs
from hpctorch.workspace.inventory import Inventory
from hpctorch.workspace.manifest import MANIFEST, Manifest
from hpctorch.workspace.state import Workspace

STOP_SECONDS = 90


def status(workspace: Workspace) -> dict[str, Any]:
    holder = workspace.lock.holder()
    run = Run.latest(workspace.layout)
    report: dict[str, Any] = {
        "workspace": str(workspace.layout.root),
        "site": workspace.site,
        "current": workspace.current or None,
        "builds": workspace.verified(),
        "concerns": {
            name: list(map(asdict, found)) for name in workspace.verified() if (found := _concerns(workspace, name))
        },
        "published": {name: to for name, to in workspace.audiences.items() if name in workspace.verified()},
        "held_by": holder and str(holder),
        "steps": {
            name: {key: step[key] for key in ("seconds", "peak_memory")} for name, step in workspace.steps.items()
        },
        "run": None,
    }
    if run:
        outcome = run.outcome
        is_finished = outcome.status in (SUCCEEDED, FAILED)
        state = slurm.state(run.job) if run.job and not is_finished else None
        report["run"] = {
            "status": outcome.status if is_finished or holder else INTERRUPTED,
            "message": outcome.message,
            "job": run.job or None,
            "slurm": state and state.name != slurm.FORGOTTEN and f"{state.name} {state.reason}".strip(),
            "requeues": outcome.requeues,
            "progress": outcome.progress and asdict(outcome.progress),
            "log": str(run.log.path),
        }
    return report


def _concerns(workspace: Workspace, build_id: str) -> list[Finding]:
    folder = workspace.layout.builds / build_id
    try:
        return standing.concerns(folder, Manifest.read(folder))
    except (BuildError, PermissionError) as error:
        return [Finding("manifest", UNCHECKED, str(error))]


def cancel(workspace: Workspace) -> str:
    holder = workspace.lock.holder()
    if not holder:
        return f"nothing is running in {workspace.layout.root}"
    if holder.is_batch:
        slurm.cancel(holder.job)
    elif holder.is_local:
        os.kill(holder.pid, signal.SIGTERM)
    else:
        raise BuildError(
            f"{holder} holds this workspace; cancel it there or, if it is gone, delete {workspace.lock.folder}"
        )
    deadline = time.monotonic() + STOP_SECONDS
    while workspace.lock.holder():
        if time.monotonic() > deadline:
            raise BuildError(f"{holder} was told to stop, and has not yet")
        time.sleep(1)
    return f"cancelled {holder}; the same build command resumes"


def clean(workspace: Workspace, build_id: str | None = None, *, force: bool = False) -> str:
    """Sources, environments and caches stay, so that the next build needs no network."""
    layout = workspace.layout
    if not workspace.lock.holder():
        _remove_temporary_files(layout.tmp)  # first, as taking the lock needs a little room
    workspace.lock.acquire(Owner(f"clean-{os.getpid()}"))
    try:
        verified = workspace.verified()
        if build_id:
            return _remove_build(workspace, build_id, force=force)
        for tree in layout.sources.glob("*"):
            Inventory(layout, tree.name).remove_products()
        unverified = [path for path in layout.builds.glob("*") if path.name not in verified]
        for folder in (layout.staged, *(path for path in unverified if not _in_use(workspace, path.name))):
            files.remove(folder)
        # A verified build's wheels spare a compile when only its settings for jobs change.
        kept = {
            layout.wheel_folder(name, package.fingerprint)
            for each in verified
            for name, package in Manifest.read(layout.builds / each).packages.items()
        }
        for folder in set(layout.wheels.glob("*")) - kept:
            files.remove(folder)
    finally:
        workspace.lock.release()
    return f"removed the build trees and temporary files of {layout.root}; kept {len(verified)} verified build(s)"


def _remove_temporary_files(folder: Path) -> None:
    """A command that does not hold the workspace, such as `pack`, locks its own folder."""
    for path in folder.glob("*"):
        if not (path.name.startswith("pack-") and Lock(path / "lock").holder()):
            files.remove(path)


def _in_use(workspace: Workspace, build_id: str) -> list[str]:
    """The reasons to keep it."""
    as_current = ["it is the current build"] if build_id == workspace.named_current else []
    return [*as_current, *(f"the venv {venv} is built on it" for venv in venvs.on_build(workspace.layout, build_id))]


def use(workspace: Workspace, build_id: str) -> str:
    _require_build(build_id, workspace.verified())
    found = _concerns(workspace, build_id)
    if failed := [finding for finding in found if finding.name == standing.DAMAGED]:
        raise BuildError("\n".join([f"build {build_id} cannot become the current one", *map(str, failed)]))
    lines = [f"build {build_id} is current", publish.use(workspace, build_id), *map(str, found)]
    return "\n".join(filter(None, lines))


def _require_build(build_id: str, verified: list[str]) -> None:
    if build_id not in verified:
        raise UsageError(f"no build '{build_id}'; {suggest(build_id, verified)}")


def prune_store(store: Store, days: int) -> str:
    freed = list(store.prune(unused_for=days * 86400))
    return f"removed {len(freed)} wheel(s) of {size(sum(freed))} from {store.root}; kept {len(store.entries())}"


def _remove_build(workspace: Workspace, build_id: str, *, force: bool) -> str:
    _require_build(build_id, sorted(path.name for path in workspace.layout.builds.glob("*")))
    if (reasons := _in_use(workspace, build_id)) and not force:
        raise UsageError(
            f"build {build_id} was not removed, because {' and '.join(reasons)}; --force removes it anyway"
        )
    if build_id == workspace.named_current:
        workspace.layout.current.unlink()
    folder = workspace.layout.builds / build_id
    files.remove(folder / MANIFEST)  # first, so that half a build is never taken for a whole one
    workspace.audiences.pop(build_id, None)
    workspace.save()
    publish.refresh_index(workspace)
    for path in (folder, workspace.layout.withheld(build_id), workspace.layout.venvs / build_id):
        files.remove(path)
    advice = "" if workspace.current or not workspace.verified() else "; none is current until `hpctorch use ID`"
    return f"removed build {build_id}{advice}"
