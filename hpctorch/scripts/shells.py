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
from typing import Iterator, Mapping

SHELLS_OWN = ("_", "PWD", "OLDPWD", "SHLVL", "PS1")


def loaded_modules(env: Mapping[str, str]) -> list[str]:
    return [name for name in env.get("LOADEDMODULES", "").split(":") if name]


def activated(build: str, venv: str, modules: tuple[str, ...]) -> dict[str, str]:
    env = dict(os.environ)
    is_on_path = env.get("HPCTORCH_BUILD") == build and f"{build}/bin" in env.get("PATH", "").split(":")
    if not (is_on_path and set(modules) <= set(loaded_modules(env))):
        command = ["/bin/sh", "-c", '. "$0" >&2 && exec /usr/bin/env -0', f"{build}/activate.sh"]
        child = subprocess.run(command, stdin=subprocess.DEVNULL, stdout=subprocess.PIPE, check=False)
        if child.returncode:
            sys.exit(1)
        env = dict(entry.split("=", 1) for entry in os.fsdecode(child.stdout).split("\0") if entry)
    gone = [name for name in loaded_modules(os.environ) if name not in loaded_modules(env)]
    if gone:
        print(f"hpctorch: activating {venv} has unloaded these modules: {' '.join(gone)}", file=sys.stderr)
    prompt = os.path.basename(venv)
    # `deactivate` finds this file through a variable of its own, since users unset VIRTUAL_ENV around uv and poetry.
    names = {"VIRTUAL_ENV": venv, "HPCTORCH_VENV": venv, "VIRTUAL_ENV_PROMPT": prompt}
    return {**env, **names, "PATH": f"{venv}/bin:{env['PATH']}"}


def for_sh(old: dict[str, str | None], new: dict[str, str | None], prompt: str, later: str) -> Iterator[str]:
    def assigning(values: dict[str, str | None]) -> Iterator[str]:
        for name, value in values.items():
            yield f"unset {name}" if value is None else f"export {name}={shlex.quote(value)}"
        yield "hash -r 2>/dev/null || true"

    yield from assigning(new)
    yield from (
        "deactivate() {",
        f"_hpctorch_later=$({later})",
        '[ -z "$_hpctorch_later" ] || eval "module unload $_hpctorch_later"',
    )
    yield from (*assigning(old), '[ -z "$_hpctorch_later" ] || eval "module load $_hpctorch_later"')
    yield from ("PS1=$_hpctorch_prompt", "unset _hpctorch_prompt _hpctorch_later")
    yield from ("unset -f deactivate", "}", '_hpctorch_prompt="${PS1-}"')
    yield f'PS1={shlex.quote(prompt)}"${{PS1-}}"'


def for_fish(old: dict[str, str | None], new: dict[str, str | None], prompt: str, later: str) -> Iterator[str]:
    def quoted(text: str) -> str:
        return "'" + re.sub(r"[\\']", r"\\\g<0>", text) + "'"

    def assigning(values: dict[str, str | None]) -> Iterator[str]:
        for name, value in values.items():
            yield f"set -eg {name}" if value is None else f"set -gx {name} {quoted(value)}"

    yield from assigning(new)
    yield from ("functions -c fish_prompt _hpctorch_prompt", "function fish_prompt")
    yield from (f"printf %s {quoted(prompt)}", "_hpctorch_prompt", "end")
    yield from ("function deactivate", f"set -l later ({later})", 'test -z "$later"; or eval module unload $later')
    yield from (*assigning(old), 'test -z "$later"; or eval module load $later', "functions -e fish_prompt")
    yield from ("functions -c _hpctorch_prompt fish_prompt", "functions -e _hpctorch_prompt deactivate", "end")


def for_csh(old: dict[str, str | None], new: dict[str, str | None], prompt: str, later: str) -> Iterator[str]:
    """An alias cannot hold arbitrary text, so the old values go into shell variables."""

    def quoted(text: str) -> str:
        return "'" + re.sub(r"[!\n]", r"\\\g<0>", text).replace("'", "'\\''") + "'"

    undo = [f"set _hpctorch_later = `{later}`", "if ($#_hpctorch_later) eval module unload $_hpctorch_later"]
    for name, value in old.items():
        undo.append(f"unsetenv {name}" if value is None else f"setenv {name} $_hpctorch_{name}:q")
        yield from () if value is None else [f"set _hpctorch_{name} = {quoted(value)}"]
    yield from (
        f"unsetenv {name}" if value is None else f"setenv {name} {quoted(value)}" for name, value in new.items()
    )
    yield from ("if ($?prompt) then", "set _hpctorch_prompt = $prompt:q", f"set prompt = {quoted(prompt)}$prompt:q")
    yield from ("else", "set _hpctorch_prompt", "endif", "rehash")
    undo += ["if ($#_hpctorch_later) eval module load $_hpctorch_later"]
    undo += ["if ($?prompt) set prompt = $_hpctorch_prompt:q", "unset _hpctorch_*", "rehash", "unalias deactivate"]
    yield f"alias deactivate '{'; '.join(undo)}'"


def main(shell: str, build: str, venv: str, *modules: str) -> None:
    env = activated(build, venv, modules)
    # The list is in hexadecimal, which needs no quoting in any of the shells.
    loaded = env.get("LOADEDMODULES", "").encode().hex()
    later = f'{sys.executable} -I -S "$HPCTORCH_VENV"/{os.path.basename(__file__)} later x{loaded}'
    names = [name for name in sorted({*env, *os.environ}) if name.isidentifier() and name not in SHELLS_OWN]
    changed = [name for name in names if env.get(name) != os.environ.get(name)]
    # None stands for a variable that is not set.
    old, new = ({name: values.get(name) for name in changed} for values in (os.environ, env))
    prompt = "" if os.environ.get("VIRTUAL_ENV_DISABLE_PROMPT") else f"({os.path.basename(venv)}) "
    lines = {"sh": for_sh, "fish": for_fish, "csh": for_csh}[shell](old, new, prompt, later)
    sys.stdout.buffer.write(os.fsencode("\n".join([*lines, ""])))


if __name__ == "__main__":
    if sys.argv[1] == "later":
        known = bytes.fromhex(sys.argv[2][1:]).decode().split(":")
        print(*(shlex.quote(name) for name in loaded_modules(os.environ) if name not in known))
    else:
        main(*sys.argv[1:])
