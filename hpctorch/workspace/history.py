"""What is remembered for a user: each site's inputs, and the workspaces they have built in."""

from __future__ import annotations

import contextlib
import os
from dataclasses import dataclass, field
from pathlib import Path

from hpctorch.errors import UsageError
from hpctorch.plan.layout import Layout
from hpctorch.site import lookup
from hpctorch.site.document import NULLS
from hpctorch.site.load import load
from hpctorch.site.model import Site
from hpctorch.site.profile import Profile
from hpctorch.system import files
from hpctorch.workspace.manifest import MANIFEST
from hpctorch.workspace.reuse import own_store, stores_of
from hpctorch.workspace.state import Workspace, full_id
from hpctorch.workspace.store import Store


@dataclass(frozen=True)
class History:
    inputs: dict[str, dict[str, str]] = field(default_factory=dict)  # by site
    workspaces: list[tuple[str, str]] = field(default_factory=list)  # each site's name and folder, the latest last


def _file() -> Path:
    return lookup.xdg_folder(os.environ, "XDG_STATE_HOME", ".local/state") / "history.json"


def read() -> History:
    return files.read_record(_file(), History)


def remember(profile: Profile) -> None:
    if _with(profile) != read():
        # A home that is read-only on compute nodes must not stop a build.
        with contextlib.suppress(OSError), files.locked(_file()):
            files.write_record(_file(), _with(profile), files.PRIVATE)


def _with(profile: Profile) -> History:
    history = read()
    given = {**history.inputs.get(profile.name, {}), **profile.given}
    inputs = {**history.inputs, profile.name: {name: value for name, value in given.items() if value not in NULLS}}
    used = [entry for entry in history.workspaces if os.path.isdir(entry[1])]
    if not profile.missing_inputs(for_slurm=False):
        paths = profile.site(os.environ).paths
        for folder in filter(None, (paths.scratch, str(paths.workspace))):
            used = [*(other for other in used if other[1] != folder), (profile.name, folder)]
    return History(inputs, used)


def _site(name: str) -> Site:
    return load(name, remembered=read().inputs).site(os.environ)


def choose_workspace(site: str | None, folder: str | None, *, may_guess: bool) -> Workspace:
    if folder:
        roots = [Path(os.path.abspath(os.path.expanduser(folder)))]
    else:
        known = _site(site) if site else None
        roots = [Path(root) for name, root in read().workspaces if not known or name == known.name]
        if known and known.paths.workspace not in roots:
            roots.insert(0, known.paths.workspace)
    found = [workspace for workspace in map(Workspace, roots) if workspace.exists]
    if not found:
        raise UsageError(
            f"{folder} is not a workspace" if folder else "no workspace is known yet; name one with --workspace"
        )
    if len(found) > 1 and not may_guess:
        choices = [f"  --workspace {workspace.layout.root}" for workspace in found]
        raise UsageError("\n".join(["there are several workspaces; say which:", *choices]))
    # While a job builds in paths.scratch, that is the one to show.
    is_scratch_busy = len(found) > 1 and found[-2].state.site == found[-1].state.site and found[-2].lock.holder()
    return found[-2] if is_scratch_busy and not found[-1].lock.holder() else found[-1]


def choose_build(site: str | None, folder: str | None, build_id: str | None) -> Path:
    """Without reading the workspace's state, which may be closed to this user."""
    loaded = Path(os.environ["HPCTORCH_BUILD"]) if os.environ.get("HPCTORCH_BUILD") and not (site or folder) else None
    if folder:
        root = Path(os.path.abspath(os.path.expanduser(folder)))
    elif loaded:
        root = loaded.parent.parent
    else:
        own = _site(site).paths.workspace if site else None
        root = own if own and own.is_dir() else choose_workspace(site, None, may_guess=False).layout.root
    layout = Layout(root)
    if build_id and (known := sorted(path.parent.name for path in layout.builds.glob(f"*/{MANIFEST}"))):
        build_id = full_id(build_id, known)
    build = layout.builds / (build_id or (loaded or layout.current.resolve()).name)
    if not os.access(build / MANIFEST, os.R_OK):
        raise UsageError(f"{root} has no verified build {f'{build_id} ' if build_id else ''}that you can read")
    return build


def choose_store(site: str | None, folder: str | None) -> Store:
    """The one that a workspace's or a site's builds write to; with neither, the user's own."""
    if folder:
        return Store(Path(choose_workspace(None, folder, may_guess=False).state.store or own_store(os.environ)))
    if not site:
        return Store(own_store(os.environ))
    stores = stores_of(_site(site), os.environ)
    if not stores:
        raise UsageError(f"{site} has no store: its paths.store is false")
    return stores[-1]
