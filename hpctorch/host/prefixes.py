"""The files of a conda environment. Most are hard links into a shared cache, so none is ever written in place."""

from __future__ import annotations

import csv
import json
import os
import shutil
from collections.abc import Collection, Mapping, Sequence
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any

from packaging.utils import canonicalize_name

from hpctorch.host import elf, files
from hpctorch.host.checkout import text_of


@dataclass(frozen=True)
class Record:
    name: str
    version: str
    build: str
    locator: str  # its line in an explicit package list
    files: Sequence[str]
    cached: str  # its unpacked copy


def records(prefix: Path) -> list[Record]:
    entries = [json.loads(path.read_bytes()) for path in sorted(prefix.glob("conda-meta/*.json"))]
    return [
        Record(
            entry["name"],
            entry["version"],
            entry["build"],
            entry["url"] + (f"#{entry['md5']}" if entry.get("md5") else ""),
            entry.get("files", ()),
            entry.get("extracted_package_dir", ""),
        )
        for entry in entries
    ]


def distributions(prefix: Path, without: Collection[str] = ()) -> list[Path]:
    """The .dist-info folders. conda links python3.1 to python3.1x."""
    folders = {path.resolve() for path in prefix.glob("lib/python3.*/site-packages")}
    return sorted(info for folder in folders for info in folder.glob("*.dist-info") if name_of(info) not in without)


def name_of(info: Path) -> str:
    return canonicalize_name(info.name.partition("-")[0])


def files_of(info: Path, prefix: Path) -> list[str]:
    """What a distribution's RECORD lists, relative to the prefix."""
    folder = os.path.relpath(info.parent, prefix.resolve())
    rows = csv.reader(text_of(info / "RECORD").splitlines())
    return [os.path.normpath(os.path.join(folder, row[0])) for row in rows if row]


def _markers(prefix: Path, without: Collection[str]) -> list[Path]:
    return [*sorted(prefix.glob("conda-meta/*.json")), *distributions(prefix, without)]


def contents(prefix: Path, without: Collection[str]) -> list[str]:
    """Every package and its version, from conda and from pip."""
    return [path.stem for path in _markers(prefix, without)]


def state(prefix: Path, without: Collection[str]) -> list[object]:
    """Changes whenever conda or pip installs or removes something, even the same version again."""
    return [(path.name, path.stat().st_mtime_ns) for path in _markers(prefix, without)]


def pins(prefix: Path, without: Collection[str]) -> tuple[list[str], list[str]]:
    """Exactly these packages, for conda and for pip."""
    known, root = records(prefix), prefix.resolve()
    tracked = {name for record in known for name in record.files if name.endswith("/METADATA")}
    from_pip = [
        _requirement(info)
        for info in distributions(prefix, without)
        if str(info.relative_to(root) / "METADATA") not in tracked
    ]
    return [f"{record.name}={record.version}={record.build}" for record in known], from_pip


def _requirement(info: Path) -> str:
    name, version = info.stem.split("-", 1)
    return exact_requirement(name, version, json.loads(text_of(info / "direct_url.json") or "{}"))


def exact_requirement(name: str, version: str, origin: Mapping[str, Any]) -> str:
    """`origin` is pip's record of a URL, if it came from one. An index may have a stranger's package of that name."""
    if not origin:
        return f"{name}=={version}"
    vcs, inner = origin.get("vcs_info"), origin.get("subdirectory")
    url = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"]
    return f"{name} @ {url}" + (f"#subdirectory={inner}" if inner else "")


def compiled_against(prefix: Path, without: Collection[str]) -> dict[str, str]:
    """The versions of the packages that have headers or libraries, and of pip's that have headers."""
    conda = {
        record.name: f"{record.version} {record.build}"
        for record in records(prefix)
        if any(name.endswith(".h") or fnmatchcase(name, "lib/lib*.so*") for name in record.files)
    }
    with_headers = (info for info in distributions(prefix, without) if ".h," in text_of(info / "RECORD"))
    from_pip = dict(info.stem.split("-", 1) for info in with_headers)
    return {**from_pip, **conda}


def copy_changes(source: Path, prefix: Path) -> None:
    """Repeat in `prefix` what was done to `source` since conda linked its packages."""
    tracked = {name for record in records(source) for name in record.files}
    for name in tracked:
        if not os.path.lexists(source / name) and not name.endswith(".pyc"):
            # An empty folder left behind would still pass for a package.
            gone = [part for part in (Path(name), *Path(name).parents) if not os.path.lexists(source / part)]
            files.remove(prefix / gone[-1])
    root = source.resolve()
    for info in distributions(source):
        if str(info.relative_to(root) / "METADATA") not in tracked:
            tracked -= set(files_of(info, source))
    for name in files.walk(source, skip={"conda-meta"}):
        original = source / name
        if name not in tracked and "__pycache__" not in name and (original.is_symlink() or original.is_file()):
            _copy(original, prefix / name, os.fsencode(source), os.fsencode(prefix), is_script=name.startswith("bin/"))


def carry_over(source: Path, prefix: Path, without: Collection[str]) -> list[str]:
    """Copies those of pip's packages in `source` that `prefix` lacks and that are whole. Returns their names."""
    carried = []
    for info in distributions(source, {*without, *map(name_of, distributions(prefix))}):
        names = [name for name in files_of(info, source) if not name.endswith(".pyc")]
        if names and all(os.path.lexists(source / name) for name in names):
            for name in names:
                _copy(source / name, prefix / name, b"", b"", is_script=False)
            carried.append(name_of(info))
    return carried


def _copy(original: Path, copy: Path, old: bytes, new: bytes, *, is_script: bool) -> None:
    with files.replacing(copy) as fresh:
        if original.is_symlink():
            os.symlink(os.readlink(os.fsencode(original)).replace(old, new), fresh)
            return
        shutil.copy2(original, fresh)
        if is_script and not elf.is_elf(original):
            fresh.write_bytes(original.read_bytes().replace(old, new))
