"""What is done to one build reaches no other, `build` repairs any purge, and `clean` spares what may be in use."""

import json
import os
import shutil

import pytest
from support import User, edit_in_secret, kill_during, miniature, run, wheel_that_needs

SITE_PACKAGES = "env/lib/python3.11/site-packages"


@pytest.fixture(scope="module")
def user(tmp_path_factory, slurm):
    """The build is made in a job, so that it has a verified launch line. Its cache is its own."""
    user = User(tmp_path_factory.mktemp("integrity"), **slurm)
    user.cache = user.folder / "cache"
    user.site = user.profile(
        conda={"python": "3.11"},
        torch=miniature(user.folder / "sources")["torch"],
        torchvision=False,
        slurm={"partition": "a100", "cpus-per-task": 2, "mem": "4G"},
    )
    user.build()
    user.first = user.current
    return user


def get_concerns(user):
    return [each["name"] for each in user.status()["concerns"].get(user.first.name, ())]


def install_own_package(user, name):
    wheel_that_needs(user.folder / "index", name, "torch")
    user.run(user.first / "env/bin/pip", "install", "--no-index", "--find-links", user.folder / "index", name)


def test_no_file_is_shared_between_a_build_its_workspace_and_the_cache(user):
    assert (
        run("find", user.first, user.workspace / "env", "-type", "f", "-links", "+1", "!", "-name", "*.pyc").stdout
        == ""
    )


def test_an_edit_survives_no_interrupted_build(user):
    edited = user.first / SITE_PACKAGES / "torch/__init__.py"
    original = edited.read_text()
    edited.write_text(f"{original}# an edit\n")
    (user.workspace / "env/lib/python3.11/os.py").unlink()
    kill_during(user, "environment", "build", "--site", user.site, "--here")
    assert get_concerns(user) == ["damaged"]
    assert "is verified" in user.build("--here").stdout
    assert edited.read_text() == original


def test_an_edit_in_the_compile_environment_or_the_cache_reaches_no_build(user):
    original = (user.first / "env/lib/python3.11/random.py").read_bytes()
    copies = [user.workspace / "env/lib/python3.11/random.py", *user.cache.glob("conda/pkgs/**/python3.11/random.py")]
    assert len(copies) > 1
    for path in (*copies, user.first / "env/lib/python3.11/random.py"):
        edit_in_secret(path)
    assert "repairing" in user.build("--here").stderr
    assert user.current == user.first
    assert (user.first / "env/lib/python3.11/random.py").read_bytes() == original


def test_touching_or_closing_the_files_is_no_damage(user):
    run("find", user.first / "env/lib/python3.11/site-packages", "-type", "f", "-exec", "touch", "{}", "+")
    run("chmod", "-R", "go-rwx", user.first)
    assert "nothing to do" in user.build().stdout


def test_a_repair_names_the_packages_that_it_could_not_keep_and_keeps_the_launch_line(user):
    for name in ("whole", "purged"):
        install_own_package(user, name)
    (user.first / SITE_PACKAGES / "purged.py").unlink()
    (user.first / "env/lib/python3.11/os.py").unlink()
    repair = user.build("--here")
    assert "kept the packages that were installed into the build: whole" in repair.stderr
    assert "could not be kept, so install them again: purged 1" in repair.stderr
    assert "launch with: srun hpctorch-run" in repair.stdout
    assert "export SLURM_MPI_TYPE=pmix" in (user.first / "activate.sh").read_text()


def test_a_module_that_would_shadow_one_of_torchs_is_damage(user):
    added = user.first / SITE_PACKAGES / "torch/version/__init__.py"
    added.parent.mkdir()
    added.write_text("")
    (user.first / SITE_PACKAGES / "mytool.py").write_text("")
    assert get_concerns(user) == ["damaged"]
    repair = user.build("--here")
    assert "could not be kept, so install them again: mytool.py" in repair.stderr
    assert not added.exists()


def test_a_conda_package_that_has_lost_its_python_metadata_is_not_taken_for_upgraded(user):
    for folder in (user.first / SITE_PACKAGES).glob("wheel*"):
        shutil.rmtree(folder)
    assert get_concerns(user) == ["damaged"]
    assert "is verified" in user.build("--here").stdout


def test_a_workspace_that_was_moved_is_told_so(user):
    moved = user.workspace.rename(user.folder / "moved")
    try:
        assert f"moved or copied from {user.workspace}" in user.build("--workspace", moved, code=2).stderr
        assert f"was moved from {user.workspace}" in user.hpctorch("status", "--workspace", moved).stdout
    finally:
        moved.rename(user.workspace)


def test_clean_spares_a_build_whose_manifest_is_gone_but_not_one_that_never_passed(user):
    user.build("--here", "run_env.OTHER=1")
    user.build("--here", "run_env.NEVER=1", "--until", "install")
    manifest = user.first / "manifest.json"
    content = manifest.read_bytes()
    manifest.unlink()
    assert get_concerns(user) == ["damaged"]
    user.hpctorch("clean", "--workspace", user.workspace)
    assert sorted((user.workspace / "builds").iterdir()) == sorted([user.first, user.current])
    refusal = user.hpctorch("clean", "--workspace", user.workspace, "--build", user.first.name, code=2).stderr
    assert "there is no record of the venvs" in refusal
    manifest.write_bytes(content)
    user.hpctorch("use", user.first.name, "--workspace", user.workspace)


@pytest.mark.parametrize("spares_manifest", [True, False])
def test_build_repairs_a_purge_of_everything_that_jobs_have_not_read(user, spares_manifest):
    program = "import sys, torch; print(*(getattr(each, '__file__', '') or '' for each in list(sys.modules.values())))"
    was_read = {*user.python(program, user.first).split(), str(user.first / "activate.sh")}
    if spares_manifest:
        was_read.add(str(user.first / "manifest.json"))
    (user.workspace / "tools/env").unlink(missing_ok=True)  # the link to the tools that all tests share
    for top in (user.workspace, user.cache):
        for folder, _, names in os.walk(top):
            for path in (os.path.join(folder, name) for name in names):
                if path not in was_read and not os.path.islink(path):
                    os.unlink(path)
    shutil.rmtree(user.home / ".cache/hpctorch/store", ignore_errors=True)
    assert "launch with: srun hpctorch-run" in user.build("--here").stdout
    assert user.current == user.first
    assert get_concerns(user) == []
    assert json.loads((user.first / "manifest.json").read_text())["expectations"]["srun_plugin"] == "pmix"
