"""Runs pip, and keeps some packages out of the requirements files that it reads.

Usage: pip_filter.py PATTERNS REPORT ARGUMENT...

PATTERNS has the packages' names, with commas between them. Each line that is left out goes into the file REPORT, as
JSON. pip has no option for this, and no other program reads a requirements file exactly as pip does.
"""

from __future__ import annotations

import importlib
import json
import re
import sys
from fnmatch import fnmatchcase
from typing import Any, Iterable, Iterator

# The guard's own constraints name the same packages, and must stay.
GUARD_PINS = "built-for-this-cluster.txt"


def leave_out(patterns: list[str], report: str) -> None:
    """Make pip skip the requirements and constraints whose package matches a pattern."""
    commands: Any = importlib.import_module("pip._internal.cli.req_command")
    parse_all = commands.parse_requirements

    def parse_others(filename: str, *arguments: Any, **options: Any) -> Iterator[Any]:
        for parsed in parse_all(filename, *arguments, **options):
            requirement = commands.install_req_from_parsed_requirement(parsed)
            name = re.sub(r"[-_.]+", "-", requirement.name or "").lower()
            if filename.endswith(GUARD_PINS) or not any(fnmatchcase(name, pattern) for pattern in patterns):
                yield parsed
            elif requirement.match_markers():
                entry = {
                    "name": name,
                    "text": parsed.requirement,
                    "specifier": str(requirement.specifier),
                    "place": parsed.line_source or "",
                    "is_constraint": parsed.constraint,
                }
                with open(report, "a", encoding="utf-8") as file:
                    print(json.dumps(entry), file=file)

    commands.parse_requirements = parse_others


def end_comments_at_their_line() -> None:
    """Keep a comment that follows a requirement, and ends in a backslash, from swallowing the next line."""
    reader: Any = importlib.import_module("pip._internal.req.req_file")
    join_lines = reader.join_lines

    def join_uncommented_lines(lines: Iterable[tuple[int, str]]) -> Any:
        return join_lines((number, re.sub(r"(\s#.*\\)$", r"\1 ", line)) for number, line in lines)

    reader.join_lines = join_uncommented_lines


def main() -> int:
    patterns = sys.argv.pop(1).split(",")
    report = sys.argv.pop(1)
    # The modules beside this script must not hide a package's.
    del sys.path[0]
    leave_out(patterns, report)
    end_comments_at_their_line()
    return int(importlib.import_module("pip._internal.cli.main").main())


if __name__ == "__main__":
    sys.exit(main())
