"""For --dry-run: which packages would be compiled, and why."""

from __future__ import annotations

import os
from collections.abc import Iterator, Mapping
from dataclasses import replace
from typing import Any

from hpctorch.errors import HpctorchError
from hpctorch.host.store import Entry, Store
from hpctorch.plan import identity
from hpctorch.plan.build import make_plan
from hpctorch.plan.identity import KeyInputs
from hpctorch.steps import loop, reuse, store_keys
from hpctorch.steps.compile import Compile
from hpctorch.steps.context import Build, Request


def forecast(request: Request, *, submits: bool) -> Iterator[str]:
    site = request.profile.site(os.environ)
    stores = reuse.stores_of(site, os.environ)
    yield " and ".join(str(store.root) for store in stores) or "none"
    has_candidates = os.access(site.paths.workspace, os.R_OK) or any(store.entries() for store in stores)
    build = _on_this_host(request, submits) if has_candidates and not (site.container or site.mpi.tarball) else None
    is_fetched = build and _is_fetched(build)
    for name in (package.name for package in site.packages):
        if build and is_fetched:
            yield _exactly(build, stores, name)
        elif stores:
            yield _before_downloads(request, build, stores, name)
    if build and submits:
        yield "A compute node with another CPU, compiler or MPI than this host would decide otherwise."


def _on_this_host(request: Request, submits: bool) -> Build | None:
    """None away from the site's cluster, where --dry-run must still work."""
    try:
        return Build(request, submits=submits)
    except HpctorchError:
        return None


def _is_fetched(build: Build) -> bool:
    try:
        return not any(step.is_needed() for step in loop.steps_of(build) if step.downloads)
    except HpctorchError:
        return False


def _exactly(build: Build, stores: list[Store], name: str) -> str:
    step = reuse.Reuse(build, name)
    if not Compile(build, name).is_needed() or step.earlier_wheel:
        return f"{name} would be reused from this workspace"
    return _verdict(name, reuse.nearest(stores, name, step.planned.inputs, lambda record: record["parts"]), "")


def _before_downloads(request: Request, build: Build | None, stores: list[Store], name: str) -> str:
    def known_so_far(asked: KeyInputs, inputs: KeyInputs) -> KeyInputs:
        return {**asked, **(identity.without(inputs, identity.AFTER_DOWNLOADS) if build else {})}

    def of_record(record: Mapping[str, Any]) -> KeyInputs:
        return known_so_far(record["asked"], record["parts"])

    if not any(store.entries(name) for store in stores):
        return _verdict(name, None, "")
    inputs = make_plan(build.site, replace(build.facts, checkouts={})).packages[name].inputs if build else {}
    wanted = known_so_far(store_keys.asked(request.profile, name, os.environ), inputs)
    unknown = (
        "the downloads bring another commit or library"
        if build
        else "the host finds another commit, compiler, MPI or library"
    )
    return _verdict(name, reuse.nearest(stores, name, wanted, of_record), f", unless {unknown}")


def _verdict(name: str, nearest: tuple[Entry, list[str]] | None, doubt: str) -> str:
    if not nearest:
        return f"{name} would be compiled: none is stored"
    if nearest[1]:
        return f"{name} would be compiled: the nearest stored wheel differs in {'; '.join(nearest[1])}"
    return f"{name} would be reused from {nearest[0].folder}{doubt}"
