"""What `venv -r` and `venv --from` install, with the real pip on the miniature. Nothing may be lost in silence."""

import pytest
from support import HPCTORCH, User, list_installed, wheel_that_needs, write, write_mpi_extension


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("contents")).with_a_plain_build()
    user.index = user.folder / "index"
    for name in ("first", "second", "third"):
        wheel_that_needs(user.index, name, "torch")
    user.offline = {"PIP_NO_INDEX": "1", "PIP_FIND_LINKS": str(user.index)}
    user.env["PIP_CACHE_DIR"] = str(user.cache / "pip")
    return user


def install(user, folder, text, **options):
    requirements = write(folder / "requirements.txt", text)
    env = {**user.offline, **options.pop("env", {})}
    return user.hpctorch("venv", folder / "venv", "-r", requirements, env=env, **options)


def test_a_comment_that_ends_in_a_backslash_does_not_swallow_the_next_line(user, tmp_path):
    install(user, tmp_path, "# see C:\\data\\\nfirst\nsecond  # and D:\\data\\\nthird\n")
    assert list_installed(tmp_path / "venv") == ["first-1", "second-1", "third-1"]


def test_an_included_file_may_be_named_by_a_variable(user, tmp_path):
    write(tmp_path / "elsewhere/base.txt", "first\ntorch==2.6.0\n")
    said = install(user, tmp_path, "-r ${BASE_FOLDER}/base.txt\n", env={"BASE_FOLDER": str(tmp_path / "elsewhere")})
    assert list_installed(tmp_path / "venv") == ["first-1"]
    assert "the build has them or they belong to another torch: torch==2.6.0" in said.stdout
    assert "warning" not in said.stdout


@pytest.mark.parametrize("script", ["echo first | {} /dev/stdin", "{} /dev/stdin <list", "{} <(echo first)"])
def test_the_requirements_may_come_from_a_pipe(user, tmp_path, script):
    write(user.folder / "list", "first\n")
    user.run("bash", "-c", script.format(f"{HPCTORCH} venv {tmp_path}/venv -r"), env=user.offline)
    assert list_installed(tmp_path / "venv") == ["first-1"]


def test_a_torchvision_that_the_build_lacks_is_not_said_to_come_from_it(user, tmp_path):
    said = install(user, tmp_path, "torchvision==0.21.0\nfirst\n").stdout
    assert "torchvision is not installed: this build does not have it" in said
    assert "the build has them" not in said
    assert list_installed(tmp_path / "venv") == ["first-1"]


def test_a_file_that_names_another_torch_release_is_told_with_the_fix(user, tmp_path):
    said = install(user, tmp_path, "first\ntorch==2.9.0+cu128\ntorch==2.5.0; sys_platform == 'darwin'\n").stdout
    assert f"line 2 of {tmp_path}/requirements.txt asks for torch==2.9.0+cu128, but torch 2.6.0" in said
    assert "change that line to: torch==2.6.0" in said
    assert "hpctorch build --torch 2.9.0" in said
    assert "2.5.0" not in said


def test_a_package_that_demands_another_torch_stops_pip(user, tmp_path):
    wheel_that_needs(user.index, "demanding", "torch>=2.9")
    wheel_that_needs(user.index, "torch", "first", "2.9.0")
    assert "torch" in install(user, tmp_path, "demanding\n", code=1).stderr
    assert list_installed(tmp_path / "venv") == []


def test_an_empty_name_and_a_missing_file_make_no_venv(user, tmp_path):
    assert "it is empty" in user.hpctorch("venv", "", code=2).stderr
    assert "there is no file" in user.hpctorch("venv", tmp_path / "venv", "-r", "nowhere.txt", code=2).stderr
    assert not (tmp_path / "venv").exists()


def test_the_installs_of_pip_23_move_to_a_new_venv_or_are_named(user, tmp_path):
    old = tmp_path / "old"
    user.run(user.first_build / "env/bin/python", "-m", "venv", old)
    user.run(old / "bin/pip", "install", "pip==23.0.1", "setuptools==65.5.0")
    for name in ("edited", "copied"):
        write(tmp_path / name / "setup.py", f"import setuptools; setuptools.setup(name={name!r}, version='3')")
        write(tmp_path / name / f"{name}.py", "")
    user.run(old / "bin/pip", "install", "--editable", tmp_path / "edited", tmp_path / "copied")
    assert list(old.glob("lib/*/site-packages/edited.egg-link"))

    said = user.hpctorch("venv", tmp_path / "new", "--from", old).stdout
    assert user.run(tmp_path / "new/bin/python", "-c", "import edited; print(edited.__file__)").stdout.startswith(
        f"{tmp_path}/edited/"
    )
    assert "copied is not installed, because the old venv does not say where it is from" in said


def test_an_extension_finds_mpi_and_a_retry_goes_on_where_it_failed(user, tmp_path):
    project = write_mpi_extension(tmp_path / "ops")
    install(user, tmp_path, "first\n")
    old, new = tmp_path / "venv", tmp_path / "new"
    user.run(old / "bin/pip", "install", project)

    source = (project / "ops.c").read_text()
    write(project / "ops.c", "#error not yet\n")
    failed = user.hpctorch("venv", new, "--from", old, env={"PIP_FIND_LINKS": str(user.index)}, code=1)
    assert "the same command goes on from there" in failed.stderr
    assert "lacks packages" in user.run(new / "bin/python", "-c", "import first").stderr

    write(project / "ops.c", source)
    # The index no longer has what was installed before the failure.
    user.hpctorch("venv", new, "--from", old)
    assert user.run(new / "bin/python", "-c", "import first, mpi_ops").text == ""
    assert "already there" in user.hpctorch("venv", new, "--from", old, code=2).stderr


def test_a_compiler_that_the_user_names_is_used(user, tmp_path):
    user.hpctorch("venv", tmp_path / "venv")
    project = write_mpi_extension(tmp_path / "ops")
    assert (
        "mpi.h: No such file" in user.run(tmp_path / "venv/bin/pip", "install", project, env={"CC": "gcc"}, code=1).text
    )


def test_an_extension_that_needs_torch_only_to_run_is_compiled_with_its_own_build_tools(user, tmp_path):
    project = write_mpi_extension(tmp_path / "ops")
    write(project / "setup.py", "import iniconfig\n" + (project / "setup.py").read_text())
    settings = """
        build-system.requires = ["setuptools", "iniconfig"]
        project = {name = "mpi_ops", version = "1", dependencies = ["torch"]}
    """
    write(project / "pyproject.toml", settings)
    user.hpctorch("venv", tmp_path / "old")
    user.run(tmp_path / "old/bin/pip", "install", project)
    user.hpctorch("venv", tmp_path / "new", "--from", tmp_path / "old")
    assert list_installed(tmp_path / "new") == ["mpi_ops-1"]
