"""Finds the rank that failed first, its node, and the line of the user's program."""

from __future__ import annotations

from collections import deque
from dataclasses import dataclass, replace

from hpctorch import data
from hpctorch.diagnose.logs.hits import Hit
from hpctorch.diagnose.logs.lines import Line
from hpctorch.diagnose.logs.patterns import UNKNOWN, compile_any
from hpctorch.diagnose.logs.tracebacks import Origin, read_labels

# Enough for one line from each rank of the largest jobs.
MOST_EXITS = 100000


@dataclass(frozen=True)
class CrashReport:
    """The line that `hpctorch-run` adds to a rank's traceback."""

    number: int
    origin: Origin
    exception: str
    is_echo: bool  # the rank has only lost a peer


@dataclass(frozen=True)
class Exit:
    """A launcher's line about a process that has failed."""

    number: int
    origin: Origin
    is_first: bool = False  # torchrun names it as the root cause on its node


class OriginFinder:
    """Collects what a log says about failed ranks."""

    def __init__(self) -> None:
        self._reports: dict[tuple[int, bool], CrashReport] = {}
        self._srun_exits: deque[Exit] = deque(maxlen=MOST_EXITS)
        self._torchrun_exits: deque[Exit] = deque(maxlen=MOST_EXITS)

    def record_crash(self, line: Line, words: dict[str, str], episode_start: int) -> None:
        """Keep the first report of each episode, and the first from a rank that has only lost a peer."""
        origin = Origin(rank=words["rank"], node=words["node"], place=words["place"])
        is_echo = line.matches[0][0].rank == "echo"
        report = CrashReport(line.number, origin, words["exception"].rstrip(": "), is_echo)
        self._reports.setdefault((episode_start, is_echo), report)

    def record_srun_exit(self, line: Line, words: dict[str, str]) -> None:
        self._srun_exits.append(Exit(line.number, Origin(task=words["tasks"], node=words["node"])))

    def record_torchrun_exit(self, line: Line, words: dict[str, str]) -> None:
        """Record an entry of torchrun's table of failures. The host stands one line above the rank."""
        above = line.before[-4:]
        origin = replace(read_labels(line.prefix), rank=words["rank"])
        if above and above[-1].split()[:2] == ["host", ":"]:
            origin = replace(origin, node=above[-1].split()[-1])
        is_first = any(text.lstrip().startswith("Root Cause") for text in above)
        self._torchrun_exits.append(Exit(line.number, origin, is_first))

    def describe(self, root: Hit, episode: list[Hit]) -> str | None:
        """Say in a sentence where the root cause arose. `episode` holds the errors around the root cause."""
        if compile_any(*data.log_lines().whole_job).search(root.shown):
            return None
        is_echo = root.rule.rank == "echo"
        start = min(hit.number for hit in [root, *episode])
        for report in self._reports.values():
            if report.number >= start and report.is_echo == is_echo:
                sentence = _write_sentence(report.origin, is_echo=is_echo)
                if report.exception[:40] in root.message:
                    return f"{sentence}."
                return f"{sentence}, with {report.exception.rstrip('.')}."
        return self._describe_without_report(root, episode)

    def _describe_without_report(self, root: Hit, episode: list[Hit]) -> str | None:
        rank = root.captured.get("rank", root.origin.rank)
        origin = replace(root.origin, rank=rank, place=_find_place(root, episode))
        if not (origin.place or origin.rank or origin.task or root.rule.rank == "signal"):
            return None
        is_guess = False
        torchrun_exits = [each for each in self._torchrun_exits if each.number >= root.number]
        srun_exits = [each for each in self._srun_exits if each.number >= root.number]
        if torchrun_exits:
            origin = _add_torchrun_exit(origin, torchrun_exits)
        elif origin.rank or origin.task:
            origin = replace(origin, rank=origin.rank or origin.task, task=origin.task or origin.rank)
        elif srun_exits:
            first = srun_exits[0]
            origin = replace(origin, rank=first.origin.task, node=first.origin.node)
            # The rank that fails first need not be the first to exit.
            is_guess = len(srun_exits) > 1 and first.number != root.number
        for each in srun_exits:
            if origin.task and _is_in_ranges(int(origin.task), each.origin.task):
                origin = replace(origin, node=each.origin.node)
                break
        if origin.rank:
            return _write_sentence(origin, is_echo=root.rule.rank == "echo", is_guess=is_guess) + "."
        if origin.place and root.rule.name == UNKNOWN:
            return f"It was raised at {origin.place}."
        return None


def _find_place(root: Hit, episode: list[Hit]) -> str:
    """Return the source line of the root cause, or else that of the exception with which its rank has ended."""
    for hit in [root, *episode]:
        is_same_rank = (hit.origin.rank, hit.origin.task) == (root.origin.rank, root.origin.task)
        is_own_error = hit is root or hit.rule.rank not in ("echo", "summary")
        if hit.origin.place and hit.number >= root.number and is_same_rank and is_own_error:
            return hit.origin.place
    return ""


def _add_torchrun_exit(origin: Origin, exits: list[Exit]) -> Origin:
    """Complete an origin from torchrun's tables. Under torchrun, a task of srun is a node and not a rank."""
    for each in exits:
        is_first_of_task = each.is_first and each.origin.task == origin.task
        if each.origin.rank == origin.rank or (is_first_of_task and not origin.rank):
            return replace(origin, rank=each.origin.rank, node=each.origin.node)
    return origin


def _is_in_ranges(number: int, ranges: str) -> bool:
    """Tell whether a list such as 0-3,7 holds the number."""
    for part in ranges.split(","):
        bounds = part.split("-")
        if int(bounds[0]) <= number <= int(bounds[-1]):
            return True
    return False


def _write_sentence(origin: Origin, *, is_echo: bool, is_guess: bool = False) -> str:
    """Write a sentence about an origin, without the full stop."""
    words = f"rank {origin.rank}"
    if not origin.rank.isdecimal():
        words = f"one of the ranks {origin.rank}"
    if origin.node:
        words += f" on {origin.node}"
    if origin.place:
        words += f", at {origin.place}"
    if is_echo:
        return f"It was noticed by {words}"
    if is_guess:
        return f"Likely, the first to fail was {words}"
    return f"The first to fail was {words}"
