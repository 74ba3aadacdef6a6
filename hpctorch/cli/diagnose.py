"""check and explain."""

import argparse
import codecs
import io
import sys
from dataclasses import asdict, replace
from typing import Any, cast

from hpctorch.cli import display, options
from hpctorch.cli.build import request_of
from hpctorch.commands.check import check
from hpctorch.diagnose import logs
from hpctorch.errors import UsageError
from hpctorch.finding import Finding, faults
from hpctorch.secrets import redact
from hpctorch.workspace import history

# How gzip, xz, bzip2, zstd and UTF-16 begin.
NOT_TEXT = (b"\x1f\x8b", b"\xfd7zXZ", b"BZh", b"\x28\xb5\x2f\xfd", codecs.BOM_UTF16_LE, codecs.BOM_UTF16_BE)


def register(commands: Any) -> None:
    parser = options.add_command(commands, "check", handle_check, reports=True)
    options.add_profile(parser)
    parser.add_argument("--here", action="store_true", help="as if the build were to run on this host")
    parser.add_argument("--update", action="store_true", help="fetch branches again and update the conda packages")

    parser = options.add_command(commands, "explain", handle_explain, reports=True)
    parser.add_argument("log", metavar="LOG|-", help="the output of any PyTorch build, job or import")


def print_findings(findings: list[Finding], arguments: argparse.Namespace, closing: str = "") -> None:
    if arguments.json:
        options.print_json([asdict(finding) for finding in findings])
    else:
        print(redact("\n".join(filter(None, [*map(str, findings), closing]))))


def handle_check(arguments: argparse.Namespace) -> int:
    """Say in seconds whether a build will work. Fetches the sources and makes the environment first."""
    request = replace(request_of(arguments, "check"), only_checks=True)
    history.remember(request.profile)
    with display.opened() as shown:
        findings = check(request, shown, here=arguments.here)
    count = len(faults(findings))
    closing = f"{count} problem(s) would stop this build" if count else "no problem found"
    print_findings(findings, arguments, f"\n{closing}")
    return 1 if count else 0


def handle_explain(arguments: argparse.Namespace) -> None:
    """Say why a build, a job or an import failed."""
    try:
        with sys.stdin.buffer if arguments.log == "-" else open(arguments.log, "rb") as log:
            if cast(io.BufferedReader, log).peek().startswith(NOT_TEXT):
                raise UsageError(f"{arguments.log} is compressed or in UTF-16; pipe it through zcat, xzcat or iconv")
            found = logs.read(log)
    except OSError as error:
        raise UsageError(f"{arguments.log}: {error.strerror}") from None
    closing = "this log ends in a success, and shows no failure" if found.ends_in_success else "no failure recognised"
    print_findings(found.findings, arguments, "" if faults(found.findings) else closing)
