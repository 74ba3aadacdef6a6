"""The package as users install it, on the oldest Python that it supports and on the newest."""

import shutil
import sys

import pytest
from support import ROOT, commit, run, tool

# msgspec reads annotations as the program runs, which is where Python 3.9 would stumble.
READ_EVERY_TYPE = """
import importlib, pkgutil, msgspec, hpctorch
from hpctorch import data
from hpctorch.jobs.container import Ending, Order
from hpctorch.prefill.shim import Settings
from hpctorch.workspace import history, integrity, inventory, manifest, runs, state, store
for module in pkgutil.walk_packages(hpctorch.__path__, "hpctorch."):
    if not module.name.endswith("__main__"):
        importlib.import_module(module.name)
records = [Ending, Order, Settings, history.History, integrity.Seal, inventory.Listing, manifest.Manifest]
records += [runs.Outcome, state.State, state.EnvironmentResult, state.Checkout, store.StoredWheel]
for kind in [*data.SCHEMAS.values(), *records]:
    msgspec.json.Decoder(kind)
"""


@pytest.mark.parametrize(("python", "route"), [("python=3.9", "wheel"), ("python>=3.14", "git")])
def test_it_installs_outside_the_checkout_with_its_data(user, python, route):
    copy = user.folder / "checkout"
    shutil.copytree(
        ROOT, copy, symlinks=True, ignore=shutil.ignore_patterns(".*", "*.egg-info", "tests", "hpctorch-*", "build")
    )
    commit(copy)
    target = f"git+file://{copy}"
    if route == "wheel":
        run(sys.executable, "-m", "build", "--outdir", user.folder, copy)
        target = next(user.folder.glob("*.whl"))
    run(tool(f"python-for-{route}", python) / "bin/python", "-m", "venv", "--without-pip", user.folder / "venv")
    pip = tool("python-for-wheel", "python=3.9") / "bin/pip"
    run(pip, "--python", user.folder / "venv/bin/python", "install", "--no-compile", target)
    shutil.rmtree(copy)

    installed = user.folder / "venv/bin/hpctorch"
    assert "USE_SYSTEM_NCCL=1" in user.run(installed, "build", "--site", "jureca-dc", "--dry-run").stdout
    assert "cmake-4" in user.run(installed, "explain", ROOT / "tests/failures/cmake4-policy.log").stdout
    user.run(user.folder / "venv/bin/python", "-c", READ_EVERY_TYPE)
    package = next(user.folder.glob("venv/lib/*/site-packages/hpctorch"))
    for folder in ("data", "backend", "backend/hpctorch_mpi", "sites", "probes"):
        assert {path.name for path in (ROOT / "hpctorch" / folder).glob("*.*")} == {
            path.name for path in (package / folder).glob("*.*")
        }
