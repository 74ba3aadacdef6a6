"""Finds the event that ended a run, and then what explains it."""

from __future__ import annotations

import io
from dataclasses import dataclass, replace
from typing import BinaryIO

from hpctorch import data
from hpctorch.diagnose.logs import lines
from hpctorch.diagnose.logs.course import Course
from hpctorch.diagnose.logs.patterns import UNKNOWN, compiled, rules
from hpctorch.finding import FAULT, WARNING, Finding, faults

CUT_OFF = "The log ends inside a traceback, before the line that names the error."


@dataclass(frozen=True)
class Explanation:
    findings: list[Finding]  # the root cause, if anything failed, and then what went wrong silently
    ends_in_success: bool


def read(log: BinaryIO, lines_before: int = 0) -> Explanation:
    course = Course()
    for item in lines.read(log, lines_before):
        course.take(item)
    root, level = course.root()
    last_lines = item.last_lines() if isinstance(item, lines.Stretch) else []
    is_success = not root and _ends_in_success(last_lines)
    findings = [root.finding(level)] if root else []
    # A time limit is worth knowing of even if an error came first.
    beside = [hit for hit in course.episode.values() if hit.rule.rank == "error" and hit.rule.name != UNKNOWN]
    beside += course.silent.values()
    for hit in (hit for hit in beside if not (root and hit.rule is root.rule)):
        is_fault = hit.rule.rank == "dropped" and not (findings or is_success)
        findings.append(hit.finding(FAULT if is_fault else WARNING))
    if not faults(findings) and _ends_in_a_traceback(last_lines):
        findings.append(
            Finding(UNKNOWN, FAULT, CUT_OFF, fix="Give `explain` the rest of the log, or the job's stderr.")
        )
    return Explanation(findings, is_success)


def _ends_in_a_traceback(last_lines: list[str]) -> bool:
    headings = (text for text in reversed(last_lines) if text.strip() and not text.startswith("  "))
    return lines.TRACEBACK.decode() in next(headings, "")


def _ends_in_success(last_lines: list[str]) -> bool:
    forms = data.log_lines()
    for text in reversed(last_lines):
        if compiled(*forms.successes).search(text):
            return True
        if not compiled(*forms.closing).search(text):
            break
    return False


def explain(log: BinaryIO, lines_before: int = 0) -> list[Finding]:
    return read(log, lines_before).findings


def known_cause(text: str) -> Finding | None:
    """For a message that is shown anyway, so that an unknown cause adds nothing."""
    unsure = {rule.name for rule in rules() if rule.rank in ("layer", "summary")}
    found = (each for each in explain(io.BytesIO(text.encode(errors="replace"))) if each.name not in unsure)
    return next((replace(each, evidence=each.evidence.partition(": ")[2]) for each in found), None)
