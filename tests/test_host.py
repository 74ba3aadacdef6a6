import errno
import fcntl
import multiprocessing
import os
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace

import psutil
import pytest
from support import is_running, run, wait_for, write

from hpctorch.envs import runtimes
from hpctorch.errors import BuildError, CommandFailed, WorkspaceBusy
from hpctorch.jobs.runner import hold_workspace
from hpctorch.site.load import load_site_profile
from hpctorch.system import elf, files
from hpctorch.system.executor import Executor, Log
from hpctorch.workspace import history
from hpctorch.workspace.lock import Lock, Owner
from hpctorch.workspace.runs import FAILED, RunRecord
from hpctorch.workspace.state import Workspace


def test_a_process_gets_exactly_the_given_environment():
    assert Executor({"ONLY": "a\nb"}).output("env", "-0").split("\0") == [f"PATH={os.defpath}", "ONLY=a\nb", ""]


def test_any_output_reaches_the_log(tmp_path):
    log = Log(tmp_path / "log")
    Executor(log=log).run(
        ["sh", "-c", r"printf 'half \377'; head -c 300000 /dev/zero | tr '\0' x >&2; read _; printf end"]
    )
    assert log.path.read_text().endswith("half \ufffd" + "x" * 300000 + "end\n")


def test_a_timeout_ends_children_in_other_process_groups(tmp_path):
    script = f"set -m; sleep 100 & echo $! >{tmp_path}/pid; wait"
    with pytest.raises(CommandFailed):
        Executor(log=Log(tmp_path / "log")).run(["bash", "-c", script], timeout=0.5)
    wait_for(lambda: not is_running(int((tmp_path / "pid").read_text())), 5)


def test_a_long_command_ends_when_hpctorch_is_killed_outright(tmp_path):
    pid_file = tmp_path / "pid"
    command = ["sh", "-c", f"sleep 100 & echo $! >{pid_file}; wait"]
    hpctorch = multiprocessing.Process(target=lambda: Executor().capture(*command, timeout=None))
    hpctorch.start()
    child = int(wait_for(lambda: pid_file.exists() and pid_file.read_text()))
    wait_for(lambda: len(psutil.Process(hpctorch.pid).children()) == 2, 10)  # the command and its guard
    hpctorch.kill()
    wait_for(lambda: not is_running(child), 10)


def test_children_end_when_their_parent_is_killed(tmp_path):
    with pytest.raises(CommandFailed, match="killed by signal 9"):
        Executor(log=Log(tmp_path / "log")).run(["bash", "-c", f"sleep 100 & echo $! >{tmp_path}/pid; kill -9 $$"])
    assert not is_running(int((tmp_path / "pid").read_text()))


def contend(folder, barrier, wins):
    barrier.wait()
    try:
        Lock(folder).acquire(Owner(f"run-{os.getpid()}"))
        wins.put(os.getpid())
    except WorkspaceBusy:
        wins.put(None)
    barrier.wait()


def test_of_many_that_find_a_dead_owner_one_wins(tmp_path):
    Lock(tmp_path).acquire(replace(Owner("dead"), born="0"))
    barrier, wins = multiprocessing.Barrier(8), multiprocessing.Queue()
    processes = [multiprocessing.Process(target=contend, args=(tmp_path, barrier, wins)) for _ in range(8)]
    for process in processes:
        process.start()
    assert len({wins.get(timeout=60) for _ in processes} - {None}) == 1
    for process in processes:
        process.join()


def test_an_owner_on_another_host_is_not_presumed_dead(tmp_path):
    Lock(tmp_path).acquire(replace(Owner("far"), host="login2", pid=1))
    with pytest.raises(WorkspaceBusy, match=r"on login2.*delete"):
        Lock(tmp_path).acquire(Owner("near"))


def test_a_record_from_a_newer_release_is_refused(tmp_path):
    with pytest.raises(BuildError, match="newer hpctorch"):
        files.read_record(write(tmp_path / "record.json", '{"format": 2}'), history.History)


def test_a_record_of_the_wrong_shape_is_named(tmp_path):
    with pytest.raises(BuildError, match=r"record.json is damaged .*\$.inputs"):
        files.read_record(write(tmp_path / "record.json", '{"inputs": 3}'), history.History)


def runtime(path, version):
    script = write(path.with_suffix(".map"), f"GLIBCXX_3.4.9 {{}}; GLIBCXX_{version} {{}};")
    run("gcc", "-shared", "-xc", "/dev/null", f"-Wl,--version-script={script}", "-o", path)
    return path


@pytest.mark.parametrize(("compilers", "result"), [("3.4.28", 29), ("3.4.29", 29), ("3.4.30", 30)])
def test_libstdcxx_is_replaced_only_by_a_newer_one_and_never_through_a_link(tmp_path, compilers, result):
    cached = runtime(tmp_path / "cached.so", "3.4.29")
    (tmp_path / "lib").mkdir()
    os.link(cached, tmp_path / "lib/libstdc++.so.6.0.29")
    (tmp_path / "lib/libstdc++.so.6").symlink_to("libstdc++.so.6.0.29")
    runtime(tmp_path / "libstdc++.so.6", compilers)
    compiler = write(tmp_path / "g++", f'#!/bin/sh\nexec g++ -B{tmp_path} "$@"\n', 0o755)
    assert bool(runtimes.repair(Executor(), compiler, tmp_path)) == (result == 30)
    assert elf.find_newest_version(elf.read_defined_versions(tmp_path / "lib/libstdc++.so.6"), "GLIBCXX") == (
        3,
        4,
        result,
    )
    assert elf.find_newest_version(elf.read_defined_versions(cached), "GLIBCXX") == (3, 4, 29)


def test_no_workspace_is_lost_when_several_are_remembered_at_once(tmp_path, monkeypatch):
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    roots = [tmp_path / f"ws{number}" for number in range(8)]
    for root in roots:
        write(root / "state/workspace.json", '{"steps": {}}')
    profiles = [load_site_profile("local", [f"paths.workspace={root}"]) for root in roots]
    write_record = files.write_record
    monkeypatch.setattr(files, "write_record", lambda *arguments: (time.sleep(0.05), write_record(*arguments)))
    with ThreadPoolExecutor(len(roots)) as pool:
        list(pool.map(history.remember, profiles))
    remembered = history.read().workspaces
    assert sorted(root for _, root in remembered) == list(map(str, roots))


@pytest.mark.filterwarnings("ignore:flock not supported")
def test_a_record_is_written_where_nothing_can_be_locked(tmp_path, monkeypatch):
    def refuse(*arguments):
        raise OSError(errno.ENOSYS, "as on Lustre without the flock option")

    monkeypatch.setattr(fcntl, "flock", refuse)
    monkeypatch.setenv("XDG_STATE_HOME", str(tmp_path))
    history.remember(load_site_profile("local"))
    assert history.read().workspaces


@pytest.mark.parametrize("content", [b'{"run": "a"}\n# more\n', b'{"rum": "a"}', b"\xff"])
def test_a_damaged_lock_is_refused_with_the_folder_to_delete(tmp_path, content):
    (tmp_path / "1").write_bytes(content)
    with pytest.raises(WorkspaceBusy, match=f"delete {tmp_path}"):
        Lock(tmp_path).acquire(Owner("next"))


def test_an_unexpected_error_frees_the_workspace_for_another_login_node(tmp_path):
    workspace = Workspace(tmp_path / "ws")
    record = RunRecord(workspace.layout)
    with pytest.raises(ValueError, match="a bug"), hold_workspace(workspace, record, Owner("far", host="login2")):
        raise ValueError("a bug")
    assert record.outcome.status == FAILED
    Lock(workspace.layout.lock).acquire(Owner("near"))
