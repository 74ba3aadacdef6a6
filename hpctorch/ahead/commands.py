"""Ninja's compile commands. They stay shell text, so that ccache sees what it will see from Ninja."""

from __future__ import annotations

import os
import re
import shlex
import sys
from dataclasses import dataclass
from pathlib import Path

_WORD = r"""(?:[^\s'"\\]|'[^']*'|"(?:\\.|[^"\\])*"|\\.)+"""
# torch.utils.cpp_extension gives -c twice, once without a file.
_PER_FILE = re.compile(rf" -(c|o|MF|MT) (?!-)({_WORD})| -(?:MM?D|c)(?= )")


@dataclass(frozen=True)
class Command:
    shared: str  # the compiler and its flags, which similar files have in common
    own: tuple[tuple[int, str], ...]  # the options that name files, each with its place in `shared`
    source: str
    output: str

    def writing(self, output: Path, dependencies: Path) -> str:
        """The whole command. ccache leaves these two paths out of its key."""
        moved = {"-o": output, "-MF": dependencies}
        text = self.shared
        for place, words in reversed(self.own):
            option = words.split()[0]
            words = f" {option} {shlex.quote(str(moved[option]))}" if option in moved else words
            text = text[:place] + words + text[place:]
        return text


def parse(line: str, cached_compilers: str) -> Command | None:
    """None unless it compiles one file through ccache."""
    if " -c " not in line or " && " in line or not (first := re.match(_WORD, line)):
        return None
    folder, program = os.path.split(shlex.split(first[0])[0])
    if program != "ccache" and folder != cached_compilers:
        return None
    own, named, removed = [], {}, 0
    for found in _PER_FILE.finditer(line):
        own.append((found.start() - removed, found[0]))
        removed += len(found[0])
        named[found[1]] = found[2]
    if not {"c", "o"} <= set(named):
        return None
    source, output = (shlex.split(named[option])[0] for option in ("c", "o"))
    return Command(sys.intern(_PER_FILE.sub("", line)), tuple(own), source, output)
