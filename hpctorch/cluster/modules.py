"""The modules that are loaded in a shell."""

import base64
import re
from collections.abc import Mapping
from dataclasses import dataclass


@dataclass(frozen=True)
class Loaded:
    name: str
    folder: str  # the entry of MODULEPATH that holds it
    was_pulled_in: bool
    is_sticky: bool


def loaded(env: Mapping[str, str]) -> list[Loaded]:
    """In the order of loading."""
    names, paths = (list(filter(None, env.get(name, "").split(":"))) for name in ("LOADEDMODULES", "_LMFILES_"))
    pulled_in, sticky = _from_lmod(env) if "_ModuleTable001_" in env else _from_environment_modules(env)
    return [
        Loaded(name, path.removesuffix(".lua").removesuffix(f"/{name}"), name in pulled_in, name in sticky)
        for name, path in zip(names, paths)
    ]


def _from_lmod(env: Mapping[str, str]) -> tuple[set[str], set[str]]:
    """Its state is a Lua table with sorted keys, in base64, spread over numbered variables."""
    encoded = "".join(env[name] for name in sorted(env) if re.fullmatch(r"_ModuleTable\d+_", name))
    text = re.sub(r'[\s\[\]"]', "", base64.b64decode(encoded).decode(errors="replace"))
    entries = re.findall(r"\bfullName=([^,]+),(.*?)\bstackDepth=(\d+)", text)
    return {name for name, _, depth in entries if depth != "0"}, {name for name, rest, _ in entries if "sticky" in rest}


def _from_environment_modules(env: Mapping[str, str]) -> tuple[set[str], set[str]]:
    """Version 5 tags each module, and version 4 lists those that nobody asked for."""
    tagged = [entry.split("&") for entry in env.get("__MODULES_LMTAG", "").split(":")]
    pulled_in = {name for name, *tags in tagged if "auto-loaded" in tags}
    sticky = {name for name, *tags in tagged if "sticky" in tags}
    return pulled_in | set(env.get("MODULES_LMNOTUASKED", "").split(":")), sticky
