"""The wheel store: two workspaces of the miniature, and the folder by itself."""

import json
import os
import shutil
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import HPCTORCH, User, git, mapped, miniature, write

from hpctorch.errors import UsageError
from hpctorch.host import elf
from hpctorch.host.store import Damaged, Store

KEY = "torch-0123456789abcdef"
DETAILS = {"parts": {}, "asked": {}, "origins": {}, "links": []}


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
    return user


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
    assert build(user, "--dry-run").stdout.count("would be reused") == 2
    said = build(user, "--dry-run", "--set", "torch.env.USE_KINETO=0").stdout
    assert "torch would be compiled: the nearest stored wheel differs in variables (USE_KINETO)" in said
    assert "differs in torch's variables (USE_KINETO)" in said
    write(user.folder / "sources/vision/new.txt", "")
    said = build(user, "--dry-run").stdout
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
    assert Store(user.store).entries("torchvision")[0].copy_wheel(user.folder).exists()

    assert user.python(mapped("libopenblas")).startswith(str(user.current))
    search = elf.search_path(next(user.workspace.glob("staged/torch/lib/*.so")))
    assert f"{user.workspace}/env/lib" in search
    assert f"{user.folder}/ws/" not in ":".join(search)


def test_a_dry_run_goes_by_the_same_identity_as_the_build(user):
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
    for folder in ("wheels", "builds"):
        shutil.rmtree(user.workspace / folder)
    words = ["build", "--site", user.site, "--workspace", user.workspace, "--set", f"paths.store={shared}"]
    read_only = ["unshare", "-rm", "sh", "-c", f'mount --bind -o ro {shared} {shared} && exec "$@"', "-"]
    said = user.run(*read_only, HPCTORCH, *words, "--set", "torchvision.env.NEW=1").stderr
    assert f"taking torch from {shared}" in said
    assert [entry.folder.name.split("-")[0] for entry in Store(user.store).entries()] == ["torchvision"]

    assert "removed 0 wheel" in user.hpctorch("clean", "--store").stdout
    assert "removed 1 wheel" in user.hpctorch("clean", "--store", "0").stdout
    assert len(Store(shared).entries()) == 2


@pytest.mark.parametrize(("opened", "mode"), [("above/store", 0o777), ("above/store", 0o1777), ("above", 0o777)])
def test_a_store_that_strangers_can_write_is_refused(tmp_path, opened, mode):
    (tmp_path / "above/store").mkdir(parents=True)
    (tmp_path / opened).chmod(mode)
    with pytest.raises(UsageError, match=f"others can write to {tmp_path / opened},"):
        Store(tmp_path / "above/store")


def test_an_entry_that_strangers_can_write_is_not_used(tmp_path):
    store = Store(tmp_path / "store")
    store.add(KEY, write(tmp_path / "a.whl", "wheel"), DETAILS)
    (store.root / KEY / "a.whl").chmod(0o666)
    with pytest.raises(Damaged, match="others can write"):
        store.entry(KEY).copy_wheel(tmp_path)


@pytest.mark.parametrize(("mode", "umask", "expected"), [(0o755, 0o077, 0o644), (0o750, 0, 0o640), (0o700, 0, 0o600)])
def test_an_entry_is_as_readable_as_its_store_whatever_the_umask(tmp_path, mode, umask, expected):
    (tmp_path / "store").mkdir()
    (tmp_path / "store").chmod(mode)
    before = os.umask(umask)
    try:
        Store(tmp_path / "store").add(KEY, write(tmp_path / "a.whl", "wheel"), DETAILS)
    finally:
        os.umask(before)
    assert {stat.S_IMODE(path.stat().st_mode) for path in tmp_path.glob("store/*/*")} == {expected}
    assert stat.S_IMODE((tmp_path / "store" / KEY).stat().st_mode) == mode


def test_builders_do_not_collide_and_pruning_spares_other_files(tmp_path):
    store = Store(tmp_path / "store")
    wheels = [write(tmp_path / f"{number}/a.whl", str(number) * 100000) for number in range(8)]
    with ThreadPoolExecutor(8) as pool:
        list(pool.map(lambda wheel: store.add(KEY, wheel, DETAILS), wheels))
    assert os.listdir(store.root) == [KEY]
    assert len(set(store.entry(KEY).copy_wheel(tmp_path).read_text())) == 1

    os.utime(store.root / KEY, (0, 0))
    store.add(KEY.replace("0", "f"), wheels[0], DETAILS)
    write(store.root / "notes.txt", "mine")
    assert len(list(store.prune(size_limit=150000))) == 1
    assert sorted(os.listdir(store.root)) == ["notes.txt", KEY.replace("0", "f")]
