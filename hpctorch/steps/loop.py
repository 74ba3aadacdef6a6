"""Runs the steps that are needed. Resuming, requeueing and rebuilding are all this one loop."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from pathlib import Path

from hpctorch.diagnose import logs
from hpctorch.diagnose.finding import Finding
from hpctorch.errors import BuildError, CommandFailed, Diagnosed
from hpctorch.host import files, slurm
from hpctorch.steps.check import Check
from hpctorch.steps.compile import Compile
from hpctorch.steps.configure import Configure
from hpctorch.steps.context import Build, Step
from hpctorch.steps.editable import Follow
from hpctorch.steps.environment import MakeEnvironment, Tools
from hpctorch.steps.extras import FetchExtra
from hpctorch.steps.fetch import Fetch
from hpctorch.steps.install import Install
from hpctorch.steps.reuse import Reuse
from hpctorch.steps.verify import Verify
from hpctorch.steps.workspace import MANIFEST
from hpctorch.text import duration, size

STAGES = ("fetch", "environment", "check", "configure", "compile", "install", "verify")
ON_LOGIN_NODE = STAGES[:3]


def steps_of(build: Build) -> list[Step]:
    """Up to the request's `until`. For configure and compile that is torch's."""
    names = [package.name for package in build.site.packages]
    extras = [package.name for package in build.site.extras]
    steps: list[Step] = [
        *(
            (Follow if each.editable else Fetch)(build, each.name)
            for each in build.site.packages
            if each.name not in extras
        ),
        Tools(build, "tools"),
        MakeEnvironment(build),
        *(FetchExtra(build, name) for name in extras),
    ]
    if build.request.prepared:
        steps = []  # a submitted job builds what was fetched for it, whatever has been edited since
    steps += [Check(build), *(kind(build, name) for name in names for kind in (Reuse, Configure, Compile, Install))]
    steps += [Verify(build)]
    last = [index for index, step in enumerate(steps) if step.stage == build.request.until]
    return steps[: last[0 if build.request.until in ("configure", "compile") else -1] + 1]


def finished_build(build: Build) -> str:
    """The id of a verified build that answers the request, given that its sources and environment are up to date."""
    wanted = build.plan.id
    found = wanted if wanted in build.workspace.verified() else build.workspace.aliases.get(wanted, "")
    if build.site.torch.editable:  # whose id stays the same
        made = files.read_record(build.layout.builds / found / MANIFEST).get("packages", {})
        if any(made.get(name, {}).get("fingerprint") != each.fingerprint for name, each in build.plan.packages.items()):
            return ""
    if build.site.conda.in_place and not any(build.plan.prefix.glob("lib/python3*/site-packages/torch/__init__.py")):
        return ""
    return found if build.request.until not in ON_LOGIN_NODE and found in build.workspace.verified() else ""


def still_to_do(steps: Sequence[Step]) -> list[str]:
    needed = [step for step in steps if step.is_needed()]
    reused = {step.package for step in needed if isinstance(step, Reuse)}
    return [step.name for step in needed if not (step.package in reused and isinstance(step, (Configure, Compile)))]


def run_steps(build: Build, steps: Sequence[Step]) -> None:
    for step in steps:
        if step.is_needed():
            _run(build, step)


def _run(build: Build, step: Step) -> None:
    workspace, run = build.workspace, build.run
    workspace.steps.pop(step.name, None)
    workspace.save()
    run.log.write(f"== {step.name}\n")
    run.log.peak_memory = 0
    run.show(step.name)
    started, offset = time.monotonic(), run.log.length
    try:
        result = step.run()
    except (BuildError, OSError) as error:
        raise BuildError(_failure(build, step, error, offset)) from None
    seconds, peak = time.monotonic() - started, run.log.peak_memory
    workspace.steps[step.name] = {
        "fingerprint": step.fingerprint(),
        "result": result or {},
        "finished": time.time(),
        "seconds": round(seconds, 1),
        "peak_memory": peak,
    }
    workspace.save()
    run.say(f"{step.name}: done in {duration(seconds)}" + (f", peak memory {size(peak)}" if peak else ""))


def _failure(build: Build, step: Step, error: Exception, offset: int) -> str:
    log = build.run.log.path
    lines = [f"{step.name} failed: {error}"]
    if not isinstance(error, Diagnosed):
        lines += map(str, _explained(error, log, offset))
    if step.stage in ON_LOGIN_NODE and not isinstance(error, Diagnosed) and slurm.in_allocation(os.environ):
        lines.append(build.request.offline_advice)
    return "\n".join([*lines, f"log: {log}"])


def _explained(error: Exception, log: Path, offset: int) -> list[Finding]:
    if not isinstance(error, CommandFailed):
        return list(filter(None, [logs.known_cause(str(error))]))
    with log.open("rb") as file:
        lines_before = sum(
            block.count(b"\n") for block in iter(lambda: file.read(min(logs.BLOCK, offset - file.tell())), b"")
        )
        return logs.explain(file, lines_before)
