"""What is inside a wheel."""

from __future__ import annotations

import base64
import csv
import hashlib
import io
import os
import re
import zipfile
from collections.abc import Mapping
from pathlib import Path

from hpctorch.host import elf, files
from hpctorch.host.executor import Executor

_RECORD = ".dist-info/RECORD"


def modules_in(wheel: Path) -> list[str]:
    with zipfile.ZipFile(wheel) as archive:
        found = (re.fullmatch(r"(\w+)(?:/__init__)?(?:\.py|(?:\.[\w-]+)?\.so)", name) for name in archive.namelist())
        return sorted({each[1] for each in found if each and not each[1].startswith(("test", "lib"))})


def relocate(wheel: Path, moved: Mapping[str, str], executor: Executor, patchelf: Path, scratch: Path) -> None:
    """As if it had been built here: CMake wrote the builder's folders into search paths and into its own files."""
    old = re.compile("|".join(rf"{re.escape(folder)}(?![\w.+@-])" for folder in sorted(moved, key=len, reverse=True)))

    def here(text: str) -> str:
        return old.sub(lambda found: moved[found[0]], text)

    rows: dict[str, list[str]] = {}
    with zipfile.ZipFile(wheel) as source, files.replacing(wheel) as fresh, zipfile.ZipFile(fresh, "w") as target:
        for member in sorted(source.infolist(), key=lambda member: member.filename.endswith(_RECORD)):
            name, content, copy = member.filename, source.read(member), scratch / "member"
            if name.endswith(_RECORD):
                content = _record(content, rows)
            elif name.endswith(".cmake"):
                content = os.fsencode(here(os.fsdecode(content)))
            elif content.startswith(elf.MAGIC):
                copy.write_bytes(content)
                if old.search(search := ":".join(elf.search_path(copy) or ())):
                    executor.output(patchelf, "--set-rpath", here(search), copy, timeout=None)
                    content = copy.read_bytes()
            checksum = base64.urlsafe_b64encode(hashlib.sha256(content).digest()).rstrip(b"=").decode()
            rows[name] = [name, f"sha256={checksum}", str(len(content))]
            target.writestr(member, content, compresslevel=1)  # it is read once, from this disk


def _record(original: bytes, changed: Mapping[str, list[str]]) -> bytes:
    text = io.StringIO()
    rows = filter(None, csv.reader(original.decode().splitlines()))
    csv.writer(text, lineterminator="\n").writerows(changed.get(row[0], row) for row in rows)
    return text.getvalue().encode()
