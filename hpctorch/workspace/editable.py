"""`torch.editable`: the workspace's tree follows the user's checkout, which itself is only ever read."""

import os
import re
import shlex
import stat
from collections.abc import Callable, Sequence
from functools import cached_property
from pathlib import Path

from hpctorch.sources import folders
from hpctorch.system import files
from hpctorch.workspace.inventory import Inventory, with_parent_folders
from hpctorch.workspace.trees import SourceTree


class EditableTree(SourceTree):
    """The copy of the user's checkout under src/."""

    @cached_property
    def inventory(self) -> Inventory:
        return Inventory(self.layout, self.package.name, Path(self.package.source))

    def follow(self, identity: str, skipped: Sequence[Path], complete: Callable[[Path], None], *, links: bool) -> None:
        """Bring the tree up to date with the checkout. Only changed files are copied, so Ninja rebuilds only those.

        `complete` adds what a new tree lacks. With `links`, Python files are noted for `link_into`.
        """
        checkout = Path(self.package.source)
        inventory = self.inventory
        self._stop_if_copy_was_edited()
        is_new = not self.holds(identity)
        if is_new:
            inventory.discard_tree()
        listing = inventory.listing

        stamps = {name: _read_stamp(checkout / name) for name in folders.list_source_files(self.git, checkout, skipped)}
        deleted = listing.stamps.keys() - stamps.keys()
        added = stamps.keys() - listing.stamps.keys()
        changed = [name for name in stamps if listing.stamps.get(name) != stamps[name]]

        for name in deleted:
            self._delete_copy(name)
        live = set(listing.live) & stamps.keys()
        for name in changed:
            folders.copy_entry(checkout, self.folder, name)
            if links and _can_be_linked(name, checkout / name):
                live.add(name)
            else:
                live.discard(name)
        commit = self.git.head(checkout)
        if commit:
            self.git.label(self.folder, commit)
        if is_new:
            complete(self.folder)
            present = set(files.walk(self.folder, skip={".git"}))
        else:
            present = set(listing.files)

        listing.identity = identity
        listing.files = sorted((present - deleted) | with_parent_folders(added))
        listing.stamps = stamps
        listing.live = sorted(live)
        inventory.accept_files(name for name in changed if not folders.is_behind_a_link(self.folder, name))
        inventory.save()

    def _delete_copy(self, name: str) -> None:
        """Delete the copy of a file that the checkout no longer has."""
        path = self.folder / name
        if not folders.is_behind_a_link(self.folder, name) and (path.is_symlink() or path.is_file()):
            path.unlink()
        self.inventory.listing.checksums.pop(name, None)

    def link_into(self, site_packages: Path) -> None:
        """Replace the installed Python files with links into the checkout."""
        for name in self.inventory.listing.live:
            installed = site_packages / name
            if installed.is_file():
                files.replace_symlink(installed, Path(self.package.source, name))

    def map_paths_to_checkout(self, text: str) -> str:
        """Rewrite the paths in an error, so that it names the user's file in the checkout and not the copy."""

        def replace_path(found: re.Match[str]) -> str:
            in_checkout = f"{self.package.source}/{found[1]}"
            if os.path.isfile(in_checkout):
                return in_checkout
            return found[0]

        # A compiler gives a location as `file:line`, and CMake and Python do much the same.
        location = rf"(?:{re.escape(str(self.folder))}|(?<![\w./])\.\.)/([^\s:\"'(]+)(?=:\d|\(\d|\", line \d)"
        return re.sub(location, replace_path, text)

    def _explain_how_to_keep(self, patch: Path) -> str:
        return f"To keep it, apply it to your checkout: git -C {shlex.quote(self.package.source)} apply {patch}"

    def _stop_if_copy_was_edited(self) -> None:
        """Save any edit that was made to the copy as a patch, take it out, and stop the build."""
        old = self.inventory
        if not old.listing.stamps:
            # The tree may still be that of a build that was not editable.
            old = Inventory(self.layout, self.package.name)
        if not old.has_originals or not self.folder.is_dir():
            return
        _, edited = old.inspect()
        if not edited:
            return
        patch = self._save_edits(old, edited)
        old.restore(edited)
        if patch.stat().st_size:
            raise self._make_edit_error(edited, patch)
        # The files equal those of the checkout, so they come from a copy that was interrupted.
        patch.unlink()


def _read_stamp(path: Path) -> list[int]:
    """Return a file's size and time, or an empty list for a folder."""
    status = path.lstat()
    if stat.S_ISDIR(status.st_mode):
        return []
    return [status.st_size, status.st_mtime_ns]


def _can_be_linked(name: str, original: Path) -> bool:
    """Tell whether a file is Python that can run through a link. It must not go looking for its real folder."""
    if not (name.startswith("torch/") and name.endswith(".py") and original.is_file()):
        return False
    for line in original.read_bytes().splitlines():
        if b"__file__" in line and (b"realpath" in line or b"resolve(" in line):
            return False
    return True
