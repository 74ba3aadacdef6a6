"""Wording that every layer needs."""

from __future__ import annotations

import difflib
import re
from collections.abc import Iterable

# A bare `git@` names no secret, but over HTTP a token may stand in the user's place.
_CREDENTIALS = re.compile(
    r"(?<=://)[^/\s@:]+:(?!\d+/)[^\s'\"]*@|(?:(?<=http://)|(?<=https://))[^/\s]+@|(?<=/t/)[\w-]{20,}(?=/)"
)
_QUERY_SECRET = re.compile(r"([?&][\w-]*(?:token|key|sig|signature|password|secret)=)[^&\s'\"]+", re.IGNORECASE)
_SECRET_NAME = re.compile(
    r"(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|(?:API|ACCESS|PRIVATE|LICEN[CS]E)KEY)S?(?![A-Z])"
    r"|(?<![A-Z])(?:KEYS?|PAT|PASS|AUTH|JWT|(?<=_)PWD)(?![A-Z])",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(r"\bAuthorization\b|\bBearer\s|PRIVATE KEY", re.IGNORECASE)


def redact(text: str) -> str:
    """Hide the passwords and tokens in any URL."""
    if "://" not in text:
        return text
    text = _CREDENTIALS.sub(lambda found: "***@" if found[0].endswith("@") else "***", text)
    return _QUERY_SECRET.sub(r"\1***", text)


def is_secret(name: str, value: str = "") -> bool:
    """Of a variable, by its name, or by a URL or a header in its value."""
    return bool(_SECRET_NAME.search(name) or _SECRET_VALUE.search(value)) or redact(value) != value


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
