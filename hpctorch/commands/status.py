"""`hpctorch status`: report what a workspace holds, and how its last run is doing."""

from __future__ import annotations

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


def collect_status(workspace: Workspace) -> dict[str, Any]:
    """Collect the workspace's status, in the form that `status --json` prints."""
    state = workspace.state
    verified = workspace.verified()
    holder = workspace.lock.find_holder()
    concerns = _collect_concerns(workspace)
    run = RunRecord.find_latest(workspace.layout)
    steps = {name: {"seconds": step.seconds, "peak_memory": step.peak_memory} for name, step in state.steps.items()}
    return {
        "workspace": str(workspace.layout.root),
        "site": state.site,
        "current": workspace.current or None,
        "builds": verified,
        "details": {build_id: _describe_build(workspace, build_id) for build_id in verified},
        "concerns": concerns,
        "published": {build_id: audience for build_id, audience in state.audiences.items() if build_id in verified},
        "held_by": str(holder) if holder else None,
        "steps": steps,
        "run": _describe_run(run, is_locked=bool(holder)) if run else None,
    }


def _collect_concerns(workspace: Workspace) -> dict[str, list[dict[str, Any]]]:
    """Check every build that was ever verified, and return the findings of those that have any."""
    concerns = {}
    for build_id in workspace.list_once_verified():
        findings = standing.check_build(workspace.layout.builds / build_id)
        if findings:
            concerns[build_id] = [asdict(finding) for finding in findings]
    return concerns


def _describe_build(workspace: Workspace, build_id: str) -> dict[str, Any]:
    """Summarise a build's manifest. An unreadable manifest gives an empty dict, and the concerns say why."""
    try:
        manifest = workspace.manifest(build_id)
        command_file = workspace.layout.command(build_id)
    except (BuildError, PermissionError):
        return {}
    if manifest.official:
        route = "prebuilt"
    elif build_id.startswith("editable"):
        route = "editable"
    else:
        route = "source"
    options = ""
    if os.access(command_file, os.R_OK):
        options = files.read_text_or_empty(command_file).removeprefix("hpctorch build ")
    return {
        "date": manifest.verified,
        "route": route,
        "torch": manifest.expectations.version,
        "extras": [name for name in manifest.packages if name not in ("torch", "torchvision", mpi_backend.PACKAGE)],
        "mpi_backend": manifest.mpi_backend or mpi_backend.UPSTREAM,
        "options": options,
        "lacks": manifest.lacks,
    }


def _describe_run(run: RunRecord, *, is_locked: bool) -> dict[str, Any]:
    """Summarise a run. An unfinished run counts as interrupted once nothing holds the workspace's lock."""
    outcome = run.outcome
    is_finished = outcome.status in (SUCCEEDED, FAILED)
    slurm_state = None
    if run.job and not is_finished:
        slurm_state = _query_job_state(run.job)
    return {
        "status": outcome.status if is_finished or is_locked else INTERRUPTED,
        "message": outcome.message,
        "job": run.job or None,
        "slurm": slurm_state,
        "requeues": outcome.requeues,
        "progress": asdict(outcome.progress) if outcome.progress else None,
        "log": str(run.log.path),
    }


def _query_job_state(job: str) -> str | bool:
    """Return the job's state and Slurm's reason for it, or False if Slurm has forgotten the job."""
    state = client.query_job_state(job)
    if state.name == client.FORGOTTEN:
        return False
    return f"{state.name} {state.reason}".strip()
