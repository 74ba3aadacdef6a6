"""Finds the event that ended a run, and then what explains it."""

from __future__ import annotations

import io
from dataclasses import dataclass, replace
from typing import BinaryIO

from hpctorch import data
from hpctorch.diagnose.logs import lines
from hpctorch.diagnose.logs.hits import Hit
from hpctorch.diagnose.logs.job import JobTracker
from hpctorch.diagnose.logs.patterns import UNKNOWN, compile_any, load_rules
from hpctorch.diagnose.logs.tracker import FailureTracker
from hpctorch.finding import FAULT, WARNING, Finding, select_faults

CUT_OFF = "The log ends inside a traceback, before the line that names the error."


@dataclass(frozen=True)
class Explanation:
    findings: list[Finding]  # the root cause, if anything failed, and then what went wrong silently
    ends_in_success: bool


def analyse_log(log: BinaryIO, lines_before: int = 0) -> Explanation:
    """Find what went wrong in a log, and whether it ends in success. `lines_before` is added to line numbers."""
    job = JobTracker()
    for item in lines.scan(log, lines_before):
        job.feed(item)
    last_lines = []
    if isinstance(item, lines.Stretch):
        last_lines = item.read_last_lines()

    root, level = job.failures.find_root_cause()
    is_success = not root and _ends_in_success(last_lines)
    findings = []
    if root:
        findings.append(job.make_root_finding(root, level))
    for hit in _list_side_issues(job.failures):
        if root and hit.rule is root.rule:
            continue
        if hit.rule.rank == "dropped" and not findings and not is_success:
            findings.append(hit.make_finding(FAULT))
        else:
            findings.append(hit.make_finding(WARNING))
    findings = job.apply_verdict(findings, root)
    if not select_faults(findings) and _ends_in_traceback(last_lines):
        fix = "Give `explain` the rest of the log, or the job's stderr."
        findings.append(Finding(UNKNOWN, FAULT, CUT_OFF, fix=fix))
    return Explanation(findings, is_success)


def _list_side_issues(tracker: FailureTracker) -> list[Hit]:
    """List what is worth knowing even if another error came first, such as a time limit or a dropped feature."""
    known_errors = [hit for hit in tracker.episode.values() if hit.rule.rank == "error" and hit.rule.name != UNKNOWN]
    return [*known_errors, *tracker.silent.values()]


def _ends_in_traceback(last_lines: list[str]) -> bool:
    for text in reversed(last_lines):
        if text.strip() and not text.startswith("  "):
            return lines.TRACEBACK.decode() in text
    return False


def _ends_in_success(last_lines: list[str]) -> bool:
    forms = data.log_lines()
    for text in reversed(last_lines):
        if compile_any(*forms.successes).search(text):
            return True
        if not compile_any(*forms.closing).search(text):
            break
    return False


def explain(log: BinaryIO, lines_before: int = 0) -> list[Finding]:
    """Return the log's root cause, if anything failed, and then what went wrong silently."""
    return analyse_log(log, lines_before).findings


def find_known_cause(text: str) -> Finding | None:
    """Find a known failure in a message. The caller shows the message anyway, so an unknown cause would add nothing."""
    vague_names = {rule.name for rule in load_rules() if rule.rank in ("layer", "summary")}
    for finding in explain(io.BytesIO(text.encode(errors="replace"))):
        if finding.name not in vague_names:
            without_line_number = finding.evidence.partition(": ")[2]
            return replace(finding, evidence=without_line_number)
    return None
