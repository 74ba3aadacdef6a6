"""The grouping of stacks, and the verdict on them. tests/real has real jobs."""

import queue
from pathlib import Path
from unittest import mock

import pytest
from support import write

from hpctorch.scripts.job import agents, sampling, slurm, stacks
from hpctorch.scripts.job.stacks import Frame, Sample

C10D = "/env/lib/python3.12/site-packages/torch/distributed/distributed_c10d.py"
WAITING = (Frame("/u/train.py", 20, "main"), Frame(C10D, 9, "barrier"))
LOADING = (Frame("/u/train.py", 17, "main"), Frame("/env/lib/python3.12/queue.py", 3, "get"))
BACKWARD = (
    Frame("/u/train.py", 18, "main"),
    Frame("/env/lib/python3.12/site-packages/torch/autograd/graph.py", 8, "f"),
)


def make_groups(*stacks_of_ranks, has_moved=False):
    samples = [Sample(rank, f"n{rank // 4}", has_moved, frames) for rank, frames in enumerate(stacks_of_ranks)]
    return stacks.group_samples(samples)


def test_a_thousand_ranks_take_one_screen_and_the_odd_one_stands_out():
    groups = make_groups(*[WAITING] * 617, LOADING, *[WAITING] * 382)
    lines = stacks.format_groups(groups)
    assert len(lines) == 6
    assert lines[0].startswith("hpctorch: ranks 0-616,618-999 on ")
    verdict = stacks.judge(groups, 10, has_log_grown=False)
    assert verdict.endswith("rank 617 on n154 stands apart at /u/train.py:17 in main")


def test_a_thousand_different_stacks_take_one_screen_too():
    lines = stacks.format_groups(make_groups(*[(Frame("/u/train.py", line, "f"),) * 30 for line in range(1000)]))
    assert len(lines) < 40
    assert lines[-1] == "hpctorch: 986 more ranks are at 986 other places"


@pytest.mark.parametrize(
    ("groups", "has_log_grown", "verdict"),
    [
        (make_groups(WAITING, LOADING), False, "the job hangs"),
        (make_groups(WAITING, WAITING), False, "the job hangs"),
        (make_groups(WAITING, LOADING), True, "the job may hang"),
        (make_groups(LOADING, LOADING), False, "the job may hang"),
        (make_groups(LOADING, LOADING), True, "the job is still working"),
        (make_groups(WAITING, LOADING, has_moved=True), False, "the job is still working"),
    ],
)
def test_the_verdict(groups, has_log_grown, verdict):
    assert stacks.judge(groups, 10, has_log_grown=has_log_grown).partition(":")[0] == verdict


def test_a_rank_that_works_silently_while_the_others_wait_is_no_certain_hang():
    samples = [Sample(0, "n1", True, LOADING), Sample(1, "n1", False, WAITING), Sample(2, "n1", False, WAITING)]
    verdict = stacks.judge(stacks.group_samples(samples), 10, has_log_grown=False)
    assert verdict.startswith("the job may hang: rank 0 on n1 stands apart")


@pytest.mark.parametrize(
    ("stacks_of_ranks", "odd_ranks"),
    [((WAITING, BACKWARD, BACKWARD), "rank 0 on"), ((BACKWARD, LOADING, LOADING), "ranks 1-2 on")],
)
def test_ranks_that_wait_in_ddps_backward_are_not_blamed(stacks_of_ranks, odd_ranks):
    assert f"and {odd_ranks}" in stacks.judge(make_groups(*stacks_of_ranks), 10, has_log_grown=False)


def test_what_a_task_prolog_prints_does_not_disturb_the_agents(tmp_path):
    """A stand-in for srun starts the real agent, after lines such as a site's prolog may print."""
    script = '#!/bin/sh\necho prolog end; echo n1 12; while [ "${1#--}" != "$1" ]; do shift; done; exec "$@"\n'
    write(tmp_path / "srun", script, 0o755)
    (tmp_path / "hpctorch_job").symlink_to(Path(agents.__file__).parent)
    nodes = agents.Agents(1, queue.SimpleQueue())
    with mock.patch.object(agents, "TOOLS", str(tmp_path)):
        job = {"HPCTORCH_JOB": "1-test", "HPCTORCH_LOCAL": str(tmp_path), "SLURMD_NODENAME": "n1"}
        nodes.start({"PATH": f"{tmp_path}:/usr/bin", **job}, kill_wait=5)
    try:
        assert list(nodes.collect("started", 20)) == ["n1"]
    finally:
        nodes.stop(5)


def test_a_jobs_name_and_paths_may_hold_spaces():
    job = slurm.parse_job("JobId=7 JobName=my run a=b\n   Account=(null) CPUs/Task=2\n   StdOut=/a b/out\n")
    assert job == {"JobId": "7", "JobName": "my run a=b", "CPUs/Task": "2", "StdOut": "/a b/out"}


def test_a_watch_takes_the_time_that_is_left_for_it():
    pauses = sampling.choose_pauses(120)
    assert len(set(pauses)) == sampling.SAMPLES
    assert sum(pauses) == pytest.approx(120)
