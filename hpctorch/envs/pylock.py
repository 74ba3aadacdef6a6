"""Reads, writes and installs the pylock.toml of a record."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Sequence
from dataclasses import dataclass
from pathlib import Path

import tomli
import tomli_w
from packaging.pylock import Pylock, PylockValidationError
from uv import find_uv_bin

from hpctorch.envs import venv_pip
from hpctorch.envs.installed import Installed, list_installed
from hpctorch.envs.locking import Entry, list_files
from hpctorch.errors import UsageError
from hpctorch.system import files
from hpctorch.system.executor import Executor

PYLOCK = "pylock.toml"


@dataclass(frozen=True)
class Lock:
    packages: Sequence[Entry]
    notes: Sequence[str] = ()  # what the record cannot repeat

    @classmethod
    def read(cls, folder: Path) -> Lock:
        path = folder / PYLOCK
        try:
            content = tomli.loads(path.read_text("utf-8-sig"))
            Pylock.from_dict(content)
            return cls(content["packages"], content["tool"]["hpctorch"]["cannot-repeat"])
        except (FileNotFoundError, NotADirectoryError, KeyError):
            raise UsageError(f"{folder} has no {PYLOCK} that `hpctorch record` has written") from None
        except (tomli.TOMLDecodeError, UnicodeDecodeError, PylockValidationError) as error:
            raise UsageError(f"{path} is damaged: {error}") from None

    def write(self, folder: Path) -> None:
        content = {
            "lock-version": "1.0",
            "created-by": "hpctorch",
            "packages": self.packages,
            "tool": {"hpctorch": {"cannot-repeat": self.notes}},
        }
        heading = "# The packages of a venv. torch is part of the build, which manifest.json describes.\n"
        usage = "# To make both again, run: hpctorch repeat THIS_FOLDER NEW_VENV\n"
        files.write_text(folder / PYLOCK, heading + usage + tomli_w.dumps(content))


def validate_local_sources(lock: Lock, folder: Path) -> None:
    """Refuse a lock whose packages come from files or folders of the project that are not there."""
    missing = []
    for entry in lock.packages:
        source = _get_direct_source(entry)
        if source and "path" in source and not (folder.resolve() / source["path"]).exists():
            missing.append(f"  {entry['name']}: {(folder / source['path']).resolve()}")
    if missing:
        heading = "the record needs these files or folders; put them there, or take their packages out of pylock.toml:"
        raise UsageError("\n".join([heading, *missing]))


def _get_direct_source(entry: Entry) -> Entry | None:
    """Return the repository, folder or file of a package that is not from an index."""
    return entry.get("vcs") or entry.get("directory") or entry.get("archive")


def install(venv: Path, lock: Lock, folder: Path) -> None:
    """Install the packages that a venv still lacks. Relative paths in the lock start from `folder`."""
    missing = _list_missing(venv, lock)
    _install_with_uv(venv, [entry for entry in missing if _has_wheel_urls(entry)])

    # pip finds the rest through the user's own indexes, and so do the wheels whose URL uv could not reach.
    missing = _list_missing(venv, lock)
    wheels = [entry for entry in missing if "wheels" in entry]
    venv_pip.install(venv, [_make_requirement(entry, folder) for entry in wheels], "--no-deps")
    for entry in missing:
        if "wheels" not in entry:
            _install_from_source(venv, entry, folder)


def _list_missing(venv: Path, lock: Lock) -> list[Entry]:
    present = {package.name: package for package in list_installed(venv)}
    return [entry for entry in lock.packages if not _is_installed(entry, present.get(entry["name"]))]


def _is_installed(entry: Entry, package: Installed | None) -> bool:
    if package is None:
        return False
    if "vcs" in entry:
        return bool(package.origin.get("vcs_info", {}).get("commit_id") == entry["vcs"]["commit-id"])
    return bool(package.version == entry.get("version", package.version))


def _has_wheel_urls(entry: Entry) -> bool:
    """Tell whether a package has wheels, each at a URL that may exist here."""
    urls = [wheel.get("url", "") for wheel in entry.get("wheels", ())]
    return bool(urls) and all(urls)


def _install_with_uv(venv: Path, entries: Sequence[Entry]) -> None:
    """Install wheels from uv's cache, or else straight from their URLs. Those that fail are left to pip."""
    if not entries:
        return
    # The user's settings for uv are for resolving, which this does not do.
    env = {name: value for name, value in os.environ.items() if not name.startswith("UV_") or name == "UV_CACHE_DIR"}
    # With links into uv's cache, an edit in this venv would reach every other.
    options = ["--no-config", "--no-deps", "--link-mode=copy", "--compile-bytecode", "--preview-features=pylock"]
    with tempfile.TemporaryDirectory() as scratch:
        Lock(entries).write(Path(scratch))
        command: list[str] = [find_uv_bin(), "pip", "install", *options, f"--python={venv}/bin/python"]
        command.append(f"--requirements={scratch}/{PYLOCK}")
        # A file with the recorded hash cannot be stale, so no server is asked whether it has changed.
        is_cached = venv_pip.run_visibly([*command, "--offline", "-qq"], env)
        if not is_cached and not _uses_mirror(venv):
            venv_pip.run_visibly(command, {**env, "UV_HTTP_RETRIES": "1"})


def _uses_mirror(venv: Path) -> bool:
    """Tell whether pip's settings replace its default index."""
    settings = Executor().capture(venv / "bin/python", "-m", "pip", "config", "list").out
    return bool(re.search(r"\.(index-url|no-index)=", settings))


def _install_from_source(venv: Path, entry: Entry, folder: Path) -> None:
    requirement = _make_requirement(entry, folder)
    options = []
    if "sdist" in entry:
        options.append(f"--no-binary={entry['name']}")
    facts = entry.get("tool", {}).get("hpctorch", {})
    if facts.get("compiled"):
        venv_pip.compile_and_install(venv, requirement, *options, needs_torch=facts.get("needs-torch", False))
    else:
        venv_pip.install(venv, [requirement], "--no-deps", *options)


def _make_requirement(entry: Entry, folder: Path) -> str:
    """Make the line of a requirements file that installs exactly this entry."""
    name = entry["name"]
    source = _get_direct_source(entry)
    if source is None:
        return f"{name}=={entry['version']}{_format_hashes(list_files(entry))}"

    url = source.get("url") or (folder / source["path"]).resolve().as_uri()
    if "vcs" in entry:
        url = f"{source['type']}+{url}@{source['commit-id']}"
    if "subdirectory" in source:
        url += f"#subdirectory={source['subdirectory']}"
    if source.get("editable"):
        return f"-e {url}"
    return f"{name} @ {url}{_format_hashes([source])}"


def _format_hashes(sources: Sequence[Entry]) -> str:
    return "".join(f" --hash=sha256:{source['hashes']['sha256']}" for source in sources if "hashes" in source)
