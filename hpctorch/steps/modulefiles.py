"""Modulefiles: Lua for Lmod and Tcl for Environment Modules, side by side. Each system reads only its own."""

from __future__ import annotations

import os
import re
from collections.abc import Callable, Iterator, Sequence
from dataclasses import dataclass
from pathlib import Path

from hpctorch.host import files
from hpctorch.plan.layout import Layout
from hpctorch.steps.runtime import Changes

NAME = "pytorch"
FOLDER = "modulefiles"


@dataclass(frozen=True)
class Module:
    summary: str
    folders: Sequence[str]  # for the module path
    needs: Sequence[str]
    python_path: Sequence[str]  # that those add for the site's own Python
    changes: Sequence[Changes]


def _lua(text: str) -> str:
    return '"' + re.sub(rb'[^ -~]|["\\]', lambda found: b"\\%03d" % found[0][0], os.fsencode(text)).decode() + '"'


def _tcl(text: str) -> str:
    return '"' + re.sub(r'["\\$\[\]{}]', r"\\\g<0>", text).replace("\n", "\\n") + '"'


@dataclass(frozen=True)
class _Language:
    suffix: str
    quote: Callable[[str], str]
    line: Callable[[str, Sequence[str]], str]
    opening: Sequence[str]
    words: dict[str, str]


_LANGUAGES = (
    _Language(
        ".lua",
        _lua,
        lambda word, arguments: f"{word}({', '.join(arguments)})",
        ['family("hpctorch")'],
        {"summary": "whatis", "need": "depends_on", "set": "pushenv", "unset": "unsetenv"}
        | {"prepend": "prepend_path", "append": "append_path", "remove": "remove_path"},
    ),
    _Language(
        "",
        _tcl,
        lambda word, arguments: " ".join([word, *arguments]),
        [
            "#%Module",
            f"conflict {NAME}",
            "# From version 5.1, an unload can put a variable's earlier value back.",
            'set assign [expr {[llength [info commands pushenv]] ? "pushenv" : "setenv"}]',
        ],
        {"summary": "module-whatis", "need": "module load", "set": "$assign", "unset": "unsetenv"}
        | {"prepend": "prepend-path", "append": "append-path", "remove": "remove-path"},
    ),
)


def _statements(module: Module) -> Iterator[tuple[str, ...]]:
    yield "summary", module.summary
    yield from (("prepend", "MODULEPATH", folder) for folder in module.folders)
    yield from (("need", name) for name in module.needs)
    yield from (("remove", "PYTHONPATH", folder) for folder in module.python_path)
    for changes in module.changes:
        yield from (("unset", name) for name in sorted(changes.unset))
        yield from (("prepend", name, ":".join(entries)) for name, entries in sorted(changes.prepended.items()))
        yield from (("append", name, ":".join(entries)) for name, entries in sorted(changes.appended.items()))
        yield from (("set", name, value) for name, value in sorted(changes.assigned.items()))


def write(folder: Path, module: Module) -> None:
    """Into the build in `folder`."""
    for language in _LANGUAGES:
        lines = [
            language.line(language.words[kind], [*map(language.quote, rest)]) for kind, *rest in _statements(module)
        ]
        path = folder / FOLDER / NAME / f"{folder.name}{language.suffix}"
        files.write_text(path, "\n".join([*language.opening, *lines, ""]))


def exist(folder: Path) -> bool:
    return (folder / FOLDER / NAME / folder.name).exists()


def index(layout: Layout, builds: Sequence[str], current: str) -> None:
    """One folder for `module use`, with these builds in it. The current one is the default."""
    folder = layout.modulefiles / NAME
    wanted = {
        f"{build}{language.suffix}": layout.builds / build / FOLDER / NAME
        for build in builds
        for language in _LANGUAGES
        if exist(layout.builds / build)
    }
    for name, home in wanted.items():
        files.point(folder / name, home / name)
    for path in folder.glob("[!.]*"):
        if path.is_symlink() and path.name not in wanted:
            path.unlink()
    default = folder / ".version"
    if current in wanted:
        files.write_text(default, f"#%Module\nset ModulesVersion {_tcl(current)}\n")
    elif default.exists() and not any(_tcl(name) in default.read_text() for name in wanted):
        default.unlink()
