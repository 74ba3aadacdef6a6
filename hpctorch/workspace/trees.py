"""Keeps a source tree equal to what was fetched. No edit is thrown away, and none is built as the clean commit."""

import os
from collections.abc import Callable, Sequence
from fnmatch import fnmatchcase
from functools import cached_property
from pathlib import Path

from hpctorch import data
from hpctorch.errors import Diagnosed
from hpctorch.plan.layout import Layout
from hpctorch.site import mpi_backend
from hpctorch.site.model import Package
from hpctorch.sources import folders
from hpctorch.sources.git import Git
from hpctorch.system import files, stamps
from hpctorch.workspace.inventory import Inventory
from hpctorch.workspace.runs import RunRecord


class SourceTree:
    """The copy of one package's sources under src/."""

    def __init__(self, layout: Layout, package: Package, git: Git, run: RunRecord, command: str) -> None:
        self.layout, self.package, self.git, self.run, self.command = layout, package, git, run, command
        self.folder = layout.tree(package.name)
        self.configured = self.folder / "build/hpctorch-configured"  # it goes with the build tree, whoever deletes that

    @cached_property
    def inventory(self) -> Inventory:
        return Inventory(self.layout, self.package.name)

    def holds(self, identity: str) -> bool:
        return self.inventory.listing.identity == identity and self.inventory.has_originals and self.folder.is_dir()

    def replace_with(self, fresh: Path, identity: str, *, may_be_rewritten: bool) -> None:
        """An edit to the old tree is saved first, and then stops the build."""
        old = self.inventory
        if not old.has_originals:
            old = Inventory(self.layout, self.package.name, fresh)
            if not old.listing.checksums and old.listing.identity == identity and not may_be_rewritten:
                old.assume_original()
        edited = old.inspect()[1] if self.folder.is_dir() and old.listing.checksums else []
        patch = self._save_edits(old, edited) if edited else None
        self.inventory.discard_tree()
        fresh.rename(self.folder)
        self.inventory.take(identity)
        if patch:
            raise self._edit_found(edited, patch)

    def confirm(self) -> None:
        """Restores missing files. An edit is saved as a patch and taken out, and the build stops."""
        inventory, name = self.inventory, self.package.name
        if not inventory.has_originals:
            problem = f"the record of {name}'s sources is gone, so they must be fetched again"
            raise Diagnosed(f"{problem}. On a login node, run: {self.command}")
        inventory.return_borrowed()
        missing, edited = inventory.inspect()
        lost, tampered = inventory.inspect_generated()
        # Configuring makes again what the build had generated or rewritten.
        if missing or lost or tampered or set(edited) & set(inventory.listing.rewritten):
            files.remove(self.configured)
        if missing:
            inventory.restore(missing)
            self.run.say(f"restored {len(missing)} missing file(s) of {name}'s sources, such as {missing[0]}")
        if edited:
            patch = self._save_edits(inventory, edited)
            inventory.restore(edited)
            raise self._edit_found(edited, patch)
        if tampered:
            raise self._set_generated_aside(tampered)

    def reset(self) -> None:
        """Back to what was fetched, since CMake's cache would win over changed variables."""
        self.confirm()
        self.inventory.remove_products()
        self.inventory.undo_rewrites()
        files.make_private(self.folder)  # CMake records the values of build variables there

    def watch(self, work: Callable[[], None], *, rewrites_sources: bool = False) -> None:
        """Does `work` on unchanged sources.

        A file that is written meanwhile may be a user's edit or the build's own doing. So the work is done again on the
        original, and only the very same change once more counts as the build's.
        """
        self.confirm()
        inventory, written = self.inventory, self._written_during(work)
        if not written:
            return
        if rewrites_sources:
            inventory.adopt(written)
            return
        missing, edited = inventory.inspect()
        if {*missing, *self._contents(edited)} & set(inventory.listing.rewritten):
            raise self._unsteady()  # its original would not do
        first, patch = self._contents(edited), self._save_edits(inventory, edited) if edited else None
        inventory.restore([*missing, *edited])
        self._touch(written)
        saved = f" The change is saved in {patch}." if patch else ""
        self.run.say(f"{written[0]} was written during this step, so the step runs again on the original file.{saved}")

        written_again, edited_again = self._written_during(work), inventory.inspect()[1]
        if patch and not edited_again:
            raise self._edit_found(edited, patch)
        if set(written_again) - set(written) or edited_again != edited or self._contents(edited) != first:
            self._touch(written_again)
            raise self._unsteady()
        if patch:
            inventory.listing.is_presumed = True
            inventory.adopt(edited)
            self.run.say("the build made the same change again, so it is accepted, but the wheel will not be stored")

    def link_into(self, site_packages: Path) -> None:
        """After the package is installed there. Only an editable tree has anything to link."""

    def in_users_words(self, text: str) -> str:
        """Compiler output, for the log."""
        return text

    def _how_to_keep(self, patch: Path) -> str:
        if self.package.name == mpi_backend.PACKAGE:
            return "To build with it, apply it to backend/ in your clone of hpctorch, and install that."
        if self.package.key != self.package.name:
            return f"To build with it, add it to `patches` in the profile's entry for the extra {self.package.name}."
        return f"To build with it, add: --set {self.package.name}.patches+={patch}"

    def _written_during(self, work: Callable[[], None]) -> list[str]:
        watched = sorted(self.inventory.listing.checksums.keys() - data.compiling().borrowed)
        before = stamps.write_times(self.folder, watched)
        with self.inventory.building():
            work()
        return [name for name, time in stamps.write_times(self.folder, before).items() if time != before[name]]

    def _contents(self, names: Sequence[str]) -> dict[str, int]:
        steady = (name for name in names if not any(fnmatchcase(name, each) for each in data.compiling().dated))
        return {name: stamps.take(self.folder, name)[2] for name in steady}

    def _touch(self, names: Sequence[str]) -> None:
        """So that Ninja compiles them again: it may have seen other content."""
        for path in filter(os.path.lexists, (self.folder / name for name in names)):
            os.utime(path, follow_symlinks=False)

    def _unsteady(self) -> Diagnosed:
        self.confirm()  # stops with a better message if there is an edit to save
        return Diagnosed(
            f"{self.folder} changed during the build; run the command again once nothing else writes there"
        )

    def _save_edits(self, inventory: Inventory, names: Sequence[str]) -> Path:
        """Under its digest, so that no patch replaces another and none is there twice."""
        draft = self.layout.edits / f".{self.folder.name}.patch"
        inventory.write_patch(names, draft, self.git)
        return draft.replace(draft.with_name(f"{self.folder.name}-{files.digest(draft)[:12]}.patch"))

    def _set_generated_aside(self, names: Sequence[str]) -> Diagnosed:
        saved = self.layout.edits / f"{self.folder.name}-generated-{self.run.name}"
        for name in names:
            folders.copy_entry(self.folder, saved, name)
        self.inventory.remove_products()
        return Diagnosed(
            f"{self.folder / names[0]} was edited, but the build generates it, so no patch can hold that edit.\n"
            f"The {len(names)} edited file(s) are saved in {saved}. To keep the change, patch the generator.\n"
            "To build without it, run the same command again."
        )

    def _edit_found(self, names: Sequence[str], patch: Path) -> Diagnosed:
        listed = ", ".join(names[:5]) + (f" and {len(names) - 5} more" if len(names) > 5 else "")
        return Diagnosed(
            f"{self.folder} was edited after it was fetched: {listed}\n"
            f"The edit is saved in {patch}, and has been taken out of the sources.\n"
            f"{self._how_to_keep(patch)}\nTo build without it, run the same command again."
        )
