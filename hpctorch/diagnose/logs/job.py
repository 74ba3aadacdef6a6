"""Follows what a job says about itself: its rounds, its failed ranks, and the verdicts of `hpctorch-job` on a hang."""

from __future__ import annotations

import re
from dataclasses import replace

from hpctorch import data
from hpctorch.data.rows import Failure
from hpctorch.diagnose.logs.hits import Hit, make_hit
from hpctorch.diagnose.logs.lines import Line, Stretch
from hpctorch.diagnose.logs.origins import OriginFinder
from hpctorch.diagnose.logs.tracker import FailureTracker
from hpctorch.finding import FAULT, WARNING, Finding

# These failures say that the time is up, but not why. A verdict takes their place.
TIME_LIMITS = ("time-limit", "rounds-used")
# The level of a verdict in a job whose time is not up. Any other verdict is then no finding.
LEVELS_BEFORE_THE_LIMIT = {"hang": FAULT, "hang-in-collective": FAULT, "possible-hang": WARNING, "long-step": WARNING}


class JobTracker:
    """Reads a log's notes and verdicts, and passes the other lines of the last round on to a FailureTracker."""

    def __init__(self) -> None:
        self.failures = FailureTracker()
        self._origins = OriginFinder()
        self._verdict: Hit | None = None
        self._has_moved_since_verdict = False
        self._is_between_rounds = False

    def feed(self, item: Line | Stretch) -> None:
        """Take the next part of the log into account."""
        if isinstance(item, Stretch):
            self._look_for_progress(item)
        else:
            for rule, match in item.matches:
                if rule.rank == "verdict":
                    self._verdict = make_hit(item, rule, match, is_quiet=False)
                    self._has_moved_since_verdict = False
                    return
                if rule.rank == "note":
                    self._record_note(item, rule, match)
                    # A report is shortened, so the traceback itself is the better evidence.
                    if rule.name == "crash" and self._has_seen_exception(match["exception"]):
                        return
        # Slurm ends a round as it ends a cancelled job, and the ranks and launchers complain of that.
        if not self._is_between_rounds:
            self.failures.feed(item)

    def _has_seen_exception(self, exception: str) -> bool:
        """Tell whether a recent error is an exception of the same type."""
        type_name = exception.partition(":")[0]
        recent = [*self.failures.episode.values(), *self.failures.earlier]
        return any(type_name in hit.message.partition("\n")[0] for hit in recent)

    def _look_for_progress(self, stretch: Stretch) -> None:
        if not self._verdict or self._has_moved_since_verdict or self._is_between_rounds:
            return
        forms = data.log_lines()
        if stretch.find_late_match([*forms.successes, *forms.progress]):
            self._has_moved_since_verdict = True

    def _record_note(self, line: Line, rule: Failure, match: re.Match[str]) -> None:
        words = match.groupdict()
        if rule.name == "crash":
            first_error = next(iter(self.failures.episode.values()), line)
            self._origins.record_crash(line, words, episode_start=first_error.number)
        elif rule.name == "srun_exit":
            self._origins.record_srun_exit(line, words)
        elif rule.name == "torchrun_exit":
            self._origins.record_torchrun_exit(line, words)
        elif rule.name == "round_ends":
            self._forget_errors()
            self._is_between_rounds = True
        elif rule.name == "no_next_round":
            self._is_between_rounds = False
        elif rule.name == "clean_slate":
            self._forget_errors()
            self._is_between_rounds = False
            self._verdict = None

    def _forget_errors(self) -> None:
        self.failures = FailureTracker(silent=self.failures.silent)
        self._origins = OriginFinder()

    def make_root_finding(self, root: Hit, level: str) -> Finding:
        """Make the finding for the root cause, with the rank, the node and the source line if the log has them."""
        finding = root.make_finding(level)
        if level != FAULT or root.rule.name in TIME_LIMITS:
            return finding
        sentence = self._origins.describe(root, self.failures.find_episode(root))
        if not sentence:
            return finding
        return replace(finding, summary=f"{finding.summary} {sentence}")

    def apply_verdict(self, findings: list[Finding], root: Hit | None) -> list[Finding]:
        """Put the last verdict in place of the time limit, or add a hang that has lasted until the log's end."""
        if not self._verdict:
            return findings
        limits = [finding for finding in findings if finding.name in TIME_LIMITS]
        others = [finding for finding in findings if finding.name not in TIME_LIMITS]
        level = LEVELS_BEFORE_THE_LIMIT.get(self._verdict.rule.name)
        if limits:
            verdict = self._verdict.make_finding(FAULT)
            evidence = [verdict.evidence, *(limit.evidence for limit in limits)]
            verdict = replace(verdict, evidence="\n".join(evidence))
        elif level and not self._has_moved_since_verdict:
            verdict = self._verdict.make_finding(level)
        else:
            return findings
        if root and not _can_follow_from_hang(root, self._verdict):
            return [*others, replace(verdict, level=WARNING)]
        return [verdict, *others]


def _can_follow_from_hang(root: Hit, verdict: Hit) -> bool:
    """Tell whether the root cause may only be the way in which a hanging job was ended."""
    if root.rule.name in TIME_LIMITS:
        return True
    return root.number > verdict.number and root.rule.rank in ("signal", "echo", "summary")
