"""The environment that a site's modules and `setup` leave, free of the caller's build variables."""

from __future__ import annotations

import os
import re
import shlex
import tempfile
from collections.abc import Iterable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

from hpctorch.cluster import io_libraries
from hpctorch.errors import BuildError
from hpctorch.plan.changes import Effect
from hpctorch.plan.variables import join_search_path, select_variables
from hpctorch.site.model import Site
from hpctorch.site.settings import Modules
from hpctorch.system.executor import Executor
from hpctorch.text import find_nearest, indent_last_lines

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
    """What a shell holds once the site's modules are loaded and its `setup` has run."""

    env: Mapping[str, str]
    init: str = ""  # the script that defines `module`
    module_path: str = ""  # MODULEPATH, before the profile added to it
    modules: Sequence[str] = ()  # the profile's modules, with their full versions
    from_setup: Effect = field(default_factory=dict)
    python_path: str = ""  # the PYTHONPATH that the modules set for the site's Python


@dataclass(frozen=True)
class _Action:
    """A piece of shell code, and the message to give if the code fails."""

    code: str
    failure: str


class _ScratchFiles:
    """The files through which the child bash reports back."""

    def __init__(self, folder: str) -> None:
        self.position = Path(folder, "position")  # the index of the action that was started last
        self.env_before_setup = Path(folder, "0")
        self.env_at_end = Path(folder, "1")
        self.available_modules = Path(folder, "available")  # written if a module fails to load


def scrub_environment(caller: Mapping[str, str]) -> dict[str, str]:
    """Return the caller's environment without its build variables and its active Python environment."""
    unwanted_names = set()
    for name in select_variables(caller, "shaping", "never", "active_prefixes", "active_state"):
        # The module systems count references to each path entry, and would restore what was dropped.
        unwanted_names.update([name, f"__LMOD_REF_COUNT_{name}", f"__MODULES_SHARE_{name}"])
    env = {name: value for name, value in caller.items() if name not in unwanted_names}
    unwanted_folders = []
    for prefix in select_variables(caller, "active_prefixes").values():
        if prefix:
            unwanted_folders += [f"{prefix.rstrip('/')}/{name}" for name in ("bin", "lib", "include", "lib/pkgconfig")]
    _tidy_search_paths(env, unwanted_folders)
    return env


def _tidy_search_paths(env: dict[str, str], unwanted: Iterable[str] = ()) -> None:
    """Remove empty, repeated and `unwanted` entries from the search paths in `env`.

    An empty entry means the current folder, and a repeated entry would change a wheel's identity.
    """
    skipped = {"", *unwanted}
    for name, value in select_variables(env, "search_paths").items():
        env[name] = join_search_path(entry for entry in value.split(":") if entry.rstrip("/") not in skipped)
        if not env[name]:
            del env[name]


def make_purge_line(modules: Modules) -> str:
    """Make the shell line that purges the loaded modules. The line is empty if the profile wants no purge."""
    if modules.purge in (True, "force"):
        # Environment Modules exits 1 when a sticky module stays, which is no failure.
        return f"{modules.purge_command} || true"
    return modules.purge_command


def make_setup_preamble(site: Site, init: str) -> list[str]:
    """Make the shell lines that give `setup` its inputs, its folder and `module`, in the build and in activate.sh."""
    lines = []
    if init:
        lines.append(f"type module >/dev/null 2>&1 || . {shlex.quote(init)}")
    for name, value in site.setup_inputs.items():
        lines.append(f"{name}={shlex.quote(value)}")
    lines.append(f"cd {shlex.quote(site.setup_folder)} 2>/dev/null")
    return lines


def load_site_environment(site: Site, caller: Mapping[str, str]) -> SiteShell:
    """Purge, load the modules and run `setup` in one child bash, and return the environment that results."""
    env = scrub_environment(caller)
    if site.modules:
        # One of the caller's own would beat a module that names its folder with another variable.
        for name in io_libraries.list_variables(site):
            env.pop(name, None)
    if not site.modules and not site.setup:
        return SiteShell(env)
    init = find_init(site.modules, env)
    before_setup, at_end, output = _run_modules_and_setup(site, init, env)
    module_path = at_end.pop("HPCTORCH_MODULEPATH", "")
    full_names = []
    if site.modules:
        load_history = at_end.pop("HPCTORCH_LOADED", "")
        full_names = _confirm_modules(site.modules, at_end.get("LOADEDMODULES", ""), load_history, output)
    if not site.setup:
        before_setup = at_end

    excluded = select_variables(at_end, "never")
    site_env = {name: value for name, value in at_end.items() if name not in excluded}
    _tidy_search_paths(site_env)
    from_setup = {}
    for name in sorted({*before_setup, *at_end}):
        if name not in excluded and before_setup.get(name) != at_end.get(name):
            from_setup[name] = (before_setup.get(name), at_end.get(name))
    return SiteShell(site_env, init, module_path, full_names, from_setup, before_setup.get("PYTHONPATH", ""))


def _run_modules_and_setup(site: Site, init: str, env: Mapping[str, str]) -> tuple[dict[str, str], dict[str, str], str]:
    """Run the child bash. Return its variables before `setup`, its variables at the end, and its output.

    The first of the three is empty if the site has no `setup`.
    """
    actions = []
    if site.modules:
        actions += _list_module_actions(site.modules, init)
    for number, line in enumerate(site.setup, start=1):
        actions.append(_Action(line, f"{_name_setup_line(number, line)} failed"))
    with tempfile.TemporaryDirectory(prefix="hpctorch-", dir="/tmp") as folder:
        scratch = _ScratchFiles(folder)
        script = _render_script(site, init, actions, scratch)
        result = Executor(env).capture("/bin/bash", "-c", script, cwd=os.getcwd(), timeout=300)
        if not scratch.env_at_end.exists():
            failure = _explain_failure(actions, scratch)
            raise BuildError(f"{failure}\n{indent_last_lines(result.text, 15)}".rstrip())
        at_end = _read_env_dump(scratch.env_at_end)
        before_setup = {}
        if site.setup:
            before_setup = _read_env_dump(scratch.env_before_setup)
    return before_setup, at_end, result.text


def _render_script(site: Site, init: str, actions: Sequence[_Action], scratch: _ScratchFiles) -> str:
    """Render the bash script that runs the actions in order, and stops at the first action that fails."""
    first_setup_index = len(actions) - len(site.setup)
    lines = make_setup_preamble(site, init)
    for index, action in enumerate(actions):
        if index == first_setup_index:
            lines.append(f"/usr/bin/env -0 >{scratch.env_before_setup}")
        on_failure = "exit 1"
        if action.code.startswith("hpctorch_load "):
            on_failure = f"module -t avail >{scratch.available_modules} 2>&1; exit 1"
        lines.append(f"echo {index} >{scratch.position}")
        lines.append(f"eval {shlex.quote(action.code)} || {{ {on_failure}; }}")
    lines.append(f"/usr/bin/env -0 >{scratch.env_at_end}")
    return "\n".join(lines)


def _explain_failure(actions: Sequence[_Action], scratch: _ScratchFiles) -> str:
    """Say which action stopped the child bash. For a module that does not exist, name the modules that do."""
    if not scratch.position.exists():
        return "bash failed"
    action = actions[int(scratch.position.read_text() or 0)]
    if not scratch.available_modules.exists():
        return action.failure
    wanted_module = shlex.split(action.code)[1]
    return action.failure + _suggest_modules(wanted_module, scratch.available_modules)


def read_purged_environment(env: Mapping[str, str]) -> dict[str, str]:
    """Unload all modules in a child bash, and return the variables that are left."""
    code = '. "$0" >&2; module --force purge >&2; exec /usr/bin/env -0'
    return _parse_env_dump(Executor(env).output("/bin/bash", "-c", code, find_init(Modules(), env)))


def measure_script_effect(scripts: Sequence[Path], env: Mapping[str, str]) -> Effect:
    """Source the scripts in bash, and return the old and the new value of each variable that they set."""
    if not scripts:
        return {}
    code = 'for script; do . "$script" >&2; done; exec /usr/bin/env -0'
    after = _parse_env_dump(Executor(env).output("/bin/bash", "-c", code, "bash", *scripts))
    return {name: (env.get(name), value) for name, value in after.items() if value != env.get(name)}


def _name_setup_line(number: int, line: str) -> str:
    """Name a line of `setup` for a message, by its number and its first word.

    The rest of the line may hold a secret, and the message can end up in a job's output.
    """
    first_word = re.match(r"\s*([\w.]+)", line)
    if not first_word:
        return f"line {number} of setup"
    return f"line {number} of setup (`{first_word[1]} ...`)"


def _read_env_dump(path: Path) -> dict[str, str]:
    return _parse_env_dump(os.fsdecode(path.read_bytes()))


def _parse_env_dump(dump: str) -> dict[str, str]:
    """Parse the output of `env -0`, leaving out the functions that bash exports."""
    variables = {}
    for entry in dump.split("\0"):
        if entry and not entry.startswith("BASH_FUNC_"):
            name, _, value = entry.partition("=")
            variables[name] = value
    return variables


def _suggest_modules(wanted: str, listing: Path) -> str:
    """Make the end of a message that lists existing modules like `wanted`. Return "" if `wanted` itself exists.

    `listing` holds what `module avail` showed at the point where loading `wanted` failed.
    """
    available = []
    for line in listing.read_text(errors="replace").splitlines():
        if line and not line.endswith((":", "/")):
            available.append(re.split(r"[(\s]", line)[0])
    if any(name == wanted or name.startswith(f"{wanted}/") for name in available):
        return ""
    packages = {name.partition("/")[0] for name in available}
    nearest_package = find_nearest(wanted.partition("/")[0], packages)
    versions = [name for name in dict.fromkeys(available) if name.partition("/")[0] == nearest_package]
    if not versions:
        return ""
    return f"; these exist: {', '.join(versions[-8:])}"


def find_init(modules: Modules | None, env: Mapping[str, str]) -> str:
    """Find the script that defines `module`. If there is none, fail if `modules` is given, and return "" if not."""
    if modules and modules.init:
        if not os.path.isfile(modules.init):
            raise BuildError(f"modules.init: there is no {modules.init}")
        return modules.init
    candidates = list(USUAL_INITS)
    if "MODULESHOME" in env:
        candidates.insert(0, f"{env['MODULESHOME']}/init/sh")
    for candidate in candidates:
        if os.path.isfile(candidate):
            return candidate
    if modules:
        raise BuildError(
            "the profile loads modules, but $MODULESHOME names no module system; set modules.init to its init/sh"
        )
    return ""


def _list_module_actions(modules: Modules, init: str) -> list[_Action]:
    """List the actions that start the module system, purge, and then use, load and unload what the profile names."""
    # Without a purge, a reload brings back the build variables that the loaded modules had set.
    reset = make_purge_line(modules) or '[ -z "${LOADEDMODULES-}" ] || module reload || true'
    remember_path = 'export HPCTORCH_MODULEPATH="${MODULEPATH-}"'
    remember_loaded = 'export HPCTORCH_LOADED="${HPCTORCH_LOADED-} ${LOADEDMODULES-}"'
    actions = [
        _Action(f". {shlex.quote(init)}; type module >/dev/null", f"{init} did not define the module command"),
        _Action(f"{LOAD_FUNCTION}\n{reset} && {remember_path}", f"`{reset}` failed"),
    ]
    for folder in modules.use:
        if not os.path.isdir(folder):
            raise BuildError(f"modules.use: there is no folder {folder}")
        actions.append(_Action(f"module use {shlex.quote(folder)}", f"module use {folder} failed"))
    for name in modules.load:
        code = f"hpctorch_load {shlex.quote(name)} && {remember_loaded}"
        actions.append(_Action(code, f"the module {name} could not be loaded"))
    for name in modules.unload:
        actions.append(_Action(f"module unload {shlex.quote(name)}", f"module unload {name} failed"))
    return actions


def _confirm_modules(modules: Modules, loaded_at_end: str, load_history: str, output: str) -> list[str]:
    """Return the full names of the profile's modules. Raise BuildError if any of them is not in effect at the end.

    Both module systems can exit 0 and still drop a module. `loaded_at_end` is the last value of LOADEDMODULES, and
    `load_history` holds its value after each load, with a space before each value.
    """
    loaded = [name for name in loaded_at_end.split(":") if name]
    loaded_after_each = [listing.split(":") for listing in load_history.split(" ")[1:]]
    full_names = []
    problems = []
    for wanted, loaded_then in zip(modules.load, loaded_after_each):
        name = _resolve_module_name(wanted, loaded_then)
        package = name.rpartition("/")[0]
        versions = [other for other in loaded if re.fullmatch(rf"{re.escape(package)}/\d[^/]*", other)]
        if name not in loaded:
            problem = f"the module {wanted} is not loaded at the end"
            if versions:
                problem += f": {versions[-1]} took its place"
            problems.append(problem)
        elif name in versions[:-1]:
            problems.append(f"the module {wanted} is hidden by {versions[-1]}, which a later module loaded")
        full_names.append(name)
    if problems:
        listing = f"loaded: {' '.join(loaded) or 'nothing'}"
        raise BuildError("\n".join([*problems, listing, indent_last_lines(output)]).rstrip())
    return full_names


def _resolve_module_name(wanted: str, loaded: Sequence[str]) -> str:
    """Find the loaded module that a name, a partial version or an alias such as Name/default stands for.

    Return `wanted` itself if there is none.
    """
    if wanted in loaded:
        return wanted
    package, _, version = wanted.rpartition("/")
    has_numeric_version = version[:1].isdigit()
    prefixes = [f"{wanted}/"]
    if has_numeric_version:
        prefixes += [f"{wanted}.", f"{wanted}-"]
    matches = [name for name in loaded if name.startswith(tuple(prefixes))]
    if not matches and package and not has_numeric_version:
        matches = [name for name in loaded if name.startswith(f"{package}/")]
    if not matches:
        return wanted
    return matches[-1]
