"""The tables of failures, as patterns that can be searched for quickly."""

from __future__ import annotations

import errno
import os
import re
import signal
from collections.abc import Mapping
from functools import cache

from hpctorch import data
from hpctorch.data.rows import Failure

SHORTEST_NEEDLE = 6
UNKNOWN = "unknown"

# What stands for no fixed text in a pattern: a class, an anchor, or anything optional or repeated.
_NOT_TEXT = re.compile(
    r"(?:\[(?:\\.|[^]])*\]|\\[a-zA-Z]|[.^$\x00])(?:[?*+]|\{[\d,]+\})?\??|\\?.(?:[?*]|\{[\d,]+\})|(?<!\\)\+"
)
_CHOICE = re.compile(r"\(\?:([^()\[]*)\)(\?|(?![*+{]))")
# A healthy log is full of these words.
_COMMONPLACE = re.compile(r"\W*(?:not found|not defined|version|error|failed|command|signal|timed out)\W*")
_GROUP = re.compile(r"(?<!\\)\((?:\\.|[^()\\])*\)")


def list_sections() -> list[tuple[str, list[Failure]]]:
    """Return the title and the rows of each section of the tables of failures."""
    return [*data.failures().items(), *data.job_failures().items(), *data.speakers().items()]


@cache
def load_rules() -> list[Failure]:
    """Return the known failures, and then the general forms of errors. Of several that match, the first counts."""
    forms = data.log_lines()
    cause = "No known failure matches. This is the first real error in the log."
    no_cause = "The run has failed, but the error itself is not in this log, or has a form that is not known."
    rules = []
    for _, section in list_sections():
        rules += section
    notes = [Failure(name, "", "", "", "", patterns, rank="note") for name, patterns in forms.notes.items()]
    return [
        *rules,
        Failure(UNKNOWN, no_cause, "", "", "", forms.summaries, rank="summary"),
        Failure(UNKNOWN, cause, "", "", "", forms.complaints, rank="weak"),
        Failure(UNKNOWN, cause, "", "", "", forms.errors, rank="error"),
        Failure(UNKNOWN, no_cause, "", "", "", forms.last_words, rank="summary"),
        *notes,
    ]


def expand_patterns(rule: Failure) -> list[str]:
    """Return the rule's patterns, with every usual wording of its signal, its error number and its missing names."""
    forms = data.log_lines()
    patterns = list(rule.lines)
    if rule.signal:
        number = signal.Signals[rule.signal]
        words = {"NAME": rule.signal, "NUMBER": number.value, "STATUS": 128 + number, "TEXT": signal.strsignal(number)}
        patterns += [_fill_placeholders(wording, words) for wording in forms.signals]
    if rule.errno:
        code = getattr(errno, rule.errno)
        words = {"NAME": rule.errno, "NUMBER": code, "TEXT": os.strerror(code)}
        patterns += [_fill_placeholders(wording, words) for wording in forms.errnos]
    if rule.missing:
        patterns += [wording.replace("NAME", f"(?P<name>{rule.missing})") for wording in forms.missing_names]
    return patterns


def _fill_placeholders(wording: str, words: Mapping[str, object]) -> str:
    return re.sub("|".join(words), lambda match: str(words[match[0]]).lower(), wording)


def extract_needles(pattern: str) -> set[bytes]:
    """Return plain texts of which every match holds one. They are many times faster to search for than the pattern."""
    best = max(_split_into_literals(pattern), key=lambda text: (len(text) >= SHORTEST_NEEDLE, _measure_rarity(text)))
    if _measure_rarity(best) >= 2 * SHORTEST_NEEDLE:
        return {best.encode()}
    choice = _CHOICE.search(pattern)
    if not choice:
        return {best.encode()}
    # Spelling out each option of a choice may give longer needles.
    options = choice[1].split("|")
    if choice[2]:  # the whole choice is optional
        options.append("")
    needles = set()
    for option in options:
        needles |= extract_needles(pattern[: choice.start()] + option + pattern[choice.end() :])
    return needles


def _split_into_literals(pattern: str) -> list[str]:
    """Return the runs of fixed text that lie outside the pattern's groups."""
    while _GROUP.search(pattern):
        pattern = _GROUP.sub("\0", pattern)
    literals = [""]
    for special, character in re.findall(rf"({_NOT_TEXT.pattern})|\\?(.)", pattern):
        if special:
            literals.append("")
        else:
            literals[-1] += character
    return literals


def _measure_rarity(text: str) -> int:
    """Count the characters of the text, with each commonplace word as one."""
    return len(_COMMONPLACE.sub("_", text))


@cache
def compile_any(*alternatives: str) -> re.Pattern[str]:
    """Compile a pattern that matches any of the alternatives, ignoring case."""
    return re.compile("|".join(alternatives), re.IGNORECASE)
