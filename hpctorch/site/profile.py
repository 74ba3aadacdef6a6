"""A checked profile, and its expansion into a Site."""

from __future__ import annotations

import os
import platform
import re
import shlex
from collections.abc import Collection, Mapping
from dataclasses import dataclass, replace
from pathlib import Path
from typing import Any

from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from hpctorch import secrets
from hpctorch.errors import UsageError
from hpctorch.secrets import redact
from hpctorch.site import model, mpi_backend, schema
from hpctorch.site.expand import Unset, escape, expand, references
from hpctorch.site.model import Package, Site

FROM_CALLER = ("proxy", "modules", "container", "slurm", "paths")
NOT_EXPANDED = ("description", "detect", "setup", "paths.tmp")

# conda's scripts, CMake's lists, -Wl, options, search paths and torch's extension builder each choke on some others.
_UNFIT_FOR_A_PREFIX = re.compile(r"[^\w./+@-]")


def strict_sections(submits: bool) -> list[str]:
    """Where an unset variable of the caller's is an error."""
    return [section for section in FROM_CALLER if submits or section != "slurm"]


@dataclass(frozen=True)
class Profile:
    """Plain data, so that submitting a job can freeze it."""

    name: str
    path: str
    cwd: str
    tree: dict[str, Any]  # inputs are filled in; variables are not
    origins: dict[str, str]
    inputs: dict[str, str]
    given: dict[str, str]  # the inputs on this command line, as typed
    missing: dict[str, str]  # inputs without a value, with their help

    def error(self, key: str, problem: str) -> UsageError:
        return UsageError(f"{self.origins.get(key, self.path)}: {key}: {problem}")

    def variables(self, without: Collection[str] = ()) -> set[str]:
        """The names that the profile refers to, outside these sections or keys."""
        return {
            name
            for key, text in schema.strings(self.tree)
            if key not in without and key.partition(".")[0] not in without
            for name in references(text)
        }

    def secret_values(self, environ: Mapping[str, str], section: str = "") -> list[str]:
        """Those of its secret inputs, and of the secret variables that it, or one section of it, refers to."""
        others = [name for name in self.tree if section not in ("", name)]
        named = {name: environ.get(name, "") for name in sorted(self.variables(without=others))}
        return secrets.values_in({**named, **self.inputs})

    def without_secrets(self) -> dict[str, Any]:
        """The tree, fit to be shown. It names the shell's variables and does not hold their values."""
        known = [escape(value) for value in secrets.values_in(self.inputs)]
        tree: dict[str, Any] = secrets.hide(self.tree, known)
        return {**tree, "setup": secrets.hide_shell(self.tree["setup"], known)} if "setup" in tree else tree

    @property
    def has_scratch(self) -> bool:
        return bool(self.tree.get("paths", {}).get("scratch"))

    def in_scratch(self) -> Profile:
        """For the private build in paths.scratch, if the profile has that key."""
        if not self.has_scratch:
            return self
        paths = {key: value for key, value in self.tree["paths"].items() if key != "scratch"}
        tree = {key: value for key, value in self.tree.items() if key != "publish"}
        return replace(self, tree={**tree, "paths": {**paths, "workspace": self.tree["paths"]["scratch"]}})

    def missing_inputs(self, *, for_slurm: bool = True) -> dict[str, str]:
        used = self.variables(without=() if for_slurm else ("slurm",))
        return {name: help_text for name, help_text in self.missing.items() if name in used}

    def require_inputs(self, *, for_slurm: bool) -> None:
        if missing := self.missing_inputs(for_slurm=for_slurm):
            width = max(map(len, missing)) + len("=...")
            lines = [f"  --set inputs.{name + '=...':{width}}  {help_text}" for name, help_text in missing.items()]
            raise UsageError("\n".join([f"{self.name} needs these inputs, and will remember them:", *lines]))

    def site(
        self, caller: Mapping[str, str], loaded: Mapping[str, str] | None = None, *, strict: Collection[str] = ()
    ) -> Site:
        """`loaded` is what the modules and `setup` leave; without it the site's variables stay as written.

        An unset variable of the caller's is an error only in the `strict` sections.
        """

        def expanded(value: Any, described: dict[str, Any], key: str) -> Any:
            if key in NOT_EXPANDED:
                return value
            if isinstance(value, dict):
                prefix = f"{key}." if key else ""
                return {
                    name: expanded(item, schema.child(described, name), prefix + name) for name, item in value.items()
                }
            if isinstance(value, list):
                return [expanded(item, described["items"], f"{key}.{index}") for index, item in enumerate(value)]
            if not isinstance(value, str):
                return value
            section = key.partition(".")[0]
            try:
                if section in FROM_CALLER:
                    text = expand(value, caller, strict=section in strict)
                else:
                    text = expand(value, loaded or {}, strict=loaded is not None)
            except Unset as variable:
                when = "" if section in FROM_CALLER else " once the modules and setup have run"
                raise self.error(key, f"${variable} is not set{when}; write $$ for a dollar sign") from None
            return self._placed(text, described, key)

        site = self._assemble(expanded(self.tree, schema.SCHEMA, ""))
        self._check(site, final="paths" in strict)
        return site

    def _placed(self, text: str, described: dict[str, Any], key: str) -> str:
        """Make a path absolute, and refuse what no tool could take."""
        section, kind = key.partition(".")[0], described.get("format")
        if re.search("[\n\r]", text) and ".env." not in key and section != "run_env":
            raise self.error(key, "contains a newline, which is allowed only in env and run_env values")
        is_path = (
            section == "paths"
            or kind == "path"
            or (kind == "source" and not schema.is_url(text))
            or (kind == "name-or-path" and "/" in text)
            or (kind == "requirement" and text.startswith("/"))
        )
        return os.path.normpath(os.path.join(self.cwd, text)) if is_path and text and text[0] != "$" else text

    def _assemble(self, tree: dict[str, Any]) -> Site:
        kinds = [kind for kind in ("cuda", "rocm") if kind in tree]
        if len(kinds) > 1:
            raise self.error("rocm", "a build is for cuda or for rocm, not both; remove one with `cuda: null`")
        paths = tree.get("paths", {})
        workspace = Path(paths.get("workspace") or f"{self.cwd}/hpctorch-{self.name}")
        vision = {} if tree.get("torchvision", True) is True else tree["torchvision"]
        torch = Package("torch", "torch", **tree.get("torch", {}))
        mpi = model.Mpi(**tree.get("mpi", {}))
        backend = None
        if mpi_backend.choose_backend(torch, mpi.backend) == mpi_backend.OURS:
            backend = Package(mpi_backend.PACKAGE, "mpi")
        return Site(
            name=self.name,
            description=tree.get("description", ""),
            inputs=self.inputs,
            proxy=tree.get("proxy", ""),
            modules=model.Modules(**tree["modules"]) if "modules" in tree else None,
            setup=tree.get("setup", ()),
            setup_folder=os.path.dirname(self.origins.get("setup", "")) or self.cwd,
            compilers=model.Compilers(**tree.get("compilers", {})),
            mpi=mpi,
            conda=model.Conda(**tree.get("conda", {})),
            cpu=platform.machine(),
            blas=tree.get("blas", ""),
            gpu=model.Gpu(kinds[0], **tree[kinds[0]]) if kinds else None,
            torch=torch,
            backend=backend,
            torchvision=None if vision is False else Package("torchvision", "torchvision", **vision),
            extras=[self._extra(f"extras.{index}", dict(item)) for index, item in enumerate(tree.get("extras", ()))],
            container=model.Container(**tree["container"]) if "container" in tree else None,
            paths=model.Paths(
                workspace,
                Path(paths.get("cache") or workspace / "cache"),
                True if paths.get("store", "") == "" else paths["store"],
                paths.get("tmp") or escape(f"{workspace}/tmp"),
                paths.get("scratch", ""),
            ),
            slurm=tree.get("slurm"),
            run_env=tree.get("run_env", {}),
            module_name=tree.get("module_name", "pytorch"),
            publish=tree.get("publish", ""),
            publish_env=model.PublishEnv(**tree.get("publish_env", {})),
            check=model.Checking(**tree.get("check", {})),
        )

    def _extra(self, key: str, item: dict[str, Any]) -> Package:
        text, imports = item.pop("package"), item.pop("import", "")
        if text.startswith(("/", "$")):
            name = canonicalize_name(re.sub(r"[^\w.-]", "", os.path.basename(text)).split(".")[0]) or "extra"
            return Package(name, key, **{"source": text, **item}, imports=imports)
        try:
            return Package(canonicalize_name(Requirement(text).name), key, **item, requirement=text, imports=imports)
        except InvalidRequirement:
            problem = "is not a pip requirement; write a name, `name==version`, `name @ URL`, or a folder as ./folder"
            raise self.error(key, f"{redact(text)!r} {problem}") from None

    def _check(self, site: Site, *, final: bool) -> None:
        if site.conda.in_place and not site.conda.env:
            raise self.error("conda.in_place", "needs conda.env, the environment to install into")
        if site.publish and site.has_mutable_build:
            raise self.error("publish", "does not go with conda.in_place or torch.editable, whose builds can change")
        if site.paths.scratch and (site.has_mutable_build or site.container):
            raise self.error("paths.scratch", "does not go with conda.in_place, torch.editable or a container")
        if site.paths.scratch and Path(site.paths.scratch).is_relative_to(site.paths.workspace):
            raise self.error("paths.scratch", "must be outside paths.workspace")
        torch = site.torch
        if torch.editable and (not torch.source or schema.is_url(torch.source) or torch.ref or torch.patches):
            raise self.error("torch.editable", "needs your checkout's folder as torch.source, and no ref or patches")
        for index, extra in enumerate(site.extras):
            if extra.name in (
                "torch",
                "torchvision",
                mpi_backend.PACKAGE,
                *(other.name for other in site.extras[:index]),
            ):
                raise self.error(extra.key, f"{extra.name} is already part of the build")
        lists = {"conda.pip": site.conda.pip} | {f"{extra.key}.requires": extra.requires for extra in site.extras}
        for key, line in ((key, line) for key, lines in lists.items() for line in lines if "$" not in line):
            try:
                Requirement(line)
            except InvalidRequirement:
                raise self.error(key, f"{redact(line)!r} is not a pip requirement") from None
        if not site.conda.channels:
            raise self.error("conda.channels", "is empty; leave it out for conda-forge")
        for name in ("USE_MPI", "USE_DISTRIBUTED"):
            if not schema.BOOLEANS.get(site.torch.env.get(name, "1").lower(), True):
                raise self.error(
                    f"torch.env.{name}", "must stay on, because every build has to pass a two-rank MPI test"
                )
        for package in (site.torch, *site.packages):
            for name in {"MAX_JOBS", "CMAKE_BUILD_PARALLEL_LEVEL"} & set(package.env):
                if not re.fullmatch(r"[1-9]\d*|\$.*", package.env[name]):
                    raise self.error(f"{package.name}.env.{name}", "must be a number of jobs")
        try:
            if not shlex.split(site.mpi.launcher):
                raise ValueError("is empty")
        except ValueError as error:
            raise self.error("mpi.launcher", str(error)) from None
        for key, path in (("workspace", site.paths.workspace), ("cache", site.paths.cache)):
            if final and (unfit := _UNFIT_FOR_A_PREFIX.search(str(path))):
                raise self.error(
                    f"paths.{key}",
                    f"{str(path)!r} contains {unfit[0]!r}, which breaks conda, CMake or the linker;"
                    f" choose another folder with --set paths.{key}=DIR",
                )
