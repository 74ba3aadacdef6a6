"""A wheel's files are found where pip installs them."""

import sys

import pytest
from support import make_wheel, run

from hpctorch.envs import wheels
from hpctorch.system import checksums


@pytest.fixture
def installed(tmp_path):
    """A wheel that keeps its package in its .data folder, and the folder into which pip has installed it."""
    contents = {
        "foo-1.data/purelib/foo/__init__.py": "# as published\n",
        "foo-1.data/platlib/foo/_C.so": "\x7fELF",
        "foo-1.data/scripts/foo-tool": "#!python\n",
    }
    wheel = make_wheel(tmp_path / "foo-1-py3-none-any.whl", contents)
    run(sys.executable, "-m", "pip", "--isolated", "install", "--no-index", "--target", tmp_path / "site", wheel)
    return wheel, tmp_path / "site"


def test_an_edit_to_a_file_from_the_data_folder_is_noticed(installed):
    wheel, folder = installed
    hashes = checksums.read_wheel_record(wheel)
    assert checksums.list_mismatches(folder, hashes) == []
    (folder / "foo/__init__.py").write_text("# edited\n")
    assert checksums.list_mismatches(folder, hashes) == ["foo/__init__.py"]


def test_the_binaries_and_modules_in_the_data_folder_are_listed(installed):
    wheel, folder = installed
    assert wheels.list_wheel_binaries(wheel, folder) == [folder / "foo/_C.so"]
    assert wheels.list_top_level_modules(wheel) == ["foo"]
