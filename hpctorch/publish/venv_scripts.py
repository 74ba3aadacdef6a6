"""A venv's scripts: however its Python is reached, it runs with the build's modules and variables."""

import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from shlex import join, quote

from hpctorch import scripts
from hpctorch.publish.activation import unless_active
from hpctorch.slurm import launching
from hpctorch.system import elf, files

_ACTIVATE = {
    "activate": """\
if command -v deactivate >/dev/null && [ "$(command -v deactivate)" = deactivate ]; then deactivate; fi
_hpctorch_code=$({helper} sh {folders}) || return
eval "$_hpctorch_code"
unset _hpctorch_code
""",
    "activate.fish": """\
functions -q deactivate; and deactivate
{helper} fish {folders} | source
test $pipestatus[1] = 0
""",
    "activate.csh": """\
if ("`alias deactivate`" != "") then
  deactivate
endif
set _activation = `mktemp`
{helper} csh {folders} >! $_activation && source $_activation
set _activation_status = $status
\\rm -f $_activation
test $_activation_status = 0
""",
}


def write(venv: Path, build: Path, prefix: Path, modules: Sequence[str]) -> None:
    """`venv` is as Python's own venv module has left it."""
    folder, python = venv / "bin", (prefix / "bin/python").resolve()
    helper = shutil.copy(Path(scripts.__file__).with_name("shells.py"), venv / "hpctorch-shells.py")
    names = {"helper": f"{python} -I -S {quote(str(helper))}", "folders": join([str(build), str(venv), *modules])}
    heading = f"# Activates this venv, and {build}/activate.sh under it.\n"
    for name, template in _ACTIVATE.items():
        # csh expands its history even between quotes.
        words = {key: text.replace("!", "\\!") for key, text in names.items()} if name.endswith(".csh") else names
        files.write_text(folder / name, heading + template.format(**words))
    files.remove(folder / "Activate.ps1")

    activating = unless_active(build, modules, folder / "activate", folder / "python")
    files.write_text(folder / launching.WRAPPER, launching.wrapper_script([activating]), 0o777)
    # Python finds its venv by the name that it is started under. -p keeps bash from reading $BASH_ENV.
    for path in [path for path in folder.glob("*") if path.resolve() == python]:
        files.write_text(path, f'#!/bin/bash -p\n{activating}\nexec -a {quote(str(path))} {python} "$@"\n', 0o777)
    # The build's own scripts, such as torchrun and pip, name a Python that cannot see this venv's packages.
    for script in sorted((prefix / "bin").iterdir()):
        if _is_python_script(script) and not (folder / script.name).exists():
            run = f'exec {quote(str(folder / "python"))} {quote(str(script))} "$@"'
            files.write_text(folder / script.name, f"#!/bin/sh\n{run}\n", 0o777)
    # Activating this venv ends the one that hpctorch itself is installed in.
    if (command := Path(sys.executable).with_name("hpctorch")).exists():
        files.replace_symlink(folder / command.name, command)


def _is_python_script(path: Path) -> bool:
    """With a long path, pip writes a first line for sh, and a second that starts Python."""
    if not path.is_file() or elf.is_elf(path):
        return False
    with path.open("rb") as file:
        return bool(re.match(rb"#!(.*\n'{3}exec'.*|.*)\bpython", file.read(1000)))
