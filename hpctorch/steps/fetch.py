"""Lay out a package's sources, patched and complete, so that nothing later downloads."""

from __future__ import annotations

import hashlib
import os
from collections.abc import Mapping
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path
from typing import Any

from hpctorch.data import table
from hpctorch.errors import BuildError, UsageError
from hpctorch.host import checkout, files, sources
from hpctorch.host.git import Git
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.versions import Source, sources_of, version_of
from hpctorch.site.model import Package
from hpctorch.site.schema import is_url
from hpctorch.steps import trees
from hpctorch.steps.context import Step
from hpctorch.workspace.inventory import Inventory

ATTEMPTS = 3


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
    def patches(self) -> list[tuple[str, bytes]]:
        """Each one's digest and content, read once, since a patch may be edited while the build runs."""
        for index, patch in enumerate(self.settings.patches):
            if not Path(patch).is_file():
                raise self.build.request.profile.error(f"{self.section}.patches.{index}", f"there is no file {patch}")
            self._refuse_if_ours(Path(patch), f"patches.{index}")
        contents = [Path(patch).read_bytes() for patch in self.settings.patches]
        return [(hashlib.sha256(content).hexdigest(), content) for content in contents]

    @property
    def is_hipified(self) -> bool:
        """ROCm's hipify rewrites the tree, so no other build may use it afterwards."""
        return bool(self.build.site.gpu and self.build.site.gpu.kind == "rocm")

    @property
    def changes(self) -> object:
        """What is done to the sources once they are here."""
        return [digest for digest, _ in self.patches], "hipify" if self.is_hipified else None, self.bundles_nccl

    def _refuse_if_ours(self, path: Path, key: str) -> None:
        layout = self.build.layout
        with_patches = (layout.builds, layout.edits)
        is_kept = path.is_file() and any(path.resolve().is_relative_to(each.resolve()) for each in with_patches)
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

    def is_damaged(self) -> bool:
        return not trees.inventory_of(self.build, self.package).has_originals

    def run(self) -> Mapping[str, Any]:
        for digest, content in self.patches:
            files.write_text(self.build.layout.patches / digest, os.fsdecode(content))
        inventory, fresh = Inventory(self.build.layout, self.package), self.tree.with_suffix(".new")
        for _ in range(ATTEMPTS):
            activity = self._activity()
            vars(self).pop("local_state", None)  # it was read before that
            revision = self._revision()
            identity = fingerprint(revision, self.changes)
            if inventory.listing.identity == identity and inventory.has_originals and self.tree.is_dir():
                break
            files.remove(fresh)
            self._lay_out(revision, fresh)
            if self._activity() == activity:
                self._patch(fresh)
                self._supply_nccl(fresh)
                self._replace_tree(inventory, fresh, identity)
                break
        else:
            raise BuildError(f"{self.source.location} keeps changing while it is copied; build when it is at rest")
        return {**self._describe(identity), "patches": [digest for digest, _ in self.patches]}

    def _activity(self) -> object:
        is_copied = self.local_state is not None
        return is_copied and sources.activity(self.git, Path(self.source.location.removeprefix("file://")), self.ours)

    def _replace_tree(self, inventory: Inventory, fresh: Path, identity: str) -> None:
        if not inventory.has_originals:
            inventory.original = fresh
            if not inventory.listing.checksums and inventory.listing.identity == identity and not self.is_hipified:
                inventory.assume_original()
        edited = inventory.inspect()[1] if self.tree.is_dir() and inventory.listing.checksums else []
        patch = trees.save_edits(self.build, inventory, edited) if edited else None
        inventory.discard_tree()
        fresh.rename(self.tree)
        inventory.take(identity)
        if patch:
            raise trees.edit_found(self.build, self.package, edited, patch)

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

    def _lay_out(self, revision: str, tree: Path) -> None:
        if self.source.kind == "git":
            self.git.check_out(self.source.location, revision, tree)
        elif self.source.kind == "tarball":
            sources.unpack(self.build.executor, self._tarball, tree)
        else:
            sources.copy_folder(self.git, Path(self.source.location), tree, self.ours)

    def _patch(self, tree: Path) -> None:
        for patch, (digest, content) in zip(self.settings.patches, self.patches):
            objection = self.git.apply(self.build.layout.patches / digest, tree)
            if objection and content.count(b"\r\n") == content.count(b"\n"):  # saved on Windows
                converted = self.build.tmp / digest
                converted.write_bytes(content.replace(b"\r\n", b"\n"))
                objection = self.git.apply(converted, tree)
            if objection:
                raise BuildError(f"the patch {patch} does not apply to these sources:\n{objection}")

    def _supply_nccl(self, tree: Path) -> None:
        nccl = table("packages")["bundled_nccl"]
        folder = tree / nccl["folder"]
        tags = [tag for pin in nccl["pins"] if (tag := checkout.text_of(tree / pin).strip())]
        if not tags or any(folder.glob("*")):
            return
        if self.bundles_nccl:
            self.git.check_out(nccl["url"], self.git.resolve(nccl["url"], tags[0]), folder)
        else:
            folder.mkdir(parents=True, exist_ok=True)
