"""The modules that are loaded in a shell."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class LoadedModule:
    name: str
    folder: str  # the entry of MODULEPATH that holds the module
    was_pulled_in: bool  # another module loaded it
    is_sticky: bool


def list_loaded_modules(env: Mapping[str, str]) -> list[LoadedModule]:
    """List the modules that are loaded in an environment, in the order of loading."""
    names = [name for name in env.get("LOADEDMODULES", "").split(":") if name]
    paths = [path for path in env.get("_LMFILES_", "").split(":") if path]
    if "_ModuleTable001_" in env:
        pulled_in, sticky = _read_lmod_state(env)
    else:
        pulled_in, sticky = _read_environment_modules_state(env)
    modules = []
    for name, path in zip(names, paths):
        folder = path.removesuffix(".lua").removesuffix(f"/{name}")
        modules.append(LoadedModule(name, folder, was_pulled_in=name in pulled_in, is_sticky=name in sticky))
    return modules


def _read_lmod_state(env: Mapping[str, str]) -> tuple[set[str], set[str]]:
    """Return the names of the modules that other modules pulled in, and the names of the sticky modules.

    Lmod's state is a Lua table with sorted keys, in base64, spread over numbered variables.
    """
    encoded = "".join(env[name] for name in sorted(env) if re.fullmatch(r"_ModuleTable\d+_", name))
    table = base64.b64decode(encoded).decode(errors="replace")
    table = re.sub(r'[\s\[\]"]', "", table)
    pulled_in = set()
    sticky = set()
    for name, properties, depth in re.findall(r"\bfullName=([^,]+),(.*?)\bstackDepth=(\d+)", table):
        if depth != "0":
            pulled_in.add(name)
        if "sticky" in properties:
            sticky.add(name)
    return pulled_in, sticky


def _read_environment_modules_state(env: Mapping[str, str]) -> tuple[set[str], set[str]]:
    """Return the names of the modules that other modules pulled in, and the names of the sticky modules.

    Version 4 of Environment Modules lists the modules that nobody asked for, and version 5 tags each module.
    """
    pulled_in = set(env.get("MODULES_LMNOTUASKED", "").split(":"))
    sticky = set()
    for entry in env.get("__MODULES_LMTAG", "").split(":"):
        name, *tags = entry.split("&")
        if "auto-loaded" in tags:
            pulled_in.add(name)
        if "sticky" in tags:
            sticky.add(name)
    return pulled_in, sticky
