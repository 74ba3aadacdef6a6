"""Follows a log's errors and signs of progress, and picks the error that ended the run."""

from __future__ import annotations

from collections.abc import Iterable
from dataclasses import dataclass, field

from hpctorch import data
from hpctorch.data.rows import Failure
from hpctorch.diagnose.logs import lines
from hpctorch.diagnose.logs.hits import Hit, Repeats
from hpctorch.diagnose.logs.patterns import UNKNOWN, compiled
from hpctorch.finding import FAULT, WARNING

# The smallest wins. An error and a layer's report are equals, so the earlier line decides between them.
PRECEDENCE = {"cause": 0, "dropped": 0, "silent": 0, "vague": 1, "error": 2, "layer": 2, "weak": 3, "signal": 4}
PRECEDENCE |= {"echo": 5, "summary": 6}
IN_A_CHAIN = {"handled": 3.5, "wrapper": 4.5}
# In lines: how close to the end a line must be to have ended the run, and how much buffered output may follow an error.
NEAR_THE_END = 30
BUFFERED = 100
SURVIVED = 1000  # after so much other output, an error has not ended the run
CLOSING_LINES = 3  # such as a progress bar that is drawn once more at exit


@dataclass
class Course:
    """The log so far. An episode is the errors between two signs of progress."""

    episode: dict[object, Hit] = field(default_factory=dict)  # the first hit of each kind
    last_seen: dict[object, int] = field(default_factory=dict)
    earlier: list[Hit] = field(default_factory=list)  # the episode before, unless a success has followed it
    crashed: list[Hit] = field(default_factory=list)  # the last episode with a traceback that output has followed
    failed: list[Hit] = field(default_factory=list)  # an episode that ended a program, before another one succeeded
    silent: dict[Failure, Hit] = field(default_factory=dict)  # what the run has gone without
    repeats: Repeats = field(default_factory=Repeats)
    length: int = 0

    def take(self, item: lines.Line | lines.Stretch) -> None:
        self.length = item.number
        if self.episode and self._is_long_past():
            self._close_episode()
        if isinstance(item, lines.Stretch):
            self._pass(item)
        elif hit := self.repeats.hit_on(item, on_record=self.episode):
            self.episode.setdefault(hit.kind, hit)
            self.last_seen[hit.kind] = item.number
            if hit.rule.rank in ("dropped", "silent"):
                self.silent.setdefault(hit.rule, hit)

    def _is_long_past(self) -> bool:
        events = _events(self.episode.values())
        last = max((self.last_seen[hit.kind] for hit in events), default=self.length)
        return self.length - last > SURVIVED and not any(hit.is_final for hit in events)

    def _pass(self, stretch: lines.Stretch) -> None:
        forms = data.log_lines()
        if not (self.episode or self.earlier):
            return
        if success := stretch.last_with(forms.successes):
            # A script may go on to install something else after a failed build.
            events = _events(self.episode.values())
            packages = [hit.captured["package"] for hit in events if hit.rule.rank == "summary" and hit.captured]
            if all(f" {package.lower()}-".replace("_", "-") in success.replace("_", "-") for package in packages):
                if not any(hit.is_final for hit in events):
                    self._close_episode()
                elif not packages:
                    self.failed = list(self.episode.values())
                self.episode, self.earlier = {}, []
        elif self.episode and stretch.last_with(forms.progress):
            self._close_episode()

    def _close_episode(self) -> None:
        hits, self.episode = list(self.episode.values()), {}
        if any(hit.is_stated for hit in hits):
            self.earlier = hits
        if any(hit.is_final for hit in _events(hits)):  # that failure is accounted for
            self.crashed = []
        elif any(hit.ends_traceback for hit in _events(hits)):
            self.crashed = hits

    def root(self) -> tuple[Hit | None, str]:
        """The root cause, and how sure it is that the run has failed."""
        recent = list(self.episode.values())
        events, before = _events(recent), _events(self.earlier)
        stated = [hit.number for hit in events if hit.is_stated]
        gap = min(stated, default=self.length) - max((self.last_seen[hit.kind] for hit in before), default=-BUFFERED)
        # Buffered output can come between a rank's error and the launcher's report.
        if before and gap < BUFFERED and all(_precedence(hit) > PRECEDENCE["weak"] for hit in events):
            is_certain = events or gap <= CLOSING_LINES or any(hit.rule.rank in ("summary", "signal") for hit in before)
            return self._explained([*self.earlier, *recent]), FAULT if is_certain else WARNING
        if stated and self.crashed and all(hit.rule.rank == "summary" for hit in events):
            return self._explained(self.crashed), FAULT
        if stated:
            near = (hit for hit in recent if hit.is_stated or self.last_seen[hit.kind] > min(stated) - 2 * BUFFERED)
            hit = self._explained(list(near))
            has_gone_on = self.length - self.last_seen[hit.kind] > 1 and all(map(_is_a_complaint, events))
            return hit, WARNING if has_gone_on else FAULT
        return self._without_a_stated_error(recent)

    def _without_a_stated_error(self, recent: list[Hit]) -> tuple[Hit | None, str]:
        """The log may have been cut off before the error itself."""
        last = [hit for hit in recent if self.length - self.last_seen[hit.kind] <= NEAR_THE_END]
        if not (loud := [hit for hit in last if not hit.is_quiet]):
            # A job that hangs has only its retries to show.
            clues = (hit for hit in last if hit.explains and hit.rule.rank == "cause")
            retries = (hit for hit in clues if self.last_seen[hit.kind] > hit.number)
            closing = [hit for hit in retries if self.length - self.last_seen[hit.kind] <= CLOSING_LINES]
            failed = self._explained(self.failed) if self.failed else None
            return min(closing, key=_order, default=failed), WARNING
        hit = self._with_clues(min(loud, key=_order), last)
        return hit, WARNING if hit.rule.rank in ("layer", "silent") else FAULT

    def _explained(self, hits: list[Hit]) -> Hit:
        return self._with_clues(min(_events(hits), key=_order), hits)

    def _with_clues(self, fatal: Hit, hits: list[Hit]) -> Hit:
        """A warning takes the fatal event's place only if it explains that event, and says more."""
        clues = (hit for hit in (*hits, *self.silent.values()) if hit.explains)
        fitting = [hit for hit in clues if compiled(hit.explains).search(fatal.message)]
        is_unsure = fatal.rule.rank == "layer"
        better = [
            hit for hit in fitting if is_unsure or (_precedence(hit) < _precedence(fatal) and hit.rule.rank != "layer")
        ]
        return min([*better, fatal], key=_order)


def _events(hits: Iterable[Hit]) -> list[Hit]:
    """A dropped feature counts only where a line states it as an error."""
    loud = (hit for hit in hits if not (hit.is_quiet or hit.explains))
    return [hit for hit in loud if hit.is_stated or hit.rule.rank != "dropped"]


def _is_a_complaint(hit: Hit) -> bool:
    return (hit.rule.name, hit.rule.rank) == (UNKNOWN, "weak")


def _precedence(hit: Hit) -> float:
    """An exception that was handled, or that only wraps another, counts less unless its cause is known."""
    usual = PRECEDENCE[hit.rule.rank]
    return max(usual, IN_A_CHAIN.get(hit.chain, 0)) if usual else 0


def _order(hit: Hit) -> tuple[float, int]:
    return _precedence(hit), hit.number
