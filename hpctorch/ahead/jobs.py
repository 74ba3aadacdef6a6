"""What a worker process does with one file."""

from __future__ import annotations

import contextlib
import filecmp
import functools
import shlex
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import Any

from hpctorch.ahead import overloads, preprocessed
from hpctorch.ahead.board import Board, Work
from hpctorch.ahead.commands import Command
from hpctorch.ahead.preprocessed import Unit
from hpctorch.data import table
from hpctorch.host import files
from hpctorch.host.checkout import text_of
from hpctorch.host.executor import Executor, Measured

CACHED = "in ccache"
PRECOMPILED = "precompiled headers"
# ccache puts this before the compiler on a miss, and stores the result under the key of the plain command.
PREFIX = "hpctorch-compile"
PREFIX_SCRIPT = '#!/bin/sh\nunset CCACHE_PREFIX\nexec /bin/sh -c "$HPCTORCH_COMPILE"\n'


@dataclass(frozen=True)
class Scan:
    unit: Unit
    dependencies: bytes


@dataclass(frozen=True)
class Outline:
    """The little that planning needs of every file."""

    is_cached: bool = False
    own_size: int = 0
    header_size: int = 0  # 0 unless there is a Scan


@dataclass(frozen=True)
class Result:
    code: int
    seconds: float
    peak_memory: int
    was_killed: bool
    manner: str = ""

    @classmethod
    def of(cls, ran: Measured, manner: str = "") -> Result:
        said = any(sign.encode() in ran.output for sign in table("compile")["killed"])
        return cls(ran.code, ran.seconds, ran.peak_memory, ran.code in (-9, 137) or bool(ran.code and said), manner)


@functools.lru_cache(maxsize=3)
def _contents(header: Path) -> Any:
    return Board(header.parent).read("contents")


class Worker:
    def __init__(self, work: Work, board: Board, executor: Executor, tmp: Path) -> None:
        self.work = work
        self.board = board
        self.executor = executor
        self.tmp = tmp

    def scan(self, file: int) -> None:
        if self.board.claim(f"scanning/{file}"):
            with self._scratch(file) as folder:
                self.board.post(f"outlines/{file}", self._scan(file, folder))

    def _scan(self, file: int, folder: Path) -> Outline:
        command = self.work.commands[file]
        only_looking = "CCACHE_READONLY_DIRECT=1 CCACHE_NOSTATS=1 CCACHE_PREFIX=false"
        if not self._run(f"{only_looking} {command.writing(folder / 'o', folder / 'd')}").code:
            return Outline(is_cached=True)
        if not command.is_cxx:
            return Outline()
        output = self._preprocess(command, "-MD", "-MT", command.output, "-MF", folder / "d", command.source)
        if b'"<command-line>"' not in output[:8192]:  # as only GCC spells it
            return Outline()
        unit = preprocessed.read(output)
        self.board.post(f"scans/{file}", Scan(unit, (folder / "d").read_bytes()))
        return Outline(own_size=unit.own_size, header_size=sum(header.size for header in unit.headers))

    def precompile(self, file: int, header: Path, includes: bytes) -> Result:
        """With the flags of `file`."""
        command = self.work.commands[file]
        header.parent.mkdir(exist_ok=True)
        header.write_bytes(includes)
        texts: dict[int, bytes] = {}
        unit = preprocessed.read(self._preprocess(command, "-x", "c++-header", header), texts)
        if not texts or not unit.is_closed:
            return Result(1, 0, 0, was_killed=False)
        Board(header.parent).post("contents", (unit.digest, unit.order, overloads.names_of(unit, texts)))
        return Result.of(self._run(command.uncached("-x", "c++-header", "-c", header, "-o", f"{header}.gch")))

    def compile(self, file: int, header: Path | None) -> Result:
        command, scan = self.work.commands[file], self.board.read(f"scans/{file}")
        with self._scratch(file) as folder:
            if not scan:
                ran = self._run(
                    f"CCACHE_STATSLOG={shlex.quote(str(folder / 'log'))} {command.writing(folder / 'o', folder / 'd')}"
                )
                return Result.of(ran, CACHED if "_cache_hit" in text_of(folder / "log") else "")
            objection = self._objection(command, scan.unit, header) if header else ""
            if header and not objection:
                result = Result.of(self._compile(command, scan, folder, header), PRECOMPILED)
                if not result.code or result.was_killed:
                    return result
                objection = "it fails with the precompiled headers"
            return Result.of(self._compile(command, scan, folder, None), objection and f"plainly, as {objection}")

    def _objection(self, command: Command, whole: Unit, header: Path) -> str:
        """Preprocesses the file as it would be compiled, and compares that with the plain way."""
        digest, order, names = _contents(header)
        texts: dict[int, bytes] = {}
        output = self._preprocess(command, "-fpch-preprocess", "-include", header, command.source)
        rest = preprocessed.read(output, texts)
        if digest + rest.digest + self._twins(whole, {*order, *rest.order}) != whole.digest:
            return "its headers would read differently"
        if rebound := overloads.rebound(whole.order, order + rest.order, overloads.names_of(rest, texts) | names):
            return f"a header might mean something else by {b', '.join(rebound[:3]).decode()}"
        return ""

    def _twins(self, whole: Unit, present: set[int]) -> int:
        """The digest of headers that `#pragma once` skips for being copies. Plainly, their dates decide that."""
        missing = [each for each in whole.headers if each.size and not each.is_system and each.key not in present]
        return sum(
            header.key
            for header in missing[:10]
            if any(
                filecmp.cmp(self.work.folder / header.path, self.work.folder / other.path, shallow=False)
                for other in whole.headers
                if other.key in present and other.size == header.size and other.path != header.path
            )
        )

    def _compile(self, command: Command, scan: Scan, folder: Path, header: Path | None) -> Measured:
        """The scan's list of headers stands in for the compiler's, which would leave out the precompiled ones."""
        (folder / "scanned").write_bytes(scan.dependencies)
        real = command.uncached(
            *(["-include", str(header)] if header else []), "-c", command.source, "-o", folder / "o"
        )
        if header:
            # GCC forgets a precompiled header's diagnostic pragmas, and gives the warnings that they had silenced.
            real = f'said=$({real} 2>&1) || {{ code=$?; echo "$said" >&2; exit $code; }}'
        script = f"{real} && {shlex.join(['cp', str(folder / 'scanned'), str(folder / 'd')])}"
        settings = f"CCACHE_DEPEND=1 CCACHE_PREFIX={PREFIX} HPCTORCH_COMPILE={shlex.quote(script)}"
        return self._run(f"{settings} {command.writing(folder / 'o', folder / 'd')}")

    def _preprocess(self, command: Command, *words: str | Path) -> bytes:
        """Empty if it fails."""
        ran = self._run(f"{command.uncached(*preprocessed.OPTIONS, *words)} 2>/dev/null")
        return b"" if ran.code else ran.output

    def _run(self, script: str) -> Measured:
        return self.executor.measure(script, self.work.folder)

    @contextlib.contextmanager
    def _scratch(self, file: int) -> Iterator[Path]:
        folder = self.tmp / str(file)
        folder.mkdir(exist_ok=True)
        try:
            yield folder
        finally:
            files.remove(folder)
