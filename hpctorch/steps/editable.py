"""`torch.editable`: the workspace's tree follows a checkout, which itself is only ever read."""

from __future__ import annotations

import stat
from collections.abc import Mapping
from dataclasses import asdict, replace
from pathlib import Path
from typing import Any

from hpctorch.host import checkout, files, sources
from hpctorch.plan.build import fingerprint
from hpctorch.steps.context import Build
from hpctorch.steps.fetch import Fetch

# No other package is compiled against these.
IMPLEMENTATION = (".c", ".cc", ".cpp", ".cu", ".hip", ".md", ".rst")


class Follow(Fetch):
    """Copies only what has changed, so that Ninja rebuilds only that."""

    def fingerprint(self) -> str:
        return fingerprint(super().fingerprint(), "editable")

    def run(self) -> Mapping[str, Any]:
        folder, inventory = Path(self.source.location), self.build.layout.inventory(self.package)
        identity = fingerprint("editable", folder, self.changes)
        record = files.read_record(inventory)
        is_new = record.get("identity") != identity or not self.tree.is_dir()
        if is_new:
            inventory.unlink(missing_ok=True)
            files.remove(self.tree)
            record = {}
        known, live = record.get("stamps", {}), set(record.get("live", ()))
        now = {name: _stamp(folder / name) for name in sources.names_in(self.git, folder, self.ours)}
        for name in known.keys() - now.keys():
            path = self.tree / name
            if not sources.is_behind_a_link(self.tree, name) and (path.is_symlink() or path.is_file()):
                path.unlink()
        is_rewritten = self.build.site.gpu and self.build.site.gpu.kind == "rocm"  # hipify changes Python too
        for name in (name for name in now if known.get(name) != now[name]):
            sources.copy_entry(folder, self.tree, name)
            (live.add if not is_rewritten and _is_live(name, folder / name) else live.discard)(name)
        if commit := self.git.head(folder):
            self.git.label(self.tree, commit)
        if is_new:
            self._supply_nccl()
        present = set(files.walk(self.tree, skip={".git"}) if is_new else record["files"]) - (known.keys() - now.keys())
        present |= {str(each) for name in now.keys() - known.keys() for each in (Path(name), *Path(name).parents)}
        live &= now.keys()
        files.write_record(
            inventory, {"identity": identity, "files": sorted(present), "stamps": now, "live": sorted(live)}
        )

        compiled = {name: name in live or stamp for name, stamp in now.items()}
        shared = {name: stamp for name, stamp in now.items() if name not in live and not name.endswith(IMPLEMENTATION)}
        found = checkout.read(self.package, self.tree, fingerprint(identity, compiled), commit)
        return asdict(replace(found, interface=fingerprint(identity, shared)))


def _stamp(path: Path) -> list[int]:
    status = path.lstat()
    return [] if stat.S_ISDIR(status.st_mode) else [status.st_size, status.st_mtime_ns]


def _is_live(name: str, original: Path) -> bool:
    """Python that can run from the checkout: through a link, it must not go looking for its real folder."""
    if not (name.startswith("torch/") and name.endswith(".py") and original.is_file()):
        return False
    return not any(
        b"__file__" in line and (b"realpath" in line or b"resolve(" in line)
        for line in original.read_bytes().splitlines()
    )


def _live(build: Build) -> list[str]:
    names: list[str] = files.read_record(build.layout.inventory("torch"))["live"]
    return names


def link(build: Build) -> None:
    """The installed Python files become links into the checkout."""
    for name in _live(build):
        if (installed := build.plan.site_packages / name).is_file():
            files.point(installed, Path(build.plan.torch.source.location, name))


def unlink(build: Build) -> None:
    """Before pip replaces them, so that it never touches the checkout."""
    for path in filter(Path.is_symlink, build.plan.site_packages.glob("torch/**/*.py")):
        path.unlink()
