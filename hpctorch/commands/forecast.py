"""For --dry-run: which packages would be compiled, and why."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import replace

from hpctorch.errors import HpctorchError
from hpctorch.jobs.local import LocalRunner, has_downloaded
from hpctorch.plan import identity
from hpctorch.plan.identity import KeyInputs
from hpctorch.plan.planner import make_plan
from hpctorch.steps.base import Context
from hpctorch.workspace import reuse
from hpctorch.workspace.request import Request
from hpctorch.workspace.store import Entry, Store
from hpctorch.workspace.wheel_folder import has_wheel


def forecast(request: Request, *, submits: bool) -> Iterator[str]:
    """Name the stores, and say for each package whether it would be compiled or reused."""
    site = request.profile.site(os.environ)
    stores = reuse.list_stores(site, os.environ)
    yield " and ".join(str(store.root) for store in stores) or "none"
    has_candidates = os.access(site.paths.workspace, os.R_OK) or any(store.list_entries() for store in stores)
    context = None
    is_exact = False
    if has_candidates and not (site.container or site.mpi.tarball):
        # Away from the site's cluster, --dry-run must still work.
        with contextlib.suppress(HpctorchError):
            pipeline = LocalRunner(request, submits=submits).make_idle_pipeline()
            context = pipeline.context
            is_exact = has_downloaded(pipeline)
    for package in site.packages:
        if context and is_exact:
            yield _forecast_exactly(context, stores, package.name)
        elif stores:
            yield _forecast_before_downloads(request, context, stores, package.name)
    if context and submits:
        yield "A compute node with another CPU, compiler or MPI than this host may decide differently."


def _forecast_exactly(context: Context, stores: list[Store], name: str) -> str:
    package = context.make_plan().packages[name]
    if has_wheel(package) or reuse.find_earlier_wheel(context.workspace, package):
        return f"{name} would be reused from this workspace"
    return _describe_nearest(name, reuse.find_nearest_wheel(stores, name, package.inputs), "")


def _forecast_before_downloads(request: Request, context: Context | None, stores: list[Store], name: str) -> str:
    """Compare the stored wheels with what the profile asks for and, on the site's cluster, with the toolchain."""

    def select_known(asked: KeyInputs, inputs: KeyInputs) -> KeyInputs:
        if context is None:
            return asked
        return {**asked, **identity.omit_groups(inputs, identity.AFTER_DOWNLOADS)}

    if not any(store.list_entries(name) for store in stores):
        return _describe_nearest(name, None, "")
    inputs: KeyInputs = {}
    doubt = "the host finds another commit, compiler, MPI or library"
    if context:
        facts = replace(context.read_facts(), checkouts={})
        inputs = make_plan(context.host.site, facts).packages[name].inputs
        doubt = "the downloads bring another commit or library"
    wanted = select_known(reuse.collect_early_inputs(request.profile, name, os.environ), inputs)
    nearest = reuse.find_nearest_wheel(stores, name, wanted, lambda stored: select_known(stored.asked, stored.parts))
    return _describe_nearest(name, nearest, f", unless {doubt}")


def _describe_nearest(name: str, nearest: tuple[Entry, list[str]] | None, doubt: str) -> str:
    if not nearest:
        return f"{name} would be compiled: none is stored"
    entry, differences = nearest
    if differences:
        return f"{name} would be compiled: the nearest stored wheel differs in {'; '.join(differences)}"
    return f"{name} would be reused from {entry.folder}{doubt}"
