"""Lay out a package's sources, patched and complete, so that nothing later downloads."""

import hashlib
import os
from collections.abc import Sequence
from dataclasses import asdict, replace
from functools import cached_property
from pathlib import Path

from hpctorch import data
from hpctorch.envs import prefixes
from hpctorch.envs.private_mpi4py import PrivateMpi4py
from hpctorch.errors import BuildError, UsageError
from hpctorch.plan import versions
from hpctorch.plan.facts import SETUPTOOLS, Checkout
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.packages import name_of, project_of
from hpctorch.secrets import redact
from hpctorch.sources import checkout, cures, origins
from hpctorch.steps.base import Context, Step
from hpctorch.system import checksums, files
from hpctorch.workspace.editable import EditableTree

ATTEMPTS = 3
# No other package is compiled against these.
IMPLEMENTATION = (".c", ".cc", ".cpp", ".cu", ".hip", ".md", ".rst")
FOR_NINJA = (".cc", ".cpp", ".cu", ".cuh", ".h", ".hip", ".hpp")


class Fetch(Step):
    stage = title = "fetch"
    downloads = True

    def __init__(self, context: Context, package: str) -> None:
        super().__init__(context, package)
        self.settings, gpu = self.tree.package, self.site.gpu
        # ROCm's hipify rewrites the tree, so no other build may use it afterwards.
        self.is_hipified = bool(gpu and gpu.kind == "rocm")
        self.bundles_nccl = bool(self.settings is self.site.torch and gpu and gpu.kind == "cuda" and gpu.nccl == "")

    @cached_property
    def origin(self) -> origins.Origin:
        """Not from the plan, which would rest on the very checkout that may be about to change."""
        context, facts, cache = self.context, self.context.facts(), self.site.paths.cache
        known = {}
        if self.settings is not self.site.torch and "torch" in facts.checkouts:
            known = {"torch": facts.checkouts["torch"]}
        source, ours = versions.sources_of(self.site, known)[self.package][0], [self.layout.root, cache]
        pins = context.workspace.state.pins
        origin = origins.KINDS[source.kind](source, context.executor, cache, ours, pins, facts.environment, self.say)
        if origin.path:
            self._require(origin.path, "source", "tarball" if source.kind == "tarball" else "folder")
        if source.kind == "tarball" and self.settings.ref:
            raise UsageError(f"{self.settings.key}.ref: a tarball has no tags or branches; set it to null")
        return origin

    @cached_property
    def state(self) -> object:
        return self.origin.state()

    @cached_property
    def patches(self) -> list[tuple[str, bytes]]:
        """Each one's digest and content, read once, since a patch may be edited while the build runs."""
        for index, patch in enumerate(self.settings.patches):
            self._require(Path(patch), f"patches.{index}", "file")
        contents = [Path(patch).read_bytes() for patch in self.settings.patches]
        return [(hashlib.sha256(content).hexdigest(), content) for content in contents]

    @property
    def changes(self) -> object:
        """What is done to the sources once they are here."""
        for_cuda = self.bundles_nccl and self.context.host.toolchain.gpu_release
        return [digest for digest, _ in self.patches], "hipify" if self.is_hipified else None, for_cuda

    def _require(self, path: Path, key: str, kind: str) -> None:
        profile, key, real = self.context.host.profile, f"{self.settings.key}.{key}", path.resolve()
        if not (path.is_dir() if kind == "folder" else path.is_file()):
            raise profile.error(key, f"there is no {kind} {path}")
        is_kept = any(real.is_relative_to(each.resolve()) for each in (self.layout.builds, self.layout.edits))
        if real.is_relative_to(self.layout.root.resolve()) and not (is_kept and path.is_file()):
            problem = f"{path} is in the workspace, whose files hpctorch replaces; copy it elsewhere first"
            raise profile.error(key, problem)

    def fingerprint(self) -> str:
        known = [cure.name for cure in data.cures()] if self.settings is self.site.torch else []
        return fingerprint(asdict(self.origin.source), self.state, self.changes, *known)

    def is_intact(self) -> bool:
        return self.tree.folder.is_dir() and not (self.context.request.update and self.origin.follows_updates)

    def is_damaged(self) -> bool:
        return not self.tree.inventory.has_originals

    def run(self) -> Checkout:
        origin, fresh = self.origin, self.tree.folder.with_suffix(".new")
        for digest, content in self.patches:
            files.write_text(self.layout.patches / digest, os.fsdecode(content))
        for _ in range(ATTEMPTS):
            activity = origin.activity()
            self.state = origin.state()  # after that, so that no write in between goes unseen
            revision = origin.revision(self.state, update=self.context.request.update)
            identity = fingerprint(revision, self.changes)
            if self.tree.holds(identity):
                break
            files.remove(fresh)
            origin.lay_out(revision, fresh)
            if origin.activity() == activity:
                self._patch(fresh)
                self._supply_nccl(fresh)
                self.tree.replace_with(fresh, identity, may_be_rewritten=self.is_hipified)
                break
        else:
            raise BuildError(f"{origin.source.location} keeps changing while it is copied; try again when it does not")
        found = self._describe(identity, origin.git.head(self.tree.folder))
        is_its_commit = origin.source.kind == "git" or self.state == (found.commit, [])
        needed = list(cures.needed(self.tree.folder))
        return replace(found, is_its_commit=is_its_commit, patches=[each for each, _ in self.patches], cures=needed)

    def _describe(self, identity: str, commit: str) -> Checkout:
        found = checkout.read(self.package, self.tree.folder, identity, commit)
        versions.version_of(self.settings, self.origin.source, found, "")  # refuses one that the sources contradict
        return found

    def _patch(self, tree: Path) -> None:
        for patch, (digest, content) in zip(self.settings.patches, self.patches):
            objection = self.origin.git.apply(self.layout.patches / digest, tree)
            if objection and content.count(b"\r\n") == content.count(b"\n"):  # saved on Windows
                converted = self.context.tmp / digest
                converted.write_bytes(content.replace(b"\r\n", b"\n"))
                objection = self.origin.git.apply(converted, tree)
            if objection:
                raise BuildError(f"the patch {patch} does not apply to these sources:\n{objection}")

    def _supply_nccl(self, tree: Path) -> None:
        nccl, git = data.packages().bundled_nccl, self.origin.git
        folder = tree / nccl.folder
        major, _, minor = self.context.host.toolchain.gpu_release.partition(".")
        pins = (tree / ".ci/docker/ci_commit_pins" / pin.format(major=major, minor=minor) for pin in nccl.pins)
        tags = [tag for pin in pins if (tag := files.text_of(pin).strip())]
        if tags and not any(folder.glob("*")):
            folder.mkdir(parents=True, exist_ok=True)
            if self.bundles_nccl:
                git.check_out(nccl.url, git.resolve(nccl.url, tags[0]), folder)


class FetchEditable(Fetch):
    def fingerprint(self) -> str:
        return fingerprint(super().fingerprint(), "editable")

    def run(self) -> Checkout:
        tree, origin, _ = self.tree, self.origin, self.state  # read before the copy, so that a later edit is seen
        assert isinstance(tree, EditableTree)
        identity = fingerprint("editable", origin.path, self.changes)
        tree.follow(identity, origin.skipped, self._supply_nccl, links=not self.is_hipified)  # hipify changes Python
        stamps, live = tree.inventory.listing.stamps, set(tree.inventory.listing.live)
        compiled = {name: name in live or stamp for name, stamp in stamps.items()}
        shared = {name: stamps[name] for name in stamps if name not in live and not name.endswith(IMPLEMENTATION)}
        commit = origin.git.head(Path(origin.source.location))
        found = checkout.read(self.package, tree.folder, fingerprint(identity, compiled), commit)
        frame = {name: name.endswith(FOR_NINJA) or stamp for name, stamp in compiled.items()}
        return replace(found, interface=fingerprint(identity, shared), frame=fingerprint(identity, frame))


class FetchExtra(Fetch):
    """It also fetches, as wheels, whatever the package needs that the environment lacks."""

    stage = "environment"  # it needs that environment's pip

    def fingerprint(self) -> str:
        plan = self.context.plan
        return fingerprint(super().fingerprint(), self.settings.requires, plan.environment.identity, plan.torch_version)

    def is_damaged(self) -> bool:
        fetched = self.context.workspace.state.checkout(self.package)
        return super().is_damaged() or not fetched or fetched.downloads != self._hash_downloads()

    def run(self) -> Checkout:
        return replace(super().run(), downloads=self._hash_downloads())

    def _hash_downloads(self) -> str:
        """Hash what was downloaded beside the sources. `configure` unpacks some of it there too."""
        folder = self.layout.extra(self.package)
        if not folder.is_dir():
            return ""
        found = checksums.hash_files(folder, files.walk(folder, skip={"installed"}))
        return fingerprint({name: sha256 for name, (_, sha256) in found.items()})

    def _describe(self, identity: str, commit: str) -> Checkout:
        if not any((self.tree.folder / name).exists() for name in ("setup.py", "pyproject.toml")):
            raise BuildError(redact(f"{self.origin.source.location} has no setup.py or pyproject.toml"))
        to_build, to_run = checkout.requirements_of(self.package, self.tree.folder)
        # It is compiled against the environment's own, whatever it asks for.
        ours = {"numpy", *data.packages().not_from_pip, *map(name_of, data.packages().tools)}
        to_build += versions.known_extra(self.package).requires
        folder = self.layout.extra(self.package)
        files.remove(folder)
        wheels = [
            self._wheels([line for line in to_build if project_of(line) not in ours], folder / "build"),
            self._wheels([*to_run, *self.settings.requires], folder / "run"),
        ]
        return Checkout(fingerprint(identity, wheels), commit, "0", SETUPTOOLS, False, ())

    def _wheels(self, requirements: Sequence[str], folder: Path) -> list[str]:
        folder.mkdir(parents=True)
        if not requirements:
            return []
        context = self.context
        environment = context.workspace.state.environment
        built = {name: version for name, version in context.plan.versions.items() if name != self.package}
        numpy = next(name.split("-")[1] for name in environment.packages if name.startswith("numpy-"))
        source = context.make_pip(environment.facts.prefix).with_stub_distributions(context.tmp / "stubs", built)
        source = source.constrain(context.tmp / "numpy.txt", [f"numpy=={numpy}"])
        missing = [prefixes.requirement_for(item) for item in source.install(requirements, "--dry-run")]
        if missing:
            source.run("wheel", missing, "--no-deps", f"--wheel-dir={folder}")
        return sorted(path.name for path in folder.iterdir())


class FetchBackend(FetchExtra):
    """Copies the sources of hpctorch's MPI backend, and downloads the mpi4py that it carries."""

    def __init__(self, context: Context, package: str) -> None:
        super().__init__(context, package)
        self.is_hipified = False
        if self.site.torch.prebuilt:
            self.stage = "fetch"  # it is the only package that has sources
        self.needs_mpi4py = all(extra.name != "mpi4py" for extra in self.site.extras)

    @property
    def mpi4py(self) -> PrivateMpi4py:
        return PrivateMpi4py(self.layout.extra(self.package), self.context.plan.environment.prefix)

    def fingerprint(self) -> str:
        found = self.context.host.toolchain
        return fingerprint(super().fingerprint(), data.backend().mpi4py, self.needs_mpi4py, found.cc, found.mpi)

    def _describe(self, identity: str, commit: str) -> Checkout:
        torch = self.context.plan.torch_version
        if not versions.within(torch, data.backend().torch):
            raise UsageError(f"mpi.backend: hpctorch's backend needs torch{data.backend().torch}, and this is {torch}")
        files.remove(self.layout.extra(self.package))
        if self.needs_mpi4py:
            self._fetch_mpi4py()
        remark = self.mpi4py.describe()
        return Checkout(fingerprint(identity, remark), "", torch, SETUPTOOLS, False, (), remark=remark)

    def _fetch_mpi4py(self) -> None:
        source = self.context.make_pip(self.context.plan.environment.prefix)
        folder = self.site.torch.prebuilt
        if isinstance(folder, str) and any(Path(folder).glob("mpi4py-*")):
            source = source.restrict_to(folder)
        if self.mpi4py.fetch_binary(source, self.context.host.toolchain.cc):
            return
        self.say("mpi4py has no binary wheel that loads this MPI, so it will be compiled with the site's wrappers")
        source.download_source(data.backend().mpi4py, self.mpi4py.sources)
        self._wheels(versions.known_extra("mpi4py").requires, self.layout.extra(self.package) / "build")
