"""Runs the steps that are needed. Resuming, requeueing and rebuilding are all this one loop."""

import time
from collections.abc import Iterable, Sequence
from dataclasses import asdict, is_dataclass, replace
from pathlib import Path

from hpctorch.diagnose import logs
from hpctorch.diagnose.logs.lines import BLOCK
from hpctorch.errors import BuildError, CommandFailed, Diagnosed
from hpctorch.finding import Finding
from hpctorch.plan.stages import ON_LOGIN_NODE
from hpctorch.steps.base import Context, Step
from hpctorch.steps.check import ChecksFailed
from hpctorch.system import files
from hpctorch.text import format_duration, format_size
from hpctorch.workspace.state import StepRecord


def list_needed(steps: Sequence[Step]) -> list[str]:
    """Name the steps that would run. A package whose wheel can be reused is neither configured nor compiled."""
    needed = [step for step in steps if step.is_needed()]
    reused = {step.package for step in needed if step.stage == "reuse"}
    return [step.name for step in needed if step.package not in reused or step.stage not in ("configure", "compile")]


def run_steps(steps: Iterable[Step]) -> None:
    for step in steps:
        if step.is_needed() or step.is_damaged():
            _run_step(step)


def _run_step(step: Step) -> None:
    """Run a step and record it. Its earlier record goes first, so that half a step never passes for a whole one."""
    workspace = step.context.workspace
    run = step.context.run
    workspace.state.steps.pop(step.name, None)
    workspace.save()
    run.log.write(f"== {step.name}\n")
    run.log.peak_memory = 0
    run.show(step.name)
    started = time.monotonic()
    log_offset = run.log.length
    try:
        result = step.run()
    except ChecksFailed as error:
        raise ChecksFailed(_describe_failure(step, error, log_offset), error.findings) from None
    except (BuildError, OSError) as error:
        raise BuildError(_describe_failure(step, error, log_offset)) from None
    seconds = time.monotonic() - started
    peak = run.log.peak_memory
    facts = {}
    if is_dataclass(result) and not isinstance(result, type):
        facts = asdict(result)
    workspace.state.steps[step.name] = StepRecord(step.fingerprint(), facts, time.time(), round(seconds, 1), peak)
    workspace.save()
    message = f"{step.name}: done in {format_duration(seconds)}"
    if peak:
        message += f", peak memory {format_size(peak)}"
    run.say(message)


def _describe_failure(step: Step, error: Exception, log_offset: int) -> str:
    context = step.context
    log = context.run.log.path
    is_diagnosed = isinstance(error, Diagnosed)
    causes = _find_full_disk(context)
    if not causes and not is_diagnosed:
        causes = _find_causes(error, log, log_offset)
    advice = [step.advice]
    if step.stage in ON_LOGIN_NODE and context.host.job.id and not is_diagnosed:
        advice.append(context.request.offline_advice)
    return "\n".join([f"{step.name} failed: {error}", *map(str, causes), *filter(None, advice), f"log: {log}"])


def _find_causes(error: Exception, log: Path, offset: int) -> list[Finding]:
    """Explain an error by its own words or, if a command has failed, by the log from `offset` on."""
    if not isinstance(error, CommandFailed):
        known = logs.find_known_cause(str(error))
        return [known] if known else []
    with log.open("rb") as file:
        earlier_blocks = iter(lambda: file.read(min(BLOCK, offset - file.tell())), b"")
        earlier_lines = sum(block.count(b"\n") for block in earlier_blocks)
        causes = logs.explain(file, earlier_lines)
    # A cause without a fix adds nothing if the error quotes its line already.
    return [cause for cause in causes if cause.fix or cause.evidence.partition(": ")[2] not in str(error)]


def _find_full_disk(context: Context) -> list[Finding]:
    """Look for a full disk, since a program that cannot write often blames something else, or says nothing."""
    layout = context.host.layout
    for folder in (layout.sources, layout.wheels, layout.logs, context.tmp, context.host.site.paths.cache):
        problem = files.detect_full_disk(folder)
        known = logs.find_known_cause(problem) if problem else None
        if known:
            return [replace(known, evidence=f"{folder}: {problem}")]
    return []
