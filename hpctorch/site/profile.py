"""A checked profile, and its expansion into a Site."""

from __future__ import annotations

import os
import platform
import re
from collections.abc import Callable, Collection, Mapping
from dataclasses import asdict, dataclass, replace
from pathlib import Path
from typing import Any

import msgspec
from packaging.requirements import InvalidRequirement, Requirement
from packaging.utils import canonicalize_name

from hpctorch import secrets
from hpctorch.errors import UsageError
from hpctorch.secrets import redact
from hpctorch.site import model, mpi_backend, schema
from hpctorch.site.expand import UnsetVariable, escape, expand, list_references
from hpctorch.site.model import Package, Site
from hpctorch.site.rules import InvalidKey, check_site
from hpctorch.site.settings import Extra, PathSettings, Settings, Torchvision

# These sections use the caller's variables. The others use the variables that the modules and `setup` leave.
FROM_CALLER = ("proxy", "modules", "container", "slurm", "paths")
NOT_EXPANDED = ("description", "detect", "setup", "paths.tmp", "paths.local")


def list_strict_sections(submits: bool) -> list[str]:
    """List the sections in which an unset variable of the caller's is an error."""
    return [section for section in FROM_CALLER if submits or section != "slurm"]


@dataclass(frozen=True)
class Profile:
    """A merged and checked profile. It is plain data, so that submitting a job can freeze it."""

    name: str
    path: str
    cwd: str
    tree: dict[str, Any]  # inputs are filled in; variables are not
    origins: dict[str, str]
    inputs: dict[str, str]
    given: dict[str, str]  # the inputs on this command line, as typed
    missing: dict[str, str]  # inputs without a value, with their help

    def error(self, key: str, problem: str) -> UsageError:
        """Make an error about a key, which says where that key was written."""
        return UsageError(f"{self.origins.get(key, self.path)}: {key}: {problem}")

    def variables(self, without: Collection[str] = ()) -> set[str]:
        """Collect the names of the variables that the profile refers to, outside the sections or keys in `without`."""
        names: set[str] = set()
        for key, text in schema.walk_strings(self.tree):
            if key not in without and _get_section(key) not in without:
                names.update(list_references(text))
        return names

    def collect_secret_values(self, environ: Mapping[str, str], section: str = "") -> list[str]:
        """List the values of the secret inputs, and of the secret variables that the profile or one section uses."""
        other_sections = []
        if section:
            other_sections = [name for name in self.tree if name != section]
        used = {name: environ.get(name, "") for name in sorted(self.variables(without=other_sections))}
        return secrets.list_secret_values({**used, **self.inputs})

    def hide_secrets(self) -> dict[str, Any]:
        """Return the tree with its secrets hidden. The tree names the shell's variables, but lacks their values."""
        secret_inputs = [escape(value) for value in secrets.list_secret_values(self.inputs)]
        tree: dict[str, Any] = secrets.hide(self.tree, secret_inputs)
        if "setup" in tree:
            return {**tree, "setup": secrets.hide_shell(self.tree["setup"], secret_inputs)}
        return tree

    @property
    def has_scratch(self) -> bool:
        return bool(self.tree.get("paths", {}).get("scratch"))

    def make_scratch_profile(self) -> Profile:
        """Return the profile for the private build in paths.scratch. Without that key, return this profile."""
        if not self.has_scratch:
            return self
        paths = dict(self.tree["paths"])
        paths["workspace"] = paths.pop("scratch")
        tree = {**self.tree, "paths": paths}
        tree.pop("publish", None)
        return replace(self, tree=tree)

    def missing_inputs(self, *, for_slurm: bool = True) -> dict[str, str]:
        """Find the inputs that the profile uses and that have no value. Return the help of each, by name."""
        ignored_sections = []
        if not for_slurm:
            ignored_sections.append("slurm")
        used = self.variables(without=ignored_sections)
        return {name: help_text for name, help_text in self.missing.items() if name in used}

    def require_inputs(self, *, for_slurm: bool) -> None:
        """Raise a UsageError that lists the missing inputs, if there are any."""
        missing = self.missing_inputs(for_slurm=for_slurm)
        if not missing:
            return
        width = max(len(name) for name in missing) + len("=...")
        lines = [f"{self.name} needs these inputs, and will remember them:"]
        for name, help_text in missing.items():
            lines.append(f"  --set inputs.{name + '=...':{width}}  {help_text}")
        raise UsageError("\n".join(lines))

    def site(
        self, caller: Mapping[str, str], loaded: Mapping[str, str] | None = None, *, strict: Collection[str] = ()
    ) -> Site:
        """Expand the variables, fill in the defaults, and return the checked Site.

        `loaded` is the environment that the modules and `setup` leave. Without it, the site's variables stay as they
        were written. An unset variable of the caller's is an error only in the `strict` sections.
        """

        def expand_value(template: str, key_schema: dict[str, Any], key: str) -> str:
            text = _expand_variables(template, key, caller, loaded, strict)
            _refuse_newline(text, key)
            return _make_absolute_if_path(text, key_schema, key, self.cwd)

        try:
            expanded = _map_texts(self.tree, schema.SCHEMA, "", expand_value)
            site = self._assemble_site(msgspec.convert(expanded, Settings))
            check_site(site, paths_are_expanded="paths" in strict)
        except InvalidKey as invalid:
            raise self.error(invalid.key, invalid.problem) from None
        return site

    def _assemble_site(self, settings: Settings) -> Site:
        torch = Package("torch", "torch", **asdict(settings.torch))
        backend = None
        if mpi_backend.choose_backend(torch, settings.mpi.backend) == mpi_backend.OURS:
            backend = Package(mpi_backend.PACKAGE, "mpi")
        return Site(
            name=self.name,
            description=settings.description,
            inputs=self.inputs,
            proxy=settings.proxy,
            modules=settings.modules,
            setup=settings.setup,
            setup_folder=os.path.dirname(self.origins.get("setup", "")) or self.cwd,
            compilers=settings.compilers,
            mpi=settings.mpi,
            conda=settings.conda,
            cpu=platform.machine(),
            blas=settings.blas,
            gpu=_make_gpu(settings),
            torch=torch,
            backend=backend,
            torchvision=_make_torchvision(settings.torchvision),
            extras=[_make_extra(f"extras.{index}", extra) for index, extra in enumerate(settings.extras)],
            container=settings.container,
            paths=_make_paths(settings.paths, default_workspace=f"{self.cwd}/hpctorch-{self.name}"),
            slurm=settings.slurm,
            run_env=settings.run_env,
            module_name=settings.module_name,
            publish=settings.publish,
            publish_env=settings.publish_env,
            check=settings.check,
        )


def _get_section(key: str) -> str:
    return key.partition(".")[0]


def _map_texts(value: Any, key_schema: dict[str, Any], key: str, change: Callable[..., str]) -> Any:
    """Copy a tree without its null keys. Outside NOT_EXPANDED, each text becomes `change(text, schema, dotted key)`."""
    if key in NOT_EXPANDED:
        return value
    if isinstance(value, dict):
        entries = {}
        for name, item in value.items():
            if item is None:
                continue  # Merging leaves the nulls inside a list, and stored profiles have them too.
            child_schema = schema.get_child_schema(key_schema, name)
            entries[name] = _map_texts(item, child_schema, schema.join_key(key, name), change)
        return entries
    if isinstance(value, list):
        return [_map_texts(item, key_schema["items"], f"{key}.{index}", change) for index, item in enumerate(value)]
    if isinstance(value, str):
        return change(value, key_schema, key)
    return value


def _expand_variables(
    template: str, key: str, caller: Mapping[str, str], loaded: Mapping[str, str] | None, strict: Collection[str]
) -> str:
    """Expand a value with the caller's variables or the loaded variables, whichever its section uses."""
    section = _get_section(key)
    if section in FROM_CALLER:
        variables = caller
        is_strict = section in strict
        when = ""
    else:
        variables = loaded or {}
        is_strict = loaded is not None
        when = " once the modules and setup have run"
    try:
        return expand(template, variables, strict=is_strict)
    except UnsetVariable as variable:
        raise InvalidKey(key, f"${variable} is not set{when}; write $$ for a dollar sign") from None


def _refuse_newline(text: str, key: str) -> None:
    is_variable_value = ".env." in key or _get_section(key) == "run_env"
    if re.search("[\n\r]", text) and not is_variable_value:
        raise InvalidKey(key, "contains a newline, which is allowed only in env and run_env values")


def _make_absolute_if_path(text: str, key_schema: dict[str, Any], key: str, cwd: str) -> str:
    if not text or text.startswith("$"):
        return text
    if _get_section(key) == "paths" or schema.is_path(text, key_schema.get("format", "")):
        return os.path.normpath(os.path.join(cwd, text))
    return text


def _make_gpu(settings: Settings) -> model.Gpu | None:
    if settings.cuda and settings.rocm:
        raise InvalidKey("rocm", "a build is for cuda or for rocm, not both; remove one with `cuda: null`")
    if settings.cuda:
        return model.Gpu("cuda", **asdict(settings.cuda))
    if settings.rocm:
        return model.Gpu("rocm", **asdict(settings.rocm))
    return None


def _make_torchvision(section: Torchvision | bool) -> Package | None:
    if section is False:
        return None
    if section is True:
        section = Torchvision()
    return Package("torchvision", "torchvision", **asdict(section))


def _make_extra(key: str, extra: Extra) -> Package:
    """Make the Package for an item of `extras`, whose `package` is a folder or a pip requirement."""
    fields = msgspec.structs.asdict(extra)
    text = fields.pop("package")
    if text.startswith(("/", "$")):
        folder_name = re.sub(r"[^\w.-]", "", os.path.basename(text))
        name = canonicalize_name(folder_name.split(".")[0]) or "extra"
        fields["source"] = extra.source or text
        return Package(name, key, **fields)
    try:
        requirement = Requirement(text)
    except InvalidRequirement:
        problem = "is not a pip requirement; write a name, `name==version`, `name @ URL`, or a folder as ./folder"
        raise InvalidKey(key, f"{redact(text)!r} {problem}") from None
    return Package(canonicalize_name(requirement.name), key, requirement=text, **fields)


def _make_paths(section: PathSettings, default_workspace: str) -> model.Paths:
    workspace = Path(section.workspace or default_workspace)
    store = section.store
    if store == "":
        store = True
    local = section.local
    if local is False:
        local = "false"
    elif local is True:
        local = ""
    return model.Paths(
        workspace=workspace,
        cache=Path(section.cache or workspace / "cache"),
        store=store,
        tmp=section.tmp or escape(f"{workspace}/tmp"),
        scratch=section.scratch,
        local=local,
    )
