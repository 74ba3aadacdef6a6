"""Describes a venv's packages as a pylock.toml (PEP 751), and notes what such a file cannot repeat."""

from __future__ import annotations

import os
from collections.abc import Sequence
from pathlib import Path
from typing import Any
from urllib.parse import unquote, urlsplit

import tomli
from packaging.utils import canonicalize_name

from hpctorch import privacy
from hpctorch.envs.installed import Installed
from hpctorch.envs.pip import PipFailed
from hpctorch.errors import BuildError
from hpctorch.plan.packages import parse_pip_name
from hpctorch.secrets import redact
from hpctorch.system import checksums, files
from hpctorch.system.executor import Executor
from hpctorch.text import indent_last_lines

# One table of the file's `packages`.
Entry = dict[str, Any]


class NotRepeatable(Exception):
    """The lock cannot hold a package. The argument is the reason, which follows the package's name in a note."""


class Locker:
    """Makes the entries for the lock file in `folder`. Paths inside `project` become relative to that folder."""

    def __init__(self, venv: Path, folder: Path, project: Path, scratch: Path) -> None:
        self.venv = venv
        self.folder = folder
        self.project = project
        self.scratch = scratch
        self.notes: list[str] = []

    def lock(self, packages: Sequence[Installed]) -> list[Entry]:
        """Make an entry for each package that can be had again, and a note for each that cannot."""
        from_index = [package for package in packages if not package.origin and not package.has_unknown_origin]
        found = self._look_up([package for package in from_index if not package.is_compiled_here])
        for package in from_index:
            if package.is_compiled_here:
                found |= self._look_up_source(package)
        self._download_wheels([package for package in from_index if "wheels" in found.get(package.name, ())])

        entries = []
        for package in packages:
            try:
                entry = self._make_entry(package, found.get(package.name))
            except NotRepeatable as reason:
                self.notes.append(f"{package.name} {package.version} is left out, because {reason}.")
                continue
            if package.is_compiled_here and "wheels" not in entry:
                entry["tool"] = {"hpctorch": {"compiled": True, "needs-torch": package.needs_torch}}
            entries.append(entry)
            self._note_edits(package)
        return entries

    def _run_pip(self, command: str, packages: Sequence[Installed], *options: str) -> None:
        wanted = self.scratch / "wanted.txt"
        files.write_text(wanted, "".join(f"{package.requirement}\n" for package in packages))
        executor = Executor().with_env({"PIP_NO_INPUT": "1", "COLUMNS": "10000"})
        pip = [f"{self.venv}/bin/python", "-m", "pip", command, "--no-deps", f"--requirement={wanted}"]
        answer = executor.capture(*pip, *options, timeout=None)
        if 'unknown command "lock"' in answer.text:
            raise BuildError("a record needs pip 25.1 or later; in the venv, run: pip install --upgrade pip")
        if not answer.ok:
            raise PipFailed(redact(f"pip {command} failed:\n{indent_last_lines(answer.text)}"), answer.text)

    def _look_up(self, packages: Sequence[Installed], *options: str) -> dict[str, Entry]:
        """Let pip lock packages in their installed versions. Those that no index has are missing from the result."""
        if not packages:
            return {}
        output = self.scratch / "pylock.toml"
        try:
            self._run_pip("lock", packages, f"--output={output}", *options)
        except PipFailed as failure:
            others = [package for package in packages if package.name != parse_pip_name(failure.missing or "")]
            if failure.has_lost_contact or len(others) == len(packages):
                raise
            return self._look_up(others, *options)
        entries = tomli.loads(output.read_text("utf-8"))["packages"]
        return {canonicalize_name(entry["name"]): entry for entry in entries}

    def _look_up_source(self, package: Installed) -> dict[str, Entry]:
        """Lock the sources of a package that was compiled here, or else its wheel, which a site may have compiled."""
        options = [f"--no-binary={package.name}"]
        if package.needs_torch:
            options.append("--no-build-isolation")
        return self._look_up([package], *options) or self._look_up([package])

    def _download_wheels(self, packages: Sequence[Installed]) -> None:
        if packages:
            self._run_pip("download", packages, f"--dest={self.scratch}")

    def _make_entry(self, package: Installed, found: Entry | None) -> Entry:
        if package.has_unknown_origin:
            raise NotRepeatable("the venv does not say where it is from")
        if package.origin:
            return {"name": package.name, **self._describe_origin(package)}
        if found is None:
            raise NotRepeatable("none of pip's indexes has it")
        for wheel in found.get("wheels", ()):
            self._confirm_same_release(package, self.scratch / wheel["name"])
        for file in list_files(found):
            if not privacy.is_public_index_file(file.get("url", "")):
                # The format demands a location. `repeat` finds the file by its hash, through pip's indexes.
                file.pop("url", None)
                file["path"] = file["name"]
        return found

    def _confirm_same_release(self, package: Installed, wheel: Path) -> None:
        """Refuse a wheel that only shares its name and version with the package, as a stranger's may."""
        hashes = checksums.read_wheel_record(wheel)
        installed = checksums.parse_record(files.read_text_or_empty(package.info / "RECORD"))
        for name, sha256 in hashes.items():
            if name.endswith(".dist-info/METADATA") and sha256 != installed.get(name, sha256):
                raise NotRepeatable("the package of that name on pip's indexes is another one")
        if not _is_installed_from(package, wheel):
            self.notes.append(f"{package.name} was installed from another wheel than {wheel.name}, which is recorded.")

    def _describe_origin(self, package: Installed) -> Entry:
        """Turn a package's direct_url.json into the keys of its entry."""
        origin = self._find_repository_of_clone(package) or package.origin
        source = self._locate(origin["url"])
        if origin.get("subdirectory"):
            source["subdirectory"] = origin["subdirectory"]
        if "vcs_info" in origin:
            vcs = origin["vcs_info"]
            if "path" in source:
                self._note_untracked_source(package, _parse_file_url(origin["url"]))
            return {"vcs": {"type": vcs["vcs"], **source, "commit-id": vcs["commit_id"]}}
        if "dir_info" in origin:
            if "path" not in source:
                raise NotRepeatable("it is from a local folder outside the project")
            folder = _parse_file_url(origin["url"])
            if not self._note_uncommitted_changes(package, folder):
                self._note_untracked_source(package, folder)
            return {"directory": {**source, "editable": package.is_editable}}
        sha256 = self._hash_archive(package)
        if "path" in source:
            self._note_untracked_source(package, _parse_file_url(origin["url"]))
        return {"version": package.version, "archive": {**source, "hashes": {"sha256": sha256}}}

    def _find_repository_of_clone(self, package: Installed) -> Entry | None:
        """Describe the repository behind `pip install -e git+URL`. Its clone is in the venv, so no other has it."""
        if not package.is_editable:
            return None
        clone = _parse_file_url(package.origin["url"]).resolve()
        if not clone.is_relative_to(self.venv.resolve()) or not clone.is_dir():
            return None
        url = _run_git(clone, "config", "--local", "remote.origin.url")
        top = _run_git(clone, "rev-parse", "--show-toplevel")
        if url is None or top is None or not Path(top).is_relative_to(self.venv.resolve()):
            raise NotRepeatable("it is from a folder inside the venv")
        self._note_uncommitted_changes(package, clone)
        if url.startswith("/"):
            url = Path(url).as_uri()
        elif "://" not in url:
            url = f"ssh://{url.replace(':', '/', 1)}"
        origin = {"url": url, "vcs_info": {"vcs": "git", "commit_id": _run_git(clone, "rev-parse", "HEAD")}}
        if clone != Path(top):
            origin["subdirectory"] = str(clone.relative_to(top))
        return origin

    def _locate(self, url: str) -> Entry:
        """Return the `path` or the `url` under which others find a file, a folder or a repository."""
        if url.startswith("file:"):
            path = _parse_file_url(url).resolve()
            if not path.exists():
                raise NotRepeatable("the local file or folder that it is from is gone")
            if path.is_relative_to(self.project):
                return {"path": os.path.relpath(path, self.folder.resolve())}
        public = privacy.make_url_public(url)
        if privacy.mentions_private_path(url):
            raise NotRepeatable("it is from a private file or folder outside the project")
        if public is None:
            raise NotRepeatable("its URL may hold a token")
        return {"url": public}

    def _hash_archive(self, package: Installed) -> str:
        """Return the SHA-256 of the file that a package is from. pip notes it in the venv, and uv does not."""
        url = package.origin["url"]
        noted: str | None = package.origin.get("archive_info", {}).get("hashes", {}).get("sha256")
        if url.startswith("file:"):
            file = _parse_file_url(url)
            sha256 = files.compute_sha256(file)
            if noted not in (None, sha256) or (file.suffix == ".whl" and not _is_installed_from(package, file)):
                raise NotRepeatable(f"{file.name} has changed since it was installed")
            return sha256
        if noted:
            return noted
        options = ["--no-build-isolation"] if package.needs_torch else []
        return str(self._look_up([package], *options)[package.name]["archive"]["hashes"]["sha256"])

    def _note_untracked_source(self, package: Installed, source: Path) -> None:
        """Note a file or a folder in the project that a clone of the project lacks, such as one that git ignores."""
        path = source.resolve().relative_to(self.project)
        if not _run_git(self.project, "--literal-pathspecs", "ls-files", "--recurse-submodules", "--", str(path)):
            self.notes.append(
                f"{package.name} is from {path}, which is not in the project's git, so keep a copy of it."
            )

    def _note_uncommitted_changes(self, package: Installed, source: Path) -> bool:
        """Note what git does not have of a folder, and tell whether there was any such thing."""
        paths = ["."]
        if self.folder.resolve().is_relative_to(source.resolve()):
            paths.append(f":(exclude,literal){self.folder.resolve()}")
        git = Executor().with_env({"GIT_OPTIONAL_LOCKS": "0"})
        status = git.capture("git", "status", "--porcelain", "--", *paths, cwd=source)
        changed = [line[3:] for line in status.out.splitlines()]
        if not status.ok:
            self.notes.append(f"{package.name} is from a folder that is in no git repository, so keep a copy of it.")
        elif changed:
            self.notes.append(
                f"{package.name} is from a folder with changes that were not committed: {_list_briefly(changed)}."
            )
        return bool(changed) or not status.ok

    def _note_edits(self, package: Installed) -> None:
        """Note the files of a package that were changed after it was installed."""
        hashes = checksums.parse_record(files.read_text_or_empty(package.info / "RECORD"))
        # The scripts in bin are written anew for each venv.
        own = {name: sha256 for name, sha256 in hashes.items() if sha256 and not name.startswith("..")}
        edited = checksums.list_mismatches(package.info.parent, own)
        if edited:
            self.notes.append(f"{package.name} is recorded without the changes to its files: {_list_briefly(edited)}.")


def list_files(entry: Entry) -> list[Entry]:
    """List the wheels and the source release of a package that is from an index."""
    if "sdist" in entry:
        return [entry["sdist"], *entry.get("wheels", ())]
    return list(entry.get("wheels", ()))


def _is_installed_from(package: Installed, wheel: Path) -> bool:
    installed = checksums.parse_record(files.read_text_or_empty(package.info / "RECORD"))
    hashes = checksums.read_wheel_record(wheel)
    return all(installed.get(name) == sha256 for name, sha256 in hashes.items() if sha256)


def _run_git(folder: Path, *arguments: str) -> str | None:
    """Return what git prints, or None if it fails."""
    answer = Executor().capture("git", *arguments, cwd=folder)
    if not answer.ok:
        return None
    return answer.out.rstrip("\n")


def _parse_file_url(url: str) -> Path:
    return Path(unquote(urlsplit(url).path))


def _list_briefly(names: Sequence[str]) -> str:
    if len(names) > 3:
        return f"{', '.join(names[:3])} and {len(names) - 3} more"
    return ", ".join(names)
