"""Wording that every layer needs."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


def find_nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    """Find the choice that is most like the word, ignoring case. Return None if no choice is close enough."""
    by_lower_case = {choice.lower(): choice for choice in choices}
    matches = difflib.get_close_matches(word.lower(), by_lower_case, n=1, cutoff=cutoff)
    if not matches:
        return None
    return by_lower_case[matches[0]]


def suggest(word: str, choices: Iterable[str]) -> str:
    """Write the end of a message about a wrong name: the nearest valid name, or else all valid names."""
    known = sorted(choices)
    match = find_nearest(word, known)
    if match:
        return f"did you mean '{match}'?"
    return f"known: {', '.join(known) or 'none'}"


def format_duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    if hours:
        return f"{hours} h {minutes:02} min"
    return f"{minutes} min"


def format_size(count: float) -> str:
    """Format a number of bytes as GB or MB."""
    if count >= 2**30:
        return f"{count / 2**30:.1f} GB"
    return f"{count / 2**20:.0f} MB"


def indent_last_lines(text: str, count: int = 10) -> str:
    """Indent the last lines of a program's output, to go under a message. Blank lines are left out."""
    lines = [line for line in text.splitlines() if line.strip()]
    return "\n".join(f"  {line}" for line in lines[-count:])
