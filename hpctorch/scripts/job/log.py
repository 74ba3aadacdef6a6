"""Writes to the job's log, and measures it."""

import os
import sys


def say(*lines: str) -> None:
    sys.stderr.write("".join(f"hpctorch: {line}\n" for line in lines))
    sys.stderr.flush()


def measure_log() -> int:
    return os.fstat(1).st_size + os.fstat(2).st_size
