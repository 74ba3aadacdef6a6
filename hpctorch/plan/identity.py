"""Whether two wheels are the same. The workspace, the store and --dry-run all go by this."""

import hashlib
import json
import re
from collections.abc import Collection, Mapping

from hpctorch import data
from hpctorch.plan import variables
from hpctorch.plan.facts import Environment, Facts
from hpctorch.plan.versions import Source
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
# A login node and a compute node differ in this one by nature.
NODE = "CPU or glibc"
CONTAINER = "container"
RECIPE = "hpctorch's recipe"
TORCH = "torch"
# A group that is not listed here is shown by its id.
LABELS = {
    SOURCES: "sources or patches",
    SHELL: "the shell's variables",
    NODE: "CPU or glibc",
    RECIPE: "hpctorch's recipe",
}
# These are known only once the sources are fetched and the environment is made.
AFTER_DOWNLOADS = (SOURCES, VARIABLES, LIBRARIES, PYTHON, TORCH)


def fingerprint(*parts: object) -> str:
    return hashlib.sha256(json.dumps(parts, sort_keys=True, default=str).encode()).hexdigest()[:16]


def own_folders(site: Site, environment: Environment) -> dict[str, str]:
    """A wheel is the same whatever these are, since it is rewritten for the workspace that takes it."""
    return {"environment": environment.prefix, "workspace": str(site.paths.workspace)}


def digested(groups: Mapping[str, Mapping[str, object]], folders: Mapping[str, str]) -> KeyInputs:
    def placeless(value: object) -> str:
        text = str(value)
        for label, folder in folders.items():
            text = re.sub(rf"{re.escape(folder)}(?![\w.+@-])", f"<{label}>", text)
        return text

    return {group: {name: fingerprint(placeless(each)) for name, each in groups[group].items()} for group in groups}


def key_inputs(
    site: Site,
    package: Package,
    source: Source,
    facts: Facts,
    environment: Environment,
    shaping: Mapping[str, str],
    torch: str,
) -> KeyInputs:
    """All that shapes a wheel. `torch` identifies the one that it is compiled against."""
    found, checkout = facts.toolchain, facts.checkouts.get(package.name)
    # A plain folder is known by its files' sizes and times, which prove nothing about another folder.
    place = source.location if source.kind == "folder" and not (checkout and checkout.commit) else ""
    from_shell = {name: value for name, value in {**found.ambient, **found.inherited}.items() if name not in shaping}
    is_native = variables.native_flags({**found.inherited, **shaping})
    # We know which variables torch's and torchvision's builds read. An extra's may read any.
    from_setup = variables.without(facts.setup, "fabric") if package in site.extras else {}
    groups: dict[str, Mapping[str, object]] = {
        SOURCES: {"": (checkout and checkout.identity, place), **dict.fromkeys(checkout.cures if checkout else (), "")},
        VARIABLES: shaping,
        SHELL: {**from_setup, **from_shell},
        COMPILER: found.programs,
        GPU_TOOLKIT: found.gpu_parts,
        MPI: {"": found.mpi},
        MODULES: dict.fromkeys(found.modules, ""),
        LIBRARIES: environment.libraries,
        PYTHON: {"": environment.python},
        NODE: {"": (found.platform, found.native if is_native else "")},
        CONTAINER: {"": site.container and site.container.image},
        RECIPE: {"generation": data.recalls().generation},
        TORCH: {"": torch},
    }
    inputs = dict(digested(groups, own_folders(site, environment)))
    inputs[RECIPE] = {**inputs[RECIPE], "CMake hook": data.recalls().cmake_hook}
    return inputs


def without(inputs: KeyInputs, groups: Collection[str]) -> KeyInputs:
    return {group: values for group, values in inputs.items() if group not in groups}


def differences(one: KeyInputs, other: KeyInputs) -> list[str]:
    found = []
    for group in {**one, **other}:
        mine, theirs = one.get(group, {}), other.get(group, {})
        if names := sorted({name for name, _ in mine.items() ^ theirs.items()}):
            listed = ", ".join(names[:5]) + (", ..." if len(names) > 5 else "")
            label = LABELS.get(group, group)
            found.append(f"{label} ({listed})" if listed else label)
    return found
