"""Writes a venv's scripts, so that its Python runs with the build's modules and variables however it is started."""

import re
import shutil
import sys
from collections.abc import Sequence
from pathlib import Path
from shlex import join, quote

from hpctorch.publish import job_tools, uv_command
from hpctorch.publish.activation import format_activate_if_needed
from hpctorch.scripts import shells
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
    """Replace the scripts in a venv that Python's venv module has just made."""
    folder = venv / "bin"
    python = (prefix / "bin/python").resolve()
    _write_activate_scripts(venv, build, python, modules)
    activate = format_activate_if_needed(build, modules, folder / "activate", folder / "python")
    for name in (launching.WRAPPER, launching.SUPERVISOR):
        job_tools.write_forwarder(folder / name, build, [activate])
    _wrap_python_links(folder, python, activate)
    _wrap_build_scripts(folder, prefix)
    uv_command.write(venv / shells.WRAPPERS, prefix)
    # Activating this venv deactivates the venv that hpctorch itself is installed in.
    command = Path(sys.executable).with_name("hpctorch")
    if command.exists():
        files.replace_symlink(folder / command.name, command)


def _write_activate_scripts(venv: Path, build: Path, python: Path, modules: Sequence[str]) -> None:
    helper_script = shutil.copy(shells.__file__, venv / "hpctorch-shells.py")
    heading = f"# Activates this venv, and {build}/activate.sh under it.\n"
    for name, template in _ACTIVATE.items():
        helper = f"{quote(str(python))} -I -S {quote(str(helper_script))}"
        folders = join([str(build), str(venv), *modules])
        if name.endswith(".csh"):
            # csh expands its history even between quotes.
            helper = helper.replace("!", "\\!")
            folders = folders.replace("!", "\\!")
        files.write_text(venv / "bin" / name, heading + template.format(helper=helper, folders=folders))
    files.remove(venv / "bin/Activate.ps1")


def _wrap_python_links(folder: Path, python: Path, activate: str) -> None:
    """Replace each link to the build's Python with a script that first runs the shell lines `activate`."""
    # The links lead through each other, so all are found before the first is replaced.
    links = [path for path in folder.glob("*") if path.resolve() == python]
    for link in links:
        # Python finds its venv by the name that it is started under. -p keeps bash from reading $BASH_ENV.
        script = f'#!/bin/bash -p\n{activate}\nexec -a {join([str(link), str(python)])} "$@"\n'
        files.write_text(link, script, 0o777)


def _wrap_build_scripts(folder: Path, prefix: Path) -> None:
    """Make the build's scripts, such as torchrun and pip, run with the venv's Python.

    The Python that they name cannot see the venv's packages.
    """
    for script in sorted((prefix / "bin").iterdir()):
        wrapper = folder / script.name
        if _is_python_script(script) and not wrapper.exists():
            command = join([str(folder / "python"), str(script)])
            files.write_text(wrapper, f'#!/bin/sh\nexec {command} "$@"\n', 0o777)


def _is_python_script(path: Path) -> bool:
    """Tell whether a file is a Python script. With a long path, pip starts it with a line for sh, then for Python."""
    if not path.is_file() or elf.is_elf(path):
        return False
    with path.open("rb") as file:
        return bool(re.match(rb"#!(.*\n'{3}exec'.*|.*)\bpython", file.read(1000)))
