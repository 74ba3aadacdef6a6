"""`hpctorch clean`: build trees, one build, or old wheels in the store."""

import os
import stat
from collections import Counter
from collections.abc import Iterable
from pathlib import Path

from hpctorch.errors import BuildError, UsageError
from hpctorch.plan.layout import Layout
from hpctorch.publish.current import refresh_index
from hpctorch.system import files
from hpctorch.text import format_size
from hpctorch.workspace import migrations, venvs
from hpctorch.workspace.inventory import Inventory
from hpctorch.workspace.lock import Lock, Owner
from hpctorch.workspace.manifest import MANIFEST
from hpctorch.workspace.state import Workspace, require_build
from hpctorch.workspace.store import Store


def clean(workspace: Workspace, build_id: str = "", *, force: bool = False, everything: bool = False) -> str:
    """Remove the named build, or all working files, or only the build products, and return a summary.

    An idle workspace also loses its temporary files. `force` applies only to a named build.
    """
    if not workspace.lock.find_holder():  # first, as taking the lock needs a little disk space
        for path in workspace.layout.tmp.glob("*"):
            if not (path.name.startswith("pack-") and Lock(path / "lock").find_holder()):  # `pack` locks its own folder
                files.remove(path)
    workspace.lock.acquire(Owner(f"clean-{os.getpid()}"))
    try:
        if build_id:
            return _remove_build(workspace, build_id, force=force)
        return _remove_working_files(workspace) if everything else _remove_build_products(workspace)
    finally:
        workspace.lock.release()


def _remove_build_products(workspace: Workspace) -> str:
    """Remove the build trees, the unfinished builds, and the wheels that no verified build uses.

    Sources, environments and caches stay, so that the next build needs no network.
    """
    layout = workspace.layout
    verified = workspace.verified()
    for tree in layout.sources.glob("*"):
        Inventory(layout, tree.name).remove_products()
    # A verified build's wheels spare a compile when only its settings for jobs change.
    built = (each for build_id in verified for each in workspace.manifest(build_id).packages.items())
    kept = {layout.wheel_folder(name, package.fingerprint) for name, package in built}
    for folder in (layout.staged, *_list_unfinished(workspace), *set(layout.wheels.glob("*")) - kept):
        files.remove(folder)
    return f"removed the build trees and temporary files of {layout.root}; kept {len(verified)} verified build(s)"


def _remove_working_files(workspace: Workspace) -> str:
    """Remove the sources, tools, compile environment, wheels, cache and unfinished builds, and forget all steps.

    The cache stays if the store is in it. If a source file was edited, raise UsageError and remove nothing.
    """
    layout = workspace.layout
    state = workspace.state
    for tree in layout.sources.glob("*"):
        _refuse_to_lose_edits(layout, tree.name)
    working = [
        layout.sources,
        layout.environment,
        layout.staged,
        layout.wheels,
        layout.aotriton,
        layout.root / "extras",
    ]
    records = [path for pattern in ("*-files.json", "*-sources.zip") for path in layout.state.glob(pattern)]
    cache = [] if Path(state.store).is_relative_to(layout.root / "cache") else [layout.root / "cache"]
    doomed = [*working, layout.tools, *records, layout.environment_files, *cache, *_list_unfinished(workspace)]
    count, freed = _measure_freed_space(doomed)
    state.steps.clear()
    workspace.save()
    for path in doomed:
        files.remove(path)
    kept = len(workspace.verified())
    return f"freed {format_size(freed)} and {count:,} inodes in {layout.root}; kept {kept} verified build(s)"


def _refuse_to_lose_edits(layout: Layout, package: str) -> None:
    inventory = Inventory(layout, package)
    if not inventory.listing.checksums:
        return
    edited = inventory.inspect()[1]
    if edited:
        problem = f"nothing was removed, because {inventory.tree / edited[0]} was edited"
        raise UsageError(f"{problem}; save that edit, then delete {inventory.tree}")


def _measure_freed_space(paths: Iterable[Path]) -> tuple[int, int]:
    """Count inodes and bytes. A file that has a hard link elsewhere stays."""
    links: Counter[int] = Counter()
    count = 0
    freed = 0
    for top in filter(os.path.lexists, paths):
        for name in ("", *(files.walk(top) if top.is_dir() and not top.is_symlink() else ())):
            status = (top / name).lstat()
            links[status.st_ino] += 1
            if stat.S_ISDIR(status.st_mode) or links[status.st_ino] == status.st_nlink:
                count += 1
                freed += status.st_blocks * 512
    return count, freed


def _list_unfinished(workspace: Workspace) -> list[Path]:
    """List the builds that were never verified. Any other may be in use, so it is removed only when it is named."""
    kept = {*workspace.verified(), *workspace.list_once_verified()}
    builds = workspace.layout.builds.glob("*")
    return [path for path in builds if path.name not in kept and not _list_reasons_to_keep(workspace, path.name)]


def _list_reasons_to_keep(workspace: Workspace, build_id: str) -> list[str]:
    """List the reasons to keep a build."""
    reasons = [f"the venv {venv} is built on it" for venv in venvs.list_venvs(workspace.layout, build_id)]
    if build_id == workspace.named_current:
        reasons.insert(0, "it is the current build")
    if build_id in workspace.state.audiences:
        reasons.append("it is published, so other users' jobs and venvs may use it")
    if build_id in workspace.list_once_verified() and not _has_list_of_venvs(workspace, build_id):
        reasons.append("there is no record of the venvs that are built on it")
    return reasons


def _has_list_of_venvs(workspace: Workspace, build_id: str) -> bool:
    """Tell whether every venv of a build was registered. Early releases kept no list, and a purge can take it."""
    try:
        manifest = workspace.manifest(build_id)
    except BuildError:
        return False
    return not migrations.predates_seals(manifest) and workspace.layout.command(build_id).exists()


def prune_store(store: Store, days: int) -> str:
    freed = list(store.prune(unused_for=days * 86400))
    kept = len(store.list_entries())
    return f"removed {len(freed)} wheel(s) of {format_size(sum(freed))} from {store.root}; kept {kept}"


def _remove_build(workspace: Workspace, build_id: str, *, force: bool) -> str:
    """Remove a build with its records and its module, unless it may be in use and `force` is not set.

    If it was the current build, no build is current afterwards.
    """
    require_build(build_id, sorted(path.name for path in workspace.layout.builds.glob("*")))
    reasons = _list_reasons_to_keep(workspace, build_id)
    if reasons and not force:
        raise UsageError(f"build {build_id} was not removed, because {' and '.join(reasons)}; add --force to remove it")
    if build_id == workspace.named_current:
        workspace.layout.current.unlink()
    folder = workspace.layout.builds / build_id
    files.remove(folder / MANIFEST)  # first, so that half a build is never taken for a whole one
    workspace.state.audiences.pop(build_id, None)
    workspace.save()
    refresh_index(workspace)
    layout = workspace.layout
    for path in (folder, layout.withheld(build_id), layout.command(build_id), layout.venvs / build_id):
        files.remove(path)
    advice = "" if workspace.current or not workspace.verified() else "; none is current until `hpctorch use ID`"
    return f"removed build {build_id}{advice}"
