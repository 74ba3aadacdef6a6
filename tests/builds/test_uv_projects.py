"""One uv project on the cluster and on a laptop, with the real uv. The index is a folder of stand-in wheels."""

import shutil

import pytest
from support import User, link_commands, list_installed, make_wheel, wheel_that_needs, write, write_mpi_extension

WHERE = 'python -c "import torch; print(torch.__file__)"'


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("uv")).with_a_plain_build()
    user.env["PATH"] = f"{link_commands(user.folder / 'commands')}:{user.env['PATH']}"
    user.env["UV_PYTHON_DOWNLOADS"] = "never"
    index = user.folder / "index"
    for version in ("2.6.0", "2.9.0"):
        needs = ["nvidia-nccl-cu12", "sympy", "plots; extra == 'drawing'"]
        make_wheel(index / f"torch-{version}-py3-none-any.whl", {"torch.py": ""}, needs)
    for name in ("nvidia_nccl_cu12", "sympy", "plots", "linter"):
        make_wheel(index / f"{name}-1-py3-none-any.whl", {f"{name}.py": ""})
    wheel_that_needs(index, "timm", "torch")
    wheel_that_needs(index, "torchvision", "torch")
    return user


@pytest.fixture
def project(user, tmp_path):
    text = f"""
        [project]
        name = "mine"
        version = "1"
        requires-python = ">=3.11"
        dependencies = ["timm"]
        optional-dependencies.figures = ["plots"]
        [tool.uv]
        no-index = true
        find-links = ["{user.folder}/index"]
    """
    return write(tmp_path / "project/pyproject.toml", text).parent


def on_cluster(user, project, script, **options):
    return user.run("bash", "-ec", f". {user.first_build}/activate.sh; cd {project}; {script}", **options)


def on_laptop(user, project, script):
    return user.run("bash", "-ec", f"cd {project}; {script}")


def test_one_lock_serves_the_cluster_and_the_laptop(user, project, tmp_path):
    said = on_cluster(user, project, f"uv sync; uv run {WHERE}")
    assert said.stdout.startswith(f"{user.first_build}/")
    assert list_installed(project / ".venv") == ["timm-1"]
    assert "uv.lock has torch 2.9.0, but torch 2.6.0 of this cluster's build runs here" in said.stderr

    fix = said.stderr.partition("run: ")[2].splitlines()[0]
    assert fix == "uv add torch==2.6.0"
    said = on_cluster(user, project, f"{fix}; uv sync; uv run {WHERE}")
    assert "hpctorch" not in said.stderr
    assert "- torch" not in said.stderr
    assert on_cluster(user, project, "uv run true").text == ""
    assert said.stdout.startswith(f"{user.first_build}/")

    laptop = shutil.copytree(project, tmp_path / "laptop", ignore=shutil.ignore_patterns(".venv"))
    assert on_laptop(user, laptop, f"uv sync --locked; uv run {WHERE}").stdout.startswith(f"{laptop}/.venv/")
    assert list_installed(laptop / ".venv") == ["nvidia_nccl_cu12-1", "sympy-1", "timm-1", "torch-2.6.0"]
    assert (laptop / "uv.lock").read_text() == (project / "uv.lock").read_text()


def test_uv_run_alone_makes_the_venv_and_keeps_its_options_apart_from_the_programs(user, project):
    write(project / ".python-version", "3.13\n")
    program = write(project / "src/show.py", "import plots, sys; print(sys.argv[1:]); sys.exit(7)")
    command = f"uv --directory {program.parent} run -qp3.11 --extra figures show.py --extra 'a b' --help"
    assert on_cluster(user, "/", command, code=7).stdout == "['--extra', 'a b', '--help']\n"
    assert on_cluster(user, project, f"uv sync; uv run {WHERE}").stdout.startswith(f"{user.first_build}/")
    assert list_installed(project / ".venv") == ["timm-1"]
    assert "leave out --python" in on_cluster(user, project, "uv sync --python 3.12", code=2).stderr


def test_no_other_command_installs_a_torch(user, project):
    for command in ("add --group lint linter", "version --bump major", "add torchvision", "sync --reinstall"):
        said = on_cluster(user, project, f"uv {command}")
        assert not [name for name in list_installed(project / ".venv") if name.startswith(("torch", "nvidia"))]
    assert "torchvision is not installed: this build does not have it" in said.stderr
    on_cluster(user, project, "uv add --optional more linter")
    assert "linter-1" in list_installed(project / ".venv")
    on_cluster(user, project, "uv remove timm torchvision")
    assert list_installed(project / ".venv") == []
    # uv pip still knows that torch is there.
    on_cluster(user, project, ". .venv/bin/activate; uv pip install timm")
    assert list_installed(project / ".venv") == ["timm-1"]


def test_packages_for_one_run_do_not_bring_a_second_torch(user, project):
    for packages in ("linter", "'timm>0,<9'"):
        assert on_cluster(user, project, f"uv run --with {packages} {WHERE}").stdout.startswith(f"{user.first_build}/")
    write(project / "more.txt", "linter\ntimm\n")
    for options in ("--with linter,timm", "-q --extra figures -w torchvision", "--with-requirements more.txt"):
        assert "would install a second torch" in on_cluster(user, project, f"uv run {options} true", code=2).stderr


def test_an_extra_of_torch_is_installed(user, project):
    write(project / "pyproject.toml", (project / "pyproject.toml").read_text().replace('["plots"]', "[]"))
    on_cluster(user, project, "uv add 'torch[drawing]'")
    assert list_installed(project / ".venv") == ["plots-1", "timm-1"]


def test_a_locked_project_is_not_locked_again(user, project):
    on_cluster(user, project, "uv lock")
    lock = (project / "uv.lock").read_text()
    write(project / "pyproject.toml", (project / "pyproject.toml").read_text().replace('"timm"', '"timm", "linter"'))
    for command in ("uv sync --locked", "UV_LOCKED=1 uv run true"):
        assert on_cluster(user, project, command, code=None).returncode
    on_cluster(user, project, "uv sync --frozen; uv sync --dry-run")
    assert (project / "uv.lock").read_text() == lock


def test_a_torch_that_got_in_without_the_build_is_removed(user, project):
    on_cluster(user, project, "uv sync")
    assert "is not the one that was built" in on_laptop(user, project, f"uv run {WHERE}").stderr
    assert on_cluster(user, project, f"uv run {WHERE}").stdout.startswith(f"{user.first_build}/")


def test_an_ordinary_venv_is_neither_given_a_torch_nor_deleted(user, project):
    on_laptop(user, project, "uv venv")
    assert "was not made on this cluster's build" in on_cluster(user, project, "uv sync", code=2).stderr
    assert (project / ".venv/pyvenv.cfg").exists()
    assert list_installed(project / ".venv") == []


def test_a_project_without_torch_is_left_to_uv(user, project):
    write(project / "pyproject.toml", (project / "pyproject.toml").read_text().replace('"timm"', ""))
    assert "hpctorch" not in on_cluster(user, project, "uv add linter").stderr
    assert list_installed(project / ".venv") == ["linter-1"]
    assert not (project / ".venv/hpctorch-build").exists()


def test_a_uv_inside_the_venv_is_wrapped_too_and_compiles_with_mpi(user, project):
    user.hpctorch("venv", project / ".venv")
    shutil.copy(user.folder / "commands/uv", project / ".venv/bin/uv")
    write_mpi_extension(project.parent / "ops")
    script = f". .venv/bin/activate; uv add --no-build-isolation ../ops; python -c 'import mpi_ops'; {WHERE}"
    assert on_laptop(user, project, script).stdout.startswith(f"{user.first_build}/")


def test_options_that_the_help_of_uv_leaves_out_are_understood(user, project):
    on_cluster(user, project, "FORCE_COLOR=1 uv --python-preference system sync")
    assert list_installed(project / ".venv") == ["timm-1"]
    write(project / "more.txt", "linter\n")
    on_cluster(
        user, project, "uv add --requirement more.txt; uv run --preview-features pylock python -c 'import linter'"
    )


def test_a_member_of_a_workspace_may_keep_the_lock_that_it_had_alone(user, project):
    member = write(project / "member/pyproject.toml", '[project]\nname = "member"\nversion = "1"\n').parent
    on_cluster(user, member, "uv lock")
    write(member / "pyproject.toml", (member / "pyproject.toml").read_text() + 'dependencies = ["timm"]\n')
    write(project / "pyproject.toml", (project / "pyproject.toml").read_text() + 'workspace.members = ["member"]\n')
    on_cluster(user, member, "uv sync")
    assert list_installed(project / ".venv") == ["timm-1"]


def test_a_project_that_uv_does_not_manage_runs_on_the_build(user, project):
    write(project / "pyproject.toml", (project / "pyproject.toml").read_text() + "managed = false\n")
    assert on_cluster(user, project, f"uv run {WHERE}").stdout.startswith(f"{user.first_build}/")


def test_a_venv_on_another_build_or_on_a_purged_one_is_named(user, project, tmp_path):
    on_cluster(user, project, "uv sync")
    said = on_cluster(user, project, f"HPCTORCH_BUILD={tmp_path}/newer uv sync").stderr
    assert f"stays on build {user.first_build.name}. To use the active build newer, delete" in said

    settings = project / ".venv/pyvenv.cfg"
    write(settings, settings.read_text().replace("home = ", "home = /purged"))
    assert "was made on is gone" in on_cluster(user, project, "uv sync --frozen", code=2).stderr
