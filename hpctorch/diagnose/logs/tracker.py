"""Follows a log's errors and signs of progress, and picks the error that ended the run."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from hpctorch import data
from hpctorch.data.rows import Failure
from hpctorch.diagnose.logs.hits import CachingClassifier, Hit
from hpctorch.diagnose.logs.lines import Line, Stretch
from hpctorch.diagnose.logs.patterns import UNKNOWN, compile_any
from hpctorch.finding import FAULT, WARNING

# The smallest wins. An error and a layer's report are equals, so the earlier line decides between them.
PRECEDENCE = {
    "cause": 0,
    "dropped": 0,
    "silent": 0,
    "vague": 1,
    "error": 2,
    "layer": 2,
    "weak": 3,
    "signal": 4,
    "echo": 5,
    "summary": 6,
}
PRECEDENCE_IN_CHAIN = {"handled": 3.5, "wrapper": 4.5}

# These are numbers of lines.
NEAR_THE_END = 30  # how close to the end a line must be to have ended the run
BUFFERED = 100  # how much buffered output may follow an error
SURVIVED = 1000  # after so much other output, an error has not ended the run
CLOSING_LINES = 3  # such as a progress bar that is drawn once more at exit


@dataclass
class FailureTracker:
    """What the log has shown so far. An episode is the errors between two signs of progress."""

    episode: dict[object, Hit] = field(default_factory=dict)  # the first hit of each kind
    last_seen: dict[object, int] = field(default_factory=dict)  # the last line of each kind
    earlier: list[Hit] = field(default_factory=list)  # the episode before, unless a success has followed it
    crashed: list[Hit] = field(default_factory=list)  # the last episode with a traceback that output has followed
    failed: list[Hit] = field(default_factory=list)  # an episode that ended a program, before another one succeeded
    silent: dict[Failure, Hit] = field(default_factory=dict)  # the features that the run has gone without
    repeats: CachingClassifier = field(default_factory=CachingClassifier)
    length: int = 0

    def feed(self, item: Line | Stretch) -> None:
        """Take the next part of the log into account."""
        self.length = item.number
        if self.episode and self._has_survived_episode():
            self._close_episode()
        if isinstance(item, Stretch):
            self._look_for_progress(item)
        else:
            self._record_line(item)

    def _record_line(self, line: Line) -> None:
        hit = self.repeats.classify(line, recorded_kinds=self.episode)
        if not hit:
            return
        self.episode.setdefault(hit.kind, hit)
        self.last_seen[hit.kind] = line.number
        if hit.rule.rank in ("dropped", "silent"):
            self.silent.setdefault(hit.rule, hit)

    def _has_survived_episode(self) -> bool:
        errors = _select_errors(self.episode.values())
        last_error = max((self.last_seen[hit.kind] for hit in errors), default=self.length)
        return self.length - last_error > SURVIVED and not any(hit.is_final for hit in errors)

    def _look_for_progress(self, stretch: Stretch) -> None:
        if not (self.episode or self.earlier):
            return
        forms = data.log_lines()
        success = stretch.find_late_match(forms.successes)
        if success:
            self._record_success(success)
        elif self.episode and stretch.find_late_match(forms.progress):
            self._close_episode()

    def _record_success(self, success_line: str) -> None:
        """Forget the errors that a line of success has overcome."""
        errors = _select_errors(self.episode.values())
        failed_packages = [hit.captured["package"] for hit in errors if hit.rule.rank == "summary" and hit.captured]
        # A script may go on to install something else after a failed build.
        if not all(_mentions_package(success_line, package) for package in failed_packages):
            return
        if not any(hit.is_final for hit in errors):
            self._close_episode()
        elif not failed_packages:
            self.failed = list(self.episode.values())
        self.episode = {}
        self.earlier = []

    def _close_episode(self) -> None:
        hits = list(self.episode.values())
        self.episode = {}
        if any(hit.is_stated for hit in hits):
            self.earlier = hits
        errors = _select_errors(hits)
        if any(hit.is_final for hit in errors):  # that failure is accounted for
            self.crashed = []
        elif any(hit.ends_traceback for hit in errors):
            self.crashed = hits

    def find_root_cause(self) -> tuple[Hit | None, str]:
        """Return the root cause, with FAULT if the run has surely failed and WARNING if it may have."""
        recent = list(self.episode.values())
        errors = _select_errors(recent)
        stated_lines = [hit.number for hit in errors if hit.is_stated]
        first_stated = min(stated_lines, default=self.length)

        # Buffered output can come between a rank's error and the launcher's report.
        earlier_errors = _select_errors(self.earlier)
        if earlier_errors and all(_get_precedence(hit) > PRECEDENCE["weak"] for hit in errors):
            gap = first_stated - max(self.last_seen[hit.kind] for hit in earlier_errors)
            if gap < BUFFERED:
                cause = self._pick_cause([*self.earlier, *recent])
                was_ended = any(hit.rule.rank in ("summary", "signal") for hit in earlier_errors)
                if errors or gap <= CLOSING_LINES or was_ended:
                    return cause, FAULT
                return cause, WARNING

        if not stated_lines:
            return self._guess_root_cause(recent)
        if self.crashed and all(hit.rule.rank == "summary" for hit in errors):
            return self._pick_cause(self.crashed), FAULT
        nearby = [hit for hit in recent if hit.is_stated or self.last_seen[hit.kind] > first_stated - 2 * BUFFERED]
        cause = self._pick_cause(nearby)
        if self._count_lines_since(cause) > 1 and all(_is_mere_complaint(hit) for hit in errors):
            return cause, WARNING
        return cause, FAULT

    def find_episode(self, hit: Hit) -> list[Hit]:
        """Return the hits of the episode that a hit belongs to."""
        for episode in (list(self.episode.values()), self.earlier, self.crashed, self.failed):
            if hit in episode:
                return episode
        return []

    def _guess_root_cause(self, recent: list[Hit]) -> tuple[Hit | None, str]:
        """Judge by the last lines where none states an error. The log may have been cut off before the error."""
        last_hits = [hit for hit in recent if self._count_lines_since(hit) <= NEAR_THE_END]
        loud = [hit for hit in last_hits if not hit.is_quiet]
        if loud:
            cause = self._prefer_clue(min(loud, key=_make_sort_key), last_hits)
            if cause.rule.rank in ("layer", "silent"):
                return cause, WARNING
            return cause, FAULT
        # A job that hangs has only its retries to show.
        retries = [hit for hit in last_hits if self._is_still_retrying(hit)]
        if retries:
            return min(retries, key=_make_sort_key), WARNING
        if self.failed:
            return self._pick_cause(self.failed), WARNING
        return None, WARNING

    def _is_still_retrying(self, hit: Hit) -> bool:
        """Tell whether a warning with a known cause has repeated until the log's end."""
        if not hit.explains or hit.rule.rank != "cause":
            return False
        return self.last_seen[hit.kind] > hit.number and self._count_lines_since(hit) <= CLOSING_LINES

    def _count_lines_since(self, hit: Hit) -> int:
        return self.length - self.last_seen[hit.kind]

    def _pick_cause(self, hits: list[Hit]) -> Hit:
        """Pick the error that takes precedence, or a warning that explains that error."""
        return self._prefer_clue(min(_select_errors(hits), key=_make_sort_key), hits)

    def _prefer_clue(self, fatal: Hit, hits: list[Hit]) -> Hit:
        """Return a warning in place of the fatal error, if the warning explains that error and says more."""
        clues = []
        for hit in [*hits, *self.silent.values()]:
            if not hit.explains or not compile_any(hit.explains).search(fatal.message):
                continue
            says_more = _get_precedence(hit) < _get_precedence(fatal) and hit.rule.rank != "layer"
            if says_more or fatal.rule.rank == "layer":
                clues.append(hit)
        return min([*clues, fatal], key=_make_sort_key)


def _select_errors(hits: Iterable[Hit]) -> list[Hit]:
    """Leave out warnings and clues. A dropped feature counts only where a line states it as an error."""
    errors = []
    for hit in hits:
        if hit.is_quiet or hit.explains:
            continue
        if hit.is_stated or hit.rule.rank != "dropped":
            errors.append(hit)
    return errors


def _mentions_package(success_line: str, package: str) -> bool:
    return f" {package.lower()}-".replace("_", "-") in success_line.replace("_", "-")


def _is_mere_complaint(hit: Hit) -> bool:
    return hit.rule.name == UNKNOWN and hit.rule.rank == "weak"


def _get_precedence(hit: Hit) -> float:
    """Rank a hit. An exception that was handled, or that only wraps another, counts less unless its cause is known."""
    precedence = PRECEDENCE[hit.rule.rank]
    if precedence == 0:
        return 0
    return max(precedence, PRECEDENCE_IN_CHAIN.get(hit.chain, 0))


def _make_sort_key(hit: Hit) -> tuple[float, int]:
    return _get_precedence(hit), hit.number
