"""Fetch an extra package's sources, and as wheels whatever it needs that the environment lacks."""

from __future__ import annotations

import json
import tempfile
from collections.abc import Mapping, Sequence
from dataclasses import asdict
from pathlib import Path
from typing import Any

from packaging.requirements import Requirement
from packaging.utils import canonicalize_name

from hpctorch.data import table
from hpctorch.errors import BuildError
from hpctorch.host import checkout, files, pip, prefixes, sources
from hpctorch.host.executor import Executor
from hpctorch.plan.facts import SETUPTOOLS, Checkout
from hpctorch.plan.identity import fingerprint
from hpctorch.plan.packages import name_of
from hpctorch.secrets import redact
from hpctorch.steps.context import Build
from hpctorch.steps.fetch import Fetch
from hpctorch.text import last_lines


class FetchExtra(Fetch):
    stage = "environment"  # it needs that environment's pip

    def __init__(self, build: Build, package: str) -> None:
        super().__init__(build, package)
        self.name = f"fetch {package}"

    def fingerprint(self) -> str:
        plan = self.build.plan
        return fingerprint(super().fingerprint(), self.settings.requires, plan.environment.identity, plan.torch.version)

    def _pip(self, command: str, *arguments: str | Path) -> list[str | Path]:
        """With the user's settings, which may name an index."""
        options = ["--disable-pip-version-check", f"--cache-dir={self.build.site.paths.cache / 'pip'}", "--retries=1"]
        return [f"{self.build.plan.environment.prefix}/bin/python", "-m", "pip", command, *options, *arguments]

    @property
    def _download(self) -> Path:
        return (
            self.build.site.paths.cache
            / "downloads"
            / fingerprint(self.source.location, self.build.plan.environment.python)
        )

    def _revision(self) -> str:
        if self.source.kind != "pip":
            return super()._revision()
        if self.build.request.update or not self._download.is_dir():
            self._download_source()
        paths = (self._download / name for name in files.walk(self._download, skip={".git"}))
        return fingerprint(
            [(path.name, files.digest(path)) for path in paths if path.is_file() and ".egg-info" not in str(path)]
        )

    def _download_source(self) -> None:
        """`pip download` runs a source, which fails where that imports torch. It is unpacked by then."""
        self._download.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=self._download.parent) as scratch:
            only_source = ["--no-deps", f"--no-binary={self.package}", "--no-build-isolation", "--no-clean"]
            argv = self._pip("download", *only_source, f"--dest={scratch}/archives", "--", self.source.location)
            answer = self.build.executor.with_env({"TMPDIR": scratch}).ask(*argv, timeout=None)
            self.build.run.log.write(answer.text)
            unpacked = sorted(Path(scratch).glob("pip-download-*/*/"), key=lambda path: path.stat().st_mtime)
            unpacked = [path for path in unpacked if (path / "setup.py").exists() or (path / "pyproject.toml").exists()]
            if not unpacked:
                raise BuildError(
                    redact(f"pip found no source of {self.source.location}:\n{last_lines(answer.err, 4)}")
                    + "\nA package that needs no compiling goes into conda.pip."
                )
            files.remove(self._download)
            unpacked[-1].rename(self._download)

    def _lay_out(self, revision: str, tree: Path) -> None:
        if self.source.kind == "pip":
            sources.copy_folder(self.git, self._download, tree, ())
        else:
            super()._lay_out(revision, tree)

    def _describe(self, identity: str) -> Mapping[str, Any]:
        if not any((self.tree / name).exists() for name in ("setup.py", "pyproject.toml")):
            raise BuildError(redact(f"{self.source.location} has no setup.py or pyproject.toml"))
        to_build, to_run = checkout.requirements_of(self.package, self.tree)
        known = table("extras").get(self.package, {})
        # It is compiled against the environment's own, whatever it asks for.
        ours = {"numpy", *table("packages")["not_from_pip"], *map(name_of, table("packages")["tools"])}
        to_build = [line for line in (*to_build, *known.get("requires", ())) if _name(line) not in ours]
        to_run = [*to_run, *self.settings.requires]
        folder = self.build.layout.extra(self.package)
        files.remove(folder)
        wheels = [self._wheels(to_build, folder / "build"), self._wheels(to_run, folder / "run")]
        commit = self.git.head(self.tree)
        return asdict(
            Checkout(fingerprint(identity, wheels), commit, "0", SETUPTOOLS, False, (), self._is_its_commit(commit))
        )

    def _wheels(self, requirements: Sequence[str], folder: Path) -> list[str]:
        folder.mkdir(parents=True)
        if not requirements:
            return []
        executor, report = self._as_if_built(), self.build.tmp / "report.json"
        executor.run(self._pip("install", "--dry-run", f"--report={report}", "--", *requirements))
        missing = list(map(_exactly, json.loads(report.read_bytes())["install"]))
        if missing:
            executor.run(self._pip("wheel", "--no-deps", f"--wheel-dir={folder}", *missing))
        return sorted(path.name for path in folder.iterdir())

    def _as_if_built(self) -> Executor:
        build = self.build
        versions = {name: package.version for name, package in build.plan.packages.items() if name != self.package}
        installed = build.workspace.result("environment")["packages"]
        numpy = next(name.split("-")[1] for name in installed if name.startswith("numpy-"))
        return pip.as_if_built(build.executor, build.tmp / "as-if-built", versions, [f"numpy=={numpy}"])


def _name(requirement: str) -> str:
    return canonicalize_name(Requirement(requirement).name)


def _exactly(item: Mapping[str, Any]) -> str:
    """A requirement for an item of pip's report."""
    origin = item["download_info"] if item["is_direct"] else {}
    return prefixes.exact_requirement(item["metadata"]["name"], item["metadata"]["version"], origin)
