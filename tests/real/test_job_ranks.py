"""A job's ranks and resources come from that job. Real Slurm, whose GPUs are placeholders, and real PyTorch."""

import re

import pytest
from support import wait_for, write

SUM = """\
import os, torch, torch.distributed as dist
dist.init_process_group("gloo")
total = torch.ones(1)
dist.all_reduce(total)
print(f"rank {dist.get_rank()} of {dist.get_world_size()} is local rank {os.environ['LOCAL_RANK']}, sum {total.item()}")
"""
CPUS = "import os; print('cpus', len(os.sched_getaffinity(0)), 'threads', os.environ['OMP_NUM_THREADS'])"
TWO_GPUS = ("--set", "slurm.gres=gpu:2")
TWO_ON_A_NODE = ["rank 0 of 2 is local rank 0, sum 2.0", "rank 1 of 2 is local rank 1, sum 2.0"]


@pytest.fixture(autouse=True)
def _programs(user):
    write(user.folder / "sum.py", SUM)
    write(user.folder / "cpus.py", CPUS)


def list_ranks(output):
    return sorted(re.findall(r"rank \d of \d is local rank \d, sum \d\.0", output)) or output


def write_by_hand(user, name, *lines):
    return write(user.folder / f"{name}.sbatch", "\n".join(["#!/bin/bash", f". {user.first}/activate.sh", *lines, ""]))


# Without the supervisor, srun itself would take the number of tasks and their binding from the submitting rank.
@pytest.mark.parametrize("by_hand", [None, "exec hpctorch-job --no-doctor srun", "srun --ntasks=2 --cpu-bind=none"])
def test_a_job_that_a_rank_submits_has_its_own_ranks(user, by_hand):
    second = user.write_job("python sum.py", name="second")
    if by_hand:
        write_by_hand(user, "second", f"{by_hand} hpctorch-run python sum.py")
    log = user.folder / "second.out"
    log.unlink(missing_ok=True)
    user.submit(f"sbatch --nodes=2 --mem=3G --output={log} {second}", nodes=1)
    wait_for(lambda: not user.run("squeue", "--noheader").stdout)
    assert list_ranks(log.read_text()) == [f"rank {rank} of 2 is local rank 0, sum 2.0" for rank in range(2)]


def test_a_job_from_a_bound_srun_shell_has_its_own_cpus(user):
    script = user.write_job("python cpus.py", nodes=1)
    user.run("srun", "-n1", "-c1", "--mem-per-cpu=50", "--cpu-bind=cores", "sbatch", "--output=bound.out", script)
    wait_for(lambda: not user.run("squeue", "--noheader").stdout)
    assert "cpus 2 threads 2" in (user.folder / "bound.out").read_text()


@pytest.mark.parametrize("assignment", ["", "PYTHONPATH=src"])
def test_a_launcher_that_is_started_for_each_gpu_is_stopped(user, assignment):
    write(user.folder / "train.sh", f"{assignment} torchrun --nproc-per-node 2 sum.py")
    output = user.submit("bash train.sh", *TWO_GPUS, nodes=1)
    assert "torchrun was started 2 times on node" in output
    assert "is local rank" not in output


def test_the_user_can_say_that_the_command_starts_the_ranks(user):
    write(user.folder / "train.sh", "torchrun sum.py")
    assert list_ranks(user.submit("bash train.sh", "--ranks-by", "command", *TWO_GPUS, nodes=1)) == TWO_ON_A_NODE


def test_a_launchers_name_among_the_arguments_changes_nothing(user):
    write(user.folder / "run.sh", "python sum.py")
    assert list_ranks(user.submit("sh run.sh --launcher torchrun x", *TWO_GPUS, nodes=1)) == TWO_ON_A_NODE


def test_a_standalone_torchrun_on_two_nodes_is_stopped(user):
    assert "each node would train alone" in user.submit("torchrun --standalone --nnodes 1 sum.py")


@pytest.mark.parametrize(
    ("settings", "expected"),
    [
        (["slurm.gpus-per-task=1", "slurm.ntasks-per-node=2"], ["0 sees 0,1", "1 sees 0,1"]),
        (["slurm.gres=gpu:4", "slurm.ntasks-per-node=2"], ["0 sees 0,1,2,3", "1 sees 0,1,2,3"]),
        (["slurm.gpus-per-task=2", "slurm.ntasks-per-node=2"], ["0 sees 0,1", "1 sees 2,3"]),
    ],
)
def test_the_local_rank_names_a_gpu_of_the_ranks_own(user, settings, expected):
    options = [word for setting in settings for word in ("--set", setting)]
    output = user.submit("echo $LOCAL_RANK sees $CUDA_VISIBLE_DEVICES", *options, nodes=1)
    assert sorted(re.findall(r"\d sees .*", output)) == expected


def test_a_lone_colon_reaches_the_command(user):
    assert "a : b" in user.submit("echo a : b", nodes=1)


def test_a_rank_does_not_join_another_job_on_the_same_port(user):
    """Rank 0 of the first job waits at the port, where rank 1 of the second job arrives before its own rank 1."""
    launch = "MASTER_PORT=29577 srun --kill-on-bad-exit hpctorch-run sh -c"
    wait = "while [ $RANK = {} ] && [ ! -e go ]; do sleep 0.2; done; python sum.py"
    two_tasks = ["--nodelist=n1", "--ntasks=2", "--overcommit", "--mem=1G"]
    first = user.queue(write_by_hand(user, "first", f"{launch} '{wait.format(1)}'"), *two_tasks)
    second = user.queue(write_by_hand(user, "second", f"{launch} '{wait.format(0)}'"), *two_tasks)
    try:
        assert f"this rank of job {second.id}.0 has reached the ranks of job {first.id}.0" in second.wait()
        assert "is local rank" not in first.output + second.output
    finally:
        user.run("scancel", first.id, second.id)


def test_the_mpirun_line_leaves_a_rank_all_its_cpus(user):
    script = user.write_job("python cpus.py", nodes=1)
    manifest = user.first / "manifest.json"
    verified = manifest.read_text()
    # As after a build outside Slurm.
    manifest.write_text(re.sub(r'"srun_plugin": ?"\w+"', '"srun_plugin": ""', verified))
    try:
        user.write_job("python cpus.py", nodes=1)
    finally:
        manifest.write_text(verified)
    assert " mpirun " in script.read_text()
    assert "cpus 2 threads 2" in user.queue(script).wait()
