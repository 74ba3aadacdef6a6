"""A workspace, and its record of the steps that have finished."""

from __future__ import annotations

import contextlib
import os
from collections.abc import Iterator
from dataclasses import dataclass, field
from pathlib import Path
from typing import Any

import msgspec

from hpctorch.errors import UsageError
from hpctorch.plan.facts import Checkout, Environment
from hpctorch.plan.layout import Layout
from hpctorch.system import files
from hpctorch.text import suggest
from hpctorch.workspace import migrations
from hpctorch.workspace.lock import Lock
from hpctorch.workspace.manifest import MANIFEST, UNFINISHED, Manifest

IGNORE_ALL = "*\n"


@dataclass
class StepRecord:
    fingerprint: str
    result: dict[str, Any]
    finished: float
    seconds: float
    peak_memory: int


@dataclass(frozen=True)
class ToolsResult:
    conda: str  # the program
    packages: list[str]


@dataclass(frozen=True)
class EnvironmentResult:
    facts: Environment
    packages: list[str]


@dataclass(frozen=True)
class AotritonResult:
    files: list[str]  # empty if there is none to download


@dataclass
class State:
    """What a workspace remembers between runs."""

    site: str = ""
    root: str = ""  # where the workspace was when it was last built in
    store: str = ""  # where its wheels were last stored
    steps: dict[str, StepRecord] = field(default_factory=dict)
    pins: dict[str, str] = field(default_factory=dict)  # the commits of branches and tags
    # The build that a job made of each request. The job's CPU may differ from the login node's, and so may the id.
    aliases: dict[str, str] = field(default_factory=dict)
    audiences: dict[str, str] = field(default_factory=dict)  # of the published builds
    is_guarded: bool = False  # publishing has opened a closed workspace, so all else in it must keep itself private

    @property
    def tools(self) -> ToolsResult:
        return msgspec.convert(self.steps["environment tools"].result, ToolsResult)

    @property
    def environment(self) -> EnvironmentResult:
        return msgspec.convert(self.steps["environment"].result, EnvironmentResult)

    @property
    def aotriton(self) -> AotritonResult:
        return msgspec.convert(self.steps["aotriton"].result, AotritonResult)

    def checkout(self, package: str) -> Checkout | None:
        """Return what the fetch step found out about a package's sources, or None if they were never fetched."""
        step = self.steps.get(f"fetch {package}")
        if step is None:
            return None
        return msgspec.convert(step.result, Checkout)


class Workspace:
    def __init__(self, root: Path) -> None:
        self.layout = Layout(root)
        self.lock = Lock(self.layout.lock)
        self.read()

    def read(self) -> None:
        try:
            self.state = files.read_record(self.layout.record, State)
        except PermissionError:
            root = self.layout.root
            raise UsageError(f"{root} is someone else's workspace; `module avail` lists its builds") from None

    def save(self) -> None:
        files.write_record(self.layout.record, self.state)

    @property
    def exists(self) -> bool:
        """Tell whether the folder is a workspace, or what a purge has left of one."""
        layout = self.layout
        is_begun = (
            layout.lock.is_dir() and layout.runs.is_dir() and files.read_text_or_empty(layout.gitignore) == IGNORE_ALL
        )
        if is_begun or '"steps"' in files.read_text_or_empty(layout.record):
            return True
        # A purge takes the files that nothing has read. Jobs read activate.sh, and the folders usually stay.
        scripts = layout.builds.glob("*/activate.sh")
        if any("hpctorch_activate" in files.read_text_or_empty(script) for script in scripts):
            return True
        has_own_folders = layout.runs.is_dir() and layout.tools_bin.is_dir() and layout.wheels.is_dir()
        return has_own_folders or any(layout.builds.glob("*/env/lib/python3.*/site-packages/_hpctorch_guard.pth"))

    def refuse_if_moved(self) -> None:
        """Stop in a workspace that was moved or copied, since its environments hold the earlier path."""
        earlier = self.state.root or migrations.infer_workspace_root(self.state, self.layout)
        if earlier and not (os.path.exists(earlier) and os.path.samefile(earlier, self.layout.root)):
            raise UsageError(
                f"{self.layout.root} was moved or copied from {earlier}, and its environments work only there."
                " Move it back, or build in a new folder with --workspace"
            )

    def create(self) -> None:
        """Create the workspace's folders. Refuse a folder with other files, so that all in it may be replaced."""
        root = self.layout.root
        if not self.exists and _is_occupied(root):
            raise UsageError(f"{root} is not empty, and is not a workspace; choose another folder with --workspace")
        for folder in (self.layout.lock, self.layout.runs):
            folder.mkdir(parents=True, exist_ok=True)
        if not self.layout.gitignore.exists():
            files.write_text(self.layout.gitignore, IGNORE_ALL)
        self.layout.logs.mkdir(exist_ok=True)

    @contextlib.contextmanager
    def use_private_umask(self) -> Iterator[None]:
        """Make a guarded workspace's new files private inside this block, whichever program makes them."""
        if not self.state.is_guarded:
            yield
            return
        earlier_umask = os.umask(0o077)
        try:
            yield
        finally:
            os.umask(earlier_umask)

    @property
    def current(self) -> str:
        """Return the id of the verified build in use, or an empty string if there is none."""
        if not (self.layout.current / MANIFEST).is_file():
            return ""
        return self.named_current

    @property
    def named_current(self) -> str:
        """Return the id that the link `current` points to, or an empty string if it leads nowhere.

        This holds even while an editable build is between an edit and its next verify.
        """
        if not self.layout.current.is_dir():
            return ""
        return self.layout.current.resolve().name

    def verified(self) -> list[str]:
        """List the ids of the builds that passed verify, oldest first."""
        manifests = sorted(self.layout.builds.glob(f"*/{MANIFEST}"), key=os.path.getmtime)
        return [path.parent.name for path in manifests]

    def list_once_verified(self) -> list[str]:
        """List the builds that may ever have been verified, including those whose manifest is gone."""
        folders = sorted(path for path in self.layout.builds.glob("*") if path.is_dir())
        return [folder.name for folder in folders if not (folder / UNFINISHED).exists()]

    def manifest(self, build_id: str) -> Manifest:
        """Read the manifest of a build."""
        return Manifest.read(self.layout.builds / build_id)


def _is_occupied(root: Path) -> bool:
    """Tell whether a path is a file, or a folder that holds more than `cache` and `state`."""
    if not root.exists():
        return False
    if not root.is_dir():
        return True
    return bool(set(os.listdir(root)) - {"cache", "state"})


def require_build(build_id: str, known: list[str]) -> None:
    """Raise UsageError unless a build id is among the known ids."""
    if build_id not in known:
        raise UsageError(f"there is no build '{build_id}'; {suggest(build_id, known)}")


def expand_build_id(start: str, known: list[str]) -> str:
    """Expand a prefix of a build id or of its hash. Raise UsageError unless exactly one build matches."""
    matches = [name for name in known if name.startswith(start) or name.rpartition("-")[2].startswith(start)]
    if len(matches) == 1:
        return matches[0]
    if matches and start not in matches:
        raise UsageError(f"several builds start with '{start}': {', '.join(matches)}")
    require_build(start, known)
    return start
