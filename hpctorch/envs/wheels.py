"""Reads and changes the content of wheels."""

from __future__ import annotations

import copy
import csv
import hashlib
import io
import os
import re
import zipfile
import zlib
from base64 import urlsafe_b64encode
from collections.abc import Iterable, Mapping
from pathlib import Path

from hpctorch.system import checksums, elf, files, loader
from hpctorch.system.executor import Executor

_RECORD = ".dist-info/RECORD"
_TOP_LEVEL_MODULE = re.compile(r"(\w+)(?:/__init__)?(?:\.py|(?:\.[\w-]+)?\.so)")


def _list_members(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        return archive.namelist()


def list_top_level_modules(wheel: Path) -> list[str]:
    """List the top-level modules and packages of a wheel, without tests and plain libraries."""
    modules = set()
    for name in _list_members(wheel):
        match = _TOP_LEVEL_MODULE.fullmatch(checksums.locate_in_site_packages(name) or "")
        if match and not match[1].startswith(("test", "lib")):
            modules.add(match[1])
    return sorted(modules)


def list_wheel_binaries(wheel: Path, folder: Path) -> list[Path]:
    """List a wheel's ELF files, in the folder where the wheel was installed or unpacked."""
    paths = []
    for member in _list_members(wheel):
        paths.append(folder / member)
        installed_name = checksums.locate_in_site_packages(member)
        if installed_name and installed_name != member:
            paths.append(folder / installed_name)
    return [path for path in paths if elf.is_elf(path)]


def copy_with_tree_files(wheel: Path, tree: Path, new: Path) -> list[str]:
    """Copy a wheel to `new`, taking each member from `tree` if it is there. Return the names of those members."""
    taken_from_tree = []
    with zipfile.ZipFile(wheel) as old, files.replacing(new) as fresh, zipfile.ZipFile(fresh, "w") as archive:
        record = next(name for name in old.namelist() if name.endswith(_RECORD))
        rows = {row[0]: row for row in csv.reader(old.read(record).decode().splitlines())}
        for member in old.infolist():
            name = member.filename
            if name == record:
                continue
            if os.path.isfile(f"{tree}/{name}"):
                taken_from_tree.append(name)
                content = Path(tree, name).read_bytes()
            else:
                content = old.read(member)
            if len(content) != member.file_size or zlib.crc32(content) != member.CRC:
                rows[name] = _make_record_row(name, content)
            archive.writestr(copy.copy(member), content, zipfile.ZIP_STORED)
        text = io.StringIO()
        csv.writer(text, lineterminator="\n").writerows(rows.values())
        archive.writestr(record, text.getvalue())
    return taken_from_tree


def _make_record_row(name: str, content: bytes) -> list[str]:
    digest = urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
    return [name, f"sha256={digest}", str(len(content))]


def list_changed_members(one: Path, other: Path) -> list[str] | None:
    """List the members whose content differs between two wheels.

    Return None unless both wheels have the same members, and pip would install the changed ones by copying alone.
    """
    before = _read_sizes_and_checksums(one)
    after = _read_sizes_and_checksums(other)
    if before.keys() != after.keys():
        return None
    changed = [name for name in after if before[name] != after[name] and not name.endswith(_RECORD)]
    for name in changed:
        top_folder = name.partition("/")[0]
        if top_folder.endswith((".data", ".dist-info")):
            return None
    return changed


def _read_sizes_and_checksums(wheel: Path) -> dict[str, tuple[int, int]]:
    with zipfile.ZipFile(wheel) as archive:
        return {member.filename: (member.file_size, member.CRC) for member in archive.infolist()}


def extract(wheel: Path, names: Iterable[str], folder: Path) -> None:
    """Extract the named members into a folder.

    Each file is replaced and not written to, since it may be a link, or mapped by a running job.
    """
    with zipfile.ZipFile(wheel) as archive:
        for name in names:
            member = archive.getinfo(name)
            executable_bits = (member.external_attr >> 16) & 0o111
            with files.replacing(folder / member.filename) as fresh:
                fresh.write_bytes(archive.read(member))
                fresh.chmod(fresh.stat().st_mode | executable_bits)


class WheelTool:
    """The `wheel` tool of the build's Python, which keeps RECORD right."""

    def __init__(self, executor: Executor, prefix: str, patchelf: Path) -> None:
        self.executor = executor
        self.patchelf = patchelf
        self.program = [f"{prefix}/bin/python", "-m", "wheel"]

    def unpack(self, wheel: Path, parent: Path) -> Path:
        """Unpack a wheel under the new folder `parent`, and return the folder that holds the wheel's files."""
        self.executor.run([*self.program, "unpack", "--dest", parent, wheel])
        return next(parent.iterdir())

    def pack(self, tree: Path, wheel: Path) -> None:
        """Pack a tree that `unpack` returned, and remove the tree with its parent folder."""
        self.executor.run([*self.program, "pack", "--dest-dir", tree.parent, tree])
        with files.replacing(wheel) as fresh:
            next(tree.parent.glob("*.whl")).rename(fresh)
        files.remove(tree.parent)

    def retag(self, wheel: Path, platform: str) -> None:
        """Replace a wheel with a copy that has another platform tag, and so another file name."""
        self.executor.run([*self.program, "tags", "--remove", f"--platform-tag={platform}", wheel])

    def relocate(self, wheel: Path, moved: Mapping[str, str]) -> None:
        """Rewrite the builder's folders in a wheel, as if it had been built here. `moved` maps old folders to new.

        CMake wrote those folders into RPATHs and into .cmake files.
        """
        longest_first = sorted(moved, key=len, reverse=True)
        old_folder = re.compile("|".join(rf"{re.escape(folder)}(?![\w.+@-])" for folder in longest_first))

        def replace_folders(text: str) -> str:
            return old_folder.sub(lambda match: moved[match[0]], text)

        tree = self.unpack(wheel, wheel.with_name("unpacked"))
        for path in tree.rglob("*.cmake"):
            files.write_text(path, replace_folders(os.fsdecode(path.read_bytes())), keep_mode=True)
        for binary in list_wheel_binaries(wheel, tree):
            loader.edit_rpath(self.executor, self.patchelf, binary, lambda entries: map(replace_folders, entries))
        self.pack(tree, wheel)
