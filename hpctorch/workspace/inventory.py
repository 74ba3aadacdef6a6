"""What a source tree held when it was fetched, so that an edit or a purge cannot pass for the stated commit."""

from __future__ import annotations

import contextlib
import os
import re
import stat
import tempfile
import zipfile
from collections.abc import Iterable, Iterator, Sequence
from dataclasses import dataclass, field
from fnmatch import translate
from functools import cache
from pathlib import Path

from hpctorch import data
from hpctorch.plan.layout import Layout
from hpctorch.sources import folders
from hpctorch.sources.git import Git
from hpctorch.system import files, stamps
from hpctorch.system.stamps import Stamp


@dataclass
class Listing:
    identity: str = ""
    files: list[str] = field(default_factory=list)  # with the folders
    checksums: dict[str, Stamp] = field(default_factory=dict)  # none, if an earlier release fetched the tree
    products: list[str] = field(default_factory=list)  # what builds have added, outside build/
    generated: dict[str, Stamp] = field(default_factory=dict)  # the code among all that they have added
    rewritten: list[str] = field(default_factory=list)  # sources that the build has changed
    is_presumed: bool = False  # some of those count as the build's only because it changed them twice
    is_building: bool = False  # still true after a kill, when not all products are listed
    # Of an editable torch's checkout:
    stamps: dict[str, list[int]] = field(default_factory=dict)
    live: list[str] = field(default_factory=list)


class Inventory:
    """The originals are in an archive, or else in the folder `original`."""

    def __init__(self, layout: Layout, package: str, original: Path | None = None) -> None:
        self.tree, self.original = layout.tree(package), original
        self._record, self._archive = layout.inventory(package), layout.archive(package)
        self.listing = files.read_record(self._record, Listing)

    def save(self) -> None:
        files.write_record(self._record, self.listing, is_large=True)

    @property
    def has_originals(self) -> bool:
        return bool(self.listing.checksums) and (bool(self.original) or self._archive.exists())

    def discard_tree(self) -> None:
        for path in (self._record, self._archive, self.tree):
            files.remove(path)
        self.listing = Listing()

    def take(self, identity: str) -> None:
        self.listing = Listing(identity, list(files.walk(self.tree, skip={".git"})))
        self.accept(self.listing.files)
        with files.replacing(self._archive) as fresh, zipfile.ZipFile(fresh, "w") as archive:
            for name in self.listing.checksums:
                path, member = f"{self.tree}/{name}", zipfile.ZipInfo(ascii(name))
                member.external_attr = os.lstat(path).st_mode << 16
                content = os.readlink(os.fsencode(path)) if os.path.islink(path) else Path(path).read_bytes()
                archive.writestr(member, content)
        self.save()

    def accept(self, names: Iterable[str]) -> None:
        """Their present state counts as the right one."""
        for name in names:
            path = f"{self.tree}/{name}"
            if (os.path.islink(path) or os.path.isfile(path)) and not _is_by_product(name):
                self.listing.checksums[name] = stamps.take(self.tree, name)
            else:
                self.listing.checksums.pop(name, None)

    def assume_original(self) -> None:
        """For a tree without checksums, once the same sources have been laid out again in `original`."""
        assert self.original
        names = (name for name in self.listing.files if (self.original / name).is_file() and not _is_by_product(name))
        self.listing.checksums = {name: stamps.take(self.original, name) for name in names}
        self.listing.is_building = True  # it has no list of products either

    def inspect(self) -> tuple[list[str], list[str]]:
        """The missing files, and those that someone has changed or added."""
        missing, changed = stamps.compare(self.tree, self.listing.checksums)
        changed = [name for name in changed if name not in data.compiling().borrowed]
        return missing, [*changed, *(() if self.listing.is_building else self._added())]

    def return_borrowed(self) -> None:
        checksums = self.listing.checksums
        borrowed = {name: checksums[name] for name in data.compiling().borrowed if name in checksums}
        if changed := stamps.compare(self.tree, borrowed)[1]:
            self.restore(changed)

    def inspect_generated(self) -> tuple[list[str], list[str]]:
        """The missing ones and the changed ones."""
        return ([], []) if self.listing.is_building else stamps.compare(self.tree, self.listing.generated)

    def _unlisted(self) -> Iterator[str]:
        known = set(self.listing.files)
        return (name for name in files.walk(self.tree, skip={".git", "build"}) if name not in known)

    def _added(self) -> list[str]:
        products = set(self.listing.products)
        new = (name for name in self._unlisted() if name not in products and not _is_by_product(name))
        return [name for name in new if (self.tree / name).is_symlink() or (self.tree / name).is_file()]

    @contextlib.contextmanager
    def building(self) -> Iterator[None]:
        listing = self.listing
        listing.is_building = True
        self.save()
        try:
            yield
        finally:
            listing.products = list(self._unlisted())
            listing.generated = {
                name: stamps.take(self.tree, name, listing.generated.get(name, ())) for name in self._generated()
            }
            listing.is_building = False
            self.save()

    def _generated(self) -> Iterator[str]:
        build, suffixes = self.tree / "build", data.compiling().generated
        # setuptools' copies are made again for each wheel.
        copies = [f"build/{path.name}" for pattern in ("lib", "lib.*", "bdist.*") for path in build.glob(pattern)]
        in_build = files.walk(self.tree, skip=copies, prefix="build/") if build.is_dir() else ()
        names = (name for name in (*self.listing.products, *in_build) if name.endswith(suffixes))
        return (name for name in names if os.path.isfile(f"{self.tree}/{name}"))

    def adopt(self, names: Sequence[str]) -> None:
        """As the build's own changes to its sources."""
        self.listing.rewritten = sorted({*self.listing.rewritten, *names})
        self.accept(name for name in names if os.path.lexists(self.tree / name))
        self.save()

    def undo_rewrites(self) -> None:
        if names := self.listing.rewritten:
            self.listing.rewritten, self.listing.is_presumed = [], False
            self.restore(names)

    def restore(self, names: Sequence[str]) -> None:
        """An added file is deleted. The others get the present time, so that Ninja compiles them again."""
        for name in names:
            if not folders.is_behind_a_link(self.tree, name):
                files.remove(self.tree / name)
        self._copy_originals(names, self.tree)
        self.accept(names)
        self.save()

    def _copy_originals(self, names: Iterable[str], target: Path) -> None:
        if self.original:
            for name in (name for name in names if os.path.lexists(self.original / name)):
                folders.copy_entry(self.original, target, name)
            return
        with zipfile.ZipFile(self._archive) as archive:
            for name in (name for name in names if name in self.listing.checksums):
                member = archive.getinfo(ascii(name))
                mode, content = member.external_attr >> 16, archive.read(member)
                folders.make_parents(target, name)
                if stat.S_ISLNK(mode):
                    files.replace_symlink(target / name, os.fsdecode(content))
                else:
                    files.write_text(target / name, os.fsdecode(content), stat.S_IMODE(mode))

    def write_patch(self, names: Sequence[str], patch: Path, git: Git) -> None:
        """From the originals to these files as they are now."""
        patch.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=patch.parent) as scratch:
            before, after = Path(scratch, "a"), Path(scratch, "b")
            for folder in (before, after):
                folder.mkdir()
            self._copy_originals(names, before)
            for name in (name for name in names if os.path.lexists(self.tree / name)):
                folders.copy_entry(self.tree, after, name)
            git.diff(Path(scratch), patch)

    def remove_products(self) -> None:
        """All that builds added to the tree. Before 2.14 that includes libraries installed among the sources."""
        listing = self.listing
        if not (listing.files and self.tree.is_dir()):
            return
        added = self._added() if listing.checksums and not listing.is_building else ()
        kept = {*listing.files, *(str(each) for name in added for each in (Path(name), *Path(name).parents))}
        for name in files.walk(self.tree, skip={".git"}):
            if name not in kept:
                files.remove(self.tree / name)
        if listing.products or listing.generated:
            listing.products, listing.generated = [], {}
            self.save()


@cache
def _by_products() -> re.Pattern[str]:
    return re.compile("|".join(map(translate, data.compiling().by_products)))


def _is_by_product(name: str) -> bool:
    return bool(_by_products().match(name))
