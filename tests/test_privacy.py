"""Which paths and URLs a record may hold."""

import getpass
from pathlib import Path

import pytest

from hpctorch import privacy

PYPI_PATH = f"packages/ab/cd/{'e1' * 30}/six-1.0-py3-none-any.whl"


def test_homes_closed_folders_and_workspaces_are_private(tmp_path):
    for text in (
        f"-I{Path.home()}/include",
        f"/usr/lib:{tmp_path}",
        "x @ file:///home/someone/x.whl",
        "/p/ws/src",
        "git+ssh://login/~/torch",
    ):
        assert privacy.mentions_private_path(text, [Path("/p/ws")]), text
    for text in ("/usr/bin/mpicc", "GCC/12.2.0", "$PROJECT/$USER/build", "https://example.org/home/page", "/p/apps"):
        assert not privacy.mentions_private_path(text, [Path("/p/ws")]), text


@pytest.mark.parametrize("start", ["file://", "git+file://", "file://localhost", "git+file://localhost"])
@pytest.mark.parametrize("end", ["", "@v1", "#subdirectory=ops"])
def test_a_local_url_is_as_private_as_its_path(start, end):
    for folder in ("/home/someone/ops", "/p/my%20ws"):
        assert privacy.mentions_private_path(f"ops @ {start}{folder}{end}", [Path("/p/my ws")]), folder
    assert privacy.make_url_public(f"{start}/home/someone/ops{end}") is None
    assert privacy.make_url_public(f"{start}/usr/src/ops{end}") == f"{start}/usr/src/ops{end}"


@pytest.mark.parametrize(
    ("url", "public"),
    [
        ("https://me:password@example.org/lab/ops.git", "https://example.org/lab/ops.git"),
        ("https://token@example.org/lab/ops.git", "https://example.org/lab/ops.git"),
        ("ssh://git@example.org/lab/ops.git", "ssh://git@example.org/lab/ops.git"),
        ("https://example.org/releases/v2.8.3/ops-2.8.3.whl", "https://example.org/releases/v2.8.3/ops-2.8.3.whl"),
        (f"https://example.org/{PYPI_PATH}", f"https://example.org/{PYPI_PATH}"),
        (f"ssh://{getpass.getuser()}@example.org/srv/ops.git", "ssh://example.org/srv/ops.git"),
        ("ssh://git@example.org/home/ops.git", "ssh://git@example.org/home/ops.git"),
        ("ssh://someone@example.org/home/someone/ops.git", None),
        ("https://example.org/ops.whl?download=abc", None),
        ("https://example.org/t/short/ops.whl", None),
        ("https://example.org/Zx81KqLmN0pQr7Tu/lab/ops.whl", None),
    ],
)
def test_a_url_loses_its_password_or_is_withheld(url, public):
    assert privacy.make_url_public(url) == public


def test_only_a_file_in_pypis_layout_keeps_its_url():
    assert privacy.is_public_index_file(f"https://example.org/{PYPI_PATH}")
    for start in ("https://example.org/token", "https://token@example.org"):
        assert not privacy.is_public_index_file(f"{start}/{PYPI_PATH}")


def test_a_token_is_noticed_in_any_url_of_a_text():
    assert privacy.mentions_token("ops @ https://example.org/Zx81KqLmN0pQr7Tu/ops.whl")
    assert not privacy.mentions_token(f"six @ https://example.org/{PYPI_PATH}")
    assert not privacy.mentions_token("https://[broken/ git+https://example.org/lab/ops.git@v1#subdirectory=a")
