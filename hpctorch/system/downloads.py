"""Downloads single files."""

from __future__ import annotations

import os
import shutil
from base64 import b64encode
from collections.abc import Mapping
from pathlib import Path
from typing import TYPE_CHECKING
from urllib.parse import unquote_to_bytes, urlsplit

from hpctorch.errors import BuildError
from hpctorch.secrets import redact
from hpctorch.system import files

if TYPE_CHECKING:
    from urllib.request import Request

# Short enough that a job on a node without a network stops within a minute.
CONNECT_SECONDS = 40


def download(url: str, path: Path, env: Mapping[str, str]) -> None:
    """Download a file, with the proxies and certificates that `env` names. A module or `setup` may have set those."""
    try:
        _save(url, path, env)
    except (OSError, ValueError) as error:
        raise BuildError(redact(f"cannot download {url}: {error}")) from None


def download_if_present(url: str, path: Path, env: Mapping[str, str]) -> bool:
    """Download a file as `download` does, and return False if there is no such file.

    Any other failure raises urllib's error, whose text may hold a secret from the URL.
    """
    from urllib.error import HTTPError, URLError  # slow to load

    try:
        _save(url, path, env)
    except HTTPError as error:
        if error.code in (403, 404):  # an object store answers 403 for a missing file
            return False
        raise
    except URLError as error:
        if isinstance(error.reason, FileNotFoundError):
            return False
        raise
    return True


def _save(url: str, path: Path, env: Mapping[str, str]) -> None:
    from unittest.mock import patch  # slow to load
    from urllib.request import build_opener  # slow to load

    with patch.dict(os.environ, env, clear=True):
        response = build_opener().open(_make_request(url), timeout=CONNECT_SECONDS)
    with response, files.replacing(path) as fresh, fresh.open("wb") as file:
        shutil.copyfileobj(response, file)


def _make_request(url: str) -> Request:
    """Make a request with the URL's login in a header. urllib would take the login for part of the host's name."""
    from urllib.request import Request  # slow to load

    parts = urlsplit(url)
    login, _, host = parts.netloc.rpartition("@")
    if not login or not parts.scheme.startswith("http"):
        return Request(url)
    request = Request(parts._replace(netloc=host).geturl())
    credentials = b64encode(unquote_to_bytes(login)).decode()
    request.add_unredirected_header("Authorization", f"Basic {credentials}")
    return request
