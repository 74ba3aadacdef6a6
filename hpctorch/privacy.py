"""Tells which paths and URLs may stand in a file that its author gives to others."""

from __future__ import annotations

import getpass
import os
import re
import stat
from collections.abc import Collection
from pathlib import Path
from urllib.parse import unquote, urlsplit

from hpctorch.secrets import redact

_REMOTE_URL = re.compile(r"\b[a-z+]+(?<!file)://\S+")
# The path of a file: or git+file: URL, without the host before it and the revision after it.
_FILE_URL_PATH = re.compile(r"file://[^/\s]*(/[^\s@#]*)")
_SSH_URL = re.compile(r"(?:\w+\+)?ssh://(?:(?P<user>[^@/]*)@)?[^/]*(?P<path>/.*)")
_PATH = re.compile(r"""/[^\s:'",;=]+""")
# Some servers take their token as a folder's name. A commit's hash is no token.
_TOKEN_IN_PATH = re.compile(r"/t/|/(?![0-9a-f]{40}/)(?=[\w-]*\d)[\w-]{16,}/")
# Where PyPI keeps a file. Such a path has no room for a token.
_PYPI_PATH = re.compile(r"/packages/[0-9a-f]{2}/[0-9a-f]{2}/[0-9a-f]{60}/[^/]+")


def is_private_path(path: Path, private_folders: Collection[Path] = ()) -> bool:
    """Tell whether a path is in a home or in a private folder, or has the user's name as one of its parts.

    A path is also private if it or a folder above it is closed to other users, or belongs to this user. The exception
    is that root's ownership never makes a path private.
    """
    path = Path(os.path.normpath(path))
    folders = {Path.home(), Path("/home"), *private_folders} - {Path("/")}
    if getpass.getuser() in path.parts or any(path.is_relative_to(folder) for folder in folders):
        return True
    for step in (*reversed(path.parents), path):
        if not os.path.exists(step):
            break
        status = step.stat()
        needed = stat.S_IXOTH if step.is_dir() else stat.S_IROTH
        # What root owns belongs to the site.
        if not status.st_mode & needed or status.st_uid == os.getuid() != 0:
            return True
    return False


def mentions_private_path(text: str, private_folders: Collection[Path] = ()) -> bool:
    """Tell whether a text has a private path of this machine, or an ssh URL that leads into a home."""
    if any(_leads_into_a_home(url) for url in _REMOTE_URL.findall(text)):
        return True
    paths = _PATH.findall(unquote(_REMOTE_URL.sub("", text)))
    paths += [unquote(path) for path in _FILE_URL_PATH.findall(text)]
    return any(is_private_path(Path(f"/{path.lstrip('/')}"), private_folders) for path in paths)


def _leads_into_a_home(url: str) -> bool:
    """Tell whether an ssh URL names a home. At a forge, whose user is `git`, a folder named after a user is public."""
    found = _SSH_URL.match(unquote(url))
    if found is None or found["user"] == "git":
        return False
    return found["path"].startswith(("/home/", "/~")) or getpass.getuser() in found["path"].split("/")


def mentions_token(text: str) -> bool:
    """Tell whether a text has a URL whose path or query may hold a token."""
    return any(_may_hold_token(url) for url in _REMOTE_URL.findall(text))


def _may_hold_token(url: str) -> bool:
    location, _, query = url.partition("://")[2].partition("#")[0].partition("?")
    path = "/" + location.partition("/")[2]
    return bool(query or (_TOKEN_IN_PATH.search(path) and not _PYPI_PATH.fullmatch(path)))


def make_url_public(url: str) -> str | None:
    """Return a URL without its password or this user's name. Return None if it is private, or may hold a token."""
    parts = urlsplit(url)
    if mentions_private_path(url):
        return None
    if parts.scheme.endswith("file"):
        return url
    if parts.password or parts.scheme.startswith("http") or parts.username == getpass.getuser():
        parts = parts._replace(netloc=parts.netloc.rpartition("@")[2])
    public = parts.geturl()
    if _may_hold_token(public) or redact(public) != public:
        return None
    return public


def is_public_index_file(url: str) -> bool:
    """Tell whether a URL names a local file that is not private, or has the form of a file's URL on PyPI.

    The host is not checked, so a mirror with PyPI's layout passes too. A URL with a query or a login does not.
    """
    parts = urlsplit(url)
    if parts.scheme == "file":
        return not mentions_private_path(url)
    return bool(_PYPI_PATH.fullmatch(parts.path)) and not parts.query and "@" not in parts.netloc
