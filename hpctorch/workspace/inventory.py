"""What a source tree held when it was fetched, so that an edit or a purge cannot pass for the stated commit.

A git repository would not do for this. `git add` records a checked-out submodule without its files, and the tree's
.gitattributes make a checkout write other bytes than were fetched.
"""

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
    """The stored record of a source tree."""

    identity: str = ""
    files: list[str] = field(default_factory=list)  # with the folders
    checksums: dict[str, Stamp] = field(default_factory=dict)  # none, if an earlier release fetched the tree
    products: list[str] = field(default_factory=list)  # what builds have added, outside build/
    generated: dict[str, Stamp] = field(default_factory=dict)  # the code among all that they have added
    rewritten: list[str] = field(default_factory=list)  # sources that the build has changed
    is_presumed: bool = False  # some of those count as the build's only because it changed them twice
    is_building: bool = False  # still true after a kill, when not all products are listed
    # Of an editable torch's checkout:
    stamps: dict[str, list[int]] = field(default_factory=dict)  # each file's size and time when it was copied
    live: list[str] = field(default_factory=list)  # the Python files that are installed as links into the checkout


class Inventory:
    """A source tree's listing and its original files, which are in an archive or else in the folder `original`."""

    def __init__(self, layout: Layout, package: str, original: Path | None = None) -> None:
        self.tree = layout.tree(package)
        self.original = original
        self._record = layout.inventory(package)
        self._archive = layout.archive(package)
        self.listing = files.read_record(self._record, Listing)

    def save(self) -> None:
        files.write_record(self._record, self.listing, is_large=True)

    @property
    def has_originals(self) -> bool:
        """Tell whether edits to the tree can be found and undone."""
        if not self.listing.checksums:
            return False
        return bool(self.original) or self._archive.exists()

    def discard_tree(self) -> None:
        """Delete the tree, its listing and its archive."""
        for path in (self._record, self._archive, self.tree):
            files.remove(path)
        self.listing = Listing()

    def record_fetched_tree(self, identity: str) -> None:
        """List the files of a tree that has just been fetched, and archive them as the originals."""
        self.listing = Listing(identity, list(files.walk(self.tree, skip={".git"})))
        self.accept_files(self.listing.files)
        with files.replacing(self._archive) as fresh, zipfile.ZipFile(fresh, "w") as archive:
            for name in self.listing.checksums:
                self._add_to_archive(archive, name)
        self.save()

    def _add_to_archive(self, archive: zipfile.ZipFile, name: str) -> None:
        path = f"{self.tree}/{name}"
        member = zipfile.ZipInfo(ascii(name))
        member.external_attr = os.lstat(path).st_mode << 16
        if os.path.islink(path):
            archive.writestr(member, os.readlink(os.fsencode(path)))
        else:
            archive.writestr(member, Path(path).read_bytes())

    def accept_files(self, names: Iterable[str]) -> None:
        """Record the present state of these files as the right state."""
        for name in names:
            path = f"{self.tree}/{name}"
            if (os.path.islink(path) or os.path.isfile(path)) and not _is_by_product(name):
                self.listing.checksums[name] = stamps.make_stamp(self.tree, name)
            else:
                self.listing.checksums.pop(name, None)

    def stamp_originals(self) -> dict[str, Stamp]:
        """Return the checksums that the listed files have in the folder `original`."""
        assert self.original
        checksums = {}
        for name in self.listing.files:
            if (self.original / name).is_file() and not _is_by_product(name):
                checksums[name] = stamps.make_stamp(self.original, name)
        return checksums

    def inspect(self) -> tuple[list[str], list[str]]:
        """Return the missing files, and the files that someone has changed or added."""
        missing, changed = stamps.compare(self.tree, self.listing.checksums)
        edited = [name for name in changed if name not in data.compiling().borrowed]
        if not self.listing.is_building:
            edited += self._list_added_files()
        return missing, edited

    def restore_borrowed(self) -> None:
        """Restore the sources that a build changes only while it runs, in case it did not put them back."""
        checksums = self.listing.checksums
        borrowed = {name: checksums[name] for name in data.compiling().borrowed if name in checksums}
        _, changed = stamps.compare(self.tree, borrowed)
        if changed:
            self.restore(changed)

    def inspect_generated(self) -> tuple[list[str], list[str]]:
        """Return the generated files that are missing, and the generated files that have changed."""
        if self.listing.is_building:
            return [], []
        return stamps.compare(self.tree, self.listing.generated)

    def _list_unfetched(self) -> list[str]:
        """List the files and folders outside build/ that were not fetched."""
        fetched = set(self.listing.files)
        return [name for name in files.walk(self.tree, skip={".git", "build"}) if name not in fetched]

    def _list_added_files(self) -> list[str]:
        """List the files that were neither fetched nor made by a build."""
        products = set(self.listing.products)
        added = []
        for name in self._list_unfetched():
            if name in products or _is_by_product(name):
                continue
            path = self.tree / name
            if path.is_symlink() or path.is_file():
                added.append(name)
        return added

    @contextlib.contextmanager
    def track_products(self) -> Iterator[None]:
        """Record all that is added to the tree inside this block as made by the build."""
        listing = self.listing
        listing.is_building = True
        self.save()
        try:
            yield
        finally:
            listing.products = self._list_unfetched()
            listing.generated = self._stamp_generated_code()
            listing.is_building = False
            self.save()

    def _stamp_generated_code(self) -> dict[str, Stamp]:
        """Return the checksums of the code that builds have generated, inside and outside build/."""
        suffixes = data.compiling().generated
        checksums = {}
        for name in [*self.listing.products, *self._list_build_folder()]:
            if name.endswith(suffixes) and os.path.isfile(f"{self.tree}/{name}"):
                checksums[name] = stamps.make_stamp(self.tree, name, self.listing.generated.get(name, ()))
        return checksums

    def _list_build_folder(self) -> list[str]:
        """List what is in build/, except for setuptools' copies, which are made again for each wheel."""
        build = self.tree / "build"
        if not build.is_dir():
            return []
        copies: list[str] = []
        for pattern in ("lib", "lib.*", "bdist.*"):
            copies += [f"build/{path.name}" for path in build.glob(pattern)]
        return list(files.walk(self.tree, skip=copies, prefix="build/"))

    def accept_rewrites(self, names: Sequence[str]) -> None:
        """Record that the build itself has changed these sources."""
        self.listing.rewritten = sorted({*self.listing.rewritten, *names})
        self.accept_files(name for name in names if os.path.lexists(self.tree / name))
        self.save()

    def undo_rewrites(self) -> None:
        """Restore the sources that the build has changed."""
        names = self.listing.rewritten
        if names:
            self.listing.rewritten = []
            self.listing.is_presumed = False
            self.restore(names)

    def restore(self, names: Sequence[str]) -> None:
        """Put the originals of these files back, with the present time so that Ninja compiles them again.

        A file that has no original is deleted.
        """
        for name in names:
            if not folders.is_behind_a_link(self.tree, name):
                files.remove(self.tree / name)
        self._copy_originals(names, self.tree)
        self.accept_files(names)
        self.save()

    def _copy_originals(self, names: Iterable[str], target: Path) -> None:
        if self.original:
            _copy_existing(names, self.original, target)
            return
        with zipfile.ZipFile(self._archive) as archive:
            for name in names:
                if name in self.listing.checksums:
                    _extract(archive, name, target)

    def write_patch(self, names: Sequence[str], patch: Path, git: Git) -> None:
        """Write a patch that leads from the originals to these files as they are now."""
        patch.parent.mkdir(exist_ok=True)
        with tempfile.TemporaryDirectory(dir=patch.parent) as scratch:
            before = Path(scratch, "a")
            after = Path(scratch, "b")
            before.mkdir()
            after.mkdir()
            self._copy_originals(names, before)
            _copy_existing(names, self.tree, after)
            git.diff(Path(scratch), patch)

    def remove_products(self) -> None:
        """Delete all that builds added to the tree. Before torch 2.14 that includes libraries among the sources."""
        listing = self.listing
        if not listing.files or not self.tree.is_dir():
            return
        kept = set(listing.files)
        if listing.checksums and not listing.is_building:
            kept |= with_parent_folders(self._list_added_files())
        for name in files.walk(self.tree, skip={".git"}):
            if name not in kept:
                files.remove(self.tree / name)
        if listing.products or listing.generated:
            listing.products = []
            listing.generated = {}
            self.save()


def with_parent_folders(names: Iterable[str]) -> set[str]:
    """Return these relative paths together with all the folders above them."""
    found = set()
    for name in names:
        path = Path(name)
        found.add(str(path))
        found.update(str(parent) for parent in path.parents)
    return found


def _copy_existing(names: Iterable[str], source: Path, target: Path) -> None:
    for name in names:
        if os.path.lexists(source / name):
            folders.copy_entry(source, target, name)


def _extract(archive: zipfile.ZipFile, name: str, target: Path) -> None:
    member = archive.getinfo(ascii(name))
    mode = member.external_attr >> 16
    content = os.fsdecode(archive.read(member))
    folders.make_parents(target, name)
    if stat.S_ISLNK(mode):
        files.replace_symlink(target / name, content)
    else:
        files.write_text(target / name, content, stat.S_IMODE(mode))


@cache
def _compile_by_product_pattern() -> re.Pattern[str]:
    return re.compile("|".join(translate(pattern) for pattern in data.compiling().by_products))


def _is_by_product(name: str) -> bool:
    return bool(_compile_by_product_pattern().match(name))
