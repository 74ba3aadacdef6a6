"""Recognising passwords and tokens, and keeping them out of what is printed or shared."""

import re
from collections.abc import Iterable, Mapping
from typing import Any
from urllib.parse import urlsplit

HIDDEN = "***"
SHORTEST = 6  # a shorter value would turn up by chance in other text

# A bare `git@` names no secret, but over HTTP a token may stand in the user's place.
_CREDENTIALS = re.compile(
    r"(?<=://)[^/\s@:]+:(?!\d+/)[^\s'\"]*@|(?:(?<=http://)|(?<=https://))[^/\s]+@|(?<=/t/)[\w-]{20,}(?=/)"
)
# In a query, or the path of a chat's webhook.
_TRAILING_SECRET = re.compile(
    r"([?&][\w-]*(?:token|key|sig|signature|password|secret)=|://hooks\.[\w.]+/services/|/api/webhooks/|/webhookb2/)"
    r"[^&\s'\"]+",
    re.IGNORECASE,
)
_SECRET_NAME = re.compile(
    r"(?:TOKEN|SECRET|PASSWORD|PASSWD|PASSPHRASE|CREDENTIAL|WEBHOOK|(?:API|ACCESS|PRIVATE|LICEN[CS]E)KEY)S?(?![A-Z])"
    r"|(?<![A-Z])(?:KEYS?|PAT|PASS|AUTH|JWT|(?<=_)PWD)(?![A-Z])",
    re.IGNORECASE,
)
_SECRET_VALUE = re.compile(
    r"\bAuthorization\b|\bBearer\s|PRIVATE KEY|(?<![\w-])(?:-u|--user)[ =]['\"]?[^\s:]+:[^\d\s]", re.IGNORECASE
)
_ASSIGNMENT = re.compile(r"""\b([\w-]+)=("[^"]*"|'[^']*'|[^\s;]+)""")
_REFERENCE = re.compile(r"""["']?\$\{?\w+\}?["']?""")


def redact(text: str) -> str:
    """Hide the passwords and tokens in any URL."""
    if "://" not in text:
        return text
    text = _CREDENTIALS.sub(lambda found: f"{HIDDEN}@" if found[0].endswith("@") else HIDDEN, text)
    return _TRAILING_SECRET.sub(rf"\1{HIDDEN}", text)


def hide_url(url: str) -> str:
    """Keep only a download's host and its file's name. A token may stand anywhere in a path or a query."""
    parts = urlsplit(url)
    if parts.scheme == "file":
        return url
    host = parts.netloc.rpartition("@")[2]
    return f"{parts.scheme}://{host}/{HIDDEN}/{parts.path.rpartition('/')[2]}"


def is_secret(name: str, value: str = "") -> bool:
    """Of a variable, by its name, or by a URL or a header in its value."""
    return bool(_SECRET_NAME.search(name) or _SECRET_VALUE.search(value)) or redact(value) != value


def values_in(variables: Mapping[str, str]) -> list[str]:
    """The secrets among these, to be recognised where they have been filled into other text."""
    return [
        value for name, value in variables.items() if is_secret(name) and len(value) >= SHORTEST and value[0] != "/"
    ]


def hide(content: Any, known: Iterable[str] = (), name: str = "") -> Any:
    """A user's text, or maps and lists of it, without its secrets. A mere `$NAME` gives none away."""
    if isinstance(content, Mapping):
        return {key: hide(value, known, key) for key, value in content.items()}
    if isinstance(content, (list, tuple)):
        return [hide(item, known) for item in content]
    if not isinstance(content, str) or _REFERENCE.fullmatch(content):
        return content
    if is_secret(name) or _SECRET_VALUE.search(content):
        return HIDDEN
    return _ASSIGNMENT.sub(_hidden_assignment, redact(hide_values(content, known)))


def hide_values(text: str, known: Iterable[str]) -> str:
    for secret in known:
        text = text.replace(secret, HIDDEN)
    return text


def _hidden_assignment(found: re.Match[str]) -> str:
    return f"{found[1]}={HIDDEN}" if is_secret(found[1]) and not _REFERENCE.fullmatch(found[2]) else found[0]


def hide_shell(lines: Iterable[str], known: Iterable[str] = ()) -> list[str]:
    """Whole lines, because shell has many ways to hand over a secret."""
    return [HIDDEN if is_secret(line, line) else hide(line, known) for line in lines]


def hide_setting(setting: str) -> str:
    """Of `--set KEY=VALUE`."""
    key, equals, value = setting.partition("=")
    # A URL that only refers to a variable gives nothing away.
    bare = re.sub(r"://(?:[^/\s@:]+:)?\$\{?\w+\}?@", "://", value)
    hidden = hide_shell([bare])[0] if key.startswith("setup") else hide(bare, name=key.rpartition(".")[2])
    return setting if hidden == bare or value == "null" else f"{key}{equals}{hidden}"
