"""The plan for one package: its variables, its commands, and what identifies its wheel."""

from __future__ import annotations

from collections.abc import Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hpctorch import data
from hpctorch.plan import identity, pip, variables, versions
from hpctorch.plan.facts import SCIKIT_BUILD, SETUPTOOLS, Environment, Facts
from hpctorch.plan.identity import KeyInputs, fingerprint
from hpctorch.plan.layout import Layout
from hpctorch.plan.variables import JOB_COUNTS
from hpctorch.site.model import Package, Site


@dataclass(frozen=True)
class Command:
    argv: Sequence[str]
    variables: Mapping[str, str] = field(default_factory=dict)
    rewrites_sources: bool = False
    proof: str = ""  # a file that shows it has done its job, whatever its exit code


@dataclass(frozen=True)
class PackagePlan:
    name: str
    version: str
    source: versions.Source
    patches: Sequence[str]
    front_end: str
    tree: Path
    variables: Mapping[str, str]
    shaping: Mapping[str, str]  # those of them that change what is made
    configure: Sequence[Command]
    after_an_edit: Sequence[Command]
    compile: Command
    wheel_folder: Path
    inputs: KeyInputs
    fingerprint: str  # of those, and of where in this workspace the wheel's libraries are
    configuration: str  # the same, but for an editable torch without its sources
    most_jobs: int  # 0 unless the profile sets a limit
    earlier: Sequence[str]  # the packages that its compile sees, beside torch

    @property
    def title(self) -> str:
        if self.source.kind == "backend":
            return f"the MPI backend for torch {self.version}"
        return f"{self.name} {self.version}".strip()

    @property
    def key(self) -> str:
        """Return the wheel's name in a store."""
        return f"{self.name}-{fingerprint(self.inputs)}"


def plan_package(
    site: Site,
    package: Package,
    facts: Facts,
    environment: Environment,
    source: versions.Source,
    version: str,
    settings: dict[str, str],
    builds_on: str,
    earlier: Sequence[PackagePlan] = (),
) -> PackagePlan:
    """Plan one package's build.

    `builds_on` identifies the torch that it is compiled against, if any. Its compile also sees the `earlier` packages.
    """
    layout = Layout(site.paths.workspace)
    checkout = facts.checkouts.get(package.name)
    is_torch = package is site.torch
    if checkout:
        front_end = checkout.front_end
    else:
        is_recent = is_torch and versions.meets_specifier(version, data.releases().scikit_build_core)
        front_end = SCIKIT_BUILD if is_recent else SETUPTOOLS
    if front_end == SCIKIT_BUILD:
        # It forwards the environment only after project(), which is too late for the hook.
        settings = {
            "SKBUILD_BUILD_DIR": "build",
            "SKBUILD_CMAKE_DEFINE": f"CMAKE_PROJECT_INCLUDE={layout.cmake_hook}",
            **settings,
        }
    elif is_torch and versions.meets_specifier(version, data.releases().late_forwarding):
        settings = {"CMAKE_TOOLCHAIN_FILE": str(layout.early_cmake_hook), **settings}
    shaping = {name: value for name, value in settings.items() if name not in JOB_COUNTS}
    # A wheel depends only on the packages that it names, so that a new extra does not recompile all later ones.
    named = set(versions.get_extra_recipe(package.name).after)
    if checkout:
        named.update(checkout.builds_on)
    earlier_keys = {each.name: each.key for each in earlier if each.name in named}
    inputs = identity.collect_key_inputs(site, package, source, facts, environment, shaping, builds_on, earlier_keys)
    digest = fingerprint(inputs, describe_place(site, facts, environment))

    counted = str(variables.count_compile_jobs(site, facts.allowance)) if facts.allowance else "<from the allocation>"
    stated = [env[name] for env in (package.env, site.torch.env) for name in JOB_COUNTS if name in env]
    wheel_folder = layout.wheel_folder(package.name, digest)
    has_flag = checkout.has_cmake_only_flag if checkout else True
    return PackagePlan(
        name=package.name,
        version=version,
        source=source,
        patches=package.patches,
        front_end=front_end,
        tree=layout.tree(package.name),
        variables={**variables.make_speed_variables(site, facts.toolchain, next(iter(stated), counted)), **shaping},
        shaping=shaping,
        configure=_list_configure_commands(site, environment.prefix, front_end, has_flag) if is_torch else (),
        after_an_edit=(),
        compile=Command(_make_wheel_command(environment.prefix, wheel_folder)),
        wheel_folder=wheel_folder,
        inputs=inputs,
        fingerprint=digest,
        configuration=digest,
        most_jobs=next((int(count) for count in stated if count.isdigit()), 0),
        earlier=[each.name for each in earlier],
    )


def describe_place(site: Site, facts: Facts, environment: Environment) -> tuple[object, ...]:
    """Return what ties a wheel to this workspace.

    Turning the store off changes the result, so a wheel that was taken from the store is not reused.
    """
    return environment.prefix, site.paths.store is False, *filter(None, [facts.copied])


def _make_wheel_command(prefix: str, folder: Path | str) -> list[str]:
    return pip.make_offline_command(prefix, "wheel", "--verbose", "--no-build-isolation", "--wheel-dir", folder, ".")


def list_hipify_commands(site: Site, prefix: str) -> list[Command]:
    if not site.gpu or site.gpu.kind != "rocm":
        return []
    return [Command([f"{prefix}/bin/python", "tools/amd_build/build_amd.py"], rewrites_sources=True)]


def _list_configure_commands(site: Site, prefix: str, front_end: str, has_cmake_only_flag: bool) -> list[Command]:
    """List the commands that configure torch without compiling it. For ROCm, the first one rewrites the sources."""
    python = f"{prefix}/bin/python"
    hipify = list_hipify_commands(site, prefix)
    if front_end == SCIKIT_BUILD:
        # It has no way to stop after configuring, so Ninja is told to pretend and CMake to install nothing.
        pretend = {"SKBUILD_BUILD_TOOL_ARGS": "-n", "SKBUILD_INSTALL_COMPONENTS": "hpctorch-nothing"}
        # Packing the empty wheel may then fail. CMake writes build.ninja only if it has had no error.
        return [
            *hipify,
            Command(_make_wheel_command(prefix, "build/hpctorch-empty"), pretend, proof="build/build.ninja"),
        ]
    if has_cmake_only_flag:
        return [*hipify, Command([python, "setup.py", "build", "--cmake-only"])]
    return [*hipify, Command([python, "setup.py", "build"], {"CMAKE_ONLY": "1"})]
