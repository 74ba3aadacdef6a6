"""Classifies one line of a log: which rule claims the line, and how severe the line's form is."""

from __future__ import annotations

import re
from collections.abc import Container, Mapping
from dataclasses import dataclass
from string import Template, hexdigits

from hpctorch import data
from hpctorch.data.rows import Failure
from hpctorch.diagnose.logs.lines import NEIGHBOURS, Line
from hpctorch.diagnose.logs.patterns import UNKNOWN, compile_any
from hpctorch.diagnose.logs.tracebacks import Origin, read_origin
from hpctorch.finding import Finding

LONGEST_EXCERPT = 400
# After this many repetitions, a line is no longer classified anew.
REPETITIONS = 100
CACHE_SIZE = 10000
_NO_NUMBERS = str.maketrans("", "", hexdigits)
_RULER = re.compile(r"-{60,}\s*")


@dataclass(frozen=True)
class Hit:
    """A line, with the rule that claims it."""

    rule: Failure
    number: int
    shown: str
    message: str  # with the next few lines
    captured: Mapping[str, str]
    is_stated: bool  # the line has the form of an error, and not only the words of a failure
    is_quiet: bool  # the line has the form of a warning or of information
    explains: str  # if the line counts only beside a fatal event: a pattern for those events
    chain: str  # "handled" or "wrapper", for an exception that is one of several
    ends_traceback: bool
    is_final: bool  # a launcher, a build tool or a signal has ended a program
    origin: Origin

    @property
    def kind(self) -> tuple[object, ...]:
        """Return a key that is equal for hits that say the same thing."""
        return self.rule, self.is_quiet, self.explains, self.chain, self.ends_traceback

    def make_finding(self, level: str) -> Finding:
        cause = Template(self.rule.cause).safe_substitute(self.captured)
        fix = Template(self.rule.fix).safe_substitute(self.captured)
        return Finding(self.rule.name, level, cause, f"line {self.number}: {self.shown}", fix)


def classify_line(line: Line) -> Hit | None:
    """Return a hit for the first matching rule whose conditions hold, or None if the line is harmless."""
    forms = data.log_lines()
    if compile_any(*forms.harmless).search(line.text):
        return None
    for rule, match in line.matches:
        if rule.rank == "note":
            continue
        has_quiet_label = bool(compile_any(*forms.quiet).search(line.text, endpos=match.end()))
        is_quiet = has_quiet_label or _is_in_quiet_block(line)
        if is_quiet and not (rule.explains or rule.rank in ("dropped", "silent")):
            continue
        if _fits_context(rule, line):
            return make_hit(line, rule, match, is_quiet)
    return None


def _fits_context(rule: Failure, line: Line) -> bool:
    """Check that the neighbouring lines hold all that the rule asks for, and nothing that it excludes."""
    for pattern in rule.context:
        if not re.search(pattern, line.join_context(6, 14), re.IGNORECASE | re.DOTALL):
            return False
    return not (rule.unless and compile_any(rule.unless).search(line.join_context(NEIGHBOURS, 0)))


def make_hit(line: Line, rule: Failure, match: re.Match[str], is_quiet: bool) -> Hit:
    forms = data.log_lines()
    suspect_explains = ""
    for suspect in forms.suspect:
        if compile_any(suspect.line).search(line.text):
            suspect_explains = suspect.explains
            break
    if is_quiet or suspect_explains:
        is_stated = False
        explains = rule.explains or suspect_explains
    else:
        is_stated = any(_matches_error_form(matched_rule) for matched_rule, _ in line.matches)
        explains = ""
    return Hit(
        rule,
        line.number,
        _make_excerpt(line, match),
        message="\n".join([line.text, *line.after[:4]]),
        captured={name: text for name, text in match.groupdict().items() if text},
        is_stated=is_stated,
        is_quiet=is_quiet,
        explains=explains,
        chain=_find_role_in_exception_chain(line),
        ends_traceback=line.ends_traceback and not is_quiet,
        is_final=rule.rank in ("summary", "signal") or bool(compile_any(*forms.summaries).search(line.text)),
        origin=read_origin(line),
    )


class CachingClassifier:
    """Reuses the last result for a line that keeps coming, because reading a line's surroundings is slow."""

    def __init__(self) -> None:
        # How often each key has been seen, and its last hit.
        self._seen: dict[object, tuple[int, Hit | None]] = {}

    def classify(self, line: Line, recorded_kinds: Container[object]) -> Hit | None:
        """Classify a line. Once an error's kind is recorded, all lines that match the same patterns repeat it."""
        patterns_key = tuple(match.re for _, match in line.matches)
        patterns_count, hit = self._seen.get(patterns_key, (0, None))
        if patterns_count >= REPETITIONS and hit and hit.is_stated and hit.kind in recorded_kinds:
            return hit
        text_key = line.text.translate(_NO_NUMBERS)
        text_count, hit = self._seen.get(text_key, (0, None))
        if text_count < REPETITIONS or (hit and hit.kind not in recorded_kinds):
            hit = classify_line(line)
        if text_count or len(self._seen) < CACHE_SIZE:
            self._seen[text_key] = (text_count + 1, hit)
        self._seen[patterns_key] = (patterns_count + 1, hit)
        return hit


def _find_role_in_exception_chain(line: Line) -> str:
    """Return "handled" if another exception followed, "wrapper" if another was the cause, and otherwise ""."""
    if any("During handling of the above exception" in text for text in line.after[:3]):
        return "handled"
    headings = [index for index, text in enumerate(line.before) if "Traceback (most recent" in text]
    if headings:
        above_heading = line.before[max(0, headings[-1] - 2) : headings[-1]]
        if any("was the direct cause of" in text for text in above_heading):
            return "wrapper"
    return ""


def _matches_error_form(rule: Failure) -> bool:
    """Tell whether the rule describes how errors are written, and not the words of a particular failure."""
    return rule.name == UNKNOWN or rule.rank in ("layer", "weak", "signal", "echo", "summary")


def _is_in_quiet_block(line: Line) -> bool:
    nearest_first = [text for text in reversed(line.before) if text.strip()]
    return (
        _is_under_quiet_heading(line, nearest_first)
        or _ends_ignored_traceback(line, nearest_first)
        or _is_in_warning_box(line, nearest_first)
    )


def _is_under_quiet_heading(line: Line, nearest_first: list[str]) -> bool:
    """Recognise the text of a CMake warning, or the source lines of a traceback."""
    indent = _measure_indent(line.text)
    heading = next((text for text in nearest_first if _measure_indent(text) < indent), "")
    # pip indents all that a build prints, so only the nearest heading counts, and only a close one.
    if indent - _measure_indent(heading) > 4:
        return False
    return bool(compile_any(*data.log_lines().quiet_headings).search(heading))


def _ends_ignored_traceback(line: Line, nearest_first: list[str]) -> bool:
    indent = _measure_indent(line.text)
    if not nearest_first or _measure_indent(nearest_first[0]) <= indent:
        return False
    outer = [text for text in nearest_first if _measure_indent(text) <= indent]
    if len(outer) < 2 or "Traceback" not in outer[0]:
        return False
    return bool(compile_any(*data.log_lines().ignored_tracebacks).search(outer[1]))


def _is_in_warning_box(line: Line, nearest_first: list[str]) -> bool:
    """Recognise a warning of Open MPI, which stands between two rulers."""
    rulers = [index for index, text in enumerate(nearest_first[:20]) if _RULER.fullmatch(text)]
    if not rulers or rulers[0] == 0:
        return False
    title = nearest_first[rulers[0] - 1]
    return title.startswith("WARNING") and any(_RULER.fullmatch(text) for text in line.after[:20])


def _measure_indent(text: str) -> int:
    return len(text) - len(text.lstrip())


def _make_excerpt(line: Line, match: re.Match[str]) -> str:
    """Cut out the part of the line to show, and add the message if that is on a later line."""
    start = max(0, min(match.start() - LONGEST_EXCERPT // 4, len(line.text) - LONGEST_EXCERPT))
    text = _make_printable(line.text[start:])
    if text.startswith("CMake Error") and text.endswith(":"):
        for later_line in line.after:
            message = _make_printable(later_line)
            if message:
                text += f" {message}"
                break
    # NCCL gives its reason on the line after "Last error:".
    following = [_make_printable(later_line) for later_line in line.after[:4]]
    if "Last error:" in following[:-1]:
        reason = following[following.index("Last error:") + 1]
        text = f"{text[: LONGEST_EXCERPT // 2]} Last error: {reason}"
    return text[:LONGEST_EXCERPT].strip()


def _make_printable(text: str) -> str:
    return "".join(filter(str.isprintable, text.expandtabs(1))).strip()
