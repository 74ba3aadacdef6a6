"""The fixes that a source build applies, on the real sources of PyTorch 2.6.0."""

import pytest
from support import CACHE, LAB, alone, run, write

from hpctorch import data
from hpctorch.site.mpi_backend import UPSTREAM_FILE
from hpctorch.sources import cures

NAMES = [cure.name for cure in data.cures()]


@pytest.fixture
def tree(tmp_path):
    with alone("sources"):
        run(LAB / "torch-sources", CACHE / "sources")
    names = {name for cure in data.cures() for name in (cure.file, cure.witness) if name}
    for name in (*names, UPSTREAM_FILE.replace(".cpp", ".hpp")):
        write(tmp_path / name, (CACHE / "sources/pytorch" / name).read_text())
    return tmp_path


def test_every_cure_fits_and_applying_it_again_changes_nothing(tree):
    assert list(cures.find_needed_fixes(tree)) == NAMES
    cures.apply(tree, NAMES)
    once = {cure.file: (tree / cure.file).read_text() for cure in data.cures()}
    for cure in data.cures():
        assert all(new in once[cure.file] for new in cure.replace.values()), cure.name
    assert list(cures.find_needed_fixes(tree)) == NAMES
    cures.apply(tree, NAMES)
    assert {name: (tree / name).read_text() for name in once} == once


def test_upstreams_backend_compiles_with_its_cures(user, tree):
    cures.apply(tree, NAMES)
    headers = next(user.first.glob("env/lib/python3.11/site-packages/torch/include"))
    options = ["-std=c++20", "-fsyntax-only", "-DUSE_C10D_MPI", "-DOMPI_SKIP_MPICXX", f"-I{tree}", f"-I{headers}"]
    user.run("mpicxx", *options, tree / UPSTREAM_FILE)
