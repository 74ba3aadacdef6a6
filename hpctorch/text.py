"""Wording that every layer needs."""

from __future__ import annotations

import difflib
from collections.abc import Iterable


def nearest(word: str, choices: Iterable[str], cutoff: float = 0.6) -> str | None:
    by_folded = {choice.lower(): choice for choice in choices}
    found = difflib.get_close_matches(word.lower(), by_folded, n=1, cutoff=cutoff)
    return by_folded[found[0]] if found else None


def suggest(word: str, choices: Iterable[str]) -> str:
    """The end of a message about a wrong name: the nearest right one, or all of them."""
    known = sorted(choices)
    match = nearest(word, known)
    return f"did you mean '{match}'?" if match else f"known: {', '.join(known) or 'none'}"


def duration(seconds: float) -> str:
    if seconds < 90:
        return f"{seconds:.0f} s"
    hours, minutes = divmod(round(seconds / 60), 60)
    return f"{hours} h {minutes:02} min" if hours else f"{minutes} min"


def size(count: float) -> str:
    return f"{count / 2**30:.1f} GB" if count >= 2**30 else f"{count / 2**20:.0f} MB"


def last_lines(text: str, count: int = 10) -> str:
    """The end of a program's output, indented to go under a message."""
    return "\n".join(f"  {line}" for line in [line for line in text.splitlines() if line.strip()][-count:])
