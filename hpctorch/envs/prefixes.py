"""The packages and files of a conda environment."""

import json
import os
import shutil
from collections.abc import Collection, Mapping
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path
from typing import Any, Optional

import msgspec
from packaging.utils import canonicalize_name

from hpctorch.errors import BuildError
from hpctorch.system import checksums, elf, files
from hpctorch.system.files import read_text_or_empty


class CondaPath(msgspec.Struct):
    name: str = msgspec.field(name="_path")
    path_type: str = ""
    sha256: Optional[str] = None
    sha256_in_prefix: Optional[str] = None


class CondaPaths(msgspec.Struct):
    paths: list[CondaPath] = msgspec.field(default_factory=list)


class CondaRecord(msgspec.Struct):
    """The parts of a file in conda-meta that hpctorch reads."""

    name: str
    version: str
    build: str
    url: str = ""
    md5: Optional[str] = None
    files: list[str] = msgspec.field(default_factory=list)
    extracted_package_dir: Optional[str] = None
    paths_data: CondaPaths = msgspec.field(default_factory=CondaPaths)

    @property
    def paths(self) -> list[CondaPath]:
        return self.paths_data.paths


@dataclass(frozen=True)
class InstalledPackage:
    # Each file, relative to the prefix, with the SHA-256 that the package gives for it, if any.
    hashes: dict[str, str]
    # It changes when another version or another wheel of the package is installed.
    mark: str


def read_conda_records(prefix: Path) -> dict[str, CondaRecord]:
    """Read conda's packages, by name."""
    found = {}
    for path in sorted(prefix.glob("conda-meta/*.json")):
        try:
            record = msgspec.json.decode(path.read_bytes(), type=CondaRecord)
        except msgspec.DecodeError as error:
            raise BuildError(f"{path} is damaged: {error}") from None
        found[record.name] = record
    return found


def find_site_packages(prefix: Path) -> Path:
    """Find an environment's site-packages. conda links python3.1 to python3.1x, which must not be taken."""
    return next(path for path in prefix.glob("lib/python3.*/site-packages") if not path.parent.is_symlink())


def holds_urls(name: str) -> bool:
    """Tell whether a file is one in which conda or pip notes where a package came from."""
    return name.startswith("conda-meta/") or name.endswith(".dist-info/direct_url.json")


def list_packages(prefix: Path) -> dict[str, InstalledPackage]:
    """List conda's and pip's packages. A Python package has pip's name, since pip may upgrade what conda installed."""
    marks = list_marks(prefix)
    packages: dict[str, InstalledPackage] = {}
    conda_records = read_conda_records(prefix)
    for name, record in conda_records.items():
        hashes = dict.fromkeys(record.files, "")
        for path in record.paths:
            if path.path_type == "hardlink" and path.name in hashes:
                hashes[path.name] = path.sha256_in_prefix or path.sha256 or ""
        infos = [Path(each).parent for each in record.files if each.endswith(".dist-info/METADATA")]
        own = [parse_name(info) for info in infos if info.parent.name == "site-packages"]
        key = canonicalize_name(own[0] if own else name)
        # conda's own record is part of the package, since cloning an environment reads it.
        hashes[f"conda-meta/{record.name}-{record.version}-{record.build}.json"] = ""
        earlier = packages.get(key, InstalledPackage({}, ""))
        packages[key] = InstalledPackage({**earlier.hashes, **hashes}, marks.get(key, ""))
    for info in _list_pip_distributions(prefix, {name for record in conda_records.values() for name in record.files}):
        packages[parse_name(info)] = InstalledPackage(read_record_hashes(info, prefix), marks.get(parse_name(info), ""))
    return packages


def list_marks(prefix: Path) -> dict[str, str]:
    """Give each package a text that changes when another version or another wheel of it is installed."""
    marks: dict[str, str] = {}
    for path in prefix.glob("conda-meta/*.json"):
        marks[canonicalize_name(path.stem.rsplit("-", 2)[0])] = path.stem
    for info in list_distributions(prefix):
        rows = read_text_or_empty(info / "RECORD").splitlines()
        wheel_rows = [row for row in rows if row.startswith(f"{info.name}/WHEEL,")]
        # A folder that a purge has emptied is no new installation.
        if wheel_rows:
            marks[parse_name(info)] = wheel_rows[0]
        else:
            marks.pop(parse_name(info), None)
    return marks


def list_distributions(prefix: Path, without: Collection[str] = ()) -> list[Path]:
    """List the .dist-info folders, each once, although conda links python3.1 to python3.1x."""
    folders = {path.resolve() for path in prefix.glob("lib/python3.*/site-packages")}
    return sorted(info for folder in folders for info in folder.glob("*.dist-info") if parse_name(info) not in without)


def parse_name(info: Path) -> str:
    return canonicalize_name(info.name.partition("-")[0])


def parse_version(info: Path) -> str:
    return info.stem.split("-", 1)[1]


def read_record_hashes(info: Path, prefix: Path) -> dict[str, str]:
    """Read a distribution's RECORD: each file, relative to the prefix, with its hash if the RECORD gives one."""
    folder = os.path.relpath(info.parent, prefix.resolve())
    hashes = checksums.parse_record(read_text_or_empty(info / "RECORD"))
    return {os.path.normpath(os.path.join(folder, name)): sha256 for name, sha256 in hashes.items()}


def list_record_files(info: Path, prefix: Path) -> list[str]:
    """List what a distribution's RECORD lists, relative to the prefix."""
    return list(read_record_hashes(info, prefix))


def _list_metadata_paths(prefix: Path, without: Collection[str]) -> list[Path]:
    return [*sorted(prefix.glob("conda-meta/*.json")), *list_distributions(prefix, without)]


def list_versions(prefix: Path, without: Collection[str]) -> list[str]:
    """List every package with its version, from conda and from pip."""
    return [path.stem for path in _list_metadata_paths(prefix, without)]


def read_state(prefix: Path, without: Collection[str]) -> list[object]:
    """Read a state that changes whenever conda or pip installs or removes something, even the same version."""
    return [(path.name, path.stat().st_mtime_ns) for path in _list_metadata_paths(prefix, without)]


def list_pins(prefix: Path, without: Collection[str]) -> tuple[list[str], list[str]]:
    """List the requirements that give exactly these packages: those for conda, and those for pip."""
    from_pip = [
        read_requirement(info)
        for info in _list_pip_distributions(prefix, _list_conda_files(prefix))
        if parse_name(info) not in without
    ]
    return [f"{name}={record.version}={record.build}" for name, record in read_conda_records(prefix).items()], from_pip


def _list_conda_files(prefix: Path) -> set[str]:
    return {name for record in read_conda_records(prefix).values() for name in record.files}


def _list_pip_distributions(prefix: Path, tracked: Collection[str]) -> list[Path]:
    root = prefix.resolve()
    return [info for info in list_distributions(prefix) if str(info.relative_to(root) / "METADATA") not in tracked]


def read_requirement(info: Path) -> str:
    name, version = info.stem.split("-", 1)
    return pin_exactly(name, version, json.loads(read_text_or_empty(info / "direct_url.json") or "{}"))


def make_requirement(item: Mapping[str, Any]) -> str:
    """Make the exact requirement for an item of `pip install --report`."""
    origin = item["download_info"] if item["is_direct"] else {}
    return pin_exactly(item["metadata"]["name"], item["metadata"]["version"], origin)


def pin_exactly(name: str, version: str, origin: Mapping[str, Any]) -> str:
    """Pin a package to its version or, if pip's record has one, to its URL.

    An index may have a stranger's package of that name.
    """
    if not origin:
        return f"{name}=={version}"
    vcs, inner = origin.get("vcs_info"), origin.get("subdirectory")
    url = f"{vcs['vcs']}+{origin['url']}@{vcs['commit_id']}" if vcs else origin["url"]
    return f"{name} @ {url}" + (f"#subdirectory={inner}" if inner else "")


def list_library_versions(prefix: Path, without: Collection[str]) -> dict[str, str]:
    """List the versions of conda's packages that have headers or libraries, and of pip's that have headers."""
    conda = {
        package: f"{record.version} {record.build}"
        for package, record in read_conda_records(prefix).items()
        if any(name.endswith(".h") or fnmatchcase(name, "lib/lib*.so*") for name in record.files)
    }
    with_headers = (
        info for info in list_distributions(prefix, without) if ".h," in read_text_or_empty(info / "RECORD")
    )
    from_pip = dict(info.stem.split("-", 1) for info in with_headers)
    return {**from_pip, **conda}


def copy_changes(source: Path, prefix: Path, *, with_bytecode: bool) -> None:
    """Repeat in `prefix` what was done to `source` since conda installed its packages.

    The files are copied, not linked, so that an edit or a chmod in one environment cannot reach another.
    """
    tracked = _list_conda_files(source)
    for name in tracked:
        if not name.endswith(".pyc") and not os.path.lexists(f"{source}/{name}"):
            # An empty folder left behind would still pass for a package.
            gone = [part for part in (Path(name), *Path(name).parents) if not os.path.lexists(source / part)]
            files.remove(prefix / gone[-1])
    for info in _list_pip_distributions(source, tracked):
        tracked -= set(list_record_files(info, source))
    names = []
    for name in files.walk(source, skip={"conda-meta"}):
        if name not in tracked and (with_bytecode or "__pycache__" not in name):
            names.append(name)
    _copy_files(source, prefix, names, old_path=source)


def carry_over(source: Path, prefix: Path, without: Collection[str]) -> tuple[list[str], list[str]]:
    """Copy the packages that a user added to `source`. Return the names of those that were kept, and of the rest."""
    kept = []
    lost = []
    present = {parse_name(info): info.name for info in list_distributions(prefix)}
    for info in list_distributions(source, without):
        if present.get(parse_name(info)) == info.name:
            continue
        hashes = {
            name: sha256 for name, sha256 in read_record_hashes(info, source).items() if not name.endswith(".pyc")
        }
        # Publishing has taken any token out of the URLs.
        fixed = {name: sha256 for name, sha256 in hashes.items() if not holds_urls(name)}
        if parse_name(info) in present or not hashes or checksums.list_mismatches(source, fixed):
            lost.append(f"{parse_name(info)} {parse_version(info)}")
        else:
            _copy_files(source, prefix, list(hashes), old_path=prefix)
            kept.append(parse_name(info))
    # A purge may have left a package's folder, but nothing of its record.
    named = {name.partition(" ")[0] for name in (*lost, *without)}
    for folder in source.glob("lib/python3.*/site-packages/[!_]*/"):
        is_module = folder.name.isidentifier() and canonicalize_name(folder.name) not in named
        if is_module and not (prefix / folder.relative_to(source)).exists():
            lost.append(folder.name)
    lost += _list_loose_losses(source, prefix)
    return kept, list(dict.fromkeys(lost))


def _list_loose_losses(source: Path, prefix: Path) -> list[str]:
    """List the conda packages, and the modules and settings of no package, that `source` has and `prefix` lacks."""
    lost = []
    for path in source.glob("conda-meta/*.json"):
        if not (prefix / "conda-meta" / path.name).exists():
            lost.append(f"{path.stem} (conda)")
    listed = {name for info in list_distributions(source) for name in list_record_files(info, source)}
    for path in (*source.glob("lib/python3.*/site-packages/[!_]*.p[yt]*"), *source.glob("pip.conf")):
        name = os.path.relpath(path.resolve(), source.resolve())
        if name not in listed and not os.path.lexists(prefix / name):
            lost.append(path.name)
    return lost


def _copy_files(source: Path, prefix: Path, names: list[str], old_path: Path) -> None:
    """Copy files and links on several threads. In scripts and links, `old_path` becomes `prefix`."""
    old = os.fsencode(old_path)
    new = os.fsencode(prefix)
    for folder in {os.path.dirname(name) for name in names}:
        os.makedirs(prefix / folder, exist_ok=True)

    def copy(name: str) -> None:
        original = f"{source}/{name}"
        target = f"{prefix}/{name}"
        if not os.path.islink(original) and not os.path.isfile(original):
            return
        if os.path.lexists(target):
            files.remove(Path(target))
        if os.path.islink(original):
            os.symlink(os.readlink(os.fsencode(original)).replace(old, new), target)
            return
        if name.startswith("bin/") and not elf.is_elf(Path(original)):
            Path(target).write_bytes(Path(original).read_bytes().replace(old, new))
            shutil.copymode(original, target)
            return
        # Bytecode stays valid only if its source keeps its time.
        shutil.copy2(original, target)

    with ThreadPoolExecutor() as pool:
        list(pool.map(copy, names))
