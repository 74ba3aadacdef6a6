"""What `pack` refuses, and what `clean` spares. One workspace serves the whole file."""

import json
import os
from pathlib import Path

import pytest
from support import OLD_LAYOUT, User, bad_patchelf, wait_for, write

QUICKLY = "--exclude=libopenblas*"  # compressing it would take most of the time


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    return User(tmp_path_factory.mktemp("pack")).with_a_plain_build()


@pytest.fixture(autouse=True)
def back_to_the_first_build(user):
    yield
    user.hpctorch("use", user.first_build.name)


def test_pack_outlives_a_clean_and_spares_another_builds_wheels(user):
    theirs = json.loads(user.hpctorch("pack", "--json", QUICKLY).stdout)["wheels"]
    before = [Path(path).stat().st_mtime_ns for path in theirs]
    user.build("run_env.ANOTHER=1")
    packing = user.start("pack", QUICKLY)
    wait_for(lambda: "packing torch" in packing.output.read_text())
    user.hpctorch("clean")
    assert packing.wait() == 2
    assert f"is not from build {user.current.name}" in packing.output.read_text()
    assert [Path(path).stat().st_mtime_ns for path in theirs] == before


def test_a_wheel_that_patchelf_misaligned_is_not_written(user):
    user.build(f"torch.env.LDFLAGS={OLD_LAYOUT}")
    failed = user.hpctorch("pack", QUICKLY, "--out", "bad", "--patchelf", bad_patchelf(), code=1)
    assert "misaligned in" in failed.stderr
    assert not (user.folder / "bad").exists()


@pytest.mark.parametrize(
    ("stand_in", "complaint"),
    [
        ("true", "which auditwheel did not bundle"),
        (
            'PATCHELF "$@" && for last; do :; done && PATCHELF --remove-rpath "$last"',
            "do not work in a clean environment",
        ),
    ],
)
def test_a_wheel_that_would_not_import_is_not_written(user, stand_in, complaint):
    script = f'#!/bin/sh\ncase $1 in --version | --print*) exec PATCHELF "$@" ;; esac\n{stand_in}\n'
    careless = write(
        user.folder / "patchelf", script.replace("PATCHELF", f"{user.workspace}/tools/bin/patchelf"), 0o755
    )
    assert complaint in user.hpctorch("pack", QUICKLY, "--out", "bad", "--patchelf", careless, code=1).stderr
    assert not (user.folder / "bad").exists()


def test_clean_keeps_verified_builds_and_removes_one_only_by_id(user):
    user.build("run_env.SPARE=1")
    spare = user.current
    user.hpctorch("build", "--site", user.site, "--until", "install")
    assert user.current == spare
    assert (user.first_build / "manifest.json").exists()
    user.build()
    user.hpctorch("clean")
    assert not (user.workspace / "src/torch/build").exists()
    assert not (user.workspace / "src/torch/torch/lib").exists()
    assert spare.name in user.status()["builds"]
    assert sorted(os.listdir(user.workspace / "builds")) == sorted(user.status()["builds"])
    assert "nothing to do" in user.build().stdout

    user.hpctorch("clean", "--build", "../src", code=2)
    user.hpctorch("clean", "--build", spare.name)
    assert not spare.exists()
    assert user.python("import torch; print(torch.__version__)") == "2.6.0+mpi"
