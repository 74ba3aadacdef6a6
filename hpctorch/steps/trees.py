"""Keeps a source tree equal to what was fetched. No edit is thrown away, and none is built as the clean commit."""

from __future__ import annotations

import os
import shlex
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from pathlib import Path

from hpctorch.data import table
from hpctorch.errors import Diagnosed
from hpctorch.host import files, sources, stamps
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
    inventory.return_borrowed()
    missing, edited = inventory.inspect()
    lost, tampered = inventory.inspect_generated()
    # Configuring makes again what the build had generated or rewritten.
    if missing or lost or tampered or set(edited) & set(inventory.listing.rewritten):
        files.remove(inventory.tree / CONFIGURED)
    if missing:
        inventory.restore(missing)
        build.run.say(f"restored {len(missing)} missing file(s) of {package}'s sources, such as {missing[0]}")
    if edited:
        patch = save_edits(build, inventory, edited)
        inventory.restore(edited)
        raise edit_found(build, package, edited, patch)
    if tampered:
        raise _set_generated_aside(build, inventory, tampered)
    return inventory


def watch(build: Build, package: str, work: Callable[[], None], *, rewrites_sources: bool = False) -> None:
    """Does `work` on unchanged sources.

    A file that is written meanwhile may be a user's edit or the build's own doing. So the work is done again on the
    original, and only the very same change once more counts as the build's.
    """
    inventory = confirm(build, package)
    written = _written_during(inventory, work)
    if not written:
        return
    if rewrites_sources:
        inventory.adopt(written)
        return
    missing, edited = inventory.inspect()
    if {*missing, *_contents(inventory, edited)} & set(inventory.listing.rewritten):
        raise _unsteady(build, inventory)  # its original would not do
    first, patch = _contents(inventory, edited), save_edits(build, inventory, edited) if edited else None
    inventory.restore([*missing, *edited])
    _renew(inventory, written)
    saved = f" The change is saved in {patch}." if patch else ""
    build.run.say(f"{written[0]} was written during this step, which now runs again on the original.{saved}")

    written_again, edited_again = _written_during(inventory, work), inventory.inspect()[1]
    if patch and not edited_again:
        raise edit_found(build, package, edited, patch)
    if set(written_again) - set(written) or edited_again != edited or _contents(inventory, edited) != first:
        _renew(inventory, written_again)
        raise _unsteady(build, inventory)
    if patch:
        inventory.listing.is_presumed = True
        inventory.adopt(edited)
        build.run.say(f"the same change came again, so it counts as the build's own, but {package} will not be stored")


def _written_during(inventory: Inventory, work: Callable[[], None]) -> list[str]:
    before = stamps.write_times(
        inventory.tree, sorted(inventory.listing.checksums.keys() - table("compile")["borrowed"])
    )
    with inventory.building():
        work()
    return [name for name, time in stamps.write_times(inventory.tree, before).items() if time != before[name]]


def _contents(inventory: Inventory, names: Sequence[str]) -> dict[str, int]:
    steady = (name for name in names if not any(fnmatchcase(name, each) for each in table("compile")["dated"]))
    return {name: stamps.take(inventory.tree, name)[2] for name in steady}


def _renew(inventory: Inventory, names: Sequence[str]) -> None:
    """So that Ninja compiles them again: it may have seen other content."""
    for path in filter(os.path.lexists, (inventory.tree / name for name in names)):
        os.utime(path, follow_symlinks=False)


def _unsteady(build: Build, inventory: Inventory) -> Diagnosed:
    confirm(build, inventory.tree.name)  # stops with a better message if there is an edit to save
    return Diagnosed(f"{inventory.tree} changed during the build; run the command again once nothing else writes there")


def save_edits(build: Build, inventory: Inventory, names: Sequence[str]) -> Path:
    """Under its digest, so that no patch replaces another and none is there twice."""
    draft = build.layout.edits / f".{inventory.tree.name}.patch"
    inventory.write_patch(names, draft, Git(build.executor))
    return draft.replace(draft.with_name(f"{inventory.tree.name}-{files.digest(draft)[:12]}.patch"))


def _set_generated_aside(build: Build, inventory: Inventory, names: Sequence[str]) -> Diagnosed:
    folder = build.layout.edits / f"{inventory.tree.name}-generated-{build.run.name}"
    for name in names:
        sources.copy_entry(inventory.tree, folder, name)
    inventory.remove_products()
    lines = [
        f"{inventory.tree / names[0]} was edited, but the build generates it, so no patch can hold that edit.",
        f"The {len(names)} edited file(s) are saved in {folder}. To keep the change, patch the template or generator.",
        "To build without it, run the same command again.",
    ]
    return Diagnosed("\n".join(lines))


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
