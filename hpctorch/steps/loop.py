"""Runs the steps that are needed. Resuming, requeueing and rebuilding are all this one loop."""

from __future__ import annotations

import os
import time
from collections.abc import Sequence
from dataclasses import replace
from pathlib import Path

from hpctorch.diagnose import logs
from hpctorch.diagnose.finding import Finding, faults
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
from hpctorch.text import duration, size
from hpctorch.workspace import standing
from hpctorch.workspace.manifest import Manifest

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
    """The id of a sound build that answers the request, given that its sources and environment are up to date."""
    if build.request.until in ON_LOGIN_NODE:
        return ""
    plan, verified = build.plan, build.workspace.verified()
    candidates = [plan.id]
    if build.submits:  # and code for this node's own CPU is not what the job would make
        candidates = [build.workspace.aliases.get(build.alias, ""), *([] if build.toolchain.native else candidates)]
    found = next((name for name in candidates if name in verified), "")
    if not found:
        return ""
    manifest = Manifest.read(build.layout.builds / found)
    made = {name: package.fingerprint for name, package in manifest.packages.items()}
    if build.site.torch.editable and made != {name: each.fingerprint for name, each in plan.packages.items()}:
        return ""  # its id stays the same through all edits
    return "" if faults(standing.concerns(build.layout.builds / found, manifest)) else found


def still_to_do(steps: Sequence[Step]) -> list[str]:
    needed = [step for step in steps if step.is_needed()]
    reused = {step.package for step in needed if isinstance(step, Reuse)}
    return [step.name for step in needed if not (step.package in reused and isinstance(step, (Configure, Compile)))]


def run_steps(build: Build, steps: Sequence[Step]) -> None:
    for step in steps:
        if step.is_needed() or step.is_damaged():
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
    explained = [] if isinstance(error, Diagnosed) else _explained(error, log, offset)
    lines += map(str, _full_disk(build) or explained)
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
        found = logs.explain(file, lines_before)
    return [each for each in found if each.fix or each.evidence.partition(": ")[2] not in str(error)]


def _full_disk(build: Build) -> list[Finding]:
    """A program that cannot write often blames something else, or its words never reach the log."""
    layout = build.layout
    for folder in (layout.sources, layout.wheels, layout.logs, build.tmp, build.site.paths.cache):
        if (problem := files.cannot_grow(folder)) and (known := logs.known_cause(problem)):
            return [replace(known, evidence=f"{folder}: {problem}")]
    return []
