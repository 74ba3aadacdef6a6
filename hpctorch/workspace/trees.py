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
from hpctorch.workspace import migrations
from hpctorch.workspace.inventory import Inventory
from hpctorch.workspace.runs import RunRecord

_MOST_NAMES_SHOWN = 5


class SourceTree:
    """The copy of one package's sources under src/."""

    def __init__(self, layout: Layout, package: Package, git: Git, run: RunRecord, command: str) -> None:
        self.layout = layout
        self.package = package
        self.git = git
        self.run = run
        self.command = command
        self.folder = layout.tree(package.name)
        # This marker lies in the build tree so that it goes with the build tree, whoever deletes that.
        self.configured = self.folder / "build/hpctorch-configured"

    @cached_property
    def inventory(self) -> Inventory:
        return Inventory(self.layout, self.package.name)

    def holds(self, identity: str) -> bool:
        """Tell whether the tree was fetched from the sources called `identity`, and can be restored to them."""
        return self.inventory.listing.identity == identity and self.inventory.has_originals and self.folder.is_dir()

    def replace_with(self, fresh: Path, identity: str, *, may_be_rewritten: bool) -> None:
        """Replace the tree with the folder `fresh`. An edit to the old tree is saved first, and stops the build."""
        old = self.inventory
        if not old.has_originals:
            old = Inventory(self.layout, self.package.name, fresh)
            if not may_be_rewritten:
                migrations.add_missing_checksums(old, identity)
        edited: list[str] = []
        if self.folder.is_dir() and old.listing.checksums:
            _, edited = old.inspect()
        patch = None
        if edited:
            patch = self._save_edits(old, edited)
        self.inventory.discard_tree()
        fresh.rename(self.folder)
        self.inventory.record_fetched_tree(identity)
        if patch:
            raise self._make_edit_error(edited, patch)

    def confirm(self) -> None:
        """Make sure that the tree is what was fetched.

        Missing files are restored. An edit is saved as a patch and taken out, and the build stops.
        """
        inventory = self.inventory
        name = self.package.name
        if not inventory.has_originals:
            problem = f"the record of {name}'s sources is gone, so they must be fetched again"
            raise Diagnosed(f"{problem}. On a login node, run: {self.command}")
        inventory.restore_borrowed()
        missing, edited = inventory.inspect()
        missing_generated, edited_generated = inventory.inspect_generated()
        edited_rewrites = set(edited) & set(inventory.listing.rewritten)
        if missing or missing_generated or edited_generated or edited_rewrites:
            # Configuring makes again what the build had generated or rewritten.
            files.remove(self.configured)
        if missing:
            inventory.restore(missing)
            self.run.say(f"restored {len(missing)} missing file(s) of {name}'s sources, such as {missing[0]}")
        if edited:
            patch = self._save_edits(inventory, edited)
            inventory.restore(edited)
            raise self._make_edit_error(edited, patch)
        if edited_generated:
            raise self._set_generated_aside(edited_generated)

    def reset(self) -> None:
        """Take the tree back to what was fetched, since CMake's cache would win over changed variables."""
        self.confirm()
        self.inventory.remove_products()
        self.inventory.undo_rewrites()
        files.make_private(self.folder)  # CMake records the values of build variables there

    def watch(self, work: Callable[[], None], *, rewrites_sources: bool = False) -> None:
        """Run `work`, and make sure that it ran on unchanged sources.

        With `rewrites_sources`, every source that is written meanwhile counts as changed by the build.
        """
        self.confirm()
        written = self._run_and_list_writes(work)
        if not written:
            return
        if rewrites_sources:
            self.inventory.accept_rewrites(written)
        else:
            self._repeat_on_originals(work, written)

    def _repeat_on_originals(self, work: Callable[[], None], written: Sequence[str]) -> None:
        """Restore the sources that were written during `work`, and run `work` again.

        A write may be a user's edit or the build's doing. Only the very same change once more counts as the build's.
        """
        inventory = self.inventory
        missing, edited = inventory.inspect()
        first_checksums = self._read_checksums(edited)
        if {*missing, *first_checksums} & set(inventory.listing.rewritten):
            # The build needs the file as it had rewritten it, so the original would not do.
            raise self._make_unsteady_error()
        patch = None
        where_saved = ""
        if edited:
            patch = self._save_edits(inventory, edited)
            where_saved = f" The change is saved in {patch}."
        inventory.restore([*missing, *edited])
        self._touch(written)
        self.run.say(
            f"{written[0]} was written during this step, so the step runs again on the original file.{where_saved}"
        )

        written_again = self._run_and_list_writes(work)
        _, edited_again = inventory.inspect()
        if patch and not edited_again:
            raise self._make_edit_error(edited, patch)
        newly_written = set(written_again) - set(written)
        if newly_written or edited_again != edited or self._read_checksums(edited) != first_checksums:
            self._touch(written_again)
            raise self._make_unsteady_error()
        if patch:
            inventory.listing.is_presumed = True
            inventory.accept_rewrites(edited)
            self.run.say("the build made the same change again, so it is accepted, but the wheel will not be stored")

    def link_into(self, site_packages: Path) -> None:
        """Link the installed package to its sources. Only an editable tree has anything to link."""

    def map_paths_to_checkout(self, text: str) -> str:
        """Rewrite the paths in a compiler's output for the log. Only an editable tree has any to rewrite."""
        return text

    def _explain_how_to_keep(self, patch: Path) -> str:
        if self.package.name == mpi_backend.PACKAGE:
            return "To build with it, apply it to backend/ in your clone of hpctorch, and install that."
        if self.package.key != self.package.name:
            return f"To build with it, add it to `patches` in the profile's entry for the extra {self.package.name}."
        return f"To build with it, add: --set {self.package.name}.patches+={patch}"

    def _run_and_list_writes(self, work: Callable[[], None]) -> list[str]:
        """Run `work`, and return the sources that were written or deleted meanwhile."""
        watched = sorted(self.inventory.listing.checksums.keys() - data.compiling().borrowed)
        before = stamps.read_ctimes(self.folder, watched)
        with self.inventory.track_products():
            work()
        after = stamps.read_ctimes(self.folder, watched)
        return [name for name in watched if after[name] != before[name]]

    def _read_checksums(self, names: Sequence[str]) -> dict[str, int]:
        """Return the checksum of each file, except for those that a build may rewrite differently each time."""
        checksums = {}
        for name in names:
            if not any(fnmatchcase(name, pattern) for pattern in data.compiling().dated):
                _, _, checksum = stamps.make_stamp(self.folder, name)
                checksums[name] = checksum
        return checksums

    def _touch(self, names: Sequence[str]) -> None:
        """Give files the present time so that Ninja compiles them again, as it may have seen other content."""
        for name in names:
            path = self.folder / name
            if os.path.lexists(path):
                os.utime(path, follow_symlinks=False)

    def _make_unsteady_error(self) -> Diagnosed:
        """Return the error for a tree that keeps changing. If there is an edit to save, raise a better one instead."""
        self.confirm()
        return Diagnosed(
            f"{self.folder} changed during the build; run the command again once nothing else writes there"
        )

    def _save_edits(self, inventory: Inventory, names: Sequence[str]) -> Path:
        """Save edits as a patch. Its name holds its digest, so no patch replaces another and none is there twice."""
        draft = self.layout.edits / f".{self.folder.name}.patch"
        inventory.write_patch(names, draft, self.git)
        patch = draft.with_name(f"{self.folder.name}-{files.compute_sha256(draft)[:12]}.patch")
        return draft.replace(patch)

    def _set_generated_aside(self, names: Sequence[str]) -> Diagnosed:
        """Save copies of generated files that were edited, remove all that was built, and return the error."""
        saved = self.layout.edits / f"{self.folder.name}-generated-{self.run.name}"
        for name in names:
            folders.copy_entry(self.folder, saved, name)
        self.inventory.remove_products()
        return Diagnosed(
            f"{self.folder / names[0]} was edited, but the build generates it, so no patch can hold that edit.\n"
            f"The {len(names)} edited file(s) are saved in {saved}. To keep the change, patch the generator.\n"
            "To build without it, run the same command again."
        )

    def _make_edit_error(self, names: Sequence[str], patch: Path) -> Diagnosed:
        listed = ", ".join(names[:_MOST_NAMES_SHOWN])
        if len(names) > _MOST_NAMES_SHOWN:
            listed += f" and {len(names) - _MOST_NAMES_SHOWN} more"
        return Diagnosed(
            f"{self.folder} was edited after it was fetched: {listed}\n"
            f"The edit is saved in {patch}, and has been taken out of the sources.\n"
            f"{self._explain_how_to_keep(patch)}\nTo build without it, run the same command again."
        )
