"""What makes another wheel, and what only makes another build. One workspace serves the whole file."""

import shutil
import sys

import pytest
from support import ROOT, User, miniature, wait_for, write

# A stand-in for another CPU: -march=native means whatever the file beside it says.
WRAPPER = """#!/bin/sh
for word; do
  shift
  [ "$word" != -march=native ] || word=-march=$(cat {folder}/cpu)
  set -- "$@" "$word"
done
exec /usr/bin/{name} -I{folder}/include "$@"
"""


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("identity"))
    mpi = user.folder / "mpi"
    for name in ("mpicc", "mpicxx"):
        write(mpi / "bin" / name, WRAPPER.format(folder=mpi, name=name), 0o755)
    write(user.folder / "modules/site/1", f"#%Module\nprepend-path PATH {mpi}/bin\n")
    user.site = user.profile(
        modules={"use": [str(user.folder / "modules")], "load": ["site"]},
        setup=["source ./site.sh", "export STARTED=$(date +%N)"],
        conda={"python": "3.11"},
        torch=miniature(user.folder / "sources")["torch"],
        torchvision=False,
    )
    user.staged = {
        mpi / "cpu": "x86-64",
        mpi / "include/mpi.h": "#include_next <mpi.h>\n",
        user.folder / "site.sh": "export SITE_NOTE=first\n",
        user.folder / "modules/site/1": (user.folder / "modules/site/1").read_text(),
    }
    undo(user)
    user.build()
    return user


def undo(user):
    for path, text in user.staged.items():
        write(path, text)


@pytest.fixture(autouse=True)
def as_at_first(user):
    yield
    undo(user)


def would_compile(user, *words, **options):
    return "configure torch: done" in user.build(*words, "--until", "configure", **options).stderr


@pytest.mark.parametrize(
    ("name", "addition"),
    [
        ("modules/site/1", "prepend-path CPATH /other\n"),
        ("site.sh", "export CPATH=/another\n"),
        ("mpi/include/mpi.h", "#define MPI_IS_UPGRADED 1\n"),
    ],
)
def test_a_change_behind_the_same_name_needs_a_compile(user, name, addition):
    assert not would_compile(user)
    write(user.folder / name, user.staged[user.folder / name] + addition)
    assert would_compile(user, "run_env.NEW=1")


@pytest.mark.parametrize("setting", ["torch.env.CXXFLAGS=-march=native", "torch.env.USE_NATIVE_ARCH=1"])
def test_native_code_is_for_one_cpu_in_the_workspace_and_in_the_store(user, setting):
    user.build(setting)
    write(user.folder / "mpi/cpu", "x86-64-v2")
    assert not would_compile(user)
    assert would_compile(user, setting)


def test_the_cmake_hooks_id_is_part_of_the_identity_and_its_comments_are_not(user):
    copy = user.folder / "newer/hpctorch"
    shutil.copytree(ROOT / "hpctorch", copy)
    command = [sys.executable, "-m", "hpctorch", "build", "--site", user.site, "--until", "configure"]
    newer = {"PYTHONPATH": str(copy.parent)}

    hook = copy / "data/forward.cmake"
    write(hook, hook.read_text() + "# A comment.\n")
    assert "nothing to do" in user.run(*command, env=newer).stdout

    table = copy / "data/recalls.yaml"
    write(table, table.read_text().replace('cmake_hook: "', 'cmake_hook: "new-'))
    assert "configure torch: done" in user.run(*command, env=newer).stderr


def test_what_setup_exports_reaches_the_modulefile_without_a_compile(user):
    write(user.folder / "site.sh", "export SITE_NOTE=second\n")
    assert "compil" not in user.build().stderr
    assert '"second"' in next(user.current.glob("modulefiles/*/*.lua")).read_text()
    assert "nothing to do" in user.build().stdout


def test_a_file_that_changes_while_the_job_waits_is_not_taken_for_the_request(user, slurm):
    job = ["slurm.partition=a100", "slurm.mem=3G", "slurm.hold=true"]
    user.build()
    write(user.folder / "site.sh", "export SITE_NOTE=asked USE_NOTE=asked\n")
    user.build(*job, "--detach", env=slurm)
    write(user.folder / "site.sh", "export SITE_NOTE=meanwhile USE_NOTE=meanwhile\n")
    user.env.update(slurm)
    user.run("scontrol", "release", user.status()["run"]["job"])
    wait_for(lambda: user.status()["run"]["status"] == "succeeded")

    write(user.folder / "site.sh", "export SITE_NOTE=asked USE_NOTE=asked\n")
    assert "is verified and current" in user.build(*job, "--here").stdout
    assert '"asked"' in next(user.current.glob("modulefiles/*/*.lua")).read_text()
