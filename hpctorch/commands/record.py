"""`hpctorch record`: write down a venv and its build, in files that can be committed beside the code."""

from __future__ import annotations

import os
import shutil
import tempfile
from pathlib import Path
from shlex import quote

from packaging.utils import canonicalize_name

from hpctorch.envs import prefixes
from hpctorch.envs.installed import list_installed
from hpctorch.envs.locking import Locker
from hpctorch.envs.pylock import PYLOCK, Lock
from hpctorch.errors import UsageError
from hpctorch.scripts.shells import UNFINISHED
from hpctorch.scripts.uv.environment import is_only_listed
from hpctorch.system import files
from hpctorch.system.executor import Executor
from hpctorch.workspace import from_manifest, portable, venvs
from hpctorch.workspace.manifest import MANIFEST, Manifest


def record_venv(venv: Path, folder: Path) -> str:
    """Write the record of a venv into a folder, and return the message for the user."""
    build = venvs.find_build(venv)
    if build is None:
        raise UsageError(f"{venv} is not a venv that `hpctorch venv` has made")
    if not build.is_dir():
        raise UsageError(f"{venv} cannot be recorded, because its build {build} is gone")
    if (venv / UNFINISHED).exists():
        raise UsageError(f"{venv} lacks packages; run the command that made it again")
    _validate_folder(folder)
    manifest = from_manifest.read(build)
    content = portable.make_portable(manifest)
    notes = [*portable.list_limits(content), *_note_additions_to_build(manifest)]

    packages = []
    for package in list_installed(venv):
        if package.name not in manifest.protected:
            packages.append(package)
        elif not is_only_listed(package.info):
            raise UsageError(f"{venv} has a {package.name} of its own, which hides the build's; uninstall it first")
    with tempfile.TemporaryDirectory() as scratch:
        locker = Locker(venv, folder, _find_project(folder), Path(scratch))
        entries = locker.lock(packages)
    notes += locker.notes

    _copy_patches(manifest, build, folder)
    Lock(entries, notes).write(folder)
    files.write_record(folder / MANIFEST, content)
    lines = [f"recorded build {manifest.id} and {len(entries)} packages of {venv} in {folder}"]
    lines += format_limits(notes)
    lines.append(
        f"commit that folder, and make both again with: hpctorch repeat {quote(os.path.relpath(folder))} NEW_VENV"
    )
    return "\n".join(lines)


def format_limits(notes: list[str]) -> list[str]:
    """Return the lines that tell a user what a record cannot repeat."""
    if not notes:
        return []
    return ["warning: the record cannot repeat everything:", *[f"  {note}" for note in notes]]


def _validate_folder(folder: Path) -> None:
    """Refuse a folder in which the record would overwrite anything but an earlier record."""
    if folder.exists() and not folder.is_dir():
        raise UsageError(f"{folder} is not a folder")
    is_record = "[tool.hpctorch]" in files.read_text_or_empty(folder / PYLOCK)
    for name in (PYLOCK, MANIFEST):
        if (folder / name).exists() and not is_record:
            raise UsageError(f"{folder / name} is not part of a record; choose another folder with --out")


def _find_project(folder: Path) -> Path:
    """Find the git checkout that the record will be committed to, or else the folder that has the record."""
    existing = next(path for path in (folder, *folder.parents) if path.is_dir())
    top = Executor().capture("git", "rev-parse", "--show-toplevel", cwd=existing)
    if top.ok:
        return Path(top.out.rstrip("\n"))
    return folder.resolve().parent


def _note_additions_to_build(manifest: Manifest) -> list[str]:
    of_extras: dict[str, str] = {}
    for package in manifest.packages.values():
        of_extras.update(package.to_run)
    added = []
    for release in prefixes.list_versions(Path(manifest.prefix), without=manifest.protected):
        name, _, version = release.partition("-")
        if release not in manifest.environment and of_extras.get(canonicalize_name(name)) != version:
            added.append(release)
    if not added:
        return []
    return [f"These are left out, because they were installed into the build afterwards: {', '.join(added)}."]


def _copy_patches(manifest: Manifest, build: Path, folder: Path) -> None:
    """Copy the build's patches, and keep git from changing their line ends, which would change their hashes."""
    for package in manifest.packages.values():
        for patch in package.patches:
            with files.replacing(folder / patch.copy) as copy:
                shutil.copyfile(from_manifest.find_patch(patch, build), copy)
            attributes = (folder / patch.copy).with_name(".gitattributes")
            if not attributes.exists():
                files.write_text(attributes, "* -text\n")
