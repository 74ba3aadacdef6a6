"""The copy of the packages on each node of a job."""

import os
import re
import shutil
from pathlib import Path

import pytest
from support import make_wheel, wait_for, write

SHOW = "python -c \"import mine, sys; print('mine', mine.VALUE, mine.__file__, sys.executable)\""


@pytest.fixture(scope="module")
def venv(user):
    venv = user.folder / "copied"
    user.hpctorch("venv", venv, "--build", user.first.name, "--workspace", user.workspace)
    for version in (1, 2):
        make_wheel(user.folder / f"mine-{version}-py3-none-any.whl", {"mine/__init__.py": f"VALUE = {version}\n"})
    return venv


@pytest.fixture
def module(user, venv):
    user.run(venv / "bin/pip", "install", "--no-index", "--force-reinstall", "mine-1-py3-none-any.whl")
    return venv / "lib/python3.11/site-packages/mine/__init__.py"


def queue(user, venv, command, *options):
    script = user.write_job(command, "--venv", venv, *options)
    # That check takes longer than the rest of these jobs.
    write(script, script.read_text().replace("exec hpctorch-job", "exec hpctorch-job --no-doctor"))
    return user.queue(script)


def parse(output):
    """Return the value, the module's file and the Python of each rank."""
    ranks = re.findall(r"^mine (\d) (\S+) (\S+)", output, re.MULTILINE)
    assert len(ranks) == 2, output
    return ranks


def test_each_node_has_a_private_copy_that_is_removed_at_the_end(user, venv, module, tmp_path):
    local = f"paths.local={tmp_path}/$SLURMD_NODENAME"
    caches = "python -c \"import os; print('cache', os.environ['TRITON_CACHE_DIR'])\""
    output = queue(
        user, venv, f"{SHOW}; {caches}; stat -c 'mode %a' {tmp_path}/$SLURMD_NODENAME/*", "--set", local
    ).wait()
    ranks = parse(output)
    assert sorted(Path(file).relative_to(tmp_path).parts[0] for _, file, _ in ranks) == ["n1", "n2"]
    assert {python for _, _, python in ranks} == {f"{venv}/bin/python"}
    assert output.count("mode 700") == 2
    assert output.count(f"cache {tmp_path}/") == 2
    assert not list(tmp_path.glob("*/*"))


def test_an_edit_that_keeps_the_size_and_the_time_is_seen(user, venv, module):
    data = write(module.with_name("data.txt"), "before")
    command = "python -c \"import mine; print(open(mine.__path__[0] + '/data.txt').read(), mine.__file__)\""
    assert queue(user, venv, command).wait().count("before /tmp/hpctorch-") == 2
    os.utime(write(venv / ".hpctorch-archive/of-a-killed-job.part", ""), (0, 0))
    status = data.stat()
    data.write_text("after!")
    os.utime(data, ns=(status.st_atime_ns, status.st_mtime_ns))
    assert queue(user, venv, command).wait().count("after! /tmp/hpctorch-") == 2
    assert len(list(venv.glob(".hpctorch-archive/*"))) == 1


def test_a_package_that_the_job_installs_is_seen(user, venv, module):
    install = "[ $RANK = 1 ] || { pip install -q --no-index mine-2-py3-none-any.whl; touch installed; }"
    output = queue(user, venv, f"{install}; until [ -e installed ]; do sleep 0.1; done; {SHOW}").wait()
    assert {(value, file) for value, file, _ in parse(output)} == {("2", str(module))}


def test_a_program_whose_name_begins_with_pip_gets_the_copy(user, venv, module):
    write(user.folder / "pipeline.py", "import mine; print('from', mine.__file__)")
    assert queue(user, venv, "python pipeline.py").wait().count("from /tmp/hpctorch-") == 2


def test_an_editable_install_is_read_from_its_own_folder(user, venv):
    user.run(venv / "bin/pip", "uninstall", "--yes", "mine")
    shutil.rmtree(venv / "lib/python3.11/site-packages/mine", ignore_errors=True)
    source = write(user.folder / "project/mine.py", "VALUE = 7\n")
    user.run(venv / "bin/pip", "install", "--no-index", "--no-build-isolation", "-e", make_project(source.parent))
    assert {file for _, file, _ in parse(queue(user, venv, SHOW).wait())} == {str(source)}


def make_project(folder):
    write(folder / "pyproject.toml", '[project]\nname = "mine"\nversion = "7"\n')
    return folder


@pytest.mark.parametrize(("option", "problem"), [("size=20m", "has no room"), ("noexec", "is mounted with noexec")])
def test_a_node_whose_folder_is_unfit_runs_from_the_shared_tree(user, venv, module, tmp_path, option, problem):
    user.run("mount", "-t", "tmpfs", "-o", option, "small", tmp_path)
    try:
        output = queue(user, venv, SHOW, "--set", f"paths.local={tmp_path}").wait()
    finally:
        user.run("umount", tmp_path)
    assert f"on n1,n2, the job runs from the shared file system: {tmp_path} {problem}" in output
    assert {file for _, file, _ in parse(output)} == {str(module)}


def test_a_cancelled_job_leaves_no_copy_and_loses_no_output(user, venv, module, tmp_path):
    command = "python -c \"import time; print('started'); time.sleep(100)\""
    job = queue(user, venv, command, "--set", f"paths.local={tmp_path}")
    job.wait_for("started", 2)
    assert list(tmp_path.iterdir())
    user.run("scancel", job.id)
    job.wait()
    wait_for(lambda: not list(tmp_path.iterdir()), 30)


@pytest.mark.parametrize("name", ["TERM", "HUP"])
def test_the_copy_outlasts_a_signal_that_does_not_end_the_job(user, venv, module, name):
    """The ranks take longer than Slurm's KillWait to save, and import a module for that."""
    program = f"""\
import glob, os, signal, threading, time
warned = threading.Event()
signal.signal(signal.SIG{name}, lambda *_: warned.set())
files = glob.glob(os.path.dirname(os.__file__) + "/**/*.py", recursive=True)
print("ready")
assert warned.wait(60)
time.sleep(6)
assert all(map(os.path.exists, files))
import mine
print("saved with", mine.__file__)
"""
    write(user.folder / "saves.py", program)
    job = queue(user, venv, "python saves.py")
    job.wait_for("ready", 2)
    job.signal(name)
    assert job.wait().count("saved with /tmp/hpctorch-") == 2, job.output


def test_torch_compile_works_in_the_copy_and_extensions_see_the_shared_headers(user, venv):
    program = """\
import torch, torch.utils.cpp_extension as extension
print("headers", extension.include_paths()[0])
if torch.__file__.count("/n1/"):
    print("compiled", torch.compile(lambda x: x.sin() + 1)(torch.zeros(4)).tolist())
"""
    write(user.folder / "compiles.py", program)
    output = queue(user, venv, "python compiles.py").wait()
    assert "compiled [1.0, 1.0, 1.0, 1.0]" in output
    assert output.count(f"headers {user.first}/env/") == 2
    assert "is not the one that was built" not in output
