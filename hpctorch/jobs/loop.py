"""Chooses the steps, and runs those that are needed. Resuming, requeueing and rebuilding are all this one loop."""

import time
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import asdict, is_dataclass, replace
from pathlib import Path

from hpctorch.diagnose import logs
from hpctorch.diagnose.logs.lines import BLOCK
from hpctorch.errors import BuildError, CommandFailed, Diagnosed
from hpctorch.finding import Finding
from hpctorch.plan.variables import downloads_aotriton
from hpctorch.site.model import Package, Site
from hpctorch.steps.aotriton import FetchAotriton
from hpctorch.steps.base import Context, Step
from hpctorch.steps.check import Check
from hpctorch.steps.compile import Compile, CompileBackend, CompileEditable
from hpctorch.steps.configure import Configure, ConfigureTorch
from hpctorch.steps.environment import CloneEnvironment, MakeEnvironment, UseEnvironmentInPlace
from hpctorch.steps.fetch import Fetch, FetchBackend, FetchEditable, FetchExtra
from hpctorch.steps.install import Install, InstallEditable, InstallInPlace, InstallTorch, InstallTorchOnTrial
from hpctorch.steps.publish import Publish
from hpctorch.steps.reuse import Reuse, ReuseFromScratch
from hpctorch.steps.tools import InstallTools
from hpctorch.steps.verify import Verify, VerifyCopy, VerifyOnTrial
from hpctorch.system import files
from hpctorch.text import duration, size
from hpctorch.workspace.state import StepRecord

STAGES = ("fetch", "environment", "check", "configure", "compile", "install", "verify")
ON_LOGIN_NODE = STAGES[:3]


def _all_steps(context: Context) -> Iterator[Step]:
    """The one place where the profile's modes choose among the steps."""
    site = context.host.site
    editable, in_place, prebuilt = site.torch.editable, site.conda.in_place, site.torch.prebuilt
    environment = UseEnvironmentInPlace if in_place else CloneEnvironment if site.conda.env else MakeEnvironment
    if not context.request.prepared:  # a submitted job builds what was fetched for it, whatever has been edited since
        if not prebuilt:
            yield (FetchEditable if editable else Fetch)(context, "torch")
            yield from [Fetch(context, "torchvision")] if site.torchvision else []
        yield from (InstallTools(context), environment(context))
        if not prebuilt and downloads_aotriton(site):
            yield FetchAotriton(context)
        if site.backend:
            yield FetchBackend(context, site.backend.name)
        yield from (FetchExtra(context, extra.name) for extra in site.extras)
    yield Check(context)
    if context.request.copy_of:
        for each in site.packages:
            yield ReuseFromScratch(context, each.name)
            yield (InstallTorch if each is site.packages[0] else Install)(context, each.name)
        yield from (VerifyCopy(context), Publish(context))
        return
    for package in site.packages:
        yield Reuse(context, package.name)
        yield from (step(context, package.name) for step in _choose_build_steps(site, package))
    yield from [VerifyOnTrial(context), InstallInPlace(context, environment)] if in_place else [Verify(context)]
    yield Publish(context)


def _choose_build_steps(site: Site, package: Package) -> tuple[type[Step], ...]:
    """Choose the steps that configure, compile and install a package. The first install makes the environment."""
    if package is site.backend:
        return Configure, CompileBackend, InstallTorch if site.torch.prebuilt else Install
    if package is not site.torch:
        return Configure, Compile, Install
    compiling = CompileEditable if package.editable else Compile
    if site.conda.in_place:
        return ConfigureTorch, compiling, InstallTorchOnTrial
    return ConfigureTorch, compiling, InstallEditable if package.editable else InstallTorch


def steps_of(context: Context) -> list[Step]:
    """Up to the request's `until`. For configure and compile that is torch's."""
    steps, until = list(_all_steps(context)), context.request.until
    last = [index for index, step in enumerate(steps) if step.stage == until]
    return steps[: last[0 if until in ("configure", "compile") else -1] + 1]


def still_to_do(steps: Sequence[Step]) -> list[str]:
    needed = [step for step in steps if step.is_needed()]
    reused = {step.package for step in needed if isinstance(step, Reuse)}
    return [step.name for step in needed if not (step.package in reused and isinstance(step, (Configure, Compile)))]


def run_steps(steps: Iterable[Step]) -> None:
    for step in steps:
        if step.is_needed() or step.is_damaged():
            _run(step)


def _run(step: Step) -> None:
    workspace, run = step.context.workspace, step.context.run
    workspace.state.steps.pop(step.name, None)
    workspace.save()
    run.log.write(f"== {step.name}\n")
    run.log.peak_memory = 0
    run.show(step.name)
    started, offset = time.monotonic(), run.log.length
    try:
        result = step.run()
    except (BuildError, OSError) as error:
        raise BuildError(_failure(step, error, offset)) from None
    seconds, peak = time.monotonic() - started, run.log.peak_memory
    plain = asdict(result) if is_dataclass(result) and not isinstance(result, type) else {}
    workspace.state.steps[step.name] = StepRecord(step.fingerprint(), plain, time.time(), round(seconds, 1), peak)
    workspace.save()
    if step.downloads:
        step.context.learn()
    run.say(f"{step.name}: done in {duration(seconds)}" + (f", peak memory {size(peak)}" if peak else ""))


def _failure(step: Step, error: Exception, offset: int) -> str:
    context, log, is_diagnosed = step.context, step.context.run.log.path, isinstance(error, Diagnosed)
    explained = _full_disk(context) or ([] if is_diagnosed else _explained(error, log, offset))
    may_be_offline = step.stage in ON_LOGIN_NODE and context.host.job.id and not is_diagnosed
    advice = filter(None, [step.advice, context.request.offline_advice if may_be_offline else ""])
    return "\n".join([f"{step.name} failed: {error}", *map(str, explained), *advice, f"log: {log}"])


def _explained(error: Exception, log: Path, offset: int) -> list[Finding]:
    if not isinstance(error, CommandFailed):
        return list(filter(None, [logs.known_cause(str(error))]))
    with log.open("rb") as file:
        earlier = iter(lambda: file.read(min(BLOCK, offset - file.tell())), b"")
        found = logs.explain(file, sum(block.count(b"\n") for block in earlier))
    return [each for each in found if each.fix or each.evidence.partition(": ")[2] not in str(error)]


def _full_disk(context: Context) -> list[Finding]:
    """A program that cannot write often blames something else, or its words never reach the log."""
    layout = context.host.layout
    for folder in (layout.sources, layout.wheels, layout.logs, context.tmp, context.host.site.paths.cache):
        if (problem := files.cannot_grow(folder)) and (known := logs.known_cause(problem)):
            return [replace(known, evidence=f"{folder}: {problem}")]
    return []
