"""The handler of `explain`."""

import argparse
import codecs
import io
import sys
from typing import cast

from hpctorch.cli.output import print_findings
from hpctorch.diagnose import logs
from hpctorch.errors import UsageError
from hpctorch.finding import select_faults

# The first bytes of gzip, xz, bzip2, zstd and UTF-16 files.
BINARY_PREFIXES = (b"\x1f\x8b", b"\xfd7zXZ", b"BZh", b"\x28\xb5\x2f\xfd", codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def handle_explain(arguments: argparse.Namespace) -> None:
    try:
        with _open_log(arguments.log) as log:
            if log.peek().startswith(BINARY_PREFIXES):
                raise UsageError(f"{arguments.log} is compressed or in UTF-16; pipe it through zcat, xzcat or iconv")
            result = logs.analyse_log(log)
    except OSError as error:
        raise UsageError(f"{arguments.log}: {error.strerror}") from None
    if select_faults(result.findings):
        closing = ""
    elif result.ends_in_success:
        closing = "this log ends in a success, and shows no failure"
    else:
        closing = "no failure recognised"
    print_findings(result.findings, closing, as_json=arguments.json)


def _open_log(path: str) -> io.BufferedReader:
    if path == "-":
        return cast(io.BufferedReader, sys.stdin.buffer)
    return open(path, "rb")
