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
from hpctorch.workspace.inventory import Inventory
from hpctorch.workspace.trees import SourceTree


class EditableTree(SourceTree):
    @cached_property
    def inventory(self) -> Inventory:
        return Inventory(self.layout, self.package.name, Path(self.package.source))

    def follow(self, identity: str, skipped: Sequence[Path], complete: Callable[[Path], None], *, links: bool) -> None:
        """Copies only what has changed, so that Ninja rebuilds only that. `complete` adds what a new tree lacks."""
        checkout, inventory = Path(self.package.source), self.inventory
        self._save_edits_to_the_copy()
        if is_new := not self.holds(identity):
            inventory.discard_tree()
        listing = inventory.listing
        known, live = listing.stamps, set(listing.live)
        now = {name: _stamp(checkout / name) for name in folders.names_in(self.git, checkout, skipped)}
        gone, copied = known.keys() - now.keys(), [name for name in now if known.get(name) != now[name]]
        for name in gone:
            path = self.folder / name
            if not folders.is_behind_a_link(self.folder, name) and (path.is_symlink() or path.is_file()):
                path.unlink()
            listing.checksums.pop(name, None)
        for name in copied:
            folders.copy_entry(checkout, self.folder, name)
            (live.add if links and _can_be_linked(name, checkout / name) else live.discard)(name)
        if commit := self.git.head(checkout):
            self.git.label(self.folder, commit)
        if is_new:
            complete(self.folder)
        present = set(files.walk(self.folder, skip={".git"}) if is_new else listing.files) - gone
        present |= {str(each) for name in now.keys() - known.keys() for each in (Path(name), *Path(name).parents)}
        live &= now.keys()
        listing.identity, listing.files, listing.stamps, listing.live = identity, sorted(present), now, sorted(live)
        inventory.accept(name for name in copied if not folders.is_behind_a_link(self.folder, name))
        inventory.save()

    def link_into(self, site_packages: Path) -> None:
        """The installed Python files become links into the checkout."""
        for name in self.inventory.listing.live:
            if (installed := site_packages / name).is_file():
                files.replace_symlink(installed, Path(self.package.source, name))

    def in_users_words(self, text: str) -> str:
        """Makes an error name the user's file in the checkout, and not its copy."""
        checkout = self.package.source
        # A compiler's place is `file:line`, and CMake's and Python's are much the same.
        place = rf"(?:{re.escape(str(self.folder))}|(?<![\w./])\.\.)/([^\s:\"'(]+)(?=:\d|\(\d|\", line \d)"
        return re.sub(place, lambda found: own if os.path.isfile(own := f"{checkout}/{found[1]}") else found[0], text)

    def _how_to_keep(self, patch: Path) -> str:
        return f"To keep it, apply it to your checkout: git -C {shlex.quote(self.package.source)} apply {patch}"

    def _save_edits_to_the_copy(self) -> None:
        """The tree may still be that of a build that was not editable."""
        old = self.inventory if self.inventory.listing.stamps else Inventory(self.layout, self.package.name)
        if old.has_originals and self.folder.is_dir() and (edited := old.inspect()[1]):
            patch = self._save_edits(old, edited)
            old.restore(edited)
            if patch.stat().st_size:  # else they are the checkout's own, from a copy that was interrupted
                raise self._edit_found(edited, patch)
            patch.unlink()


def _stamp(path: Path) -> list[int]:
    status = path.lstat()
    return [] if stat.S_ISDIR(status.st_mode) else [status.st_size, status.st_mtime_ns]


def _can_be_linked(name: str, original: Path) -> bool:
    """Python that can run from the checkout: through a link, it must not go looking for its real folder."""
    if not (name.startswith("torch/") and name.endswith(".py") and original.is_file()):
        return False
    lines = original.read_bytes().splitlines()
    return not any(b"__file__" in line and (b"realpath" in line or b"resolve(" in line) for line in lines)
