"""Recognises passwords and tokens, and keeps them out of what is printed or shared."""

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
# A secret in a query, or in the path of a chat's webhook.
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
    text = _CREDENTIALS.sub(_hide_credentials, text)
    return _TRAILING_SECRET.sub(rf"\1{HIDDEN}", text)


def _hide_credentials(match: re.Match[str]) -> str:
    if match[0].endswith("@"):
        return f"{HIDDEN}@"
    return HIDDEN


def hide_url(url: str) -> str:
    """Keep only a download's host and its file's name. A token may stand anywhere in a path or a query."""
    parts = urlsplit(url)
    if parts.scheme == "file":
        return url
    host = parts.netloc.rpartition("@")[2]
    file_name = parts.path.rpartition("/")[2]
    return f"{parts.scheme}://{host}/{HIDDEN}/{file_name}"


def is_secret(name: str, value: str = "") -> bool:
    """Tell whether a variable holds a secret, by its name, or by a URL or a header in its value."""
    return bool(_SECRET_NAME.search(name) or _SECRET_VALUE.search(value)) or redact(value) != value


def list_secret_values(variables: Mapping[str, str]) -> list[str]:
    """List the values of the secret variables, so that they can be recognised in other text. Paths are left out."""
    values = []
    for name, value in variables.items():
        if is_secret(name) and len(value) >= SHORTEST and not value.startswith("/"):
            values.append(value)
    return values


def hide(content: Any, known: Iterable[str] = (), name: str = "") -> Any:
    """Hide the secrets in a user's text, or in maps and lists of text. A mere `$NAME` gives no secret away.

    `known` holds values that are secret, and `name` is the key under which the content stands.
    """
    if isinstance(content, Mapping):
        return {key: hide(value, known, key) for key, value in content.items()}
    if isinstance(content, (list, tuple)):
        return [hide(item, known) for item in content]
    if not isinstance(content, str) or _REFERENCE.fullmatch(content):
        return content
    if is_secret(name) or _SECRET_VALUE.search(content):
        return HIDDEN
    return _ASSIGNMENT.sub(_hide_assignment, redact(hide_values(content, known)))


def hide_values(text: str, known: Iterable[str]) -> str:
    for secret in known:
        text = text.replace(secret, HIDDEN)
    return text


def _hide_assignment(match: re.Match[str]) -> str:
    name, value = match.groups()
    if is_secret(name) and not _REFERENCE.fullmatch(value):
        return f"{name}={HIDDEN}"
    return match[0]


def hide_shell(lines: Iterable[str], known: Iterable[str] = ()) -> list[str]:
    """Hide each line of shell that mentions a secret. The whole line goes, as shell has many ways to pass a secret."""
    shown = []
    for line in lines:
        if is_secret(line, line):
            shown.append(HIDDEN)
        else:
            shown.append(hide(line, known))
    return shown


def hide_setting(setting: str) -> str:
    """Hide the secrets in the argument of `--set KEY=VALUE`."""
    key, equals, value = setting.partition("=")
    # A URL that only refers to a variable gives nothing away.
    without_references = re.sub(r"://(?:[^/\s@:]+:)?\$\{?\w+\}?@", "://", value)
    if key.startswith("setup"):
        hidden = hide_shell([without_references])[0]
    else:
        hidden = hide(without_references, name=key.rpartition(".")[2])
    if hidden == without_references or value == "null":
        return setting
    return f"{key}{equals}{hidden}"
