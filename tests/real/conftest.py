"""One prebuilt workspace, on the official CPU wheel and built through Slurm, serves all tests of this folder."""

import pytest
from support import make_prebuilt_user


@pytest.fixture(scope="session")
def user(tmp_path_factory, slurm):
    return make_prebuilt_user(tmp_path_factory.mktemp("prebuilt"), slurm)
