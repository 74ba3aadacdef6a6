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
from hpctorch.system.files import text_of

_WORD = r"""(?:[^\s'"\\]|'[^']*'|"(?:\\.|[^"\\])*"|\\.)+"""


@dataclass(frozen=True)
class Command:
    line: str
    source: str
    output: str
    cost: FileClass

    @property
    def redirected(self) -> str:
        """It writes to $work.o and $work.MF in place of the build tree. ccache leaves those paths out of its key."""
        return re.sub(rf" -(o|MF) (?!-){_WORD}", r' -\1 "$work.\1"', self.line)


def parse(line: str, cached_compilers: str) -> Command | None:
    """None unless it compiles one file through ccache."""
    if " -c " not in line or " && " in line or not (first := re.match(_WORD, line)):
        return None
    folder, program = os.path.split(shlex.split(first[0])[0])
    # torch.utils.cpp_extension gives -c twice, once without a file.
    named = {option: shlex.split(word)[0] for option, word in re.findall(rf" -([co]) (?!-)({_WORD})", line)}
    if len(named) < 2 or (program != "ccache" and folder != cached_compilers):
        return None
    return Command(line, named["c"], named["o"], cost_of(named["c"]))


def cost_of(source: str) -> FileClass:
    classes = data.compiling().files.values()
    return next(each for each in classes if any(fnmatchcase(source, path) for path in each.paths))


class Workload:
    """The objects that a CMake build still lacks. Their times differ a hundredfold, so a count of them misleads."""

    def __init__(self, build: Path) -> None:
        entries = json.loads(text_of(build / "compile_commands.json") or "[]")
        outputs = (
            (os.path.relpath(build / each["output"], build), each["file"]) for each in entries if "output" in each
        )
        self.seconds = {name: cost_of(source).seconds for name, source in outputs if not (build / name).exists()}
        self.whole, self.done = sum(self.seconds.values()), 0.0

    def share_after(self, output: str) -> float:
        """The share of the work that is done once Ninja has made this file. 0 if that is not known."""
        self.done += self.seconds.pop(output, 0)
        return self.done / self.whole if self.whole else 0
