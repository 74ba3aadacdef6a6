"""Jobs under a real Slurm. One workspace serves the whole file."""

import json
import os
import shlex
import signal

import pytest
from support import HPCTORCH, User, is_running, miniature, start_again, wait_for, write

from hpctorch.jobs.requeue import MAX_REQUEUES

AWKWARD = "a \"b\" 'c' #d \\e $$f %j `g`"


@pytest.fixture(scope="module")
def user(tmp_path_factory, slurm):
    user = User(tmp_path_factory.mktemp("slurm"), **slurm)
    user.site = user.profile(
        torch=miniature(user.folder / "sources")["torch"],
        torchvision=False,
        conda={"python": "3.11"},
        paths={"tmp": f"{user.folder}/tmp of $SLURM_JOB_ID"},
        slurm={"partition": "a100", "time": "20", "cpus-per-task": 2, "mem": "3G", "comment": AWKWARD},
    )
    return user


def arguments(user, variant, *more):
    return ["build", "--site", user.site, "--set", f"torch.env.VARIANT={variant}", *more]


def job_field(user, job, code):
    return user.run("squeue", "--noheader", "--states=all", f"--jobs={job}", f"--format={code}").stdout.strip()


def last_job(user):
    return user.status()["run"]["job"]


def warn(user, job):
    user.run("scancel", "--batch", "--signal=USR1", job)


@pytest.fixture
def inputs(user):
    """The files that a test may break. They are restored even if it fails, since the next tests need them."""
    texts = {path: path.read_text() for path in (user.folder / "sources/torch/csrc/stub.c", user.site)}
    yield texts
    for path, text in texts.items():
        write(path, text)


def test_a_job_requeues_while_it_makes_progress_and_builds_what_was_submitted(user, gate, inputs):
    # As if typed in a salloc shell, by someone with defaults of their own.
    stale = {"SLURM_JOB_ID": "999", "SLURM_MEM_PER_CPU": "1", "SBATCH_PARTITION": "nowhere"}
    process = user.start(*arguments(user, "requeue"), env={**gate.env, **stale})
    gate.wait()
    job = last_job(user)
    assert job_field(user, job, "%k") == AWKWARD.replace("$$", "$")
    warn(user, job)
    wait_for(lambda: job_field(user, job, "%T") == "PENDING")
    for path in inputs:
        write(path, "broken")
    assert f"job {job}" in user.hpctorch("clean", code=1).stderr
    start_again(user, job)
    gate.wait()
    warn(user, job)
    wait_for(lambda: "made no progress" in process.output.read_text())
    gate.open()

    assert process.wait() == 0
    for path, text in inputs.items():
        write(path, text)
    said = process.output.read_text()
    assert said.count("requeueing") == said.count("configure torch: done") == 1
    assert "up to 2 job(s) on 2 CPU(s) and 3.0 GB" in said
    assert "is verified and current" in said
    assert "nothing to do" in user.hpctorch(*arguments(user, "requeue")).stdout
    assert last_job(user) == job


def test_following_can_stop_and_start_and_a_cancelled_job_is_a_failure(user, gate):
    command = arguments(user, "cancel", "--until", "compile")
    assert "is building" in user.hpctorch(*command, "--detach", env=gate.env).stdout
    compiler, job = gate.wait(), last_job(user)
    assert user.status()["run"]["slurm"] == "RUNNING"
    assert f"locked by job {job}" in user.hpctorch(*arguments(user, "another"), code=1).stderr

    first, second = user.start(*command), user.start(*command)
    wait_for(lambda: all("compile torch" in process.output.read_text() for process in (first, second)))
    first.send_signal(signal.SIGINT)
    assert first.wait() == 130
    assert job_field(user, job, "%T") == "RUNNING"

    assert f"cancelled job {job}" in user.hpctorch("cancel").stdout
    assert second.wait() == 1
    assert "CANCELLED" in second.output.read_text()
    assert not is_running(compiler)
    assert "configure torch: done" not in user.hpctorch(*command).stderr
    assert "Linking CXX" in user.hpctorch("logs").stdout


def test_a_job_cancelled_in_the_queue_is_a_failure(user):
    process = user.start(*arguments(user, "queued", "--set", "slurm.begin=now+1hour"))
    wait_for(lambda: "BeginTime" in process.output.read_text())
    user.run("scancel", job := last_job(user))
    assert process.wait() == 1
    assert f"job {job} ended as CANCELLED" in process.output.read_text()
    assert user.status()["held_by"] is None


def test_a_failure_in_the_job_is_the_commands_failure(user):
    failed = user.hpctorch(*arguments(user, "fails", "--set", "torch.env.CMAKE_DISABLE_FIND_PACKAGE_MPI=1"), code=1)
    assert "stopped before the compile: MPI" in failed.stderr
    assert user.status()["held_by"] is None


def test_requeues_are_bounded(user, gate):
    user.hpctorch(*arguments(user, "bounded", "--set", "slurm.hold=true", "--detach"), env=gate.env)
    job = last_job(user)
    record = max(user.workspace.glob("state/runs/*/outcome.json"), key=os.path.getmtime)
    record.write_text(json.dumps({**json.loads(record.read_text()), "requeues": MAX_REQUEUES}))
    user.run("scontrol", "release", job)
    gate.wait()
    warn(user, job)
    wait_for(lambda: "has used all of its" in user.hpctorch("logs").stdout)
    assert job_field(user, job, "%T") == "RUNNING"
    user.hpctorch("cancel")


def test_a_node_without_a_network_needs_the_login_node_first(user, monkeypatch, tmp_path):
    monkeypatch.setitem(user.env, "XDG_STATE_HOME", str(tmp_path))  # so that the other tests know only one workspace
    # The job gets a network namespace that has nothing but loopback, so mpirun must do without Slurm.
    isolate = (
        'ip link set lo up && ip addr add 127.0.0.2/8 dev lo && OMPI_MCA_ras=^slurm OMPI_MCA_plm=isolated exec "$@"'
    )
    offline = write(
        user.folder / "offline", f'#!/bin/sh\nexec unshare -rn sh -c {shlex.quote(isolate)} - {HPCTORCH} "$@"\n', 0o755
    )
    options = ["--site", user.site, "--workspace", user.folder / "offline-ws"]
    script = write(user.folder / "job.sbatch", user.hpctorch("sbatch", "--portable", *options).stdout)

    def run_job(*more):
        job = user.run("sbatch", "--parsable", script, *more, env={"HPCTORCH": str(offline)}).stdout.strip()
        assert job_field(user, job, "%k") == AWKWARD.replace("$$", "$")
        wait_for(lambda: job_field(user, job, "%T") in ("COMPLETED", "FAILED"))
        return (user.folder / f"slurm-{job}.out").read_text()

    said = run_job("--set", f"paths.cache={user.folder}/empty")
    assert "first run on a login node: hpctorch build --site" in said
    assert "--until check" in said
    assert "submitted" not in user.hpctorch("build", *options, "--until", "check").stderr
    assert "is verified and current" in run_job()


def test_a_build_on_two_nodes_is_verified_although_one_is_lost(user, gate):
    process = user.start(*arguments(user, "nodes", "--nodes", "2"), env=gate.env)
    gate.wait()
    user.run("scontrol", "update", "NodeName=n2", "State=DOWN", "Reason=test")
    try:
        gate.open()
        assert process.wait() == 0, process.output.read_text()
    finally:
        user.run("scontrol", "update", "NodeName=n2", "State=RESUME")
    wait_for(lambda: user.run("sinfo", "--noheader", "--partition=a100", "--format=%D %t").stdout == "2 idle\n")
    assert "and on n2" in process.output.read_text()
