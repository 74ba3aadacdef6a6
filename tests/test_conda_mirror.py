"""Installing micromamba where no conda is found. The channels are folders and loopback servers, with stand-ins."""

import hashlib
import io
import json
import re
import subprocess
import tarfile
import threading
from base64 import b64encode
from http.server import HTTPServer, SimpleHTTPRequestHandler
from urllib.parse import urlsplit

import pytest
from support import write

from hpctorch.envs import conda, micromamba
from hpctorch.errors import BuildError, UsageError

PLATFORM = micromamba.detect_platform()
PINNED = "2.0.0"
REAL_TABLE = micromamba.read_table()


def make_package(version, program="bin/micromamba"):
    """Return a package whose program prints its version."""
    content = io.BytesIO()
    script = f"#!/bin/sh\necho {version}\n".encode()
    with tarfile.open(fileobj=content, mode="w:bz2") as archive:
        for name in ("info/index.json", program):
            member = tarfile.TarInfo(name)
            member.size = len(script)
            archive.addfile(member, io.BytesIO(script))
    return content.getvalue()


def name_package(version):
    return f"micromamba-{version}-0.tar.bz2"


def make_channel(channel, *versions, program="bin/micromamba"):
    folder = channel / PLATFORM
    folder.mkdir(parents=True)
    records = {}
    for version in versions:
        content = make_package(version, program)
        (folder / name_package(version)).write_bytes(content)
        records[name_package(version)] = {"version": version, "sha256": hashlib.sha256(content).hexdigest()}
    (folder / "repodata.json").write_text(json.dumps({"packages": records}))
    return channel


class Handler(SimpleHTTPRequestHandler):
    def do_GET(self):
        self.server.requests.append(self.path)
        if self.server.login and self.headers["Authorization"] != f"Basic {b64encode(self.server.login).decode()}":
            self.send_error(401)
            return
        self.directory = str(self.server.folder)
        self.path = urlsplit(self.path).path  # a proxy is asked for a whole URL
        super().do_GET()


@pytest.fixture
def server(tmp_path):
    with HTTPServer(("127.0.0.1", 0), Handler) as server:
        server.folder = tmp_path / "served"
        server.requests = []
        server.login = None
        server.address = f"127.0.0.1:{server.server_port}"
        threading.Thread(target=server.serve_forever, args=(0.01,), daemon=True).start()
        yield server
        server.shutdown()


@pytest.fixture
def table(server, monkeypatch):
    pin = micromamba.Package(name_package(PINNED), hashlib.sha256(make_package(PINNED)).hexdigest())
    table = micromamba.Table(f"http://{server.address}/default", {PLATFORM: pin})
    monkeypatch.setattr(micromamba, "read_table", lambda: table)
    return table


@pytest.fixture
def install(tmp_path, table):
    def install_and_ask_version(*channels, **env):
        env["HOME"] = str(tmp_path)
        program = conda.install_micromamba(tmp_path / "own", [str(each) for each in channels], tmp_path / "cache", env)
        return subprocess.check_output([program], text=True).strip()

    return install_and_ask_version


def test_the_table_pins_tar_files_by_their_hashes():
    assert {"linux-64", "linux-aarch64"} <= set(REAL_TABLE.pins)
    for pin in REAL_TABLE.pins.values():
        assert pin.file.endswith(".tar.bz2")
        assert re.fullmatch("[0-9a-f]{64}", pin.sha256)


def test_only_the_pinned_package_is_downloaded(server, install):
    make_channel(server.folder / "default/conda-forge", PINNED, "3.0.0")
    assert install("conda-forge") == PINNED
    assert server.requests == [f"/default/conda-forge/{PLATFORM}/{name_package(PINNED)}"]


def test_only_the_program_is_unpacked(tmp_path, install):
    install(make_channel(tmp_path / "a local channel", PINNED))
    assert sorted((tmp_path / "own").rglob("*")) == [tmp_path / "own/bin", tmp_path / "own/bin/micromamba"]


@pytest.mark.parametrize("condarc", ["channel_alias: {}/", "custom_channels: {{conda-forge: '{}'}}"])
def test_the_mirror_in_condarc_is_used(tmp_path, server, install, condarc):
    make_channel(server.folder / "mirror/conda-forge", PINNED)
    write(tmp_path / ".condarc", condarc.format(f"http://{server.address}/mirror"))
    assert install("conda-forge") == PINNED


def test_an_invalid_condarc_is_refused(tmp_path, install):
    write(tmp_path / ".condarc", "channel_alias: [")
    with pytest.raises(UsageError, match=r"is not a valid \.condarc"):
        install("conda-forge")


def test_the_proxy_in_env_is_used(server, install):
    make_channel(server.folder / "default/conda-forge", PINNED)
    install("conda-forge", http_proxy=f"http://{server.address}")
    assert server.requests[0].startswith("http://")


def test_channels_without_micromamba_are_passed_over(tmp_path, server, install):
    make_channel(server.folder / "default/empty")
    make_channel(server.folder / "default/conda-forge", PINNED)
    assert install(tmp_path / "no-folder", "missing", "empty", "conda-forge") == PINNED


def test_a_partial_mirror_gives_its_newest_micromamba(server, install):
    make_channel(server.folder / "default/conda-forge", "1.9.0", "1.10.0", "1.2.0")
    assert install("conda-forge") == "1.10.0"


def test_a_platform_without_a_pin_gets_the_newest_micromamba(tmp_path, table, install):
    table.pins.clear()
    assert install(make_channel(tmp_path / "channel", PINNED, "3.0.0")) == "3.0.0"


def test_a_cached_package_is_not_downloaded_again(server, install):
    make_channel(server.folder / "default/conda-forge", PINNED)
    install("conda-forge")
    install("conda-forge")
    assert len(server.requests) == 1


def test_a_private_channel_gets_its_password(server, install):
    server.login = b"me:p@ss"
    make_channel(server.folder / "private", "1.0.0")
    assert install(f"http://me:p%40ss@{server.address}/private") == "1.0.0"


def test_a_private_channel_gets_its_token(server, install):
    make_channel(server.folder / "t/hush/private", PINNED)
    assert install(f"http://{server.address}/t/hush/private/") == PINNED


def test_a_wrong_password_is_reported_but_not_shown(server, install):
    server.login = b"me:right"
    with pytest.raises(BuildError, match=r"could not be installed.*HTTP Error 401") as failure:
        install(f"http://me:hush@{server.address}/private")
    assert "hush" not in str(failure.value)


@pytest.mark.parametrize("channel", ["http://me:hush@{}/private", "http://{}/t/hush/private", "http://{}/t/hush/a b"])
def test_no_secret_is_shown_when_nothing_is_found(server, install, channel):
    with pytest.raises(BuildError, match="could not be installed") as failure:
        install(channel.format(server.address))
    assert "hush" not in str(failure.value)


@pytest.mark.parametrize("version", [PINNED, "1.0.0"])
def test_a_package_with_a_wrong_hash_is_refused(tmp_path, server, install, version):
    channel = make_channel(server.folder / "default/conda-forge", version)
    (channel / PLATFORM / name_package(version)).write_bytes(make_package("6.6.6"))
    with pytest.raises(BuildError, match=r"could not be installed.*has the SHA-256"):
        install("conda-forge")
    assert not (tmp_path / "own").exists()
    assert not list((tmp_path / "cache").rglob("*.tar.bz2"))


def test_a_package_without_the_program_is_refused(tmp_path, install):
    with pytest.raises(BuildError, match=r"could not be installed.*cannot be unpacked"):
        install(make_channel(tmp_path / "channel", "1.0.0", program="bin/other"))


def test_damaged_repodata_is_reported(tmp_path, install):
    channel = make_channel(tmp_path / "channel")
    (channel / PLATFORM / "repodata.json").write_text("<html>")
    with pytest.raises(BuildError, match=r"could not be installed.*repodata\.json is damaged"):
        install(channel)
