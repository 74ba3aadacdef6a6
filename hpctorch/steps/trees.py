"""Keeps a source tree equal to what was fetched. No edit is thrown away, and none is built as the clean commit."""

from __future__ import annotations

import shlex
import time
import uuid
from collections.abc import Callable, Sequence
from pathlib import Path

from hpctorch.errors import Diagnosed
from hpctorch.host import files
from hpctorch.host.git import Git
from hpctorch.steps.context import Build
from hpctorch.workspace.inventory import Inventory

# It lies in the build tree, and so goes with that, whoever deletes it.
CONFIGURED = "build/hpctorch-configured"


def inventory_of(build: Build, package: str) -> Inventory:
    is_followed = package == "torch" and build.site.torch.editable
    return Inventory(build.layout, package, Path(build.site.torch.source) if is_followed else None)


def confirm(build: Build, package: str) -> Inventory:
    """Restores missing files. An edit is saved as a patch and taken out, and the build stops."""
    inventory = inventory_of(build, package)
    if not inventory.has_originals:
        raise Diagnosed(
            f"the record of {package}'s sources is gone, so they must be fetched again."
            f" On a login node, run: {build.request.command}"
        )
    missing, edited = inventory.inspect()
    # A purge takes configured files too, and configuring makes the build's own changes to the sources again.
    if missing or set(edited) & set(inventory.listing.rewritten):
        files.remove(inventory.tree / CONFIGURED)
    if missing:
        inventory.restore(missing)
        build.run.say(f"restored {len(missing)} missing file(s) of {package}'s sources, such as {missing[0]}")
    if edited:
        patch = save_edits(build, inventory, edited)
        inventory.restore(edited)
        raise edit_found(build, package, edited, patch)
    if touched := inventory.touched():  # as users do, to stay ahead of a purge
        inventory.accept(touched)
        inventory.save()
    return inventory


def watch(build: Build, package: str, work: Callable[[], None], *, rewrites_sources: bool = False) -> None:
    """Does `work` on unchanged sources.

    A file that is written meanwhile may be a user's edit or the build's own doing. Only the latter happens twice.
    """
    inventory = confirm(build, package)
    with inventory.building():
        work()
    touched = inventory.touched()
    if touched and not rewrites_sources:
        _, edited = inventory.inspect()
        patch = save_edits(build, inventory, edited) if edited else None
        inventory.restore(touched)
        saved = f" The change is saved in {patch}." if patch else ""
        build.run.say(f"{touched[0]} was written during this step, which now runs again on the original.{saved}")
        with inventory.building():
            work()
        touched = [name for name in inventory.touched() if name in touched]
        if patch and (by_hand := [name for name in edited if name not in touched]):
            raise edit_found(build, package, by_hand, patch)
        if patch:
            patch.unlink()
            build.run.say(f"{package}'s own build makes that change, so the patch is not needed")
    if touched:
        inventory.listing.rewritten = sorted({*inventory.listing.rewritten, *touched})
        inventory.accept(touched)
        inventory.save()
    if inventory.touched():
        confirm(build, package)
        raise Diagnosed(f"{inventory.tree} keeps changing; run the command again once nothing else writes there")


def save_edits(build: Build, inventory: Inventory, names: Sequence[str]) -> Path:
    patch = build.layout.edits / f"{inventory.tree.name}-{time.strftime('%Y%m%d-%H%M%S')}-{uuid.uuid4().hex[:4]}.patch"
    inventory.write_patch(names, patch, Git(build.executor))
    return patch


def edit_found(build: Build, package: str, names: Sequence[str], patch: Path) -> Diagnosed:
    site = build.site
    if package == "torch" and site.torch.editable:
        to_keep = f"To keep it, apply it to your checkout: git -C {shlex.quote(site.torch.source)} apply {patch}"
    elif package in ("torch", "torchvision"):
        to_keep = f"To build with it, add: --set {package}.patches+={patch}"
    else:
        to_keep = f"To build with it, add it to `patches` in the profile's entry for the extra {package}."
    listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
    lines = [
        f"{build.layout.tree(package)} was edited after it was fetched: {listed}",
        f"The edit is saved in {patch}, and has been taken out of the sources.",
        to_keep,
        "To build without it, run the same command again.",
    ]
    return Diagnosed("\n".join(lines))
