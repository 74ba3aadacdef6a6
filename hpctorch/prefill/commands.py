"""Ninja's compile commands. They stay shell text, so that ccache sees what it will see from Ninja."""

from __future__ import annotations

import json
import os
import re
import shlex
from dataclasses import dataclass
from fnmatch import fnmatchcase
from pathlib import Path

from hpctorch import data
from hpctorch.data.rows import FileClass
from hpctorch.system.files import read_text_or_empty

# One word of a shell command, with its quotes and escapes.
_WORD = r"""(?:[^\s'"\\]|'[^']*'|"(?:\\.|[^"\\])*"|\\.)+"""


@dataclass(frozen=True)
class Command:
    """A shell line that compiles one source file into one object file."""

    line: str
    source: str
    output: str
    cost: FileClass

    @property
    def redirected(self) -> str:
        """Return the line, changed to write to $work.o and $work.MF in place of the build tree.

        ccache leaves those two paths out of its key.
        """
        return re.sub(rf" -(o|MF) (?!-){_WORD}", r' -\1 "$work.\1"', self.line)


def parse(line: str, cached_compilers: str) -> Command | None:
    """Parse one of Ninja's command lines. Return None unless the line compiles one file through ccache."""
    if " -c " not in line or " && " in line:
        return None
    first_word = re.match(_WORD, line)
    if not first_word:
        return None
    folder, program = os.path.split(_unquote(first_word[0]))
    # torch.utils.cpp_extension gives -c twice, once without a file.
    paths = {option: _unquote(word) for option, word in re.findall(rf" -([co]) (?!-)({_WORD})", line)}
    if "c" not in paths or "o" not in paths:
        return None
    if program != "ccache" and folder != cached_compilers:
        return None
    return Command(line, source=paths["c"], output=paths["o"], cost=_estimate_cost(paths["c"]))


def _unquote(word: str) -> str:
    return shlex.split(word)[0]


def _estimate_cost(source: str) -> FileClass:
    """Look up the time and memory that compiling a source file takes. The first class that matches the path counts."""
    for file_class in data.compiling().files.values():
        for pattern in file_class.paths:
            if fnmatchcase(source, pattern):
                return file_class
    raise AssertionError("the last class of files matches every path")


class Workload:
    """The objects that a CMake build still lacks. Their times differ a hundredfold, so a count of them misleads."""

    def __init__(self, build: Path) -> None:
        self.seconds: dict[str, float] = {}  # by object file, for the objects that are still missing
        for entry in json.loads(read_text_or_empty(build / "compile_commands.json") or "[]"):
            if "output" not in entry:
                continue
            output = os.path.relpath(build / entry["output"], build)
            if not (build / output).exists():
                self.seconds[output] = _estimate_cost(entry["file"]).seconds
        self.total_seconds = sum(self.seconds.values())
        self.done_seconds = 0.0

    def record_finished_file(self, output: str) -> float:
        """Note that Ninja has made a file, and return the share of the work that is done, or 0 if that is unknown."""
        self.done_seconds += self.seconds.pop(output, 0)
        if not self.total_seconds:
            return 0
        return self.done_seconds / self.total_seconds
