"""`torch.editable`: the workspace's tree follows a checkout, which itself is only ever read."""

from __future__ import annotations

import os
import re
import stat
from collections.abc import Callable, Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hpctorch.host import checkout, files, sources
from hpctorch.plan.identity import fingerprint
from hpctorch.steps import trees
from hpctorch.steps.context import Build
from hpctorch.steps.fetch import Fetch
from hpctorch.workspace.inventory import Inventory

# No other package is compiled against these.
IMPLEMENTATION = (".c", ".cc", ".cpp", ".cu", ".hip", ".md", ".rst")


class Follow(Fetch):
    """Copies only what has changed, so that Ninja rebuilds only that."""

    def fingerprint(self) -> str:
        return fingerprint(super().fingerprint(), "editable")

    def run(self) -> Mapping[str, Any]:
        folder, inventory = Path(self.source.location), trees.inventory_of(self.build, self.package)
        identity = fingerprint("editable", folder, self.changes)
        if inventory.has_originals and self.tree.is_dir():
            # The tree may still be that of a build that was not editable.
            self._save_edits(inventory if inventory.listing.stamps else Inventory(self.build.layout, self.package))
        is_new = inventory.listing.identity != identity or not inventory.has_originals or not self.tree.is_dir()
        if is_new:
            inventory.discard_tree()
        listing = inventory.listing
        known, live = listing.stamps, set(listing.live)
        now = {name: _stamp(folder / name) for name in sources.names_in(self.git, folder, self.ours)}
        gone, copied = known.keys() - now.keys(), [name for name in now if known.get(name) != now[name]]
        for name in gone:
            path = self.tree / name
            if not sources.is_behind_a_link(self.tree, name) and (path.is_symlink() or path.is_file()):
                path.unlink()
            listing.checksums.pop(name, None)
        for name in copied:
            sources.copy_entry(folder, self.tree, name)
            # hipify changes Python too.
            (live.add if not self.is_hipified and _is_live(name, folder / name) else live.discard)(name)
        if commit := self.git.head(folder):
            self.git.label(self.tree, commit)
        if is_new:
            self._supply_nccl(self.tree)
        present = set(files.walk(self.tree, skip={".git"}) if is_new else listing.files) - gone
        present |= {str(each) for name in now.keys() - known.keys() for each in (Path(name), *Path(name).parents)}
        live &= now.keys()
        listing.identity, listing.files, listing.stamps, listing.live = identity, sorted(present), now, sorted(live)
        inventory.accept(name for name in copied if not sources.is_behind_a_link(self.tree, name))
        inventory.save()

        compiled = {name: name in live or stamp for name, stamp in now.items()}
        shared = {name: stamp for name, stamp in now.items() if name not in live and not name.endswith(IMPLEMENTATION)}
        found = checkout.read(self.package, self.tree, fingerprint(identity, compiled), commit)
        return asdict(replace(found, interface=fingerprint(identity, shared)))

    def _save_edits(self, inventory: Inventory) -> None:
        """Those made to the workspace's copy, which is about to be overwritten."""
        if inventory.has_originals and (edited := inventory.inspect()[1]):
            patch = trees.save_edits(self.build, inventory, edited)
            inventory.restore(edited)
            if patch.stat().st_size:  # else they are the checkout's own, from a copy that was interrupted
                raise trees.edit_found(self.build, self.package, edited, patch)
            patch.unlink()


def _stamp(path: Path) -> list[int]:
    status = path.lstat()
    return [] if stat.S_ISDIR(status.st_mode) else [status.st_size, status.st_mtime_ns]


def _is_live(name: str, original: Path) -> bool:
    """Python that can run from the checkout: through a link, it must not go looking for its real folder."""
    if not (name.startswith("torch/") and name.endswith(".py") and original.is_file()):
        return False
    return not any(
        b"__file__" in line and (b"realpath" in line or b"resolve(" in line)
        for line in original.read_bytes().splitlines()
    )


def link(build: Build, site_packages: Path) -> None:
    """The installed Python files become links into the checkout."""
    for name in trees.inventory_of(build, "torch").listing.live:
        if (installed := site_packages / name).is_file():
            files.point(installed, Path(build.plan.torch.source.location, name))


def unlink(site_packages: Path) -> None:
    """Before pip replaces them, so that it never touches the checkout."""
    for path in filter(Path.is_symlink, site_packages.glob("torch/**/*.py")):
        path.unlink()


def in_own_words(build: Build) -> Callable[[str], str]:
    """Makes an error name the user's file in the checkout, and not its copy."""
    tree, checkout = build.layout.tree("torch"), build.site.torch.source
    # A compiler's place is `file:line`, and CMake's and Python's are much the same.
    place = re.compile(rf"(?:{re.escape(str(tree))}|(?<![\w./])\.\.)/([^\s:\"'(]+)(?=:\d|\(\d|\", line \d)")
    return lambda text: place.sub(
        lambda found: f"{checkout}/{found[1]}" if os.path.isfile(f"{checkout}/{found[1]}") else found[0], text
    )
