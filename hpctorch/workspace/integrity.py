"""Whether an environment's files are still the ones that were installed.

A seal holds the hash of every file. It is written only by the step that has just installed those files and has compared
them with their packages' own hashes, never from what is found on the disk later.
"""

from __future__ import annotations

import contextlib
import os
from collections.abc import Collection, Iterable, Mapping, Sequence
from concurrent.futures import ThreadPoolExecutor
from dataclasses import dataclass, field
from functools import partial
from pathlib import Path

from hpctorch.envs import prefixes
from hpctorch.errors import BuildError
from hpctorch.system import checksums, files, stamps

STAT_THREADS = 32
FILES_FOR_A_THREAD = 200
SEAL = "files.json"
# A module that appears in one of these folders of site-packages could be imported in place of a sealed one.
BUILT_FOLDERS = ("torch", "torchgen", "functorch", "torchvision", "hpctorch_mpi")
# In a report of damage, such modules stand under this name.
ADDED = "added files"


@dataclass
class SealedPackage:
    # Each file's ctime and hash. A file is hashed again only if its ctime has changed.
    files: dict[str, tuple[int, str]]
    # The user may upgrade a package that has this mark of its installation. The others must stay as they are.
    mark: str = ""


@dataclass
class Seal:
    packages: dict[str, SealedPackage] = field(default_factory=dict)
    has_hashes: bool = False
    # A seal without hashes has these instead: checksums of the built files, and the names of the others.
    checksums: dict[str, stamps.Stamp] = field(default_factory=dict)
    others: dict[str, dict[str, list[str]]] = field(default_factory=dict)
    installs: list[tuple[str, str]] = field(default_factory=list)


@dataclass(frozen=True)
class Damage:
    # The files that are missing or changed, by package.
    files: dict[str, list[str]]

    def __bool__(self) -> bool:
        return bool(self.files)

    def __str__(self) -> str:
        """Say how many files are damaged, and name the first. Raise IndexError if there is no damage."""
        names = [name for package_files in self.files.values() for name in package_files]
        if self.files.keys() == {ADDED}:
            return f"{len(names)} file(s) that no package lists were added, such as {names[0]}"
        return f"{len(names)} file(s) are missing or changed, such as {names[0]}"


def read_seal(record: Path) -> Seal:
    """Read a seal. One that is missing or unreadable vouches for nothing, so it is read as empty."""
    try:
        return files.read_record(record, Seal)
    except BuildError:
        return Seal()


def write_seal(record: Path, packages: Mapping[str, SealedPackage]) -> None:
    files.write_record(record, Seal(dict(packages), has_hashes=True), is_large=True, keep_mode=True)


def hash_packages(prefix: Path, protected: Collection[str], *, with_bytecode: bool) -> dict[str, SealedPackage]:
    """Hash every package of an environment that has just been made."""
    listed = prefixes.list_packages(prefix)
    names = {name for package in listed.values() for name in package.hashes}
    if with_bytecode:
        # Python rewrites conda's bytecode when it first reads it, and no build takes that from this environment.
        from_conda = {name for record in prefixes.read_conda_records(prefix).values() for name in record.files}
        names -= {name for name in from_conda if name.endswith(".pyc")}
    else:
        # Python writes bytecode again whenever a source file's time changes, as when users `touch` it against a purge.
        names = {name for name in names if not name.endswith(".pyc")}
    found = checksums.hash_files(prefix, sorted(names))
    sealed = {}
    for package, installed in listed.items():
        own_files = {name: found[name] for name in installed.hashes if name in found}
        sealed[package] = SealedPackage(own_files, "" if package in protected else installed.mark)
    return sealed


def find_unpublished_files(prefix: Path, packages: Mapping[str, SealedPackage]) -> Damage:
    """Compare freshly hashed files with the hashes that their wheels and conda packages give."""
    listed = prefixes.list_packages(prefix)
    # Two packages may bring different files of the same name, and only one of them can be there.
    published = {(name, sha256) for package in listed.values() for name, sha256 in package.hashes.items()}
    damage: dict[str, list[str]] = {}
    for package, sealed in packages.items():
        for name, sha256 in listed[package].hashes.items():
            if not sha256 or name.endswith(".pyc"):
                continue
            found = sealed.files.get(name)
            if found is None or (found[1] != checksums.LINK and (name, found[1]) not in published):
                damage.setdefault(package, []).append(name)
    return Damage(damage)


def find_copying_faults(prefix: Path, packages: Mapping[str, SealedPackage], original: Seal) -> Damage:
    """Compare the freshly hashed files of a cloned environment with the seal of the original."""
    # conda writes the environment's path into some files, and notes what their hash then is.
    relocated = {
        (path.name, path.sha256_in_prefix)
        for each in prefixes.read_conda_records(prefix).values()
        for path in each.paths
    }
    found = {name: sha256 for sealed in packages.values() for name, (_, sha256) in sealed.files.items()}
    damage: dict[str, list[str]] = {}
    for package, sealed in original.packages.items():
        for name, (_, sha256) in sealed.files.items():
            if name.endswith(".pyc") or prefixes.holds_urls(name) or found.get(name) in (sha256, checksums.LINK):
                continue
            # A script names its environment in its first line.
            is_rewritten = name in found and (name.startswith("bin/") or (name, found[name]) in relocated)
            if not is_rewritten:
                damage.setdefault(package, []).append(name)
    return Damage(damage)


def add_files(prefix: Path, record: Path, package: str, names: Iterable[str], mark: str = "") -> None:
    """Hash the named files, and write them into the seal as `package`, in place of that package's earlier files.

    The files must have just been installed and checked. Any other package that listed one of them loses it. Bytecode
    and files that hold URLs are left out.
    """
    packages = read_seal(record).packages
    found = checksums.hash_files(
        prefix, [name for name in names if not name.endswith(".pyc") and not prefixes.holds_urls(name)]
    )
    for sealed in packages.values():
        for name in sealed.files.keys() & found.keys():
            del sealed.files[name]
    packages[package] = SealedPackage(found, mark)
    write_seal(record, packages)


def find_damage(prefix: Path, record: Path, required: Collection[str] = ()) -> Damage:
    """Find the files that differ from the seal, and the modules that were added to torch's folders.

    It is damage too if the seal is unreadable, or lacks one of the `required` packages. A package that the user may
    upgrade, and has upgraded, is only checked for missing files. If only the files' times have changed and this user
    owns the seal, rewrite the seal with the new times.
    """
    seal = read_seal(record)
    if seal.checksums:
        return _find_damage_without_hashes(prefix, seal)
    if not seal.has_hashes:
        return Damage({SEAL: [str(record)]})
    damage = {package: [package] for package in required if package not in seal.packages}
    touched = _find_touched(prefix, seal)
    found = checksums.hash_files(prefix, sorted(touched))
    marks = prefixes.list_marks(prefix) if touched else {}
    upgraded = []
    for package, sealed in seal.packages.items():
        is_upgraded = sealed.mark and marks.get(package, sealed.mark) != sealed.mark
        if is_upgraded:
            upgraded.append(package)
            continue
        for name in sorted(touched & sealed.files.keys()):
            if name in found and found[name][1] == sealed.files[name][1]:
                sealed.files[name] = found[name]
            elif name in found or not name.endswith(".pyc"):
                damage.setdefault(package, []).append(name)
    damage.update(_find_incomplete_upgrades(prefix, upgraded))
    added = _list_added_modules(prefix, seal)
    if added:
        damage[ADDED] = added
    if found and not damage:
        # Only times have changed, as after a chmod. Noting them spares the next look all that reading.
        with contextlib.suppress(OSError):
            if os.stat(record).st_uid == os.geteuid() and _has_only_new_times(seal, read_seal(record)):
                write_seal(record, seal.packages)
    return Damage(damage)


def _find_incomplete_upgrades(prefix: Path, upgraded: Collection[str]) -> dict[str, list[str]]:
    """Find the files that the user's own versions of sealed packages have lost."""
    if not upgraded:
        return {}
    listed = prefixes.list_packages(prefix)
    damage = {}
    for package in listed.keys() & upgraded:
        names = [name for name in listed[package].hashes if not name.endswith(".pyc")]
        missing = [name for name in names if not os.path.lexists(f"{prefix}/{name}")]
        if missing:
            damage[package] = missing
    return damage


def _list_added_modules(prefix: Path, seal: Seal) -> list[str]:
    """List the modules in torch's folders that no package has brought. An editable build's links are not among them."""
    own_files = seal.packages.get("torch", SealedPackage({})).files
    sample = next((name for name in own_files if "/site-packages/" in name), None)
    if sample is None:
        return []
    site_packages = prefix / sample.partition("/site-packages/")[0] / "site-packages"
    modules: set[str] = set()
    for top in BUILT_FOLDERS:
        for folder, subfolders, names in os.walk(site_packages / top):
            subfolders[:] = [name for name in subfolders if name not in ("include", "__pycache__")]
            relative = folder[len(str(prefix)) + 1 :]
            modules.update(f"{relative}/{name}" for name in names if name.endswith((".py", ".pyc", ".so")))
    for sealed in seal.packages.values():
        modules.difference_update(sealed.files)
    modules = {name for name in modules if not os.path.islink(f"{prefix}/{name}")}
    if modules:
        for package in prefixes.list_packages(prefix).values():
            modules.difference_update(package.hashes)
    return sorted(modules)


def _find_touched(prefix: Path, seal: Seal) -> set[str]:
    """Find the files that are missing, or whose ctime has changed. A shared file system is asked many times at once."""
    ctimes = [(name, ctime) for sealed in seal.packages.values() for name, (ctime, _) in sealed.files.items()]
    batches = [ctimes[start : start + FILES_FOR_A_THREAD] for start in range(0, len(ctimes), FILES_FOR_A_THREAD)]
    with ThreadPoolExecutor(STAT_THREADS) as pool:
        return set().union(*pool.map(partial(_list_touched, prefix), batches))


def _list_touched(prefix: Path, ctimes: Sequence[tuple[str, int]]) -> list[str]:
    touched = []
    for name, ctime in ctimes:
        try:
            if os.lstat(f"{prefix}/{name}").st_ctime_ns != ctime:
                touched.append(name)
        except (FileNotFoundError, NotADirectoryError):
            touched.append(name)
    return touched


def _has_only_new_times(updated: Seal, stored: Seal) -> bool:
    """Tell whether a seal has new times for the stored one, which a running build may have replaced meanwhile."""

    def list_hashes(seal: Seal) -> dict[str, str]:
        return {name: sha256 for sealed in seal.packages.values() for name, (_, sha256) in sealed.files.items()}

    return updated != stored and list_hashes(updated) == list_hashes(stored)


def _find_damage_without_hashes(prefix: Path, seal: Seal) -> Damage:
    """Look at a build whose seal has checksums of the built files, and only the names of the others."""
    missing, changed = stamps.compare(prefix, seal.checksums)
    damage = {"torch": [*changed, *missing]}
    installed = {name for _, install in seal.installs for name in install.split()[:1]}
    upgraded = {prefixes.parse_name(info) for info in prefixes.list_distributions(prefix) if info.name not in installed}
    for package in seal.others.keys() - upgraded:
        names = [os.path.join(folder, name) for folder, names in seal.others[package].items() for name in names]
        damage[package] = [name for name in names if not os.path.lexists(prefix / name)]
    return Damage({package: names for package, names in damage.items() if names})
