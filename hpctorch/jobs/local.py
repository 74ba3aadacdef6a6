"""Runs a build in this process: the downloads, the plan, the check, and then the rest unless a job must do it."""

import contextlib
import shlex
import tempfile
from collections.abc import Iterator, Sequence
from pathlib import Path

from hpctorch.cluster.description import describe_host
from hpctorch.diagnose import logs
from hpctorch.errors import BuildError, Diagnosed
from hpctorch.finding import select_faults
from hpctorch.jobs import loop
from hpctorch.jobs.pipeline import Pipeline
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.planner import Plan
from hpctorch.plan.stages import LAST, ON_LOGIN_NODE
from hpctorch.publish.activation import RUN_SCRIPT
from hpctorch.publish.current import is_published
from hpctorch.site.profile import list_strict_sections
from hpctorch.slurm import batch
from hpctorch.steps.base import Context
from hpctorch.steps.publish import PublishEarlier
from hpctorch.system import files
from hpctorch.workspace import standing
from hpctorch.workspace.request import Request
from hpctorch.workspace.runs import Result, RunRecord
from hpctorch.workspace.state import Workspace


class LocalRunner:
    def __init__(self, request: Request, *, submits: bool) -> None:
        site = request.profile.site(request.caller, strict=list_strict_sections(submits))
        self.request = request
        self.workspace = Workspace(site.paths.workspace)
        self.workspace.refuse_if_moved()
        try:
            with self.workspace.use_private_umask():
                if site.mpi.tarball:
                    # The tarball is unpacked there.
                    self.workspace.create()
                self.host = describe_host(request.profile, request.caller, submits=submits)
        except BuildError as error:
            known = logs.find_known_cause(str(error))
            if known:
                raise Diagnosed(f"{error}\n{known.summary}\nfix: {known.fix}") from None
            raise
        self.site = self.host.site

    def make_idle_pipeline(self) -> Pipeline:
        """Make a pipeline whose steps are only asked whether they are needed."""
        layout = self.host.layout
        return Pipeline(self.request, self.host, self.workspace, RunRecord(layout), layout.tmp)

    def report_if_up_to_date(self) -> str:
        pipeline = self.make_idle_pipeline()
        build_id = self.find_finished_build(pipeline)
        if not build_id or (build_id != self.workspace.current and not self.request.keep_current):
            return ""
        if not is_published(self.workspace, build_id, self.site):
            return ""
        return _describe_up_to_date(pipeline.context, build_id)

    def find_finished_build(self, pipeline: Pipeline) -> str:
        """Find the id of a sound build that answers the request, without downloading. It is empty if there is none."""
        if not self.workspace.verified() or not has_downloaded(pipeline):
            return ""
        return _find_finished_build(pipeline, pipeline.context.make_plan())

    def run(self, run: RunRecord) -> Result:
        self.workspace.state.site = self.site.name
        self.workspace.state.root = str(self.workspace.layout.root)
        with self.workspace.use_private_umask(), self._temporary_folder() as tmp:
            pipeline = Pipeline(self.request, self.host, self.workspace, run, tmp)
            run.log.reword = pipeline.context.trees[self.site.packages[0].name].map_paths_to_checkout
            return _run_pipeline(pipeline)

    @contextlib.contextmanager
    def _temporary_folder(self) -> Iterator[Path]:
        parent = self.host.layout.tmp
        parent.mkdir(parents=True, exist_ok=True)
        if not self.host.submits:
            parent = self.host.resolve_tmp_parent() or parent
            parent.mkdir(parents=True, exist_ok=True)
        tmp = Path(tempfile.mkdtemp(prefix="hpctorch-", dir=parent))
        try:
            yield tmp
        finally:
            with contextlib.suppress(OSError):
                files.remove(tmp)


def has_downloaded(pipeline: Pipeline) -> bool:
    return not any(step.is_needed() for step in pipeline.list_downloads())


def _run_pipeline(pipeline: Pipeline) -> Result:
    context = pipeline.context
    until = context.request.until
    loop.run_steps(pipeline.list_downloads())
    if until in ("fetch", "environment"):
        return Result(f"done up to {until}")

    plan = context.make_plan()
    finished = _find_finished_build(pipeline, plan)
    if finished:
        _remember_build(context, plan, finished)
        return Result(_return_to_build(context, plan, finished))

    check = pipeline.make_check(plan)
    loop.run_steps([check])
    if until == "check":
        return Result(f"done up to {until}", findings=check.findings)

    steps = pipeline.list_build_steps(plan)
    needed = loop.list_needed(steps) if context.host.submits else []
    if needed:
        _announce_job(context, plan, needed)
        return Result(needs_job=True)
    loop.run_steps(steps)
    if until != LAST:
        return Result(f"done up to {until}")

    _remember_build(context, plan, plan.id)
    sentence = f"build {plan.id} is verified"
    if not context.request.keep_current:
        sentence += " and current"
    return Result(_add_usage(context, sentence, plan.id))


def _announce_job(context: Context, plan: Plan, needed: Sequence[str]) -> None:
    site = context.host.site
    options = batch.make_build_options(site)
    stated = {key: options[key] for key in site.slurm or () if key in options}
    request = " ".join(batch.format_sbatch_arguments(stated)) or "Slurm's defaults"
    titles = ", ".join(package.title for package in plan.packages.values())
    context.run.say(f"to build {titles}, the job will run: {', '.join(needed)}\nrequesting: {request}")


def _find_finished_build(pipeline: Pipeline, plan: Plan) -> str:
    """Find the id of a sound build that answers the request. It is empty if there is none."""
    context = pipeline.context
    host = context.host
    workspace = context.workspace
    if context.request.until in ON_LOGIN_NODE:
        return ""
    candidates = []
    if host.submits:
        candidates.append(workspace.state.aliases.get(_identify_job_request(context, plan), ""))
    # Code for the login node's own CPU is not what the job would make.
    if not (host.submits and host.toolchain.native):
        candidates.append(plan.id)
    verified = workspace.verified()
    build_id = next((candidate for candidate in candidates if candidate in verified), "")
    if not build_id:
        return ""
    manifest = workspace.manifest(build_id)
    if not pipeline.torch.is_current(plan, manifest):
        return ""
    if select_faults(standing.list_concerns(host.layout.builds / build_id, manifest)):
        return ""
    return build_id


def _return_to_build(context: Context, plan: Plan, build_id: str) -> str:
    """Make a build that was verified earlier current and published, as far as the request asks."""
    request = context.request
    site = context.host.site
    must_become_current = build_id != context.workspace.current and not request.keep_current
    if not must_become_current and is_published(context.workspace, build_id, site):
        return _describe_up_to_date(context, build_id)
    if request.until != LAST:
        return f"nothing to do: build {build_id} was verified earlier"
    loop.run_steps([PublishEarlier(context, plan, build_id)])
    if must_become_current:
        return _add_usage(context, f"build {build_id} was verified earlier and is current again", build_id)
    if site.publish:
        return _add_usage(context, f"build {build_id} is published, with nothing to compile", build_id)
    return _describe_up_to_date(context, build_id)


def _identify_job_request(context: Context, plan: Plan) -> str:
    """Name what a job makes of this request, on whatever CPU its partition has."""
    return fingerprint(plan.portable_id, context.request.profile.tree.get("slurm"))


def _remember_build(context: Context, plan: Plan, build_id: str) -> None:
    """In a submitted job, note its build under the request as the job saw it, so that the login node finds it."""
    if context.request.prepared:
        context.workspace.state.aliases[_identify_job_request(context, plan)] = build_id
        context.workspace.save()


def _describe_up_to_date(context: Context, build_id: str) -> str:
    return _add_usage(context, f"nothing to do: build {build_id} is up to date", build_id)


def _add_usage(context: Context, sentence: str, build_id: str) -> str:
    """Follow a sentence about a build with the lines that say how to use it."""
    site = context.host.site
    layout = context.host.layout
    manifest = context.workspace.manifest(build_id)
    lines = [sentence]
    folder = layout.current
    if manifest.awaits_gpu:
        lines[0] += f", but it {standing.NO_GPU_YET}"
        lines.append(f"on a node with a GPU, run: {standing.format_verify_command(layout.builds / build_id)}")
    if build_id != context.workspace.current:
        folder = layout.builds / build_id
        lines.append(f"to make it the current build, run: hpctorch use {build_id} --workspace {layout.root}")
    if site.container:
        lines.append(f"use it with: {folder}/{RUN_SCRIPT} COMMAND")
    else:
        lines.append(f"use it with: . {folder}/activate.sh")
    if site.modules and (layout.modulefiles / site.module_name / build_id).exists():
        lines.append(f"         or: module use {layout.modulefiles} && module load {site.module_name}/{build_id}")
    if manifest.expectations.has_wrapper:
        lines.append(f"launch with: {shlex.join(manifest.expectations.launch_words)} python train.py")
    return "\n".join(lines)
