"""The one type that every diagnosis yields."""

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
    # Of a check of `verify`: it could not run, because the node has no GPU that suits the build.
    awaits_gpu: bool = False

    def __str__(self) -> str:
        lines = [f"{self.level:<12}{self.name}: {self.summary}"]
        lines += [f"{'':<12}| {line.strip()}" for line in self.evidence.splitlines() if line.strip()]
        lines += [f"{'':<12}fix: {self.fix}"] if self.fix else []
        return "\n".join(lines)


def faults(findings: list[Finding]) -> list[Finding]:
    return [finding for finding in findings if finding.level == FAULT]


def concerns(findings: list[Finding]) -> list[Finding]:
    """What must not pass unseen."""
    return [finding for finding in findings if finding.level in (FAULT, WARNING, UNKNOWN)]
