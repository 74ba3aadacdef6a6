"""Modulefiles: Lua for Lmod and Tcl for Environment Modules, side by side. Each system reads only its own."""

import os
import re
import shlex
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from hpctorch.plan.changes import Changes, separator_of
from hpctorch.plan.layout import Layout
from hpctorch.publish.activation import RUN_SCRIPT
from hpctorch.publish.job_env import Build, changes_for, gone
from hpctorch.system import files
from hpctorch.workspace.manifest import Manifest
from hpctorch.workspace.standing import NO_GPU_YET

FOLDER = "modulefiles"
_STAND_IN = "-- For root, Lmod ignores a modulefile that others cannot read.\n"
GPU_CAVEAT = f"; it {NO_GPU_YET}"


def _lua(text: str) -> str:
    return '"' + re.sub(rb'[^ -~]|["\\]', lambda found: b"\\%03d" % found[0][0], os.fsencode(text)).decode() + '"'


def _tcl(text: str) -> str:
    return '"' + re.sub(r'["\\$\[\]{}]', r"\\\g<0>", text).replace("\n", "\\n") + '"'


_LUA = {
    "opening": 'family("hpctorch")',
    "summary": "whatis({0})",
    "require": 'if mode() == "load" and not isFile({0}) then LmodError({1}) end',
    "need": "depends_on({0})",
    "drop": "unload({0})",
    "set": "pushenv({0}, {1})",
    # Lmod would hand the second line of a value to the shell as a command.
    "set lines": 'if myShellType() == "sh" then\n'
    '  execute{{cmd={2}, modeA={{"load"}}}}\n'
    '  execute{{cmd={3}, modeA={{"unload"}}}}\n'
    'elseif mode() == "load" then\n'
    '  LmodError({0} .. " holds several lines, which Lmod can set only in a shell like bash")\n'
    "end",
    "unset": "unsetenv({0})",
    "prepend": "prepend_path({0}, {1})",
    "prepend word": 'prepend_path({0}, {1}, " ")',
    "append": "append_path({0}, {1})",
    "remove": "remove_path({0}, {1})",
}
_TCL = {
    "opening": "#%Module\nconflict {0}\n# From version 5.1, an unload can put a variable's earlier value back.\n"
    'set assign [expr {{[llength [info commands pushenv]] ? "pushenv" : "setenv"}}]',
    "summary": "module-whatis {0}",
    "require": "if {{[module-info mode load] && ![file exists {0}]}} {{error {1}}}",
    "need": "module load {0}",
    "drop": "if {{[module-info mode load]}} {{module unload {0}}}",
    "set": "$assign {0} {1}",
    "set lines": "$assign {0} {1}",
    "unset": "unsetenv {0}",
    "prepend": "prepend-path {0} {1}",
    "prepend word": 'prepend-path --delim " " {0} {1}',
    "append": "append-path {0} {1}",
    "remove": "remove-path {0} {1}",
}
_LANGUAGES = {".lua": (_LUA, _lua), "": (_TCL, _tcl)}


def _assignment(name: str, value: str) -> tuple[str, ...]:
    if "\n" not in value:
        return "set", name, value
    escaped = "".join(f"\\{byte:03o}" for byte in os.fsencode(value))
    # The x keeps the shell from dropping a newline at the end.
    command = f"""{name}=$(printf '{escaped}x'); export {name}="${{{name}%x}}";"""
    return "set lines", name, value, command, f"unset {name}"


def _statements(build: Build, from_setup: Changes) -> Iterator[tuple[str, ...]]:
    site, shell, python = build.host.site, build.host.shell, build.prefix / "bin/python"
    caveat = GPU_CAVEAT if Manifest.read(build.folder).awaits_gpu else ""
    yield "opening", site.module_name
    yield "summary", f"PyTorch {build.plan.torch_version} for {site.name}, built by hpctorch{caveat}"
    yield "require", str(python), gone(python)
    if site.container:  # everything else is set inside
        yield from _applying(Changes(prepended={"PATH": [str(build.folder / "bin")]}, assigned=dict(site.run_env)))
        return
    yield from (("prepend", "MODULEPATH", folder) for folder in (site.modules.use if site.modules else ()))
    yield from (("need", name) for name in shell.modules)
    yield from (("drop", name) for name in (site.modules.unload if site.modules else ()))
    # What those modules added is for the site's own Python.
    yield from (("remove", "PYTHONPATH", folder) for folder in shell.python_path.split(":") if folder)
    yield from (*_applying(from_setup), *_applying(changes_for(build)))


def _applying(changes: Changes) -> Iterator[tuple[str, ...]]:
    yield from (("unset", name) for name in sorted(changes.unset))
    for name, entries in sorted(changes.prepended.items()):
        separator = separator_of(name)
        yield "prepend" if separator == ":" else "prepend word", name, separator.join(entries)
    yield from (("append", name, ":".join(entries)) for name, entries in sorted(changes.appended.items()))
    yield from (_assignment(name, value) for name, value in sorted(changes.assigned.items()))


def write(build: Build, from_setup: Changes) -> None:
    """They hold the profile's values, and so are private until the build is published."""
    folder, statements = build.folder, list(_statements(build, from_setup))
    if build.host.site.container:
        script = f'#!/bin/sh\nexec {shlex.quote(str(folder / RUN_SCRIPT))} python "$@"\n'
        files.write_text(folder / "bin/python", script, 0o777)
    name, earlier = build.host.site.module_name, name_of(folder)
    for suffix, (forms, quote) in _LANGUAGES.items():
        lines = [forms[kind].format(*map(quote, rest)) for kind, *rest in statements]
        files.write_text(folder / FOLDER / name / f"{folder.name}{suffix}", "\n".join([*lines, ""]), files.PRIVATE)
    if earlier not in ("", name):
        files.remove(folder / FOLDER / earlier)


def drop_gpu_caveat(folder: Path) -> None:
    for path in (folder / FOLDER).glob("*/[!.]*"):
        files.write_text(path, os.fsdecode(path.read_bytes()).replace(GPU_CAVEAT, "", 1), keep_mode=True)


def name_of(folder: Path) -> str:
    """Of this build's module. Empty if it has no modulefiles."""
    homes = sorted((folder / FOLDER).glob("*"))
    return next(
        (home.name for home in homes if all((home / f"{folder.name}{each}").exists() for each in _LANGUAGES)), ""
    )


def rivals(name: str, module_path: str) -> list[str]:
    """The centre's own modules of this name. Lmod may take their default in place of ours."""
    folders = (Path(folder) for folder in module_path.split(":") if folder)
    theirs = (
        folder / name for folder in folders if not (folder.name == FOLDER and (folder.parent / "builds").is_dir())
    )
    return [str(folder) for folder in theirs if os.path.isdir(folder)]


def index(layout: Layout, builds: Sequence[str], current: str) -> None:
    """One folder for `module use`, with these builds in it. The current one is the default."""
    names = {build: name_of(layout.builds / build) for build in builds}
    for name in {*names.values(), *(folder.name for folder in layout.modulefiles.glob("*/"))} - {""}:
        _index_of(layout, name, [build for build in builds if names[build] == name], current)


def _index_of(layout: Layout, module: str, builds: Sequence[str], current: str) -> None:
    folder = layout.modulefiles / module
    wanted = {f"{build}{suffix}": layout.builds / build / FOLDER / module for build in builds for suffix in _LANGUAGES}
    for name, home in wanted.items():
        if name.endswith(".lua") and os.geteuid() == 0 and not (home / name).stat().st_mode & stat.S_IROTH:
            files.write_text(folder / name, f"{_STAND_IN}assert(loadfile({_lua(str(home / name))}))()\n")
            (folder / name).chmod(0o644)
        else:
            files.replace_symlink(folder / name, home / name)
    for path in folder.glob("[!.]*"):
        if path.name not in wanted and (path.is_symlink() or files.text_of(path).startswith(_STAND_IN)):
            path.unlink()
    default = folder / ".version"
    if current in wanted:
        files.write_text(default, f"#%Module\nset ModulesVersion {_tcl(current)}\n")
    elif default.exists() and not any(_tcl(name) in default.read_text() for name in wanted):
        default.unlink()
