"""Slurm's warning, the time limit, crashes and hangs."""

import re

import psutil
import pytest
from support import ROOT, PrebuiltUser, slurm_lab, start_again, wait_for, write

COUNTS_WARNINGS = """\
import os, signal, time
warnings = []
signal.signal(signal.SIGUSR1, lambda *_: warnings.append(1))
print("ready", os.getpid())
for _ in range(300):
    time.sleep(0.1)
    if warnings:
        break
time.sleep(1.5)
print("warned", len(warnings), "time(s)")
"""
ONE_SLEEPS = """\
import time, torch.distributed as dist
dist.init_process_group("mpi")
print("ready")
if dist.get_rank() == 2:
    time.sleep(1000)
dist.barrier()
"""
RESUME = f"python {ROOT}/examples/resume.py"


def write_job(user, command, *options, nodes=1):
    script = user.write_job(command, "--set", "paths.local=false", *options, nodes=nodes)
    # That check takes longer than the rest of most of these jobs.
    return write(script, script.read_text().replace("exec hpctorch-job", "exec hpctorch-job --no-doctor"))


def await_the_decision(job):
    """Return the output once it says whether the job continues. A job that does not end by itself is cancelled."""
    try:
        job.wait_for("so the job")
    finally:
        if "the command has failed" not in job.output:
            job.user.run("scancel", job.id, code=None)
    return job.wait()


def warn_and_await_the_decision(job, ranks=1):
    job.wait_for("ready", ranks)
    job.signal("USR1")
    return await_the_decision(job)


def signal_only_the_tasks(job):
    """A stand-in for proctrack/cgroup, which signals a step's tasks and not their children."""
    for process in psutil.process_iter(["cmdline"]):
        if re.match(rf"slurmstepd: \[{job.id}\.\d+\]", " ".join(process.info["cmdline"] or [])):
            for task in process.children():
                task.send_signal(10)


@pytest.mark.parametrize("command", ["python warned.py", "python warned.py && echo finished", "torchrun warned.py"])
@pytest.mark.parametrize("way", ["every process", "the tasks", "the batch script"])
def test_the_warning_reaches_python_once(user, command, way):
    write(user.folder / "warned.py", COUNTS_WARNINGS)
    job = user.queue(write_job(user, command))
    job.wait_for("ready")
    if way == "the tasks":
        signal_only_the_tasks(job)
    elif way == "the batch script":
        job.signal("USR1", "--batch")
    else:
        job.signal("USR1")
    output = job.wait()
    assert "warned 1 time(s)" in output
    assert "User defined signal" not in output
    assert ("finished" in output) == ("finished" in command)


@pytest.mark.parametrize("name", ["TERM", "INT", "HUP"])
def test_another_signal_to_the_batch_script_reaches_every_rank_once(user, name):
    write(user.folder / "warned.py", COUNTS_WARNINGS.replace("USR1", name))
    job = user.queue(write_job(user, "python warned.py", nodes=2))
    job.wait_for("ready", 2)
    job.signal(name, "--batch")
    assert job.wait().count("warned 1 time(s)") == 2, job.output


def test_python_sees_no_handler_where_the_warning_is_ignored(user):
    """Lightning installs its handler only then."""
    program = "import os, signal; os.kill(os.getpid(), 10); print('lives with', repr(signal.getsignal(10)))"
    assert "lives with <Handlers.SIG_DFL" in user.queue(write_job(user, f'python -c "{program}"')).wait()


def find_final_weights(output):
    (weights,) = re.findall(r"final weights (.*)", output)
    return weights


def test_training_passes_through_two_time_limits_and_ends_with_the_same_weights(user):
    whole = user.queue(write_job(user, f"{RESUME} --steps 230 --checkpoint whole.pt", nodes=2)).wait()
    # Slurm warns between 15 and 45 s into such a job. The third round has no pauses, so that it ends before that.
    pause = "$([ ${SLURM_RESTART_COUNT:-0} = 2 ] && echo 0 || echo 0.5)"
    command = f"{RESUME} --steps 230 --checkpoint rounds.pt --pause {pause}"
    job = user.queue(write_job(user, command, "--rounds", 4, "--set", "slurm.time=1", nodes=2))
    for number in (1, 2):
        job.wait_for(f"round {number} of 4 has")
        wait_for(lambda: job.state == "PENDING")
        start_again(user, job.id)
    output = job.wait()
    assert "the command has succeeded in round 3 of 4" in output
    assert output.count("saved after") == 3
    assert find_final_weights(output) == find_final_weights(whole)


@pytest.mark.parametrize("ending", ["raise ValueError('bad batch')", "os.abort()"])
def test_a_crash_does_not_continue_even_after_the_warning(user, ending):
    write(user.folder / "crash.py", COUNTS_WARNINGS + ending)
    job = user.queue(write_job(user, "python crash.py", "--rounds", 3))
    job.wait_for("ready")
    job.signal("USR1")
    assert "so the job does not continue" in job.wait()


@pytest.mark.parametrize("command", ["python crash.py", "PYTHONFAULTHANDLER=1 python crash.py && echo finished"])
def test_an_abort_of_one_rank_among_several_does_not_continue(user, command):
    """srun exits with the code of the rank that it has ended itself."""
    ending = "time.sleep(99) if os.environ['RANK'] == '0' else os.abort()"
    program = write(user.folder / "crash.py", COUNTS_WARNINGS + ending)
    job = user.queue(write_job(user, command, "--rounds", 3, nodes=2))
    assert "so the job does not continue" in warn_and_await_the_decision(job, ranks=2)
    assert f"rank 1 on n2 failed at {program}:11: Signal: Aborted\n    {program}:11 in <module>" in job.output
    assert "rank 1 on n2" in user.hpctorch("explain", job.log, code=None).stdout


def test_an_exception_that_the_command_has_survived_does_not_end_the_rounds(user):
    write(user.folder / "warned.py", COUNTS_WARNINGS + "raise SystemExit(3)")
    job = user.queue(write_job(user, "python -c 'import optional' || python warned.py", "--rounds", 3))
    assert "so the job continues" in warn_and_await_the_decision(job)


def test_a_crash_does_not_continue_where_the_other_ranks_wait_until_the_limit(user):
    command = "python -c 'import os, time; time.sleep(200 / (1 - int(os.environ[\"RANK\"])))'"
    script = write_job(user, command, "--rounds", 3, "--set", "slurm.time=1", nodes=2)
    write(script, script.read_text().replace("--kill-on-bad-exit", "--kill-on-bad-exit=0 --wait=0"))
    assert "so the job does not continue" in await_the_decision(user.queue(script))


def test_rounds_refuse_a_warning_after_which_the_job_would_not_continue(user):
    options = ["--site", user.site, "--run", "python train.py", "--rounds", 3, "--set"]
    assert "needs USR1 or USR2" in user.hpctorch("sbatch", *options, "slurm.signal=TERM@60", code=2).stderr
    assert "--signal=B:SIGUSR2@60" in user.hpctorch("sbatch", *options, "slurm.signal=B:SIGUSR2@60").stdout


def test_a_cancelled_job_does_not_continue(user):
    job = user.queue(write_job(user, "python -c \"import time; print('ready'); time.sleep(99)\"", "--rounds", 3))
    job.wait_for("ready")
    job.signal("USR1")
    user.run("scancel", job.id)
    assert "continue" not in job.wait()
    assert not user.run("squeue", "--noheader").stdout


def test_a_job_does_not_continue_unless_slurm_confirms_that_it_was_not_cancelled(user, tmp_path):
    busy = tmp_path / "busy"
    write(
        tmp_path / "scontrol", f'#!/bin/sh\n[ $1 = show -a -e {busy} ] || exec /usr/bin/scontrol "$@"\nexit 1\n', 0o755
    )
    write(user.folder / "warned.py", COUNTS_WARNINGS + "raise SystemExit(3)")
    script = write_job(user, "python warned.py", "--rounds", 3)
    job = user.queue(script, env={"PATH": f"{tmp_path}:{user.env['PATH']}"})
    job.wait_for("ready")
    busy.touch()
    assert "so the job does not continue" in warn_and_await_the_decision(job)


def test_a_cluster_that_refuses_requeueing_gets_new_jobs_until_the_rounds_are_used(user, tmp_path):
    refuse = """\
function slurm_job_submit(job)
  if job.requeue == 1 then slurm.log_user("--requeue is not allowed") return slurm.ERROR end
  return slurm.SUCCESS
end
function slurm_job_modify() return slurm.SUCCESS end
"""
    with slurm_lab("JobRequeue=0\nJobSubmitPlugins=lua", refuse) as variables:
        other = PrebuiltUser(tmp_path, **variables)
        other.site = user.site
        write(tmp_path / "warned.py", COUNTS_WARNINGS + "raise SystemExit(3)")
        job = other.queue(write_job(other, "python warned.py", "--rounds", 2), "--job-name=my run")
        job.wait_for("ready")
        job.signal("USR1")
        (successor,) = re.findall(r"so job (\d+) is to continue", job.wait())
        job.id = successor
        job.wait_for("ready", 2)
        assert other.run("squeue", "--noheader", "--format=%j").stdout == "my run\n"
        job.signal("USR1")
        assert "all 2 rounds are used" in job.wait()
        assert not other.run("squeue", "--noheader").stdout


def test_explain_names_the_rank_that_sleeps_and_its_line(user):
    program = write(user.folder / "sleeps.py", ONE_SLEEPS)
    four_ranks = ["--set", "slurm.ntasks-per-node=2", "--set", "slurm.cpus-per-task=1", "--set", "slurm.time=1"]
    job = user.queue(write_job(user, "python sleeps.py", *four_ranks, nodes=2))
    job.wait_for("the job hangs")
    # Slurm may take another minute to notice that the time is up.
    user.run("scancel", job.id)
    output = job.wait()
    assert "ranks 0-1,3 on n1,n2, not moving" in output
    explanation = user.hpctorch("explain", job.log, code=None).stdout
    assert "rank 2 on n2" in explanation
    assert f"{program}:5" in explanation


def test_stacks_on_request_leave_a_working_job_running(user):
    write(user.folder / "works.py", "print('ready')\nwhile True:\n    sorted(range(9999))\n    list(range(29999))\n")
    job = user.queue(write_job(user, "python works.py", nodes=2))
    job.wait_for("ready", 2)
    job.signal("URG")
    job.wait_for("the job is still working: 2 of 2 ranks moved")
    assert job.state == "RUNNING"
    user.run("scancel", job.id)
    job.wait()


def test_explain_names_the_first_rank_that_crashed(user):
    program = write(user.folder / "fails.py", ONE_SLEEPS.replace("== 2", "== 1").replace("time.sleep(1000)", "1 / 0"))
    job = user.queue(write_job(user, "python fails.py", nodes=2))
    job.wait()
    explanation = user.hpctorch("explain", job.log, code=None).stdout
    assert "rank 1 on n2" in explanation
    assert f"{program}:5" in explanation
