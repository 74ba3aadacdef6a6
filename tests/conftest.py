import shutil
import tempfile

import pytest
from support import LAB, Gate, User, run


@pytest.fixture
def user(tmp_path):
    return User(tmp_path)


@pytest.fixture
def gate(tmp_path):
    gate = Gate(tmp_path / "gate")
    yield gate
    gate.open()


@pytest.fixture(scope="session")
def slurm():
    """A private two-node Slurm. Yields the variables that select it."""
    folder = tempfile.mkdtemp(prefix="slurm-", dir="/tmp")
    exports = run(LAB / "slurm-lab", "start", folder).stdout
    yield dict(line.removeprefix("export ").split("=", 1) for line in exports.splitlines())
    run(LAB / "slurm-lab", "stop", folder)
    shutil.rmtree(folder)
