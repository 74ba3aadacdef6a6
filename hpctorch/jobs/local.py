"""Runs the steps in this process."""

import contextlib
import shlex
import tempfile
from collections.abc import Iterator
from pathlib import Path

from hpctorch.cluster.description import describe_host
from hpctorch.diagnose import logs
from hpctorch.errors import BuildError, Diagnosed
from hpctorch.finding import Finding, faults
from hpctorch.jobs import loop
from hpctorch.plan.identity import fingerprint
from hpctorch.publish.activation import RUN_SCRIPT
from hpctorch.publish.current import is_published
from hpctorch.site.profile import strict_sections
from hpctorch.slurm import batch
from hpctorch.steps.base import Context
from hpctorch.steps.publish import PublishEarlier
from hpctorch.system import files
from hpctorch.workspace import standing
from hpctorch.workspace.request import Request
from hpctorch.workspace.runs import Result, RunRecord
from hpctorch.workspace.state import Workspace

UP_TO_DATE = "nothing to do: build {} is up to date"


class LocalRunner:
    def __init__(self, request: Request, *, submits: bool) -> None:
        site = request.profile.site(request.caller, strict=strict_sections(submits))
        self.request, self.workspace = request, Workspace(site.paths.workspace)
        self.workspace.refuse_if_moved()
        try:
            with self.workspace.with_its_umask():
                if site.mpi.tarball:
                    self.workspace.create()  # it is unpacked there
                self.host = describe_host(request.profile, request.caller, submits=submits)
        except BuildError as error:
            known = logs.known_cause(str(error))
            raise Diagnosed(f"{error}\n{known.summary}\nfix: {known.fix}") if known else error from None
        self.site = self.host.site

    def for_reading(self) -> Context:
        """For asking the steps whether they are needed."""
        return Context(self.request, self.host, self.workspace, RunRecord(self.host.layout), self.host.layout.tmp)

    def nothing_to_do(self) -> str:
        context, current = self.for_reading(), self.workspace.current
        finished = finished_build(context) if self.workspace.verified() and has_downloaded(context) else ""
        if not finished or (finished != current and not self.request.keep_current):
            return ""
        return _message(context, UP_TO_DATE, finished) if is_published(self.workspace, finished, self.site) else ""

    def run(self, run: RunRecord, findings: list[Finding]) -> Result:
        self.workspace.state.site = self.site.name
        self.workspace.state.root = str(self.workspace.layout.root)
        with self.workspace.with_its_umask(), self._temporary_folder() as tmp:
            context = Context(self.request, self.host, self.workspace, run, tmp)
            context.findings, run.log.reword = (
                findings,
                context.trees[context.host.site.packages[0].name].in_users_words,
            )
            return run_on_this_host(context)

    @contextlib.contextmanager
    def _temporary_folder(self) -> Iterator[Path]:
        parent = (None if self.host.submits else self.host.tmp_parent()) or self.host.layout.tmp
        for folder in (parent, self.host.layout.tmp):
            folder.mkdir(parents=True, exist_ok=True)
        tmp = Path(tempfile.mkdtemp(prefix="hpctorch-", dir=parent))
        try:
            yield tmp
        finally:
            with contextlib.suppress(OSError):
                files.remove(tmp)


def run_on_this_host(context: Context) -> Result:
    steps, until = loop.steps_of(context), context.request.until
    loop.run_steps(step for step in steps if step.downloads)
    if finished := finished_build(context):
        _remember(context, finished)
        return Result(_return_to(context, finished))
    loop.run_steps(step for step in steps if step.stage == "check")
    rest = [step for step in steps if step.stage not in loop.ON_LOGIN_NODE]
    if context.host.submits and (needed := loop.still_to_do(rest)):
        site, options = context.host.site, batch.options(context.host.site)
        titles = ", ".join(package.title for package in context.plan.packages.values())
        asked = (
            " ".join(batch.arguments({key: options[key] for key in site.slurm or () if key in options}))
            or "Slurm's defaults"
        )
        context.run.say(f"to build {titles}, the job will run: {', '.join(needed)}\nrequesting: {asked}")
        return Result(needs_job=True)
    loop.run_steps(rest)
    if until != "verify":
        return Result(f"done up to {until}")
    _remember(context, context.plan.id)
    sentence = "build {} is verified" + ("" if context.request.keep_current else " and current")
    return Result(_message(context, sentence, context.plan.id))


def has_downloaded(context: Context) -> bool:
    return not any(step.is_needed() for step in loop.steps_of(context) if step.downloads)


def finished_build(context: Context) -> str:
    """The id of a sound build that answers the request, given that its sources and environment are up to date."""
    if context.request.until in loop.ON_LOGIN_NODE:
        return ""
    host, plan, workspace = context.host, context.plan, context.workspace
    candidates = [plan.id]
    if host.submits:  # and code for this node's own CPU is not what the job would make
        candidates = [workspace.state.aliases.get(_alias(context), ""), *([] if host.toolchain.native else candidates)]
    found = next(filter(workspace.verified().__contains__, candidates), "")
    if not found:
        return ""
    manifest = workspace.manifest(found)
    made = {name: package.fingerprint for name, package in manifest.packages.items()}
    if host.site.torch.editable and made != {name: each.fingerprint for name, each in plan.packages.items()}:
        return ""  # its id stays the same through all edits
    return "" if faults(standing.concerns(host.layout.builds / found, manifest)) else found


def _return_to(context: Context, build_id: str) -> str:
    workspace, audience = context.workspace, context.host.site.publish
    if build_id != workspace.current and not context.request.keep_current:
        if context.request.until != "verify":
            return f"nothing to do: build {build_id} was verified earlier"
        sentence = "build {} was verified earlier and is current again"
    elif is_published(workspace, build_id, context.host.site):
        return _message(context, UP_TO_DATE, build_id)
    else:
        sentence = "build {} is published, with nothing to compile" if audience else UP_TO_DATE
    loop.run_steps([PublishEarlier(context, build_id)])
    return _message(context, sentence, build_id)


def _alias(context: Context) -> str:
    """Names what a job makes of this request, on whatever CPU its partition has."""
    return fingerprint(context.plan.portable_id, context.request.profile.tree.get("slurm"))


def _remember(context: Context, build_id: str) -> None:
    """Under the request as the job saw it, since a file that `setup` reads may have changed while it waited."""
    if context.request.prepared:
        context.workspace.state.aliases[_alias(context)] = build_id
        context.workspace.save()


def _message(context: Context, sentence: str, build_id: str) -> str:
    """About this build, with how to use it."""
    site, layout, manifest = context.host.site, context.host.layout, context.workspace.manifest(build_id)
    lines, folder = [sentence.format(build_id)], layout.current
    if manifest.awaits_gpu:
        lines[0] += f", but it {standing.NO_GPU_YET}"
        lines.append(f"on a node with a GPU, run: {standing.verify_command(layout.builds / build_id)}")
    if build_id != context.workspace.current:
        folder = layout.builds / build_id
        lines.append(f"to make it the current build, run: hpctorch use {build_id} --workspace {layout.root}")
    lines.append("use it with: " + (f"{folder}/{RUN_SCRIPT} COMMAND" if site.container else f". {folder}/activate.sh"))
    if site.modules and (layout.modulefiles / site.module_name / build_id).exists():
        lines.append(f"         or: module use {layout.modulefiles} && module load {site.module_name}/{build_id}")
    if manifest.expectations.has_wrapper:
        lines.append(f"launch with: {shlex.join(manifest.expectations.launch_words)} python train.py")
    return "\n".join(lines)
