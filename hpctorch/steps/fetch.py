"""Lay out a package's sources, patched and complete, so that nothing later downloads."""

from __future__ import annotations

from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from hpctorch.data import table
from hpctorch.errors import BuildError, UsageError
from hpctorch.host import checkout, files, sources
from hpctorch.host.git import Git
from hpctorch.plan.build import fingerprint
from hpctorch.plan.layout import Layout
from hpctorch.plan.versions import Source, sources_of, version_of
from hpctorch.site.model import Package
from hpctorch.site.schema import is_url
from hpctorch.steps.context import Step


def restore(layout: Layout, package: str) -> None:
    """Delete all that a build added to the tree. Before 2.14 that includes libraries installed among the sources."""
    fetched = set(files.read_record(layout.inventory(package)).get("files", ()))
    tree = layout.tree(package)
    for name in files.walk(tree, skip={".git"}) if fetched and tree.is_dir() else ():
        if name not in fetched:
            files.remove(tree / name)


class Fetch(Step):
    stage = "fetch"
    downloads = True

    @cached_property
    def settings(self) -> Package:
        return next(package for package in self.build.site.packages if package.name == self.package)

    @property
    def section(self) -> str:
        extras = self.build.site.extras
        return f"extras.{extras.index(self.settings)}" if self.settings in extras else self.package

    @cached_property
    def source(self) -> Source:
        """Not from the plan, which would rest on the very checkout that may be about to change."""
        fetched = self.build.facts.checkouts
        return sources_of(self.build.site, {} if self.package == "torch" else {"torch": fetched["torch"]})[
            self.package
        ][0]

    @property
    def tree(self) -> Path:
        return self.build.layout.tree(self.package)

    @property
    def git(self) -> Git:
        return Git(self.build.executor)

    @property
    def ours(self) -> list[Path]:
        return [self.build.layout.root, self.build.site.paths.cache]

    @cached_property
    def local_state(self) -> object:
        """What a source on this file system holds now."""
        location = self.source.location.removeprefix("file://")
        if is_url(location) or self.source.kind == "pip":
            return None
        path = Path(location)
        if not path.exists():
            raise self.build.request.profile.error(f"{self.section}.source", f"there is no {path}")
        self._refuse_if_ours(path, "source")
        if self.source.kind == "tarball":
            return path.stat().st_size, path.stat().st_mtime_ns
        if not path.is_dir():
            raise self.build.request.profile.error(f"{self.section}.source", f"{path} is no folder or tarball")
        return sources.folder_state(self.git, path, self.ours) if self.source.kind == "folder" else None

    @cached_property
    def changes(self) -> object:
        """What is done to the sources once they are here."""
        for index, patch in enumerate(self.settings.patches):
            if not Path(patch).is_file():
                raise self.build.request.profile.error(f"{self.section}.patches.{index}", f"there is no file {patch}")
            self._refuse_if_ours(Path(patch), f"patches.{index}")
        gpu = self.build.site.gpu
        # ROCm's hipify rewrites the tree, so no other build may use it afterwards.
        rewriter = "hipify" if gpu and gpu.kind == "rocm" else None
        return [files.digest(patch) for patch in self.settings.patches], rewriter, self.bundles_nccl

    def _refuse_if_ours(self, path: Path, key: str) -> None:
        layout = self.build.layout
        is_kept = path.is_file() and path.resolve().is_relative_to(layout.builds.resolve())  # a build's own patches
        if path.resolve().is_relative_to(layout.root.resolve()) and not is_kept:
            problem = f"{path} is in the workspace, whose files hpctorch replaces; copy it elsewhere first"
            raise self.build.request.profile.error(f"{self.section}.{key}", problem)

    @property
    def bundles_nccl(self) -> bool:
        gpu = self.build.site.gpu
        return bool(self.package == "torch" and gpu and gpu.kind == "cuda" and gpu.nccl == "")

    def fingerprint(self) -> str:
        return fingerprint(asdict(self.source), self.local_state, self.changes)

    def is_intact(self) -> bool:
        is_stale = self.build.request.update and (self.source.kind in ("git", "pip") or is_url(self.source.location))
        return self.tree.is_dir() and not is_stale

    def run(self) -> Mapping[str, Any]:
        inventory = self.build.layout.inventory(self.package)
        revision = self._revision()
        identity = fingerprint(revision, self.changes)
        if files.read_record(inventory).get("identity") != identity or not self.tree.is_dir():
            inventory.unlink(missing_ok=True)
            files.remove(self.tree)
            self._lay_out(revision)
            self._patch()
            self._supply_nccl()
            files.write_record(inventory, {"identity": identity, "files": list(files.walk(self.tree, skip={".git"}))})
        return self._describe(identity)

    def _describe(self, identity: str) -> Mapping[str, Any]:
        found = checkout.read(self.package, self.tree, identity, self.git.head(self.tree))
        version_of(self.settings, self.source, found, "")  # refuses a version that the sources contradict
        return asdict(replace(found, is_its_commit=self._is_its_commit(found.commit)))

    def _is_its_commit(self, commit: str) -> bool:
        return self.source.kind == "git" or self.local_state == (commit, [])

    @property
    def _tarball(self) -> Path:
        location = self.source.location
        return self.build.site.paths.cache / "downloads" / fingerprint(location) if is_url(location) else Path(location)

    def _revision(self) -> str:
        if self.source.kind == "folder":
            return fingerprint(self.local_state)
        update = self.build.request.update
        if self.source.kind == "tarball":
            if self.settings.ref:
                raise UsageError(f"{self.section}.ref: a tarball has no tags or branches; set it to null")
            if is_url(self.source.location) and (update or not self._tarball.exists()):
                sources.download(self.source.location, self._tarball)
            return files.digest(self._tarball)
        pins, key = self.build.workspace.pins, fingerprint(asdict(self.source))
        if update or key not in pins:
            pins[key] = self.git.resolve(self.source.location, self.source.ref)
        return pins[key]

    def _lay_out(self, revision: str) -> None:
        if self.source.kind == "git":
            self.git.check_out(self.source.location, revision, self.tree)
        elif self.source.kind == "tarball":
            sources.unpack(self.build.executor, self._tarball, self.tree)
        else:
            sources.copy_folder(self.git, Path(self.source.location), self.tree, self.ours)

    def _patch(self) -> None:
        for patch in map(Path, self.settings.patches):
            objection = self.git.apply(patch, self.tree)
            content = patch.read_bytes()
            if objection and content.count(b"\r\n") == content.count(b"\n"):  # saved on Windows
                converted = self.build.tmp / patch.name
                converted.write_bytes(content.replace(b"\r\n", b"\n"))
                objection = self.git.apply(converted, self.tree)
            if objection:
                raise BuildError(f"the patch {patch} does not apply to these sources:\n{objection}")

    def _supply_nccl(self) -> None:
        nccl = table("packages")["bundled_nccl"]
        folder = self.tree / nccl["folder"]
        tags = [tag for pin in nccl["pins"] if (tag := checkout.text_of(self.tree / pin).strip())]
        if not tags or any(folder.glob("*")):
            return
        if self.bundles_nccl:
            self.git.check_out(nccl["url"], self.git.resolve(nccl["url"], tags[0]), folder)
        else:
            folder.mkdir(parents=True, exist_ok=True)
