"""Lays out a package's sources, patched and complete, so that nothing later downloads."""

import hashlib
import os
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from hpctorch.errors import BuildError, UsageError
from hpctorch.plan import versions
from hpctorch.plan.facts import Checkout
from hpctorch.plan.identity import fingerprint
from hpctorch.sources import checkout, cures, origins
from hpctorch.steps.base import Context, DownloadStep
from hpctorch.system import files

ATTEMPTS = 3


class Fetch(DownloadStep):
    stage = "fetch"
    title = "fetch"

    def __init__(self, context: Context, package: str) -> None:
        super().__init__(context, package)
        self.settings = self.tree.package
        # ROCm's hipify rewrites the tree, so no other build may use it afterwards.
        self.is_hipified = bool(self.site.gpu and self.site.gpu.kind == "rocm")

    @cached_property
    def origin(self) -> origins.Origin:
        """Find where the sources come from. The plan cannot tell, since it rests on the checkout that may change."""
        context = self.context
        facts = context.read_facts()
        known = {}
        if self.settings is not self.site.torch and "torch" in facts.checkouts:
            known = {"torch": facts.checkouts["torch"]}
        source = versions.resolve_sources(self.site, known)[self.package][0]
        cache = self.site.paths.cache
        pins = context.workspace.state.pins
        origin_type = origins.KINDS[source.kind]
        origin = origin_type(
            source, context.executor, cache, [self.layout.root, cache], pins, facts.environment, self.say
        )
        is_tarball = source.kind == "tarball"
        if origin.path:
            self._require(origin.path, "source", "tarball" if is_tarball else "folder")
        if is_tarball and self.settings.ref:
            raise UsageError(f"{self.settings.key}.ref: a tarball has no tags or branches; set it to null")
        return origin

    @cached_property
    def state(self) -> object:
        """Read what tells whether local sources have changed."""
        return self.origin.state()

    @cached_property
    def patches(self) -> list[tuple[str, bytes]]:
        """Read each patch's digest and content, once, since a patch may be edited while the build runs."""
        for index, patch in enumerate(self.settings.patches):
            self._require(Path(patch), f"patches.{index}", "file")
        contents = [Path(patch).read_bytes() for patch in self.settings.patches]
        return [(hashlib.sha256(content).hexdigest(), content) for content in contents]

    def describe_changes(self) -> object:
        """Describe what is done to the sources once they are here."""
        digests = [digest for digest, _ in self.patches]
        return digests, "hipify" if self.is_hipified else None, self._describe_additions()

    def fingerprint(self) -> str:
        return fingerprint(asdict(self.origin.source), self.state, self.describe_changes(), *self._list_known_fixes())

    def is_intact(self) -> bool:
        looks_for_updates = self.context.request.update and self.origin.follows_updates
        return self.tree.folder.is_dir() and not looks_for_updates

    def is_damaged(self) -> bool:
        return not self.tree.inventory.has_originals

    def run(self) -> Checkout:
        for digest, content in self.patches:
            files.write_text(self.layout.patches / digest, os.fsdecode(content))
        identity = self._lay_out()
        found = self._describe(identity, self.origin.git.head(self.tree.folder))
        return replace(
            found,
            is_its_commit=self.origin.source.kind == "git" or self.state == (found.commit, []),
            patches=[digest for digest, _ in self.patches],
            cures=list(cures.find_needed_fixes(self.tree.folder)),
        )

    def _list_known_fixes(self) -> list[str]:
        """Name the fixes that hpctorch has for this package's sources. With a new one, they are looked at again."""
        return []

    def _describe_additions(self) -> object:
        """Describe what `_add_to` puts into the sources."""
        return False

    def _add_to(self, tree: Path) -> None:
        """Add what the package's build would otherwise download."""

    def _describe(self, identity: str, commit: str) -> Checkout:
        """Read what the sources say of themselves."""
        found = checkout.read(self.package, self.tree.folder, identity, commit)
        # This refuses a version in the profile that the sources contradict.
        versions.resolve_version(self.settings, self.origin.source, found, "")
        return found

    def _lay_out(self) -> str:
        """Copy and patch the sources, unless the tree has them already. Return their identity."""
        origin = self.origin
        fresh = self.tree.folder.with_suffix(".new")
        for _ in range(ATTEMPTS):
            activity = origin.activity()
            # The state is read after the activity, so that no write in between goes unseen.
            self.state = origin.state()
            revision = origin.revision(self.state, update=self.context.request.update)
            identity = fingerprint(revision, self.describe_changes())
            if self.tree.holds(identity):
                return identity
            files.remove(fresh)
            origin.copy_sources(revision, fresh)
            if origin.activity() == activity:
                self._patch(fresh)
                self._add_to(fresh)
                self.tree.replace_with(fresh, identity, may_be_rewritten=self.is_hipified)
                return identity
        raise BuildError(f"{origin.source.location} keeps changing while it is copied; try again when it does not")

    def _require(self, path: Path, key: str, kind: str) -> None:
        """Refuse a source or a patch that is missing, or that lies where hpctorch replaces files."""
        profile = self.context.host.profile
        key = f"{self.settings.key}.{key}"
        is_there = path.is_dir() if kind == "folder" else path.is_file()
        if not is_there:
            raise profile.error(key, f"there is no {kind} {path}")
        real = path.resolve()
        is_kept = any(real.is_relative_to(folder.resolve()) for folder in (self.layout.builds, self.layout.edits))
        if real.is_relative_to(self.layout.root.resolve()) and not (is_kept and path.is_file()):
            problem = f"{path} is in the workspace, whose files hpctorch replaces; copy it elsewhere first"
            raise profile.error(key, problem)

    def _patch(self, tree: Path) -> None:
        for patch, (digest, content) in zip(self.settings.patches, self.patches):
            objection = self.origin.git.apply(self.layout.patches / digest, tree)
            was_saved_on_windows = content.count(b"\r\n") == content.count(b"\n")
            if objection and was_saved_on_windows:
                converted = self.context.tmp / digest
                converted.write_bytes(content.replace(b"\r\n", b"\n"))
                objection = self.origin.git.apply(converted, tree)
            if objection:
                raise BuildError(f"the patch {patch} does not apply to these sources:\n{objection}")
