"""What one line says: which rule claims it, and how severe its own form is."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass
from string import Template, hexdigits

from hpctorch import data
from hpctorch.data.rows import Failure
from hpctorch.diagnose.logs.lines import NEIGHBOURS, Line
from hpctorch.diagnose.logs.patterns import UNKNOWN, compiled
from hpctorch.finding import Finding

SHOWN = 400
REPETITIONS, REMEMBERED = 100, 10000
_NO_NUMBERS = str.maketrans("", "", hexdigits)
_RULER = re.compile(r"-{60,}\s*")


@dataclass(frozen=True)
class Hit:
    rule: Failure
    number: int
    shown: str
    message: str  # with the next few lines
    captured: Mapping[str, str]
    is_stated: bool  # it has the form of an error, and not only the words of a failure
    is_quiet: bool  # it has the form of a warning or of information
    explains: str  # if it counts only beside a fatal event: a pattern for those
    chain: str  # "handled" or "wrapper", for an exception that is one of several
    ends_traceback: bool
    is_final: bool  # a launcher, a build tool or a signal has ended a program

    @property
    def kind(self) -> tuple[object, ...]:
        return self.rule, self.is_quiet, self.explains, self.chain, self.ends_traceback

    def finding(self, level: str) -> Finding:
        rule = self.rule
        cause, fix = (Template(text).safe_substitute(self.captured) for text in (rule.cause, rule.fix))
        return Finding(rule.name, level, cause, f"line {self.number}: {self.shown}", fix)


def hit_on(line: Line) -> Hit | None:
    forms = data.log_lines()
    if compiled(*forms.harmless).search(line.text):
        return None
    for rule, found in line.matches:
        is_quiet = bool(compiled(*forms.quiet).search(line.text, endpos=found.end())) or _is_in_a_quiet_block(line)
        if is_quiet and not (rule.explains or rule.rank in ("dropped", "silent")):
            continue
        if not all(re.search(each, line.around(6, 14), re.IGNORECASE | re.DOTALL) for each in rule.context):
            continue
        if rule.unless and compiled(rule.unless).search(line.around(NEIGHBOURS, 0)):
            continue
        suspect = next((row.explains for row in forms.suspect if compiled(row.line).search(line.text)), "")
        return Hit(
            rule,
            line.number,
            _shown(line, found),
            message="\n".join([line.text, *line.after[:4]]),
            captured={name: text for name, text in found.groupdict().items() if text},
            is_stated=not (is_quiet or suspect) and any(_is_a_form(each) for each, _ in line.matches),
            is_quiet=is_quiet,
            explains=(rule.explains or suspect) if is_quiet or suspect else "",
            chain=_place_in_a_chain(line),
            ends_traceback=line.ends_traceback and not is_quiet,
            is_final=rule.rank in ("summary", "signal") or bool(compiled(*forms.summaries).search(line.text)),
        )
    return None


class Repeats:
    """Reading a line's surroundings is slow, so a line that keeps coming is taken for what it was the last time."""

    def __init__(self) -> None:
        self._seen: dict[object, tuple[int, Hit | None]] = {}

    def hit_on(self, line: Line, on_record: Container[object]) -> Hit | None:
        """Once an error's kind is on record, all lines that match the same patterns count as repeats of it."""
        alike, same = tuple(found.re for _, found in line.matches), line.text.translate(_NO_NUMBERS)
        count, hit = self._seen.get(alike, (0, None))
        if count >= REPETITIONS and hit and hit.is_stated and hit.kind in on_record:
            return hit
        times, hit = self._seen.get(same, (0, None))
        if times < REPETITIONS or (hit and hit.kind not in on_record):
            hit = hit_on(line)
        if times or len(self._seen) < REMEMBERED:
            self._seen[same] = times + 1, hit
        self._seen[alike] = count + 1, hit
        return hit


def _place_in_a_chain(line: Line) -> str:
    if any("During handling of the above exception" in text for text in line.after[:3]):
        return "handled"
    starts = [index for index, text in enumerate(line.before) if "Traceback (most recent" in text]
    opening = line.before[max(0, starts[-1] - 2) : starts[-1]] if starts else ()
    return "wrapper" if any("was the direct cause of" in text for text in opening) else ""


def _is_a_form(rule: Failure) -> bool:
    return rule.name == UNKNOWN or rule.rank in ("layer", "weak", "signal", "echo", "summary")


def _is_in_a_quiet_block(line: Line) -> bool:
    """A CMake warning's text, a traceback's source lines, Open MPI's boxed warning, or an ignored exception."""
    forms = data.log_lines()

    def depth(text: str) -> int:
        return len(text) - len(text.lstrip())

    earlier = [text for text in reversed(line.before) if text.strip()]
    heading = next((text for text in earlier if depth(text) < depth(line.text)), "")
    # pip indents all that a build prints, so only the nearest heading counts, and only a close one.
    if depth(line.text) - depth(heading) <= 4 and compiled(*forms.quiet_headings).search(heading):
        return True
    if earlier and depth(earlier[0]) > depth(line.text):  # it may end a traceback
        outer = [text for text in earlier if depth(text) <= depth(line.text)]
        if outer[1:] and "Traceback" in outer[0] and compiled(*forms.ignored_tracebacks).search(outer[1]):
            return True
    rulers = [index for index, text in enumerate(earlier[:20]) if _RULER.fullmatch(text)]
    return bool(rulers and rulers[0]) and earlier[rulers[0] - 1].startswith("WARNING") and _is_closed_later(line)


def _is_closed_later(line: Line) -> bool:
    return any(_RULER.fullmatch(text) for text in line.after[:20])


def _shown(line: Line, found: re.Match[str]) -> str:
    def clean(text: str) -> str:
        return "".join(filter(str.isprintable, text.expandtabs(1))).strip()

    text = clean(line.text[max(0, min(found.start() - SHOWN // 4, len(line.text) - SHOWN)) :])
    if text.startswith("CMake Error") and text.endswith(":"):  # the message is on the next line
        text += " " + next(filter(None, map(clean, line.after)), "")
    if "Last error:" in (following := list(map(clean, line.after[:4])))[:-1]:  # NCCL's own words
        text = f"{text[: SHOWN // 2]} Last error: {following[following.index('Last error:') + 1]}"
    return text[:SHOWN].strip()
