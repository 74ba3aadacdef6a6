"""What is inside a wheel. The build's own Python has the `wheel` tool, which keeps RECORD right."""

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

from hpctorch.system import elf, files, loader
from hpctorch.system.executor import Executor


def _names_in(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        return archive.namelist()


def modules_in(wheel: Path) -> list[str]:
    found = (re.fullmatch(r"(\w+)(?:/__init__)?(?:\.py|(?:\.[\w-]+)?\.so)", name) for name in _names_in(wheel))
    return sorted({each[1] for each in found if each and not each[1].startswith(("test", "lib"))})


def binaries_of(wheel: Path, folder: Path) -> list[Path]:
    """Its ELF files, in the folder where it was installed or unpacked."""
    return list(filter(elf.is_elf, (folder / name for name in _names_in(wheel))))


def refresh(wheel: Path, tree: Path, new: Path) -> list[str]:
    """Copies a wheel, taking each member from `tree` if it is there. Returns the names of those."""
    with zipfile.ZipFile(wheel) as old, files.replacing(new) as fresh, zipfile.ZipFile(fresh, "w") as archive:
        record = next(name for name in old.namelist() if name.endswith(".dist-info/RECORD"))
        rows, from_tree = {row[0]: row for row in csv.reader(old.read(record).decode().splitlines())}, []
        for member in (each for each in old.infolist() if each.filename != record):
            name = member.filename
            from_tree += [name] if (is_in_tree := os.path.isfile(f"{tree}/{name}")) else []
            content = Path(tree, name).read_bytes() if is_in_tree else old.read(member)
            if (len(content), zlib.crc32(content)) != (member.file_size, member.CRC):
                digest = urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
                rows[name] = [name, f"sha256={digest}", str(len(content))]
            archive.writestr(copy.copy(member), content, zipfile.ZIP_STORED)
        csv.writer(text := io.StringIO(), lineterminator="\n").writerows(rows.values())
        archive.writestr(record, text.getvalue())
    return from_tree


def differing(one: Path, other: Path) -> list[str] | None:
    """The members whose content differs. None unless both have the same members, and pip would only copy those."""
    with zipfile.ZipFile(one) as first, zipfile.ZipFile(other) as second:
        before, after = (
            {each.filename: (each.file_size, each.CRC) for each in its.infolist()} for its in (first, second)
        )
    changed = [name for name in after if before.get(name) != after[name] and not name.endswith(".dist-info/RECORD")]
    is_plain = not any(name.partition("/")[0].endswith((".data", ".dist-info")) for name in changed)
    return changed if is_plain and before.keys() == after.keys() else None


def extract(wheel: Path, names: Iterable[str], folder: Path) -> None:
    """Each file is replaced and not written to, since it may be a link, or mapped by a running job."""
    with zipfile.ZipFile(wheel) as archive:
        for member in map(archive.getinfo, names):
            with files.replacing(folder / member.filename) as fresh:
                fresh.write_bytes(archive.read(member))
                fresh.chmod(fresh.stat().st_mode | (member.external_attr >> 16 & 0o111))


class WheelTool:
    def __init__(self, executor: Executor, prefix: str, patchelf: Path) -> None:
        self.executor, self.patchelf = executor, patchelf
        self.program = [f"{prefix}/bin/python", "-m", "wheel"]

    def unpack(self, wheel: Path, parent: Path) -> Path:
        """Into a new folder. Returns the wheel's own folder inside that."""
        self.executor.run([*self.program, "unpack", "--dest", parent, wheel])
        return next(parent.iterdir())

    def pack(self, tree: Path, wheel: Path) -> None:
        """The unpacked tree is used up."""
        self.executor.run([*self.program, "pack", "--dest-dir", tree.parent, tree])
        with files.replacing(wheel) as fresh:
            next(tree.parent.glob("*.whl")).rename(fresh)
        files.remove(tree.parent)

    def retag(self, wheel: Path, platform: str) -> None:
        self.executor.run([*self.program, "tags", "--remove", f"--platform-tag={platform}", wheel])

    def relocate(self, wheel: Path, moved: Mapping[str, str]) -> None:
        """As if it had been built here: CMake wrote the builder's folders into RPATHs and into its own files."""
        old = re.compile("|".join(rf"{re.escape(each)}(?![\w.+@-])" for each in sorted(moved, key=len, reverse=True)))

        def here(text: str) -> str:
            return old.sub(lambda found: moved[found[0]], text)

        tree = self.unpack(wheel, wheel.with_name("unpacked"))
        for path in tree.rglob("*.cmake"):
            files.write_text(path, here(os.fsdecode(path.read_bytes())), keep_mode=True)
        for binary in binaries_of(wheel, tree):
            loader.edit_rpath(self.executor, self.patchelf, binary, lambda entries: map(here, entries))
        self.pack(tree, wheel)
