"""A workspace's record of its finished steps, and its builds."""

from __future__ import annotations

import os
from collections.abc import Mapping
from pathlib import Path
from typing import Any

from hpctorch.errors import UsageError
from hpctorch.host import files
from hpctorch.host.checkout import text_of
from hpctorch.host.lock import Lock
from hpctorch.plan.layout import Layout
from hpctorch.workspace.manifest import MANIFEST

IGNORE_ALL = "*\n"


class Workspace:
    def __init__(self, root: Path) -> None:
        self.layout = Layout(root)
        self.lock = Lock(self.layout.lock)
        self.read()

    def read(self) -> None:
        try:
            record = files.read_record(self.layout.record)
        except PermissionError:
            raise UsageError(
                f"{self.layout.root} is someone else's workspace; `module avail` lists its builds"
            ) from None
        self._has_record = "steps" in record
        self.site: str = record.get("site", "")
        self.store: str = record.get("store", "")  # where its wheels were last kept
        self.steps: dict[str, dict[str, Any]] = record.get("steps", {})
        self.pins: dict[str, str] = record.get("pins", {})
        # What a job made of each request. Its CPU may differ from the login node's, and with that the build's id.
        self.aliases: dict[str, str] = record.get("aliases", {})
        self.audiences: dict[str, str] = record.get("audiences", {})  # of the published builds
        # Publishing has opened a closed workspace, so all else in it must keep itself private.
        self.is_guarded: bool = record.get("is_guarded", False)

    def save(self) -> None:
        content = {
            name: getattr(self, name)
            for name in ("site", "store", "steps", "pins", "aliases", "audiences", "is_guarded")
        }
        files.write_record(self.layout.record, content)

    @property
    def exists(self) -> bool:
        layout = self.layout
        is_begun = layout.lock.is_dir() and layout.runs.is_dir() and text_of(layout.root / ".gitignore") == IGNORE_ALL
        return self._has_record or is_begun

    def create(self) -> None:
        """Only in a folder of its own, so that everything in it may be replaced."""
        root = self.layout.root
        if self.is_guarded:
            os.umask(0o077)
        if not self.exists and root.exists() and (not root.is_dir() or set(os.listdir(root)) - {"cache", "state"}):
            raise UsageError(f"{root} is not empty, and not a workspace; choose another with --workspace")
        for folder in (self.layout.lock, self.layout.runs):
            folder.mkdir(parents=True, exist_ok=True)
        if not (root / ".gitignore").exists():
            files.write_text(root / ".gitignore", IGNORE_ALL)
        self.layout.logs.mkdir(exist_ok=True)

    def holds(self, step: str, fingerprint: str) -> bool:
        return bool(self.steps.get(step, {}).get("fingerprint") == fingerprint)

    def result(self, step: str) -> Mapping[str, Any]:
        found: Mapping[str, Any] = self.steps.get(step, {}).get("result", {})
        return found

    @property
    def current(self) -> str:
        """The id of the build in use, if there is one."""
        return self.layout.current.resolve().name if (self.layout.current / MANIFEST).is_file() else ""

    @property
    def named_current(self) -> str:
        """The id that `current` points to, even while an editable build is between an edit and its next verify."""
        return self.layout.current.resolve().name if self.layout.current.is_dir() else ""

    def verified(self) -> list[str]:
        """The builds that passed verify, oldest first."""
        manifests = sorted(self.layout.builds.glob(f"*/{MANIFEST}"), key=os.path.getmtime)
        return [path.parent.name for path in manifests]

    def make_current(self, build_id: str) -> None:
        files.point(self.layout.current, Path(self.layout.builds.name, build_id))
