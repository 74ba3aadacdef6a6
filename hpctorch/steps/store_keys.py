"""All that shapes a wheel, in groups of named values. No workspace's path is among them."""

from __future__ import annotations

import os
import re
from collections.abc import Mapping
from pathlib import Path

from hpctorch.host import files, prefixes, shell, sources, toolchain
from hpctorch.host.executor import Executor
from hpctorch.host.git import Git
from hpctorch.plan.build import PackagePlan, dry_plan, fingerprint
from hpctorch.site.expand import expand
from hpctorch.site.profile import Profile
from hpctorch.steps.context import Build

Parts = Mapping[str, Mapping[str, str]]


def _digested(groups: Mapping[str, Mapping[str, object]], folders: Mapping[str, str]) -> Parts:
    """A variable may hold a token, and a store may be shared."""

    def placeless(value: object) -> str:
        text = str(value)
        for label, folder in folders.items():
            text = re.sub(rf"{re.escape(folder)}(?![\w.+@-])", f"<{label}>", text)
        return text

    return {group: {name: fingerprint(placeless(each)) for name, each in groups[group].items()} for group in groups}


def folders_of(build: Build) -> dict[str, str]:
    return {"environment": build.plan.environment.prefix, "workspace": str(build.layout.root)}


def shaping(build: Build, name: str) -> Parts:
    site, plan, found = build.site, build.plan, build.toolchain
    package, checkout = plan.packages[name], build.facts.checkouts[name]
    variables = {**found.inherited, **package.shaping}
    executor = build.compiling(plan.torch).with_env({"LC_ALL": "C"})
    # A plain folder is known by its files' sizes and times, which prove nothing about another folder.
    place = package.source.location if package.source.kind == "folder" and not checkout.commit else ""
    is_native = any("=native" in value for value in variables.values())
    prefix = Path(plan.environment.prefix)
    groups: dict[str, Mapping[str, object]] = {
        "sources or patches": {"": (checkout.identity, place)},
        "variables": variables,
        "compiler": {
            language: toolchain.describe(executor, wrapper, language)
            for language, wrapper in (("c", found.cc), ("c++", found.cxx))
        },
        "GPU toolkit": {"": toolchain.describe_gpu(executor, site.gpu, found.gpu_home) if site.gpu else ""},
        "MPI": {"": toolchain.mpi_macros(executor, found.cc)},
        "modules": dict.fromkeys(found.modules, ""),
        "setup": {"": (site.setup, site.setup_inputs)},
        "the shell's variables": shell.matching(build.shell.env, "also_shaping"),
        "libraries": prefixes.compiled_against(prefix),
        "Python": {"": plan.environment.python},
        "CPU or glibc": {"": (found.platform, toolchain.native_target(executor, found.cc) if is_native else "")},
        "container": {"": site.container and site.container.image},
        "torch": {"": name != "torch" and key_of("torch", shaping(build, "torch"))},
    }
    return _digested(groups, folders_of(build))


def asked(profile: Profile, name: str, environ: Mapping[str, str]) -> Parts:
    """As much of that as can be told without modules, compilers or a network, for --dry-run."""
    site = profile.site(environ)
    plan = dry_plan(site)
    groups: dict[str, Mapping[str, object]] = {
        "modules": dict.fromkeys(site.modules.load if site.modules else (), ""),
        "conda packages": dict.fromkeys(plan.install.conda, ""),
        "CPU or glibc": {"": site.container or toolchain.platform_name()},
    }
    for package in (plan.torch, plan.packages[name]):
        whose = "" if package.name == name else "torch's "
        patches = [Path(expand(patch, environ, strict=False)) for patch in package.patches]
        groups |= {
            f"{whose}sources": {"": _source_state(package, environ, [site.paths.workspace, site.paths.cache])},
            f"{whose}patches": {path.name: path.is_file() and files.digest(path) for path in patches},
            f"{whose}variables": package.shaping,
        }
    return _digested(groups, {"workspace": str(site.paths.workspace)})


def _source_state(package: PackagePlan, environ: Mapping[str, str], ours: list[Path]) -> object:
    location = expand(package.source.location, environ, strict=False)
    if package.source.kind == "folder" and os.path.isdir(location):
        return sources.folder_state(Git(Executor(environ)), Path(location), ours)
    return location, package.source.ref


def key_of(name: str, parts: Parts) -> str:
    return f"{name}-{fingerprint(parts)}"


def differences(one: Parts, other: Parts) -> list[str]:
    found = []
    for group in {**one, **other}:
        mine, theirs = one.get(group, {}), other.get(group, {})
        if names := sorted({name for name, _ in mine.items() ^ theirs.items()}):
            listed = ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
            found.append(f"{group} ({listed})" if listed else group)
    return found
