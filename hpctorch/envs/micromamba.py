"""Installs micromamba from its conda package. The package holds one program, which needs only glibc."""

from __future__ import annotations

import os
import re
import tempfile
from collections.abc import Mapping, Sequence
from pathlib import Path

import msgspec
import yaml
from packaging.version import InvalidVersion, Version

from hpctorch import data
from hpctorch.errors import BuildError, UsageError
from hpctorch.secrets import HIDDEN, redact
from hpctorch.site.expand import expand
from hpctorch.site.schema import is_url
from hpctorch.system import downloads, files

PROGRAM = "bin/micromamba"
_PACKAGE_FILE = re.compile(r"micromamba-[\w.]+-\w+\.tar\.bz2")
_FOLDER_PREFIXES = ("/", "./", "../", "~/")


class Package(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    file: str
    sha256: str


class Table(msgspec.Struct, frozen=True, forbid_unknown_fields=True):
    """The content of data/micromamba.yaml."""

    channel_alias: str
    pins: dict[str, Package]


class _Repodata(msgspec.Struct):
    # The .tar.bz2 files. Their records stay undecoded, because a channel has hundreds of thousands.
    packages: dict[str, msgspec.Raw] = {}


class _Record(msgspec.Struct):
    version: str
    sha256: str
    build_number: int = 0


def read_table() -> Table:
    return msgspec.yaml.decode((data.FOLDER / "micromamba.yaml").read_bytes(), type=Table)


def detect_platform() -> str:
    """Return conda's name for this machine's platform, which is also the name of a folder in each channel."""
    machine = os.uname().machine
    if machine == "x86_64":
        return "linux-64"
    return f"linux-{machine}"


def install(prefix: Path, channels: Sequence[str], cache: Path, env: Mapping[str, str]) -> Path:
    """Install micromamba from the first channel that has it, and return the program's path."""
    table = read_table()
    platform = detect_platform()
    urls = [f"{url}/{platform}" for url in _resolve_channels(channels, table.channel_alias, env)]
    for url in urls:
        archive = _download_from_channel(url, table.pins.get(platform), cache, env)
        if archive:
            _unpack_program(archive, prefix / PROGRAM)
            return prefix / PROGRAM
    raise BuildError(_hide_secrets(f"no package of it could be read from {' or '.join(urls)}"))


def _resolve_channels(channels: Sequence[str], default_alias: str, env: Mapping[str, str]) -> list[str]:
    """Return the URL of each channel, with the mirrors that the user's .condarc names."""
    condarc = Path(env.get("CONDARC") or f"{env.get('HOME', '')}/.condarc")
    try:
        settings = dict(yaml.safe_load(files.read_text_or_empty(condarc)) or {})
        custom_channels = dict(settings.get("custom_channels") or {})
    except (yaml.YAMLError, TypeError, ValueError):
        raise UsageError(f"{condarc} is not a valid .condarc") from None
    alias = env.get("CONDA_CHANNEL_ALIAS") or settings.get("channel_alias")

    urls = []
    for channel in channels:
        location = channel
        if not is_url(channel) and not channel.startswith(_FOLDER_PREFIXES):
            server = custom_channels.get(channel, alias) or default_alias
            server = expand(str(server), env, strict=False).rstrip("/")
            location = f"{server}/{channel}"
        if location.startswith(_FOLDER_PREFIXES):
            location = Path(location).expanduser().absolute().as_uri()
        urls.append(location.rstrip("/"))
    return urls


def _download_from_channel(url: str, pin: Package | None, cache: Path, env: Mapping[str, str]) -> Path | None:
    """Download the pinned package, or else the newest one that the channel lists. Return None if it has neither."""
    if pin:
        archive = _download_package(url, pin, cache, env)
        if archive:
            return archive
    newest = _find_newest_package(url, cache, env)
    if newest is None:
        return None
    return _download_package(url, newest, cache, env)


def _download_package(url: str, package: Package, cache: Path, env: Mapping[str, str]) -> Path | None:
    """Download a package into the cache, unless a good copy is there. Return None if the channel lacks the file."""
    # Machines of several platforms may share the cache, and their packages have the same name.
    archive = cache / detect_platform() / package.file
    if archive.is_file() and files.compute_sha256(archive) == package.sha256:
        return archive
    if not _download_file(f"{url}/{package.file}", archive, env):
        return None
    digest = files.compute_sha256(archive)
    if digest != package.sha256:
        archive.unlink()
        raise BuildError(_hide_secrets(f"{url}/{package.file} has the SHA-256 {digest}, and not {package.sha256}"))
    return archive


def _find_newest_package(url: str, cache: Path, env: Mapping[str, str]) -> Package | None:
    """Find the newest micromamba in a channel's repodata.json that is a .tar.bz2 and has a SHA-256."""
    candidates = {}
    for file, raw_record in _download_repodata(url, cache, env).packages.items():
        if not _PACKAGE_FILE.fullmatch(file):
            continue
        try:
            record = msgspec.json.decode(raw_record, type=_Record)
            version = Version(record.version)
        except (msgspec.DecodeError, InvalidVersion):
            continue
        candidates[version, record.build_number] = Package(file, record.sha256)
    if not candidates:
        return None
    return candidates[max(candidates)]


def _download_repodata(url: str, cache: Path, env: Mapping[str, str]) -> _Repodata:
    """Download a channel's list of packages. A channel without such a list counts as empty."""
    cache.mkdir(parents=True, exist_ok=True)
    with tempfile.TemporaryDirectory(dir=cache) as folder:
        path = Path(folder, "repodata.json")
        if not _download_file(f"{url}/repodata.json", path, env):
            return _Repodata()
        try:
            return msgspec.json.decode(path.read_bytes(), type=_Repodata)
        except msgspec.DecodeError as error:
            raise BuildError(_hide_secrets(f"{url}/repodata.json is damaged: {error}")) from None


def _download_file(url: str, path: Path, env: Mapping[str, str]) -> bool:
    """Download a file, and return False if the channel lacks it.

    Any other failure ends the search. conda could not use that channel either, and a node without a network must
    not wait for each channel in turn.
    """
    from http.client import HTTPException  # slow to load

    try:
        return downloads.download_if_present(url, path, env)
    except OSError as error:
        reason = str(error)
    except (HTTPException, ValueError) as error:
        reason = type(error).__name__  # its text may quote a piece of the password
    raise BuildError(_hide_secrets(f"cannot download {url}: {reason}"))


def _unpack_program(archive: Path, program: Path) -> None:
    import tarfile  # slow to load

    try:
        with tarfile.open(archive, "r:bz2") as package:
            member = package.extractfile(PROGRAM)
            if member is None:
                raise KeyError(f"{PROGRAM} is not a file")
            content = member.read()
    except (tarfile.TarError, EOFError, KeyError) as error:
        raise BuildError(f"{archive} cannot be unpacked: {error}") from None
    with files.replacing(program) as fresh, open(fresh, "wb", opener=files.make_opener(0o777)) as file:
        file.write(content)


def _hide_secrets(message: str) -> str:
    """Hide passwords and tokens. In a channel's URL, whatever follows /t/ is a token, however short it is."""
    return re.sub(r"/t/[^/\s]+/", f"/t/{HIDDEN}/", redact(message))
