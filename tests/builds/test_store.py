"""The wheel store: a second workspace of the miniature, after the first has gone."""

import json
import shutil
import stat

import pytest
from support import HPCTORCH, User, git, mapped, miniature, write

from hpctorch.system import elf
from hpctorch.workspace.store import Store


@pytest.fixture(scope="module")
def user(tmp_path_factory):
    user = User(tmp_path_factory.mktemp("store"))
    sources = miniature(user.folder / "sources")
    sources["torch"]["env"] = {"HUB_TOKEN": "hunter2"}
    user.site = user.profile(conda={"python": "3.11"}, **sources)
    user.store = user.home / ".cache/hpctorch/store"
    user.before = build(user, "--dry-run").stdout
    build(user)
    user.workspace.rename(user.folder / "gone")
    user.workspace = user.folder / "second"
    shutil.copytree(user.store, user.folder / "saved store")
    return user


@pytest.fixture(autouse=True)
def with_only_the_first_workspaces_wheels(user):
    for folder in (user.store, user.workspace / "wheels", user.workspace / "builds"):
        shutil.rmtree(folder, ignore_errors=True)
    shutil.copytree(user.folder / "saved store", user.store)


def build(user, *more, **options):
    return user.hpctorch("build", "--site", user.site, "--workspace", user.workspace, *more, **options)


def test_the_store_is_private_and_holds_no_value_of_a_variable(user):
    assert stat.S_IMODE(user.store.stat().st_mode) == 0o700
    records = [path.read_text() for path in user.store.glob("*/entry.json")]
    assert len(records) == 2
    assert not any("hunter2" in record for record in records)
    assert any("libmpi" in path for record in records for path in json.loads(record)["links"])


def test_a_dry_run_says_what_would_be_reused_or_why_not(user):
    assert "torch would be compiled: none is stored" in user.before
    dry_run = ["--dry-run", "--workspace", user.folder / "unused"]
    assert build(user, *dry_run).stdout.count("would be reused") == 2
    said = build(user, *dry_run, "--set", "torch.env.USE_KINETO=0").stdout
    assert "torch would be compiled: the nearest stored wheel differs in variables (USE_KINETO)" in said
    assert "differs in torch's variables (USE_KINETO)" in said
    write(user.folder / "sources/vision/new.txt", "")
    said = build(user, *dry_run).stdout
    git(user.folder / "sources/vision", "clean", "--force")
    assert "torch would be reused" in said
    assert "torchvision would be compiled: the nearest stored wheel differs in sources" in said


def test_a_second_workspace_takes_what_is_whole_and_rebuilds_what_is_damaged(user):
    wheel = next(user.store.glob("torchvision-*/*.whl"))
    wheel.write_bytes(wheel.read_bytes()[:-1] + b"x")
    said = build(user).stderr
    assert "taking torch from" in said
    assert "compiling torch " not in said
    assert "wrong checksum" in said
    assert "compiling torchvision" in said
    assert "verify: done" in said
    assert Store(user.store).list_entries("torchvision")[0].copy_wheel(user.folder).exists()

    assert user.python(mapped("libopenblas")).startswith(str(user.current))
    search = elf.read_rpath(next(user.workspace.glob("staged/torch/lib/*.so")))
    assert f"{user.workspace}/env/lib" in search
    assert f"{user.folder}/ws/" not in ":".join(search)


def test_a_dry_run_goes_by_the_same_identity_as_the_build(user):
    build(user, "--until", "compile")
    assert "torch would be reused from this workspace" in build(user, "--dry-run").stdout
    for workspace in (user.workspace, user.folder / "unused"):
        said = build(user, "--dry-run", "--workspace", workspace, env={"CPATH": "/other"}).stdout
        assert "torch would be compiled: the nearest stored wheel differs in the shell's variables (CPATH)" in said
    assert not (user.folder / "unused").exists()


def test_without_the_store_its_wheels_are_not_used(user):
    assert "configure torch: done" in build(user, "--set", "paths.store=false", "--until", "configure").stderr


def test_another_compiler_behind_the_wrapper_is_a_miss(user):
    compiler = write(user.folder / "compiler/g++", '#!/bin/sh\nexec /usr/bin/g++ -fwrapv "$@"\n', 0o755)
    assert "taking" not in build(user, "--until", "configure", env={"OMPI_CXX": str(compiler)}).stderr
    assert "nearest stored torch differs in compiler (c++)" in user.hpctorch("logs").stdout


def test_a_sites_read_only_store_is_read_and_the_users_own_takes_the_rest(user):
    shared = user.folder / "shared"
    user.store.rename(shared)
    words = ["build", "--site", user.site, "--workspace", user.workspace, "--set", f"paths.store={shared}"]
    read_only = ["unshare", "-rm", "sh", "-c", f'mount --bind -o ro {shared} {shared} && exec "$@"', "-"]
    said = user.run(*read_only, HPCTORCH, *words, "--set", "torchvision.env.NEW=1").stderr
    assert f"taking torch from {shared}" in said
    assert [entry.folder.name.split("-")[0] for entry in Store(user.store).list_entries()] == ["torchvision"]

    assert "removed 0 wheel" in user.hpctorch("clean", "--store").stdout
    assert "removed 1 wheel" in user.hpctorch("clean", "--store", "0").stdout
    assert len(Store(shared).list_entries()) == 2
