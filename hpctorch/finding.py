"""Finding, the type in which every diagnosis reports its results."""

from dataclasses import dataclass

OK = "ok"
NOTE = "note"
UNCHECKED = "not checked"
UNKNOWN = "unknown"
ADVICE = "advice"
WARNING = "warning"
FAULT = "fault"


@dataclass(frozen=True)
class Finding:
    name: str
    level: str
    summary: str
    evidence: str = ""
    fix: str = ""
    # Set when a check of `verify` could not run, because the node has no GPU that suits the build.
    awaits_gpu: bool = False

    def to_dict(self) -> dict[str, str]:
        """Return the fields that `--json` shows."""
        return {name: getattr(self, name) for name in ("name", "level", "summary", "evidence", "fix")}

    def __str__(self) -> str:
        indent = " " * 12
        lines = [f"{self.level:<12}{self.name}: {self.summary}"]
        for line in self.evidence.splitlines():
            if line.strip():
                lines.append(f"{indent}| {line.strip()}")
        if self.fix:
            lines.append(f"{indent}fix: {self.fix}")
        return "\n".join(lines)


def select_faults(findings: list[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.level == FAULT]


def select_concerns(findings: list[Finding]) -> list[Finding]:
    """Return the findings that the user must see: faults, warnings and unknowns."""
    return [finding for finding in findings if finding.level in (FAULT, WARNING, UNKNOWN)]
