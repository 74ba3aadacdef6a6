"""pip and uv keep a build's torch, whatever the site's and the user's settings are. One build serves the file."""

import sys
from pathlib import Path

import pytest
from support import LMOD, User, make_wheel, tool, wheel_that_needs, write

VERSION = "import torch; print(torch.__version__)"
UV = f"{Path(sys.executable).with_name('uv')} --no-cache pip"


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("guard")).with_a_plain_build()
    index = user.folder / "index"
    user.offline = f"install --no-index --find-links {index}"
    for version in ("2.6.0", "9"):
        make_wheel(index / f"torch-{version}-py3-none-any.whl", {"torch/__init__.py": f"__version__ = '{version}'"})
    for name, requirement, version in [
        ("fits", "torch>=2", "1"),
        ("fits", "torch>=2", "2"),
        ("adapts", "torch>=2", "1"),
        ("adapts", "torch>=9", "2"),
        ("too_new", "torch>=9", "1"),
        ("timm", "torchvision", "1"),
        ("torchvision", "torch==2.6.0", "0.21.0"),
        ("torchvision", "torch==9", "9"),
    ]:
        wheel_that_needs(index, name, requirement, version)
    return user


@pytest.fixture
def in_venv(user, tmp_path):
    user.hpctorch("venv", tmp_path / "venv", "--workspace", user.workspace)
    return lambda command, **options: user.run("dash", "-c", f". {tmp_path}/venv/bin/activate && {command}", **options)


def test_the_builds_own_environment_keeps_its_torch(user):
    def in_build(command, **options):
        return user.run("dash", "-c", f". {user.current}/activate.sh && {command}", **options)

    in_build(f"pip {user.offline} too_new", code=1)
    user.run("sh", "-c", f"{user.current}/env/bin/python -m pip {user.offline} --force-reinstall torch", code=1)
    in_build(f"{UV} {user.offline} --upgrade too_new", code=1)
    in_build(f"{UV} {user.offline} --upgrade adapts")
    assert user.python(f"import adapts; {VERSION}") == "2.6.0+mpi"
    assert "nothing to do" in user.build().stdout
    in_build("pip uninstall --yes adapts")


@pytest.mark.parametrize("setting", ["PIP_CONFIG_FILE", "PIP_CONSTRAINT"])
def test_a_sites_settings_neither_lift_the_guard_nor_are_hidden_by_it(user, in_venv, tmp_path, setting):
    limits = write(tmp_path / "limits.txt", "fits<2\n")
    config = write(tmp_path / "pip.conf", f"[install]\nconstraint = {limits}\nno-binary = other\n")
    env = {setting: str(config if setting == "PIP_CONFIG_FILE" else limits)}
    for arguments in ("too_new", "--only-binary :all: too_new", "--only-binary :all: --force-reinstall torch"):
        in_venv(f"pip {user.offline} {arguments}", env=env, code=1)
    assert "Successfully installed fits-1" in in_venv(f"pip {user.offline} fits", env=env).stdout
    assert in_venv(f"python -c '{VERSION}'").text == "2.6.0+mpi\n"


def test_the_users_own_pip_conf_counts(user, in_venv, tmp_path):
    write(tmp_path / "config/pip/pip.conf", f"[global]\nconstraint = {write(tmp_path / 'limits.txt', 'fits<2')}\n")
    said = in_venv(f"pip {user.offline} fits", env={"XDG_CONFIG_HOME": str(tmp_path / "config")}).stdout
    assert "Successfully installed fits-1" in said


def test_uv_resolves_against_the_builds_torch_and_the_users_constraints(user, in_venv, tmp_path):
    env = {"UV_CONSTRAINT": str(write(tmp_path / "limits.txt", "fits<2\n"))}
    said = in_venv(f"{UV} {user.offline} --upgrade adapts fits", env=env).stderr
    assert "+ adapts==1" in said
    assert "+ fits==1" in said
    assert "torch" in in_venv(f"{UV} {user.offline} too_new", code=1).stderr
    assert in_venv(f"python -c '{VERSION}'").text == "2.6.0+mpi\n"


@pytest.mark.parametrize("installer", ["pip", UV])
def test_no_torchvision_for_another_torch_is_taken(user, in_venv, installer):
    assert "torchvision" in in_venv(f"{installer} {user.offline} timm", code=1).stderr


@pytest.mark.parametrize("system", ["lmod", "tmod"])
def test_a_module_adds_to_the_users_uv_constraints_and_takes_its_own_out_again(user, system):
    home = LMOD if system == "lmod" else tool("tmod", "environment-modules")
    show = 'echo "$UV_CONSTRAINT"'
    script = f". {home}/init/bash; module use {user.workspace}/modulefiles; module load pytorch; {show}"
    lines = user.run("bash", "-c", f"{script}; module unload pytorch; {show}", env={"UV_CONSTRAINT": "/mine"}).stdout
    assert lines.splitlines() == [f"{user.current}/env/built-for-this-cluster.uv.txt /mine", "/mine"]


def test_the_first_import_of_another_torch_says_so(user, in_venv):
    in_venv(f"PIP_CONFIG_FILE=/dev/null pip {user.offline} torch==9")
    imported = in_venv(f"python -c '{VERSION}'")
    assert imported.stdout == "9\n"
    assert "is not the one that was built for this cluster" in imported.stderr
