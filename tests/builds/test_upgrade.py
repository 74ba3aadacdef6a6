"""Workspaces that earlier releases made, by those releases' own code from this repository's history."""

import sys

import pytest
from support import ROOT, git, miniature, run, write

from hpctorch.diagnose.checks import CHECKS

DOT = "import torch; x = torch.tensor([1+2j, 3-1j], dtype=torch.complex64); print(torch.dot(x, x).tolist())"
# Today's verify needs these of the earlier miniature.
SUBGROUPS = """
new_group, of_the_world = tuple, all_reduce
def all_reduce(tensor, group=None): group or of_the_world(tensor)
"""


def export_release(user, release):
    code = user.folder / release
    code.mkdir()
    run("sh", "-c", f"git -C {ROOT} archive {release} hpctorch sites | tar -x -C {code}")
    return code


def skip_known_checks(code):
    """The profile's `check` section for a release, which refuses the names of later checks."""
    schema = (code / "hpctorch/site/schema.json").read_text()
    return {"skip": [name for name in CHECKS if f'"{name}"' in schema]}


@pytest.mark.parametrize("release", ["58f0ce9", "bf8306a"])
def test_an_earlier_workspace_opens_and_its_build_is_recalled_and_rebuilt(user, release):
    code = export_release(user, release)
    user.site = user.profile(
        check=skip_known_checks(code),
        conda={"python": "3.11"},
        torch=miniature(user.folder / "sources")["torch"],
        torchvision=False,
    )
    # The miniature has since learnt to abort at exit, in a way that 58f0ce9's verify would not survive.
    name = "torch/torch/distributed.py"
    write(user.folder / "sources" / name, git(ROOT, "show", f"{release}:tests/miniature/{name}") + SUBGROUPS)
    # With this variable, bf8306a hid a part of the manifest's own paths.
    earlier = {"PYTHONPATH": str(code), "KEY_NAME": user.folder.name}
    user.run(sys.executable, "-m", "hpctorch", "build", "--site", user.site, env=earlier)
    old = user.current
    assert user.python(DOT) == "0j"

    assert user.status()["builds"] == [old.name]
    said = user.hpctorch("status").stdout
    assert "should be rebuilt, because torch.dot" in said
    assert "pthreads" in said
    assert "damaged" not in said
    user.hpctorch("venv", "mine")
    assert "torch.dot in complex64" in user.hpctorch("verify", code=1).stdout

    write(user.workspace / "src/torch/csrc/stub.c", "int edited_before_the_upgrade;\n")
    user.hpctorch("clean")
    assert "--set torch.patches+=" in user.build(code=1).stderr
    assert "compiling torch" in user.build().stderr
    assert user.python(DOT) == "(5-2j)"
    assert user.python(DOT, old) == "0j"
    assert user.status()["builds"] == [old.name, user.current.name]


def test_a_workspace_a_manifest_and_a_venv_of_567fd49_open(user):
    code = export_release(user, "567fd49")
    earlier = {"PYTHONPATH": str(code)}
    torch = miniature(user.folder / "sources")["torch"]
    user.site = user.profile(check=skip_known_checks(code), conda={"python": "3.11"}, torch=torch, torchvision=False)
    user.run(sys.executable, "-m", "hpctorch", "build", "--site", user.site, env=earlier)
    user.run(sys.executable, "-m", "hpctorch", "venv", "old", "--workspace", user.workspace, env=earlier)
    old = user.current

    assert user.status()["builds"] == [old.name]
    assert "damaged" not in user.hpctorch("status").stdout
    assert "is verified" in user.hpctorch("verify").stdout
    plan = user.hpctorch("build", "--from-manifest", old / "manifest.json", "--workspace", "again", "--dry-run").stdout
    assert "torch 2.6.0" in plan

    user.hpctorch("venv", "new", "--from", "old")
    for venv in ("old", "new"):
        found = user.run(user.folder / venv / "bin/python", "-c", "import torch; print(torch.__file__)").stdout
        assert found.startswith(f"{old}/")
    refusal = user.hpctorch("clean", "--workspace", user.workspace, "--build", old.name, code=2).stderr
    assert f"the venv {user.folder / 'old'} is built on it" in refusal
