"""Running one compile command through ccache, with its output thrown away."""

from __future__ import annotations

import shlex
import tempfile
from dataclasses import dataclass
from pathlib import Path

from hpctorch.ahead.commands import Command
from hpctorch.data import table
from hpctorch.host.checkout import text_of
from hpctorch.host.executor import Executor


@dataclass(frozen=True)
class Result:
    code: int
    seconds: float
    peak_memory: int
    was_killed: bool
    was_cached: bool


def is_cached(executor: Executor, folder: Path, command: Command) -> bool:
    return not run(executor, folder, command, "CCACHE_READONLY_DIRECT=1 CCACHE_NOSTATS=1 CCACHE_PREFIX=false").code


def run(executor: Executor, folder: Path, command: Command, settings: str = "") -> Result:
    with tempfile.TemporaryDirectory(prefix="ahead-", dir=executor.env.get("TMPDIR")) as scratch:
        output, dependencies, log = (Path(scratch, name) for name in ("o", "d", "log"))
        line = f"{settings} CCACHE_STATSLOG={shlex.quote(str(log))} {command.writing(output, dependencies)}"
        ran = executor.measure(line, folder)
        was_cached = "_cache_hit" in text_of(log)
    reports_a_kill = any(sign.encode() in ran.output for sign in table("compile")["killed"])
    was_killed = ran.code in (-9, 137) or bool(ran.code and reports_a_kill)
    return Result(ran.code, ran.seconds, ran.peak_memory, was_killed, was_cached)
