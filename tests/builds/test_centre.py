"""An admin publishes the miniature with extras, and a second Unix user uses it. One workspace serves the whole file."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
from importlib import metadata
from pathlib import Path

import pytest
from support import (
    HPCTORCH,
    LAB,
    LMOD,
    LOOPBACK_MPI,
    ROOT,
    User,
    commit,
    library,
    miniature,
    run,
    slurm_lab,
    wait_for,
    wheel_that_needs,
    write,
)

from hpctorch.plan.identity import fingerprint

AWKWARD = 'it\'s "a" $(id) `id` [pwd] {100% \\ é'
SECRET = "hunter2-hunter2"
NOBODY = 65534
SETUP_OF_AN_EXTENSION = """
import torch
from setuptools import Extension, setup
setup(name="my-ops", ext_modules=[Extension("my_ops", ["ops.c"])], install_requires=["torch", "iniconfig"])
"""
EXTENSION = """#include <Python.h>
static PyModuleDef module = {PyModuleDef_HEAD_INIT, "my_ops"};
PyMODINIT_FUNC PyInit_my_ops(void) { return PyImport_ImportModule("iniconfig") ? PyModule_Create(&module) : NULL; }
"""


@pytest.fixture(scope="module")
def admin():
    """With a private umask, a private home, and a workspace that starts closed."""
    assert os.geteuid() == 0, "these tests act as a second user, which only root can: run `sudo make test`"
    folder = Path(tempfile.mkdtemp(prefix="centre-", dir="/tmp"))
    folder.chmod(0o755)
    admin = User(folder, HUB_TOKEN=SECRET)
    admin.home.chmod(0o700)
    shutil.copytree(LAB / "modules", folder / "modules")
    write(folder / "modules/Core/SitePython/1", "#%Module\nprepend-path PYTHONPATH /site/python\n")
    write(
        admin.home / "site.sh", 'export FROM_SETUP="$1" PATH=/opt/tools:$PATH OTHER_TOKEN=$HUB_TOKEN BUILD_NOTE=pw1234'
    )
    write(admin.home / "ops/setup.py", SETUP_OF_AN_EXTENSION)
    write(admin.home / "ops/ops.c", EXTENSION)
    sources = miniature(admin.home / "sources")["torch"]
    patch = write(admin.home / "fix.patch", "--- /dev/null\n+++ b/patched.txt\n@@ -0,0 +1 @@\n+yes\n")
    admin.site = admin.profile(
        modules={"use": [str(folder / "modules/Core")], "load": ["GCC", "OpenMPI", "SitePython"]},
        inputs={"note": {"default": AWKWARD.replace("$", "$$")}},
        setup=['source ~/site.sh "$note"'],
        conda={"python": "3.11"},
        torch={
            **sources,
            "patches": [str(patch)],
            "env": {"HUB_TOKEN": "$HUB_TOKEN", "INDEX": "https://me:pw1234@x.invalid/"},
        },
        torchvision=False,
        extras=["./home/ops", "crcmod==1.7"],
        run_env={"GREETING": "${note}"},
        publish_env={"allow": ["FROM_*"], "omit": ["OTHER_TOKEN"]},
    )
    admin.build = lambda *more, **options: admin.hpctorch(
        "build", "--site", admin.site, *more, **{"umask": 0o077, **options}
    )
    admin.workspace.mkdir(0o700)
    admin.build(umask=0o022)
    admin.first = admin.current
    admin.was_private = as_nobody(admin, f"cat {admin.first}/activate.sh", code=None).returncode != 0
    admin.build("--set", "publish=everyone")
    yield admin
    shutil.rmtree(folder)


def as_nobody(admin, script, gid=NOBODY, **options):
    env = {"PATH": "/usr/bin:/bin", "HOME": "/nonexistent", "LANG": "C.UTF-8"}
    return run("bash", "-c", script, user=NOBODY, group=gid, extra_groups=[], env=env, cwd="/", **options)


def test_publishing_opens_the_build_and_nothing_else(admin):
    assert admin.was_private
    found = as_nobody(admin, f"find {admin.first} ! -type l '(' ! -readable -o -writable ')'")
    assert found.stdout == ""
    for private in ("src/torch/setup.py", "state/workspace.json", "env/bin/python", "wheels", "logs", "."):
        as_nobody(admin, f"test -r {admin.workspace / private}", code=1)
    assert as_nobody(admin, f"grep -rlF -e {SECRET} -e pw1234 {admin.first}/[ams]* ", code=1).stdout == ""


@pytest.mark.parametrize("system", ["lmod", "environment-modules"])
def test_another_user_loads_and_unloads_the_module(admin, system):
    home = LMOD if system == "lmod" else admin.folder / "tmod"
    if system != "lmod":
        admin.environment(home, "environment-modules")
    show = "import json, os, torch, my_ops; print(json.dumps({**os.environ, 'torch': torch.__file__}))"
    script = f"""
        . {home}/init/bash; module use {admin.workspace}/modulefiles; export CONDA_PREFIX=/mine
        state() {{ env | grep -E '^(PATH|CONDA_PREFIX|GREETING|FROM_SETUP|EB.*|HPCT.*|LOADEDMODULES)=.' | sort; }}
        before=$(state); module load pytorch && python -c "{show}" && module unload pytorch
        diff <(echo "$before") <(state) >&2"""
    env = json.loads(as_nobody(admin, script).stdout)
    assert env["torch"].startswith(f"{admin.first}/")
    assert env["GREETING"] == env["FROM_SETUP"] == AWKWARD
    assert env["LOADEDMODULES"] == f"GCC/12.2.0:OpenMPI/4.1.4:SitePython/1:pytorch/{admin.first.name}"
    assert "/opt/tools" in env["PATH"].split(":")
    assert not env.get("PYTHONPATH")


def test_another_users_venv_keeps_our_torch_and_they_can_verify_it(admin):
    centre, own, index = (admin.folder / name for name in ("hpctorch", "own", "index"))
    shutil.copytree(ROOT / "hpctorch", centre / "hpctorch")
    # The centre's installation, on the build's Python, as ours may lie in a closed home.
    needed = [line for line in metadata.requires("hpctorch") if "extra ==" not in line]
    kept = admin.cache / f"requirements-{fingerprint(needed)}"
    if not kept.exists():
        pip = [sys.executable, "-m", "pip", "--python", admin.first / "env/bin/python"]
        run(*pip, "install", "--target", admin.folder / "fresh", *needed)
        shutil.move(admin.folder / "fresh", kept)
    run("cp", "-a", f"{kept}/.", centre)
    for folder in (own, index):
        folder.mkdir()
    os.chown(own, NOBODY, NOBODY)
    wheel_that_needs(index, "fits", "torch>=2")
    wheel_that_needs(index, "too_new", "torch>=9")
    wheel_that_needs(index, "torch", "numpy", version="9")

    as_nobody(admin, f". {admin.first}/activate.sh && PYTHONPATH={centre} python -m hpctorch venv {own}/env")
    pip = f". {own}/env/bin/activate && pip install --no-index --find-links {index}"
    as_nobody(admin, f"{pip} --upgrade fits torch")
    assert "(constraint) torch==2.6.0" in as_nobody(admin, f"{pip} too_new", code=1).text
    show = "import fits, os, torch; print(fits.__file__, torch.__file__, os.environ['LOADEDMODULES'])"
    fits, torch, modules = as_nobody(admin, f'. {own}/env/bin/activate && python -c "{show}"').stdout.split()
    assert (fits.startswith(str(own)), torch.startswith(str(admin.first)), "OpenMPI" in modules) == (True,) * 3

    env = " ".join(f"{name}={value}" for name, value in LOOPBACK_MPI.items())
    script = f". {admin.first}/activate.sh && {env} HOME={own} PYTHONPATH={centre} python -m hpctorch verify"
    assert f"build {admin.first.name} is verified" in as_nobody(admin, script).stdout


@pytest.fixture
def slurm():
    """A cluster that every user can reach."""
    with slurm_lab() as variables:
        Path(variables["SLURM_CONF"]).parent.chmod(0o755)
        yield variables


def test_another_user_runs_the_admins_job_script_on_two_nodes(admin, slurm):
    script = admin.folder / "train.sbatch"
    command = "python -c \"import os, torch; print('rank', os.environ['RANK'], 'of', os.getuid(), torch.__file__)\""
    options = ["--site", admin.site, "--build", admin.first.name, "--nodes", 2, "--set", "slurm.time=3"]
    write(script, admin.hpctorch("sbatch", *options, "--run", command, env=slurm).stdout)
    assert sys.prefix not in script.read_text()
    # The admin's own use of the build leaves bytecode that only the admin can read.
    (bytecode,) = admin.first.glob("env/lib/python3.11/__pycache__/this.cpython-311.pyc")
    bytecode.chmod(0o600)

    home = admin.folder / "colleague"
    home.mkdir()
    os.chown(home, NOBODY, NOBODY)
    variables = " ".join(f"{name}={value}" for name, value in {**slurm, **LOOPBACK_MPI, "HOME": home}.items())
    try:
        result = as_nobody(admin, f"cd {home} && {variables} sbatch --wait --output=log {script}", code=None)
    finally:
        bytecode.chmod(0o644)
    assert (home / "log").exists(), result.text
    log = (home / "log").read_text()
    assert result.returncode == 0, log
    assert f"rank 0 of {NOBODY} /tmp/hpctorch-" in log
    assert f"rank 1 of {NOBODY} /tmp/hpctorch-" in log
    assert len(list(home.glob(".cache/hpctorch/archives/*/*.tar.zst"))) == 1


def test_a_job_runs_on_while_another_build_is_published_to_a_group_and_use_goes_back(admin):
    admin.hpctorch("use", admin.first.name)
    waiting = "import sys, torch; print(flush=True); sys.stdin.read(); import my_ops, crcmod; print(torch.__version__)"
    job = subprocess.Popen(
        ["sh", "-c", f'. {admin.workspace}/current/activate.sh && python -c "{waiting}"'],
        stdin=subprocess.PIPE, stdout=subprocess.PIPE, user=NOBODY, group=NOBODY, env={}, cwd="/", text=True,
    )  # fmt: skip
    wait_for(job.stdout.readline)
    admin.build("--set", "publish=users", "--set", "run_env.SECOND=1", umask=0)
    second = admin.current
    admin.hpctorch("clean")
    assert job.communicate()[0] == "2.6.0+mpi\n"

    as_nobody(admin, f"test -r {second}/activate.sh", code=1)
    load = f". {LMOD}/init/bash; module use {admin.workspace}/modulefiles; module load pytorch"
    both = f"{load}/{admin.first.name}; module load pytorch/{second.name}; echo $SECOND $LOADEDMODULES"
    said = as_nobody(admin, both, gid=second.stat().st_gid).stdout
    assert said[0] == "1"
    assert said.count("pytorch/") == 1
    assert as_nobody(admin, f"find {second} ! -type l -writable", gid=second.stat().st_gid).stdout == ""

    admin.hpctorch("use", "../src", code=2)
    admin.hpctorch("use", admin.first.name)
    assert admin.current == admin.first
    assert as_nobody(admin, f"{load}; echo $HPCTORCH_BUILD").stdout.strip() == str(admin.first)


@pytest.mark.parametrize(
    ("setting", "complaint"),
    [
        ("run_env.DATA=~/data", "which is in your home"),
        ("run_env.HUB_TOKEN=$HUB_TOKEN", "looks like a secret"),
        ("run_env.OPTIONS=--login $HUB_TOKEN", "looks like a secret"),
        ("setup+=export SLACK_WEBHOOK=https://hooks.invalid/T0/B0", "sets SLACK_WEBHOOK, which may be private"),
        ("setup+=export CURL_OPTS='-u me:pw'", "add it to publish_env.allow, or to publish_env.omit"),
        ("setup+=export UNKNOWN=1", "sets UNKNOWN"),
        ("setup+=printenv MAMBA_COMPILE_PYC && export OMP_X=/tmp/$USER", "must work in a plain shell"),
        ("setup+=export CACHE=/tmp/$USER", "CACHE depends on $USER"),
    ],
)
def test_what_others_could_not_or_should_not_have_is_refused_at_once(admin, setting, complaint):
    said = admin.build("--set", "publish=everyone", "--set", setting, code=1).stderr
    assert "check failed" in said
    assert complaint in said


@pytest.fixture
def restored_afterwards(admin, tmp_path):
    kept = [admin.home / "sources", admin.home / "ops", admin.home / "fix.patch", admin.folder / "modules"]
    run("cp", "-a", *kept, tmp_path)
    yield
    for path in kept:
        run("rm", "-rf", path)
        run("cp", "-a", tmp_path / path.name, path)


def test_an_rpath_into_the_home_is_refused_in_an_extras_top_level_library(admin, restored_afterwards):
    private = admin.home / "lib/libprivate.so"
    library(private, "int answer;")
    with_rpath = f'["ops.c"], extra_link_args=["-Wl,--no-as-needed,-rpath,{private.parent}", "{private}"]'
    write(admin.home / "ops/setup.py", SETUP_OF_AN_EXTENSION.replace('["ops.c"]', with_rpath))
    said = admin.build("--set", "publish=everyone", code=1).stderr
    assert f"it needs {admin.home}/lib, which is in your home" in said


def test_the_manifest_makes_the_same_build_again_or_says_what_is_gone(admin, restored_afterwards):
    recorded = json.loads((admin.first / "manifest.json").read_text())
    torch = recorded["packages"]["torch"]
    assert torch["variables"]["USE_MPI"] == "1"
    assert torch["variables"]["HUB_TOKEN"] == "***"
    assert {"import torch, my_ops", "import torch, crcmod"} <= {each["summary"] for each in recorded["verify"]}

    (admin.home / "fix.patch").unlink()
    again = [HPCTORCH, "build", "--from-manifest", admin.first / "manifest.json"]
    again += ["--set", "torch.env.INDEX=https://me:pw1234@x.invalid/"]
    assert "compile" not in admin.run(*again).stderr
    remade = json.loads((admin.current / "manifest.json").read_text())
    for name, package in recorded["packages"].items():
        assert remade["packages"][name]["fingerprint"] == package["fingerprint"]
    assert remade["modules"] == recorded["modules"]
    assert remade["environment"] == recorded["environment"]

    write(admin.home / "sources/torch/later.txt", "")
    commit(admin.home / "sources/torch")
    write(admin.home / "ops/ops.c", EXTENSION + "// edited\n")
    said = admin.run(*again, code=1).stderr
    assert "ops's sources as they were" in said
    assert "torch's sources" not in said
    assert not (admin.workspace / "src/torch/later.txt").exists()

    (admin.folder / "modules/Core/SitePython/1").rename(admin.folder / "modules/Core/SitePython/2")
    assert "these exist: SitePython/2" in admin.run(*again, code=1).stderr


def test_publishing_to_the_workspaces_own_group_lets_no_stranger_in(admin):
    workspace = admin.folder / "team"
    workspace.mkdir(0o750)
    shutil.chown(workspace, group="users")
    plain = ["extras=null", "modules=null", "setup=null", "torch.patches=null", "publish=users"]
    admin.build("--workspace", workspace, *(word for each in plain for word in ("--set", each)), umask=0o022)
    as_nobody(admin, f"test -r {workspace}/current/activate.sh", gid=workspace.stat().st_gid)
    as_nobody(admin, f"test -r {workspace}/src/torch/setup.py", code=1)
