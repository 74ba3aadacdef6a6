"""Activates a venv and its build in any shell. Usage: shells.py sh|csh|fish BUILD VENV MODULE...

It sources the build's activate.sh in a child, and prints the changes in the shell's own language, with a `deactivate`
that takes them back. A module system keeps all its state in variables, so that restores the loaded modules too.
Modules that were loaded in between are unloaded first and loaded again afterwards; `shells.py later LIST` names them.
"""

from __future__ import annotations

import os
import re
import shlex
import subprocess
import sys
from typing import Mapping, Optional

# A shell keeps these variables up to date itself.
SHELL_VARIABLES = ("_", "PWD", "OLDPWD", "SHLVL", "PS1")

# A venv has this file until hpctorch has installed all its packages.
UNFINISHED = "hpctorch-unfinished"
# This folder of a venv comes before its bin, into which pip may install another uv.
WRAPPERS = "hpctorch-bin"

# None stands for a variable that is not set.
Values = Mapping[str, Optional[str]]


def list_loaded_modules(env: Mapping[str, str]) -> list[str]:
    return [name for name in env.get("LOADEDMODULES", "").split(":") if name]


def is_build_active(build: str, modules: tuple[str, ...]) -> bool:
    return (
        os.environ.get("HPCTORCH_BUILD") == build
        and f"{build}/bin" in os.environ.get("PATH", "").split(":")
        and set(modules) <= set(list_loaded_modules(os.environ))
    )


def source_build(build: str) -> dict[str, str]:
    """Source the build's activate.sh in a child, and return the child's environment. Exit if that fails."""
    command = ["/bin/sh", "-c", '. "$0" >&2 && exec /usr/bin/env -0', f"{build}/activate.sh"]
    child = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=False)
    if child.returncode:
        sys.exit(1)
    entries = os.fsdecode(child.stdout).split("\0")
    return dict(entry.split("=", 1) for entry in entries if entry)


def compute_environment(build: str, venv: str, modules: tuple[str, ...]) -> dict[str, str]:
    """Return the environment in which the build and the venv are active."""
    env = dict(os.environ)
    if not is_build_active(build, modules):
        env = source_build(build)
    unloaded = [name for name in list_loaded_modules(os.environ) if name not in list_loaded_modules(env)]
    if unloaded:
        print(f"hpctorch: activating {venv} has unloaded these modules: {' '.join(unloaded)}", file=sys.stderr)
    env["VIRTUAL_ENV"] = venv
    # `deactivate` finds this file through HPCTORCH_VENV, since users unset VIRTUAL_ENV around uv and poetry.
    env["HPCTORCH_VENV"] = venv
    env["VIRTUAL_ENV_PROMPT"] = os.path.basename(venv)
    env["PATH"] = f"{venv}/{WRAPPERS}:{venv}/bin:{env['PATH']}"
    return env


def assign_in_sh(values: Values) -> list[str]:
    lines = []
    for name, value in values.items():
        if value is None:
            lines.append(f"unset {name}")
        else:
            lines.append(f"export {name}={shlex.quote(value)}")
    lines.append("hash -r 2>/dev/null || true")
    return lines


def render_sh(old: Values, new: Values, prompt: str, later_command: str) -> list[str]:
    return [
        *assign_in_sh(new),
        "deactivate() {",
        f"_hpctorch_later=$({later_command})",
        '[ -z "$_hpctorch_later" ] || eval "module unload $_hpctorch_later"',
        *assign_in_sh(old),
        '[ -z "$_hpctorch_later" ] || eval "module load $_hpctorch_later"',
        "PS1=$_hpctorch_prompt",
        "unset _hpctorch_prompt _hpctorch_later",
        "unset -f deactivate",
        "}",
        '_hpctorch_prompt="${PS1-}"',
        f'PS1={shlex.quote(prompt)}"${{PS1-}}"',
    ]


def quote_for_fish(text: str) -> str:
    return "'" + re.sub(r"[\\']", r"\\\g<0>", text) + "'"


def assign_in_fish(values: Values) -> list[str]:
    lines = []
    for name, value in values.items():
        if value is None:
            lines.append(f"set -eg {name}")
        else:
            lines.append(f"set -gx {name} {quote_for_fish(value)}")
    return lines


def render_fish(old: Values, new: Values, prompt: str, later_command: str) -> list[str]:
    return [
        *assign_in_fish(new),
        "functions -c fish_prompt _hpctorch_prompt",
        "function fish_prompt",
        "set -l last_status $status",
        f"printf %s {quote_for_fish(prompt)}",
        # The user's own prompt may show the last command's status.
        'echo "exit $last_status" | source',
        "_hpctorch_prompt",
        "end",
        "function deactivate",
        f"set -l later ({later_command})",
        'test -z "$later"; or eval module unload $later',
        *assign_in_fish(old),
        'test -z "$later"; or eval module load $later',
        "functions -e fish_prompt",
        "functions -c _hpctorch_prompt fish_prompt",
        "functions -e _hpctorch_prompt deactivate",
        "end",
    ]


def quote_for_csh(text: str) -> str:
    return "'" + re.sub(r"[!\n]", r"\\\g<0>", text).replace("'", "'\\''") + "'"


def assign_in_csh(values: Values) -> list[str]:
    lines = []
    for name, value in values.items():
        if value is None:
            lines.append(f"unsetenv {name}")
        else:
            lines.append(f"setenv {name} {quote_for_csh(value)}")
    return lines


def render_csh(old: Values, new: Values, prompt: str, later_command: str) -> list[str]:
    # An alias cannot hold arbitrary text, so the old values go into shell variables.
    save = []
    restore = []
    for name, value in old.items():
        if value is None:
            restore.append(f"unsetenv {name}")
        else:
            save.append(f"set _hpctorch_{name} = {quote_for_csh(value)}")
            restore.append(f"setenv {name} $_hpctorch_{name}:q")
    deactivate = [
        f"set _hpctorch_later = `{later_command}`",
        "if ($#_hpctorch_later) eval module unload $_hpctorch_later",
        *restore,
        "if ($#_hpctorch_later) eval module load $_hpctorch_later",
        "if ($?prompt) set prompt = $_hpctorch_prompt:q",
        "unset _hpctorch_*",
        "rehash",
        "unalias deactivate",
    ]
    return [
        *save,
        *assign_in_csh(new),
        "if ($?prompt) then",
        "set _hpctorch_prompt = $prompt:q",
        f"set prompt = {quote_for_csh(prompt)}$prompt:q",
        "else",
        "set _hpctorch_prompt",
        "endif",
        "rehash",
        f"alias deactivate '{'; '.join(deactivate)}'",
    ]


RENDERERS = {"sh": render_sh, "fish": render_fish, "csh": render_csh}


def print_activation(shell: str, build: str, venv: str, *modules: str) -> None:
    env = compute_environment(build, venv, modules)
    if os.path.exists(f"{venv}/{UNFINISHED}") and not os.environ.get("HPCTORCH_FILLING"):
        print(f"hpctorch: warning: {venv} lacks packages; run the command that made it again", file=sys.stderr)
    names = [name for name in sorted({*env, *os.environ}) if name.isidentifier() and name not in SHELL_VARIABLES]
    changed = [name for name in names if env.get(name) != os.environ.get(name)]
    old = {name: os.environ.get(name) for name in changed}
    new = {name: env.get(name) for name in changed}

    prompt = f"({os.path.basename(venv)}) "
    if os.environ.get("VIRTUAL_ENV_DISABLE_PROMPT"):
        prompt = ""
    # The list is in hexadecimal, which needs no quoting in any of the shells.
    loaded = env.get("LOADEDMODULES", "").encode().hex()
    later_command = f'"{sys.executable}" -I -S "$HPCTORCH_VENV"/{os.path.basename(__file__)} later x{loaded}'

    lines = RENDERERS[shell](old, new, prompt, later_command)
    sys.stdout.buffer.write(os.fsencode("\n".join(lines) + "\n"))


def print_later_modules(encoded_list: str) -> None:
    """Print the modules that were loaded after activation. The argument is "x" and the list of that time, in hex."""
    at_activation = bytes.fromhex(encoded_list[1:]).decode().split(":")
    later = [name for name in list_loaded_modules(os.environ) if name not in at_activation]
    print(" ".join(shlex.quote(name) for name in later))


if __name__ == "__main__":
    if sys.argv[1] == "later":
        print_later_modules(sys.argv[2])
    else:
        print_activation(*sys.argv[1:])
