"""Decides whether two wheels are the same. The workspace, the store and --dry-run all go by this."""

from __future__ import annotations

import hashlib
import json
import re
from collections.abc import Collection, Mapping

from hpctorch import data
from hpctorch.plan import variables
from hpctorch.plan.facts import Checkout, Environment, Facts
from hpctorch.plan.versions import Source, get_extra_recipe
from hpctorch.site.model import Package, Site

# Groups of named digests. A variable may hold a token and a store may be shared, so no value is kept as it is.
KeyInputs = Mapping[str, Mapping[str, str]]

# The ids of the groups. They are hashed and stored, so they must never change. LABELS has the words that users see.
SOURCES = "sources or patches"
VARIABLES = "variables"
SHELL = "the shell's variables"
COMPILER = "compiler"
GPU_TOOLKIT = "GPU toolkit"
MPI = "MPI"
MODULES = "modules"
LIBRARIES = "libraries"
PYTHON = "Python"
# A login node and a compute node differ in this group by nature.
NODE = "CPU or glibc"
CONTAINER = "container"
RECIPE = "hpctorch's recipe"
TORCH = "torch"
# Only an extra that names an earlier package has this group.
EARLIER = "earlier packages"
# A group that is not listed here is shown by its id.
LABELS = {
    SOURCES: "sources or patches",
    SHELL: "the shell's variables",
    NODE: "CPU or glibc",
    RECIPE: "hpctorch's recipe",
}
# These are known only once the sources are fetched and the environment is made.
AFTER_DOWNLOADS = (SOURCES, VARIABLES, LIBRARIES, PYTHON, TORCH, EARLIER)


def fingerprint(*parts: object) -> str:
    """Hash the parts, as JSON, into 16 hexadecimal digits."""
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def get_relocatable_folders(site: Site, environment: Environment) -> dict[str, str]:
    """Name the folders whose paths do not shape a wheel, since a wheel is rewritten for the workspace that takes it."""
    return {"environment": environment.prefix, "workspace": str(site.paths.workspace)}


def digest_groups(groups: Mapping[str, Mapping[str, object]], folders: Mapping[str, str]) -> KeyInputs:
    """Replace each value with its digest, which is taken with the paths of `folders` masked."""
    digests = {}
    for group, values in groups.items():
        digests[group] = {name: fingerprint(_mask_folders(str(value), folders)) for name, value in values.items()}
    return digests


def _mask_folders(text: str, folders: Mapping[str, str]) -> str:
    for label, folder in folders.items():
        text = re.sub(rf"{re.escape(folder)}(?![\w.+@-])", f"<{label}>", text)
    return text


def collect_key_inputs(
    site: Site,
    package: Package,
    source: Source,
    facts: Facts,
    environment: Environment,
    shaping: Mapping[str, str],
    torch: str,
    earlier: Mapping[str, str],
) -> KeyInputs:
    """Collect the digests of all that shapes a wheel.

    `torch` identifies the torch that it is compiled against, and `earlier` has the keys of the other such packages.
    """
    toolchain = facts.toolchain
    cpu_features = ""
    if variables.find_native_flags({**toolchain.inherited, **shaping}):
        cpu_features = toolchain.native
    image = None
    if site.container:
        image = site.container.image
    groups: dict[str, Mapping[str, object]] = {
        SOURCES: _describe_sources(source, facts.checkouts.get(package.name)),
        VARIABLES: shaping,
        SHELL: _collect_shell_variables(site, package, facts, shaping),
        COMPILER: toolchain.programs,
        GPU_TOOLKIT: toolchain.gpu_parts,
        MPI: {"": toolchain.mpi},
        MODULES: dict.fromkeys(toolchain.modules, ""),
        LIBRARIES: {**environment.libraries, **_describe_io_libraries(package, facts)},
        PYTHON: {"": environment.python},
        NODE: {"": (toolchain.platform, cpu_features)},
        CONTAINER: {"": image},
        RECIPE: {"generation": data.recalls().generation},
        TORCH: {"": torch},
    }
    if earlier:
        groups[EARLIER] = earlier
    inputs = dict(digest_groups(groups, get_relocatable_folders(site, environment)))
    inputs[RECIPE] = {**inputs[RECIPE], "CMake hook": data.recalls().cmake_hook}
    return inputs


def _describe_sources(source: Source, checkout: Checkout | None) -> dict[str, object]:
    # A plain folder is known by its files' sizes and times, which prove nothing about another folder.
    folder = ""
    if source.kind == "folder" and not (checkout and checkout.commit):
        folder = source.location
    if checkout is None:
        return {"": (None, folder)}
    return {"": (checkout.identity, folder), **dict.fromkeys(checkout.cures, "")}


def _describe_io_libraries(package: Package, facts: Facts) -> dict[str, str]:
    """Identify the site's libraries that an extra's recipe names."""
    described = {}
    for name in get_extra_recipe(package.name).libraries:
        if name in facts.toolchain.io_libraries:
            described[f"the site's {name}"] = facts.toolchain.io_libraries[name].digest
    return described


def _collect_shell_variables(site: Site, package: Package, facts: Facts, shaping: Mapping[str, str]) -> dict[str, str]:
    """Collect the variables from the shell, the modules and `setup` that a package's build may read."""
    collected = {}
    if package in site.extras:
        # We know which variables torch's and torchvision's builds read. An extra's build may read any.
        collected.update(variables.omit_variables(facts.setup, "fabric"))
    for name, value in {**facts.toolchain.ambient, **facts.toolchain.inherited}.items():
        if name not in shaping:
            collected[name] = value
    return collected


def omit_groups(inputs: KeyInputs, groups: Collection[str]) -> KeyInputs:
    """Return the inputs without the given groups."""
    return {group: values for group, values in inputs.items() if group not in groups}


def describe_input_differences(one: KeyInputs, other: KeyInputs) -> list[str]:
    """Describe each group in which two wheels' inputs differ, with the first few names that differ."""
    descriptions = []
    for group in {**one, **other}:
        differing = one.get(group, {}).items() ^ other.get(group, {}).items()
        names = sorted({name for name, _ in differing})
        if not names:
            continue
        listed = ", ".join(names[:5])
        if len(names) > 5:
            listed += ", ..."
        description = LABELS.get(group, group)
        if listed:
            description += f" ({listed})"
        descriptions.append(description)
    return descriptions
