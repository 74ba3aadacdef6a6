"""The environment that a site's modules and `setup` leave, free of the caller's."""

from __future__ import annotations

import os
import re
import shlex
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hpctorch.errors import BuildError
from hpctorch.plan.changes import Effect
from hpctorch.plan.variables import matching, search_path
from hpctorch.site.model import Modules, Site
from hpctorch.system.executor import Executor
from hpctorch.text import last_lines, nearest

USUAL_INITS = ("/usr/share/lmod/lmod/init/sh", "/usr/share/Modules/init/sh", "/usr/share/modules/init/sh")

# Lmod swaps out another version by itself. Environment Modules would load both, or refuse.
LOAD_FUNCTION = """\
hpctorch_load() {
  case ${1##*/}:":${LOADEDMODULES-}" in
    [0-9]*:"${1%/*}"/[0-9]*) module switch "${1%/*}" "$1" ;;
    *) module load "$1" ;;
  esac
}"""


@dataclass(frozen=True)
class SiteShell:
    env: Mapping[str, str]
    init: str = ""
    module_path: str = ""  # before the profile added to it
    modules: Sequence[str] = ()  # the profile's, with their full versions
    from_setup: Effect = field(default_factory=dict)
    python_path: str = ""  # that the modules set for the site's own Python


def scrubbed(caller: Mapping[str, str]) -> dict[str, str]:
    """The caller's environment without its build variables and its active Python environment."""
    dropped = matching(caller, "shaping", "never", "active_prefixes", "active_state")
    # The module systems count references to each path entry, and would restore what was dropped.
    counters = {prefix + name for name in dropped for prefix in ("__LMOD_REF_COUNT_", "__MODULES_SHARE_")}
    env = {name: value for name, value in caller.items() if name not in dropped and name not in counters}
    active = [prefix.rstrip("/") for prefix in matching(caller, "active_prefixes").values() if prefix]
    return _tidied(
        env, [f"{prefix}/{folder}" for prefix in active for folder in ("bin", "lib", "include", "lib/pkgconfig")]
    )


def _tidied(env: dict[str, str], unwanted: Iterable[str] = ()) -> dict[str, str]:
    """An empty entry in a search path means the current folder, and a repeated one would change a wheel's identity."""
    skipped = {"", *unwanted}
    for name, value in matching(env, "search_paths").items():
        env[name] = search_path(entry for entry in value.split(":") if entry.rstrip("/") not in skipped)
        if not env[name]:
            del env[name]
    return env


def purge_line(modules: Modules) -> str:
    # Environment Modules exits 1 when a sticky module stays, which is no failure.
    return modules.purge_command + (" || true" if modules.purge in (True, "force") else "")


def setup_preamble(site: Site, init: str) -> list[str]:
    """What `setup` can count on, in the build and in activate.sh alike: its inputs, its folder and `module`."""
    return [
        *([f"type module >/dev/null 2>&1 || . {shlex.quote(init)}"] if init else []),
        *(f"{name}={shlex.quote(value)}" for name, value in site.setup_inputs.items()),
        f"cd {shlex.quote(site.setup_folder)} 2>/dev/null",
    ]


def enter(site: Site, caller: Mapping[str, str]) -> SiteShell:
    """Purge, load and run `setup` in one child bash, and keep what it leaves."""
    env = scrubbed(caller)
    if not site.modules and not site.setup:
        return SiteShell(env)
    init = find_init(site.modules, env)
    actions = _module_actions(site.modules, init) if site.modules else []
    actions += [(line, f"{_named(number, line)} failed") for number, line in enumerate(site.setup, start=1)]
    with tempfile.TemporaryDirectory(prefix="hpctorch-", dir="/tmp") as scratch:
        position, before, after, available = (Path(scratch, name) for name in ("position", "0", "1", "available"))
        lines = setup_preamble(site, init)
        for index, (code, _) in enumerate(actions):
            lines += [f"/usr/bin/env -0 >{before}"] if index == len(actions) - len(site.setup) else []
            listing = f"module -t avail >{available} 2>&1; " if code.startswith("hpctorch_load ") else ""
            lines += [f"echo {index} >{position}", f"eval {shlex.quote(code)} || {{ {listing}exit 1; }}"]
        lines += [f"/usr/bin/env -0 >{after}"]
        answer = Executor(env).capture("/bin/bash", "-c", "\n".join(lines), cwd=os.getcwd(), timeout=300)
        if not after.exists():
            code, failure = actions[int(position.read_text() or 0)] if position.exists() else ("", "bash failed")
            advice = _alternatives(shlex.split(code)[1], available) if available.exists() else ""
            raise BuildError(f"{failure}{advice}\n{last_lines(answer.text, 15)}".rstrip())
        left = _variables(after)
        earlier = _variables(before) if site.setup else left
    module_path = left.pop("HPCTORCH_MODULEPATH", "")
    resolved = _confirm(site.modules, left, answer.text) if site.modules else []
    never = matching(left, "never")
    kept = _tidied({name: left[name] for name in left if name not in never})
    changed = {name: (earlier.get(name), left.get(name)) for name in {*earlier, *left} - set(never)}
    from_setup = {name: values for name, values in sorted(changed.items()) if values[0] != values[1]}
    return SiteShell(kept, init, module_path, resolved, from_setup, earlier.get("PYTHONPATH", ""))


def effect_of(scripts: Sequence[Path], env: Mapping[str, str]) -> Effect:
    """Of sourcing them in bash."""
    if not scripts:
        return {}
    code = 'for script; do . "$script" >&2; done; exec /usr/bin/env -0'
    after = _parsed(Executor(env).output("/bin/bash", "-c", code, "bash", *scripts))
    return {name: (env.get(name), value) for name, value in after.items() if value != env.get(name)}


def _named(number: int, line: str) -> str:
    """Not by its text, which may hold a secret, since the message can end up in a job's output."""
    command = re.match(r"\s*([\w.]+)", line)
    return f"line {number} of setup" + (f" (`{command[1]} ...`)" if command else "")


def _variables(dump: Path) -> dict[str, str]:
    return _parsed(os.fsdecode(dump.read_bytes()))


def _parsed(listing: str) -> dict[str, str]:
    pairs = (entry.partition("=") for entry in listing.split("\0") if entry)
    return {name: value for name, _, value in pairs if not name.startswith("BASH_FUNC_")}


def _alternatives(wanted: str, listing: Path) -> str:
    """From what `module avail` showed at the point where `wanted` failed."""
    lines = listing.read_text(errors="replace").splitlines()
    names = [re.split(r"[(\s]", line)[0] for line in lines if line and not line.endswith((":", "/"))]
    if any(name == wanted or name.startswith(f"{wanted}/") for name in names):
        return ""
    package = nearest(wanted.partition("/")[0], {name.partition("/")[0] for name in names})
    versions = [name for name in dict.fromkeys(names) if name.partition("/")[0] == package]
    return f"; these exist: {', '.join(versions[-8:])}" if versions else ""


def find_init(modules: Modules | None, env: Mapping[str, str]) -> str:
    usual = [f"{env['MODULESHOME']}/init/sh"] if "MODULESHOME" in env else []
    found = next(filter(os.path.isfile, [modules.init] if modules and modules.init else [*usual, *USUAL_INITS]), "")
    if found or not modules:
        return found
    raise BuildError(
        f"modules.init: there is no {modules.init}"
        if modules.init
        else "the profile loads modules, but $MODULESHOME names no module system; set modules.init to its init/sh"
    )


def _module_actions(modules: Modules, init: str) -> list[tuple[str, str]]:
    """Shell code, each with what to say if it fails."""
    # Without a purge, a reload brings back the build variables that the loaded modules had set.
    start = purge_line(modules) or '[ -z "${LOADEDMODULES-}" ] || module reload || true'
    remember = 'export HPCTORCH_LOADED="${HPCTORCH_LOADED-} ${LOADEDMODULES-}"'
    for folder in modules.use:
        if not os.path.isdir(folder):
            raise BuildError(f"modules.use: there is no folder {folder}")
    return [
        (f". {shlex.quote(init)}; type module >/dev/null", f"{init} did not define the module command"),
        (f'{LOAD_FUNCTION}\n{start} && export HPCTORCH_MODULEPATH="${{MODULEPATH-}}"', f"`{start}` failed"),
        *((f"module use {shlex.quote(folder)}", f"module use {folder} failed") for folder in modules.use),
        *(
            (f"hpctorch_load {shlex.quote(name)} && {remember}", f"the module {name} could not be loaded")
            for name in modules.load
        ),
        *((f"module unload {shlex.quote(name)}", f"module unload {name} failed") for name in modules.unload),
    ]


def _confirm(modules: Modules, left: dict[str, str], output: str) -> list[str]:
    """Both module systems can exit 0 and still drop a module, so go by what is loaded at the end."""
    loaded = [name for name in left.get("LOADEDMODULES", "").split(":") if name]
    after_each = [listing.split(":") for listing in left.pop("HPCTORCH_LOADED", "").split(" ")[1:]]
    resolved, problems = [], []
    for wanted, then in zip(modules.load, after_each):
        name = _full_name(wanted, then)
        package = name.rpartition("/")[0]
        versions = [other for other in loaded if re.fullmatch(rf"{re.escape(package)}/\d[^/]*", other)]
        if name not in loaded:
            instead = f": {versions[-1]} took its place" if versions else ""
            problems.append(f"the module {wanted} is not loaded at the end{instead}")
        elif name in versions[:-1]:
            problems.append(f"the module {wanted} is hidden by {versions[-1]}, which a later module loaded")
        resolved.append(name)
    if problems:
        listing = f"loaded: {' '.join(loaded) or 'nothing'}"
        raise BuildError("\n".join([*problems, listing, last_lines(output)]).rstrip())
    return resolved


def _full_name(wanted: str, loaded: Sequence[str]) -> str:
    """What a name, a partial version or an alias such as Name/default turned into when it was loaded."""
    package, _, version = wanted.rpartition("/")
    starts = (f"{wanted}/", f"{wanted}.", f"{wanted}-") if version[:1].isdigit() else (f"{wanted}/",)
    fitting = [name for name in loaded if name == wanted] or [name for name in loaded if name.startswith(starts)]
    if not fitting and package and not version[:1].isdigit():
        fitting = [name for name in loaded if name.startswith(f"{package}/")]
    return fitting[-1] if fitting else wanted
