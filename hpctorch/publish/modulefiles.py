"""Writes modulefiles side by side: Lua for Lmod, and Tcl for Environment Modules. Each system ignores the other's."""

import os
import re
import shlex
import stat
from collections.abc import Iterator, Sequence
from pathlib import Path

from hpctorch.plan.changes import Changes, get_path_separator
from hpctorch.plan.layout import Layout
from hpctorch.publish.activation import RUN_SCRIPT
from hpctorch.publish.job_env import Build, describe_missing_python, make_job_changes
from hpctorch.system import files
from hpctorch.workspace.manifest import Manifest
from hpctorch.workspace.standing import NO_GPU_YET

FOLDER = "modulefiles"
_STAND_IN = "-- For root, Lmod ignores a modulefile that others cannot read.\n"
GPU_CAVEAT = f"; it {NO_GPU_YET}"

# A line of a modulefile in neither language: a key of _LUA and _TCL, followed by the arguments.
Statement = tuple[str, ...]


def _quote_lua(text: str) -> str:
    """Quote a string for Lua. Quotes, backslashes and bytes that are not printable ASCII become decimal escapes."""
    escaped = re.sub(rb'[^ -~]|["\\]', lambda match: b"\\%03d" % ord(match[0]), os.fsencode(text))
    return f'"{escaped.decode()}"'


def _quote_tcl(text: str) -> str:
    escaped = re.sub(r'["\\$\[\]{}]', r"\\\g<0>", text).replace("\n", "\\n")
    return f'"{escaped}"'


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
# The templates and the quoting function for each suffix of a modulefile.
_LANGUAGES = {".lua": (_LUA, _quote_lua), "": (_TCL, _quote_tcl)}


def _make_assignment(name: str, value: str) -> Statement:
    """Make the statement that sets a variable. A value of several lines comes with shell commands for Lmod."""
    if "\n" not in value:
        return "set", name, value
    escaped = "".join(f"\\{byte:03o}" for byte in os.fsencode(value))
    # The x keeps the shell from dropping a newline at the end.
    command = f"""{name}=$(printf '{escaped}x'); export {name}="${{{name}%x}}";"""
    return "set lines", name, value, command, f"unset {name}"


def _make_statements(build: Build, from_setup: Changes) -> Iterator[Statement]:
    """Yield all the statements of a build's modulefile."""
    site = build.host.site
    python = build.prefix / "bin/python"
    summary = f"PyTorch {build.plan.torch_version} for {site.name}, built by hpctorch"
    if Manifest.read(build.folder).awaits_gpu:
        summary += GPU_CAVEAT
    yield "opening", site.module_name
    yield "summary", summary
    yield "require", str(python), describe_missing_python(python)
    if site.container:  # everything else is set inside the container
        outside = Changes(prepended={"PATH": [str(build.folder / "bin")]}, assigned=dict(site.run_env))
        yield from _make_variable_statements(outside)
    else:
        yield from _make_module_statements(build)
        yield from _make_variable_statements(from_setup)
        yield from _make_variable_statements(make_job_changes(build))


def _make_module_statements(build: Build) -> Iterator[Statement]:
    """Yield the statements that load the modules with which the build was made."""
    modules = build.host.site.modules
    shell = build.host.shell
    if modules:
        for folder in modules.use:
            yield "prepend", "MODULEPATH", folder
    for name in shell.modules:
        yield "need", name
    if modules:
        for name in modules.unload:
            yield "drop", name
    # What those modules added to PYTHONPATH is for the site's Python.
    for folder in shell.python_path.split(":"):
        if folder:
            yield "remove", "PYTHONPATH", folder


def _make_variable_statements(changes: Changes) -> Iterator[Statement]:
    for name in sorted(changes.unset):
        yield "unset", name
    for name, entries in sorted(changes.prepended.items()):
        separator = get_path_separator(name)
        kind = "prepend" if separator == ":" else "prepend word"
        yield kind, name, separator.join(entries)
    for name, entries in sorted(changes.appended.items()):
        yield "append", name, ":".join(entries)
    for name, value in sorted(changes.assigned.items()):
        yield _make_assignment(name, value)


def write(build: Build, from_setup: Changes) -> None:
    """Write a build's modulefiles. They hold the profile's values, and so are private until the build is published."""
    folder = build.folder
    statements = list(_make_statements(build, from_setup))
    if build.host.site.container:
        script = f'#!/bin/sh\nexec {shlex.quote(str(folder / RUN_SCRIPT))} python "$@"\n'
        files.write_text(folder / "bin/python", script, 0o777)
    name = build.host.site.module_name
    earlier_name = find_module_name(folder)
    for suffix, (templates, quote) in _LANGUAGES.items():
        text = ""
        for kind, *arguments in statements:
            quoted = [quote(argument) for argument in arguments]
            text += templates[kind].format(*quoted) + "\n"
        files.write_text(folder / FOLDER / name / f"{folder.name}{suffix}", text, files.PRIVATE)
    if earlier_name and earlier_name != name:
        files.remove(folder / FOLDER / earlier_name)


def drop_gpu_caveat(folder: Path) -> None:
    """Remove from a build's modulefiles the remark that the build has not yet run on a GPU."""
    for path in (folder / FOLDER).glob("*/[!.]*"):
        text = os.fsdecode(path.read_bytes())
        files.write_text(path, text.replace(GPU_CAVEAT, "", 1), keep_mode=True)


def find_module_name(folder: Path) -> str:
    """Return the name of a build's module, or an empty string if the build has no modulefiles."""
    for module_folder in sorted((folder / FOLDER).glob("*")):
        if all((module_folder / f"{folder.name}{suffix}").exists() for suffix in _LANGUAGES):
            return module_folder.name
    return ""


def find_conflicting_modules(name: str, module_path: str) -> list[str]:
    """Find the centre's modules that have this name. Lmod may take their default in place of hpctorch's."""
    found = []
    for entry in module_path.split(":"):
        if not entry:
            continue
        folder = Path(entry)
        is_in_workspace = folder.name == FOLDER and (folder.parent / "builds").is_dir()
        if not is_in_workspace and os.path.isdir(folder / name):
            found.append(str(folder / name))
    return found


def write_module_index(layout: Layout, builds: Sequence[str], current: str) -> None:
    """Fill the workspace's folder for `module use` with these builds, and make the current build the default."""
    module_of_build = {build: find_module_name(layout.builds / build) for build in builds}
    modules = set(module_of_build.values())
    modules.update(folder.name for folder in layout.modulefiles.glob("*/"))
    modules.discard("")
    for module in modules:
        module_builds = [build for build in builds if module_of_build[build] == module]
        _index_module(layout, module, module_builds, current)


def _index_module(layout: Layout, module: str, builds: Sequence[str], current: str) -> None:
    """Make these builds the versions of one module, and remove the other versions that hpctorch put there."""
    folder = layout.modulefiles / module
    wanted = []
    for build in builds:
        for suffix in _LANGUAGES:
            name = f"{build}{suffix}"
            _link_modulefile(folder / name, layout.builds / build / FOLDER / module / name)
            wanted.append(name)
    for path in folder.glob("[!.]*"):
        if path.name in wanted:
            continue
        if path.is_symlink() or files.read_text_or_empty(path).startswith(_STAND_IN):
            path.unlink()
    default = folder / ".version"
    if current in wanted:
        files.write_text(default, f"#%Module\nset ModulesVersion {_quote_tcl(current)}\n")
    elif default.exists() and not any(_quote_tcl(name) in default.read_text() for name in wanted):
        default.unlink()


def _link_modulefile(link: Path, modulefile: Path) -> None:
    """Link to a modulefile. For root, Lmod ignores a private modulefile, so write a readable one that loads it."""
    if link.name.endswith(".lua") and os.geteuid() == 0 and not modulefile.stat().st_mode & stat.S_IROTH:
        files.write_text(link, f"{_STAND_IN}assert(loadfile({_quote_lua(str(modulefile))}))()\n")
        link.chmod(0o644)
    else:
        files.replace_symlink(link, modulefile)
