"""The wheel store's folder: who may write there, and what happens when several do."""

import os
import stat
from concurrent.futures import ThreadPoolExecutor

import pytest
from support import write

from hpctorch.errors import UsageError
from hpctorch.workspace.store import Damaged, Store

KEY = "torch-0123456789abcdef"
DETAILS = {"parts": {}, "asked": {}, "origins": {}, "links": []}


@pytest.mark.parametrize(("opened", "mode"), [("above/store", 0o777), ("above/store", 0o1777), ("above", 0o777)])
def test_a_store_that_strangers_can_write_is_refused(tmp_path, opened, mode):
    (tmp_path / "above/store").mkdir(parents=True)
    (tmp_path / opened).chmod(mode)
    with pytest.raises(UsageError, match=f"other users can write to {tmp_path / opened},"):
        Store(tmp_path / "above/store")


def test_an_entry_that_strangers_can_write_is_not_used(tmp_path):
    store = Store(tmp_path / "store")
    store.add(KEY, write(tmp_path / "a.whl", "wheel"), DETAILS)
    (store.root / KEY / "a.whl").chmod(0o666)
    with pytest.raises(Damaged, match="other users can write"):
        store.entry(KEY).copy_wheel(tmp_path)


def test_no_copy_is_left_of_a_wheel_with_the_wrong_checksum(tmp_path):
    store = Store(tmp_path / "store")
    store.add(KEY, write(tmp_path / "a.whl", "wheel"), DETAILS)
    (store.root / KEY / "a.whl").write_text("other")
    (tmp_path / "taken").mkdir()
    with pytest.raises(Damaged, match="wrong checksum"):
        store.entry(KEY).copy_wheel(tmp_path / "taken")
    assert list((tmp_path / "taken").iterdir()) == []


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
