"""One host's share of a build."""

from __future__ import annotations

from hpctorch.diagnose import logs
from hpctorch.errors import BuildError, Diagnosed
from hpctorch.plan import batch
from hpctorch.steps import editable, loop, modulefiles, publish
from hpctorch.steps.activation import RUN_SCRIPT
from hpctorch.steps.context import Build, Request
from hpctorch.workspace import standing
from hpctorch.workspace.manifest import Manifest


def enter(request: Request, *, submits: bool) -> Build:
    try:
        return Build(request, submits=submits)
    except BuildError as error:
        if known := logs.known_cause(str(error)):
            raise Diagnosed(f"{error}\n{known.summary}\nfix: {known.fix}") from None
        raise


def is_up_to_date(context: Build) -> bool:
    """Reads only, so it needs no lock."""
    current = context.workspace.current
    early = [step for step in loop.steps_of(context) if step.downloads]
    if not current or any(step.is_needed() for step in early):
        return False
    return loop.finished_build(context) == current and publish.is_served(context, current)


def work(context: Build) -> str:
    """Returns the result, or nothing if the rest is for a job."""
    with context.temporary_folder():
        return _work(context)


def _work(context: Build) -> str:
    workspace, request = context.workspace, context.request
    steps = loop.steps_of(context)
    loop.run_steps(context, [step for step in steps if step.downloads])
    if context.site.torch.editable:
        context.run.log.reword = editable.in_own_words(context)
    if finished := loop.finished_build(context):
        _remember(context, finished)
        if finished == workspace.current:
            was_served = publish.is_served(context, finished)
            publish.serve(context, finished)
            return nothing_to_do(context) if was_served or not context.site.publish else _published(context)
        if request.until != "verify":
            return f"nothing to do: build {finished} was verified earlier"
        publish.serve(context, finished)
        return _result(context, "build {} was verified earlier and is current again")

    loop.run_steps(context, [step for step in steps if step.stage == "check"])
    rest = [step for step in steps if step.stage not in loop.ON_LOGIN_NODE]
    if context.submits and (needed := loop.still_to_do(rest)):
        versions = ", ".join(f"{package.name} {package.version}".strip() for package in context.plan.packages.values())
        asked = " ".join(batch.arguments(context.site.slurm or {}))
        context.run.say(f"{versions}; the job will: {', '.join(needed)}\nrequesting: {asked or 'the defaults'}")
        return ""
    loop.run_steps(context, rest)
    if request.until != "verify":
        return f"done up to {request.until}"
    _remember(context, context.plan.id)
    return _result(context, "build {} is verified and current")


def _remember(context: Build, build_id: str) -> None:
    """Under the request as the job saw it, since a file that `setup` reads may have changed while it waited."""
    if context.request.prepared:
        context.workspace.aliases[context.alias] = build_id
        context.workspace.save()


def _published(context: Build) -> str:
    return _result(context, "build {} is published, with nothing to compile")


def nothing_to_do(context: Build) -> str:
    return _result(context, "nothing to do: build {} is up to date")


def _result(context: Build, sentence: str) -> str:
    folder = context.layout.builds / context.workspace.current
    said = sentence.format(folder.name)
    if Manifest.read(folder).awaits_gpu:
        said += f", but it {standing.NO_GPU_YET}\non a node with one, run: {standing.verify_command(folder)}"
    return f"{said}\n{_how_to_use(context)}"


def _how_to_use(context: Build) -> str:
    layout = context.layout
    directly = f"{layout.current}/{RUN_SCRIPT} COMMAND" if context.site.container else f". {layout.current}/activate.sh"
    as_module = (
        f"\n         or: module use {layout.modulefiles} && module load {modulefiles.NAME}/{context.workspace.current}"
    )
    is_listed = (layout.modulefiles / modulefiles.NAME / context.workspace.current).exists()
    return f"use it with: {directly}{as_module if context.site.modules and is_listed else ''}"
