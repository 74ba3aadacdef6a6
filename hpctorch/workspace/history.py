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
from hpctorch.site.load import load_site_profile
from hpctorch.site.model import Site
from hpctorch.site.profile import Profile
from hpctorch.system import files
from hpctorch.workspace.manifest import MANIFEST
from hpctorch.workspace.reuse import list_stores, locate_user_store
from hpctorch.workspace.state import Workspace, expand_build_id
from hpctorch.workspace.store import Store


@dataclass(frozen=True)
class History:
    inputs: dict[str, dict[str, str]] = field(default_factory=dict)  # by site
    workspaces: list[tuple[str, str]] = field(default_factory=list)  # each site's name and folder, the latest last


def _locate_history() -> Path:
    return lookup.get_xdg_folder(os.environ, "XDG_STATE_HOME", ".local/state") / "history.json"


def read() -> History:
    return files.read_record(_locate_history(), History)


def remember(profile: Profile) -> None:
    """Add a profile's inputs and workspaces to the user's history."""
    if _read_and_add(profile) == read():
        return
    path = _locate_history()
    # A home that is read-only on compute nodes must not stop a build.
    with contextlib.suppress(OSError), files.locked(path):
        # The history is read again under the lock, as another command may have written it meanwhile.
        files.write_record(path, _read_and_add(profile), files.PRIVATE)


def _read_and_add(profile: Profile) -> History:
    """Return the stored history with a profile's inputs and workspaces, and without the workspaces that are gone."""
    history = read()
    given = {**history.inputs.get(profile.name, {}), **profile.given}
    inputs = dict(history.inputs)
    inputs[profile.name] = {name: value for name, value in given.items() if value not in NULLS}
    workspaces = [(site, root) for site, root in history.workspaces if os.path.isdir(root)]
    if not profile.missing_inputs(for_slurm=False):
        paths = profile.site(os.environ).paths
        for folder in (paths.scratch, str(paths.workspace)):
            if folder:
                workspaces = [(site, root) for site, root in workspaces if root != folder]
                workspaces.append((profile.name, folder))
    return History(inputs, workspaces)


def _load_site(name: str) -> Site:
    return load_site_profile(name, remembered=read().inputs).site(os.environ)


def _make_absolute(folder: str) -> Path:
    return Path(os.path.abspath(os.path.expanduser(folder)))


def choose_workspace(site: str | None, folder: str | None, *, may_guess: bool) -> Workspace:
    """Find the workspace that --site or --workspace means. Of several, `may_guess` takes the latest."""
    if folder:
        workspace = Workspace(_make_absolute(folder))
        if not workspace.exists:
            raise UsageError(f"{folder} is not a workspace")
        return workspace
    found = []
    for root in _list_known_roots(site):
        workspace = Workspace(root)
        if workspace.exists:
            found.append(workspace)
    if not found:
        raise UsageError("no workspace is known yet; name one with --workspace")
    if len(found) == 1:
        return found[0]
    if not may_guess:
        choices = [f"  --workspace {workspace.layout.root}" for workspace in found]
        raise UsageError("\n".join(["there are several workspaces; say which:", *choices]))
    previous, latest = found[-2:]
    # While a job builds in paths.scratch, which is listed just before its workspace, that folder is the one to show.
    if previous.state.site == latest.state.site and previous.lock.find_holder() and not latest.lock.find_holder():
        return previous
    return latest


def _list_known_roots(site_name: str | None) -> list[Path]:
    """List the folders that may be workspaces of a site, or of any site. The latest comes last."""
    if not site_name:
        return [Path(root) for _, root in read().workspaces]
    site = _load_site(site_name)
    roots = [Path(root) for name, root in read().workspaces if name == site.name]
    if site.paths.workspace not in roots:
        roots.insert(0, site.paths.workspace)
    return roots


def choose_build(site: str | None, folder: str | None, build_id: str | None) -> Path:
    """Find the folder of the build that is named, or else activated, or else current.

    This does without the workspace's state, which may be closed to this user.
    """
    activated = None
    if folder:
        root = _make_absolute(folder)
    elif not site and os.environ.get("HPCTORCH_BUILD"):
        activated = Path(os.environ["HPCTORCH_BUILD"])
        root = activated.parent.parent
    else:
        root = _find_workspace_root(site)
    layout = Layout(root)

    if build_id:
        known = sorted(path.parent.name for path in layout.builds.glob(f"*/{MANIFEST}"))
        if known:
            build_id = expand_build_id(build_id, known)
        build = layout.builds / build_id
    elif activated:
        build = layout.builds / activated.name
    else:
        build = layout.builds / layout.current.resolve().name

    if os.access(build / MANIFEST, os.R_OK):
        return build
    if build_id:
        raise UsageError(f"{root} has no verified build {build_id} that you can read")
    raise UsageError(f"{root} has no verified build that you can read")


def _find_workspace_root(site: str | None) -> Path:
    """Return the workspace that a site's profile names if that exists, and else the only workspace in the history."""
    if site:
        root = _load_site(site).paths.workspace
        if root.is_dir():
            return root
    return choose_workspace(site, None, may_guess=False).layout.root


def choose_store(site: str | None, folder: str | None) -> Store:
    """Return the store that a workspace's or a site's builds write to. With neither, return the user's store."""
    if folder:
        workspace = choose_workspace(None, folder, may_guess=False)
        return Store(Path(workspace.state.store or locate_user_store(os.environ)))
    if not site:
        return Store(locate_user_store(os.environ))
    stores = list_stores(_load_site(site), os.environ)
    if not stores:
        raise UsageError(f"{site} has no store: its paths.store is false")
    return stores[-1]
