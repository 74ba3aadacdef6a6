"""Looking at a workspace, stopping its build, and tidying it."""

from __future__ import annotations

import os
import signal
import time
from dataclasses import asdict
from typing import Any

from hpctorch.errors import BuildError, UsageError
from hpctorch.host import files, slurm
from hpctorch.host.lock import Owner
from hpctorch.host.store import Store
from hpctorch.steps import publish
from hpctorch.steps.fetch import restore
from hpctorch.steps.run import FAILED, INTERRUPTED, SUCCEEDED, Run
from hpctorch.steps.workspace import MANIFEST, Workspace
from hpctorch.text import size, suggest

STOP_SECONDS = 90


def status(workspace: Workspace) -> dict[str, Any]:
    holder = workspace.lock.holder()
    run = Run.latest(workspace.layout)
    report: dict[str, Any] = {
        "workspace": str(workspace.layout.root),
        "site": workspace.site,
        "current": workspace.current or None,
        "builds": workspace.verified(),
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


def clean(workspace: Workspace, build_id: str | None = None) -> str:
    """Sources, environments and caches stay, so that the next build needs no network."""
    layout = workspace.layout
    if not workspace.lock.holder():
        files.remove(layout.tmp)  # first, as taking the lock needs a little room
    workspace.lock.acquire(Owner(f"clean-{os.getpid()}"))
    try:
        verified = workspace.verified()
        if build_id:
            return _remove_build(workspace, build_id, verified)
        for tree in layout.sources.glob("*"):
            restore(layout, tree.name)
        for folder in (layout.staged, *(path for path in layout.builds.glob("*") if path.name not in verified)):
            files.remove(folder)
        # A verified build's wheels spare a compile when only its settings for jobs change.
        manifests = [files.read_record(layout.builds / name / MANIFEST) for name in verified]
        kept = {
            layout.wheel_folder(name, entry["fingerprint"])
            for each in manifests
            for name, entry in each["packages"].items()
        }
        for folder in set(layout.wheels.glob("*")) - kept:
            files.remove(folder)
    finally:
        workspace.lock.release()
    return f"removed the build trees and temporary files of {layout.root}; kept {len(verified)} verified build(s)"


def use(workspace: Workspace, build_id: str) -> str:
    _require_build(build_id, workspace.verified())
    return "\n".join(filter(None, [f"build {build_id} is current", publish.use(workspace, build_id)]))


def _require_build(build_id: str, verified: list[str]) -> None:
    if build_id not in verified:
        raise UsageError(f"no build '{build_id}'; {suggest(build_id, verified)}")


def prune_store(store: Store, days: int) -> str:
    freed = list(store.prune(unused_for=days * 86400))
    return f"removed {len(freed)} wheel(s) of {size(sum(freed))} from {store.root}; kept {len(store.entries())}"


def _remove_build(workspace: Workspace, build_id: str, verified: list[str]) -> str:
    _require_build(build_id, verified)
    if build_id == workspace.current:
        workspace.layout.current.unlink()
    folder = workspace.layout.builds / build_id
    files.remove(folder / MANIFEST)  # first, so that half a build is never taken for a whole one
    workspace.audiences.pop(build_id, None)
    workspace.save()
    publish.refresh_index(workspace)
    files.remove(folder)
    advice = "" if workspace.current or len(verified) == 1 else "; none is current until `hpctorch use ID`"
    return f"removed build {build_id}{advice}"
