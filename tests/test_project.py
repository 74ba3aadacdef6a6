"""The generated files, the package as installed, and the direction of imports."""

import ast
import runpy
import shutil
import sys

import pytest
from support import ROOT, commit, run, tool

GENERATE = runpy.run_path(str(ROOT / "tools/generate.py"))
MAY_IMPORT = {
    "site": set(),
    "plan": {"site"},
    "host": {"site", "plan"},
    "ahead": {"site", "plan", "host"},
    "diagnose": {"site", "plan", "host"},
    "workspace": {"site", "plan", "host", "diagnose"},
    "steps": {"site", "plan", "host", "ahead", "diagnose", "workspace"},
    "commands": {"site", "plan", "host", "diagnose", "workspace", "steps"},
    "cli": {"site", "plan", "host", "diagnose", "workspace", "steps", "commands"},
}


@pytest.mark.parametrize("target", ["sbatch", "docs"])
def test_generated_files_are_fresh(target):
    for name, text in GENERATE[target]().items():
        assert (ROOT / name).read_text() == text, f"run `make {target}`"


def test_no_wrapper_is_left_over():
    assert {f"sbatch/{path.name}" for path in ROOT.glob("sbatch/*")} == set(GENERATE["sbatch"]())


@pytest.mark.parametrize("layer", MAY_IMPORT)
def test_imports_point_one_way(layer):
    nodes = [node for path in ROOT.glob(f"hpctorch/{layer}/**/*.py") for node in ast.walk(ast.parse(path.read_text()))]
    modules = {node.module for node in nodes if isinstance(node, ast.ImportFrom)}
    layers = {module.split(".")[1] for module in modules if module.startswith("hpctorch.")} & set(MAY_IMPORT)
    assert layers - {layer} <= MAY_IMPORT[layer]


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
    package = next(user.folder.glob("venv/lib/*/site-packages/hpctorch"))
    for folder in ("data", "sites", "probes"):
        assert {path.name for path in (ROOT / "hpctorch" / folder).glob("*.*")} == {
            path.name for path in (package / folder).glob("*.*")
        }
