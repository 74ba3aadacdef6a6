"""Results on stdout, as text or as JSON."""

import json
from collections.abc import Mapping

from hpctorch.finding import Finding
from hpctorch.secrets import redact

MIN_LABEL_WIDTH = 12


def print_json(content: object) -> None:
    print(redact(json.dumps(content, indent=2, default=str)))


def print_findings(findings: list[Finding], closing: str, *, as_json: bool) -> None:
    """Print the findings and then the closing line. JSON has no closing line."""
    if as_json:
        print_json([finding.to_dict() for finding in findings])
        return
    lines = [str(finding) for finding in findings]
    lines.append(closing)
    print(redact("\n".join(line for line in lines if line)))


def print_rows(rows: Mapping[str, object]) -> None:
    """Print labels and values in two columns, and leave out the empty values."""
    width = max(MIN_LABEL_WIDTH, *(len(label) + 2 for label in rows))
    for label, value in rows.items():
        if value:
            indented = str(value).replace("\n", "\n" + " " * width)
            print(f"{label:<{width}}{indented}")
