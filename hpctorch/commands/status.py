"""`hpctorch status`: what a workspace holds, and how its last run is doing."""

import os
from dataclasses import asdict
from typing import Any

from hpctorch.errors import BuildError
from hpctorch.site import mpi_backend
from hpctorch.slurm import client
from hpctorch.system import files
from hpctorch.workspace import standing
from hpctorch.workspace.runs import FAILED, INTERRUPTED, SUCCEEDED, RunRecord
from hpctorch.workspace.state import Workspace


def status(workspace: Workspace) -> dict[str, Any]:
    """As `status --json` prints it."""
    state, verified, holder = workspace.state, workspace.verified(), workspace.lock.holder()
    concerns = {name: standing.of_folder(workspace.layout.builds / name) for name in workspace.once_verified()}
    run = RunRecord.latest(workspace.layout)
    return {
        "workspace": str(workspace.layout.root),
        "site": state.site,
        "current": workspace.current or None,
        "builds": verified,
        "details": {name: _of_build(workspace, name) for name in verified},
        "concerns": {name: list(map(asdict, found)) for name, found in concerns.items() if found},
        "published": {name: audience for name, audience in state.audiences.items() if name in verified},
        "held_by": holder and str(holder),
        "steps": {
            name: {"seconds": each.seconds, "peak_memory": each.peak_memory} for name, each in state.steps.items()
        },
        "run": run and _of_run(run, is_held=bool(holder)),
    }


def _of_build(workspace: Workspace, build_id: str) -> dict[str, Any]:
    try:
        manifest, record = workspace.manifest(build_id), workspace.layout.command(build_id)
    except (BuildError, PermissionError):
        return {}  # its concerns say why
    return {
        "date": manifest.verified,
        "route": "prebuilt" if manifest.official else "editable" if build_id.startswith("editable") else "source",
        "torch": manifest.expectations.version,
        "extras": [name for name in manifest.packages if name not in ("torch", "torchvision", mpi_backend.PACKAGE)],
        "mpi_backend": manifest.mpi_backend or mpi_backend.UPSTREAM,
        "options": files.text_of(record).removeprefix("hpctorch build ") if os.access(record, os.R_OK) else "",
        "lacks": manifest.lacks,
    }


def _of_run(run: RunRecord, *, is_held: bool) -> dict[str, Any]:
    outcome, is_finished = run.outcome, run.outcome.status in (SUCCEEDED, FAILED)
    job = client.state(run.job) if run.job and not is_finished else None
    return {
        "status": outcome.status if is_finished or is_held else INTERRUPTED,
        "message": outcome.message,
        "job": run.job or None,
        "slurm": job and job.name != client.FORGOTTEN and f"{job.name} {job.reason}".strip(),
        "requeues": outcome.requeues,
        "progress": outcome.progress and asdict(outcome.progress),
        "log": str(run.log.path),
    }
