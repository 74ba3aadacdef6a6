"""The handler of `status`."""

import argparse
from typing import Any

from hpctorch.cli.display import format_progress
from hpctorch.cli.output import print_json, print_rows
from hpctorch.commands.status import collect_status
from hpctorch.text import format_duration, format_size
from hpctorch.workspace.history import choose_workspace
from hpctorch.workspace.runs import Progress


def handle_status(arguments: argparse.Namespace) -> None:
    workspace = choose_workspace(arguments.site, arguments.workspace, may_guess=True)
    status = collect_status(workspace)
    if arguments.json:
        print_json(status)
        return
    run = status["run"] or {}
    rows = {
        "workspace": status["workspace"],
        "site": status["site"],
        "current": status["current"] or "none yet",
        "builds": "\n".join(_format_build(build_id, details) for build_id, details in status["details"].items()),
        "published": "\n".join(f"{build_id} to {audience}" for build_id, audience in status["published"].items()),
        "attention": _format_concerns(status["concerns"]),
        "held by": status["held_by"],
        "last run": run.get("status"),
        "job": _format_job(run),
        "requeues": run.get("requeues"),
        "at": _format_current_step(run),
        "result": run.get("message"),
        "log": run.get("log"),
        "steps": _format_steps(status["steps"]),
    }
    print_rows(rows)


def _format_build(build_id: str, details: dict[str, Any]) -> str:
    if not details:
        return build_id
    date = details["date"][:16].replace("T", " ")
    text = f"{build_id}  {date} UTC  {details['route']}"
    if details["extras"]:
        text += f", with {', '.join(details['extras'])}"
    if details["options"]:
        text += f"\n  {details['options']}"
    return text


def _format_concerns(concerns_by_build: dict[str, list[dict[str, Any]]]) -> str:
    lines = []
    for build_id, concerns in concerns_by_build.items():
        for concern in concerns:
            lines.append(f"{build_id}: {concern['name']}: {concern['summary']}")
            if concern["fix"]:
                lines.append(f"  fix: {concern['fix']}")
    return "\n".join(lines)


def _format_job(run: dict[str, Any]) -> str:
    if not run.get("job"):
        return ""
    if run["slurm"]:
        return f"{run['job']} {run['slurm']}"
    return str(run["job"])


def _format_current_step(run: dict[str, Any]) -> str:
    if not run.get("progress"):
        return ""
    progress = Progress(**run["progress"])
    return f"{progress.step} {format_progress(progress)}"


def _format_steps(steps: dict[str, dict[str, Any]]) -> str:
    lines = []
    for name, step in steps.items():
        line = f"{name:<22}{format_duration(step['seconds']):>10}"
        if step["peak_memory"]:
            line += f"  {format_size(step['peak_memory'])}"
        lines.append(line)
    return "\n".join(lines)
