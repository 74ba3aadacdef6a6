"""What `explain` says of a job: the rank that failed first, a hang, the time limit and rounds."""

import io

import pytest
from support import TESTS

from hpctorch.diagnose import logs


def explain(*parts):
    return logs.explain(io.BytesIO("".join(parts).encode()))


def list_names(*parts):
    return [(finding.name, finding.level) for finding in explain(*parts)]


def write_traceback(exception, prefix="", line=17):
    rows = [
        "Traceback (most recent call last):",
        '  File "/home/u/train.py", line 40, in <module>',
        "    main()",
        f'  File "/home/u/train.py", line {line}, in main',
        "    step()",
        '  File "/env/lib/python3.12/site-packages/torch/nn/modules/module.py", line 9, in forward',
        "    return self.layer(batch)",
        exception,
    ]
    return "".join(f"{prefix}{row}\n" for row in rows)


def write_crash(rank, exception, prefix="", line=17):
    report = f"hpctorch: rank {rank} on n{rank} failed at /home/u/train.py:{line}: {exception[:200]}"
    return f"{write_traceback(exception, prefix, line)}{prefix}{report}\n"


def write_exit(node, tasks, how="Exited with exit code 1"):
    return f"srun: error: {node}: {tasks}: {how}\n"


def write_torchrun_table(rank, host):
    return (
        "torch.distributed.elastic.multiprocessing.errors.ChildFailedError: \n"
        "Failures:\n[1]:\n  time      : 2026\n  host      : other\n  rank      : 7 (local_rank: 3)\n"
        "Root Cause (first observed failure):\n[0]:\n  time      : 2026\n"
        f"  host      : {host}\n  rank      : {rank} (local_rank: 0)\n  exitcode  : 1 (pid: 7)\n"
    )


BAD = "ValueError: bad batch"
LOST = "RuntimeError: [pair.cc:553] Connection closed by peer [10.0.0.2]:1"
FIRST = "The first to fail was rank 2 on n2, at /home/u/train.py:17."


@pytest.mark.parametrize("prefix", ["", "[rank2]: ", "2: ", " 2: [rank2]: ", "[1,2]<stderr>:"])
@pytest.mark.parametrize(
    ("exception", "name"),
    [(BAD, "unknown"), ("StopIteration", "unknown"), ("RuntimeError: CUDA out of memory.", "gpu-out-of-memory")],
)
def test_a_crash_report_names_the_rank_the_node_and_the_line(prefix, exception, name):
    (finding,) = explain(write_crash(2, exception, prefix), write_crash(0, LOST, line=20), write_exit("n0", "task 0"))
    assert (finding.name, finding.level) == (name, "fault")
    assert finding.summary.endswith(FIRST)
    assert finding.evidence == f"line 8: {exception}"


PEER = write_traceback(LOST, "[rank0]: ", 20)
INTERLEAVED = zip(write_traceback(BAD, "2: ").splitlines(True), write_traceback(LOST, "0: ", 20).splitlines(True))
ORIGINS = {
    "a peer's report comes first": (write_crash(0, LOST, line=20) + write_crash(2, BAD), FIRST),
    "all ranks fail alike": (write_crash(2, BAD) + write_crash(1, BAD), FIRST),
    "only the report is left": ("hpctorch: rank 2 on n2 failed at /home/u/train.py:17: StopIteration: \n", FIRST),
    "the traceback is garbled": (write_crash(2, "StopIteration").replace("batch)\n", "batch)") + PEER, FIRST),
    "an earlier crash was survived": (write_crash(1, BAD) + "epoch 1 loss 2.5\n" * 200 + write_crash(2, BAD), FIRST),
    "a known cause comes later": (
        write_crash(2, BAD) + write_crash(1, "OSError: Disk quota exceeded"),
        "The first to fail was rank 2 on n2, at /home/u/train.py:17, with ValueError: bad batch.",
    ),
    "a rank is killed": (
        write_crash(0, LOST) + write_exit("n2", "task 2", "Killed"),
        "The first to fail was rank 2 on n2.",
    ),
    "only a peer has reported": (write_crash(0, LOST), "It was noticed by rank 0 on n0, at /home/u/train.py:17."),
    "torch's prefix": (
        PEER + write_traceback(BAD, "[rank2]: "),
        "The first to fail was rank 2, at /home/u/train.py:17.",
    ),
    "srun's exits": (
        write_traceback(BAD, "[rank2]: ") + PEER + write_exit("n1", "tasks 0-1") + write_exit("n2", "tasks 2-3,7"),
        FIRST,
    ),
    "interleaved ranks": ("".join(own + peer for own, peer in INTERLEAVED) + write_exit("n2", "task 2"), FIRST),
    "one exit and no prefix": (write_traceback(BAD) + write_exit("n2", "task 2"), FIRST),
    "two exits and no prefix": (
        write_traceback(BAD) + write_exit("n2", "task 2") + write_exit("n1", "task 0"),
        "Likely, the first to fail was rank 2 on n2, at /home/u/train.py:17.",
    ),
    "torchrun's table": (write_traceback(BAD) + write_torchrun_table(2, "n2") + write_exit("n2", "task 1"), FIRST),
    "a task of torchrun is no rank": (
        write_traceback(BAD, "[rank2]: ") + write_torchrun_table(2, "n2") + write_exit("n3", "task 2"),
        FIRST,
    ),
    "Slurm labels its own line": (
        "0: slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026 ***\n" + write_exit("n1", "task 0", "Terminated"),
        "with `scancel`.",
    ),
    "a rank exits": (
        "Rank 2 aborts the MPI job, because it exits with status 3, and other ranks do not follow.\n"
        + write_exit("n1", "task 0", "Killed")
        + write_exit("n2", "task 2"),
        "The first to fail was rank 2 on n2.",
    ),
    "no ranks": (write_traceback(BAD), "It was raised at /home/u/train.py:17."),
}


@pytest.mark.parametrize("case", ORIGINS)
def test_the_origin_is_read_from_what_the_log_has(case):
    log, sentence = ORIGINS[case]
    assert explain(log)[0].summary.endswith(sentence)


@pytest.mark.parametrize(
    ("name", "sentence"),
    [
        ("srun-rank-raises.unknown", "The first to fail was rank 1 on n2, at /job/t.py:10."),
        ("srun-rank-killed.killed", "The first to fail was rank 1 on n2."),
        ("srun-rank-late.collective-timeout", "It was noticed by rank 0 on n1, at /job/t.py:19."),
        ("srun-without-variables.rank-variables-missing", "The first to fail was rank 1 on n2, at /job/t.py:4."),
        ("torchrun-no-gpu.torch-without-gpu", "The first to fail was rank 1 on n2, at /job/t.py:17."),
        ("torchrun-sizes.ranks-disagree", "The first to fail was rank 0 on n1."),
    ],
)
def test_the_origin_of_a_failure_of_real_torch(name, sentence):
    assert explain((TESTS / f"failures/lab/{name}.log").read_text())[0].summary.endswith(sentence)


PLACE = "/home/u/train.py:17 in main"
STACKS = f"hpctorch: rank 2 on n2, not moving:\n    {PLACE}\n    /home/u/rendezvoustimeouterror.py:3 in wait\n"
HANGS = f"{STACKS}hpctorch: the job hangs: nothing was printed for 10 s, and rank 2 on n2 stands apart at {PLACE}\n"
WORKS = "hpctorch: the job is still working: 4 of 4 ranks moved in 10 s, and the log grew\n"
STEPS = "epoch 1 loss 2.5\n" * 3


def write_ending(reason):
    return (
        f"slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T10:00:00{reason} ***\n"
        "srun: Job step aborted: Waiting up to 32 seconds for job step to finish.\n"
        f"slurmstepd: error: *** STEP 7.0 ON n1 CANCELLED AT 2026-01-01T10:00:00{reason} ***\n"
        + write_crash(0, LOST)
        + write_exit("n2", "task 2", "Terminated")
    )


LIMIT = write_ending(" DUE TO TIME LIMIT")


@pytest.mark.parametrize(
    ("verdict", "name", "ranks"),
    [
        (HANGS, "hang", "rank 2 on n2"),
        (HANGS.replace("rank 2 on n2 stands", "ranks 2-3,7 on n2,n4 stand"), "hang", "ranks 2-3,7 on n2,n4"),
        (HANGS.replace("rank 2 on n2 stands apart", "every rank waits in a collective"), "hang-in-collective", "every"),
        (
            f"hpctorch: the job may hang: rank 2 on n2 stands apart at {PLACE}, but the log still grows\n{STEPS}",
            "possible-hang",
            "rank 2 on n2",
        ),
        (f"hpctorch: the job may hang: every rank has stood at {PLACE} for 10 s, which can\n", "long-step", "Every"),
    ],
)
def test_a_hang_is_named_and_gets_no_longer_time(verdict, name, ranks):
    (finding,) = explain(STEPS, WORKS, STEPS, verdict, LIMIT)
    assert (finding.name, finding.level) == (name, "fault")
    assert ranks in finding.summary
    assert PLACE in finding.summary
    assert "--time" not in str(finding)
    assert "TIME LIMIT" in finding.evidence


def test_a_job_that_was_working_needs_more_time():
    (finding,) = explain(HANGS, STEPS, WORKS, STEPS, LIMIT)
    assert "--time" in finding.fix
    assert "--rounds" in finding.fix


def test_without_a_verdict_the_reason_for_the_time_limit_is_open():
    (finding,) = explain(STEPS, LIMIT)
    assert "cannot tell" in finding.summary
    assert "hpctorch-job" in finding.fix


def write_round(number, verdict=WORKS):
    return (
        f"hpctorch: round {number} of 3 starts\n{STEPS}{verdict}"
        f"hpctorch: round {number} of 3 has reached its time limit, so the job continues\n"
        + write_ending(" DUE TO JOB REQUEUE")
    )


LAST_ROUND = f"{write_round(1)}{write_round(2, HANGS)}hpctorch: round 3 of 3 starts\n"
ALL_USED = "hpctorch: all 3 rounds are used, and the command has not succeeded\n"
SAVED = write_exit("n1", "task 0") + "hpctorch: round 1 of 3 has stopped after the warning, so the job continues\n"
REFUSED = "hpctorch: Slurm has refused to requeue the job, and to take a new job: denied\n"
COURSES = {
    "a running job hangs": (STEPS + HANGS, [("hang", "fault")]),
    "a running job works": (STEPS + WORKS, []),
    "a hang has ended": (HANGS + STEPS, []),
    "a hang is cancelled": (HANGS + write_ending(""), [("hang", "fault"), ("job-cancelled", "fault")]),
    "a crash leaves a hang": (write_crash(1, BAD) + HANGS + LIMIT, [("unknown", "fault"), ("hang", "warning")]),
    "the next round waits": (write_round(1), []),
    "the next round runs": (LAST_ROUND, []),
    "a round has saved": (SAVED + write_ending(""), []),
    "a round has hung": (write_round(1, HANGS), [("hang", "fault")]),
    "Slurm refuses the next round": (SAVED + REFUSED, [("next-round-refused", "fault")]),
    "the last round crashes": (LAST_ROUND + write_crash(2, BAD), [("unknown", "fault")]),
    "the last round works": (LAST_ROUND + WORKS + ALL_USED + LIMIT, [("needs-more-time", "fault")]),
    "the last round hangs": (LAST_ROUND + HANGS + ALL_USED + LIMIT, [("hang", "fault")]),
    "the last round has saved": (LAST_ROUND + write_exit("n1", "task 0") + ALL_USED, [("rounds-used", "fault")]),
}


@pytest.mark.parametrize("case", COURSES)
def test_the_course_of_a_job_decides_what_a_verdict_means(case):
    log, expected = COURSES[case]
    assert list_names(log) == expected


def test_rounds_that_end_in_success_are_no_failure():
    log = f"{LAST_ROUND}hpctorch: the command has succeeded in round 3 of 3\n"
    assert logs.analyse_log(io.BytesIO(log.encode())) == logs.Explanation([], ends_in_success=True)


@pytest.mark.parametrize(
    ("line", "name"),
    [
        ("slurm_script: line 9: 42 User defined signal 1   python a.py", "warning-signal"),
        ("mpirun noticed that rank 1 on node n1 exited on signal 10 (User defined signal 1).", "warning-signal"),
        ("api.py:1002] failed (exitcode: -10) local_rank: 0 (pid: 7)", "warning-signal"),
        ("hpctorch: deepspeed was started 4 times on node n1, and each copy would", "launcher-per-task"),
        ("DistNetworkError: port: 29500, code: -98, name: EADDRINUSE, message: address already in use", "port-in-use"),
        ("ValueError: The MPI backend cannot reduce torch.float32 with ReduceOp.BAND.", "mpi-bad-argument"),
        ("ValueError: MPI broadcast got rank 5, but the group has ranks 0 to 1.", "mpi-bad-argument"),
        ("RuntimeError: The MPI backend cannot use group 1, because it has been destroyed.", "mpi-after-the-end"),
        ("DistBackendError: MPI new_group in group 1 timed out after 5 s. Every rank must", "collective-timeout"),
        (
            "Rank 0 aborts the MPI job, because MPI barrier in group 1 timed out while its data was moving.",
            "collective-timeout",
        ),
        ("Rank 1 aborts the MPI job, because its program raised an exception.", "unknown"),
    ],
)
def test_other_wordings_of_a_job(line, name):
    assert list_names(line, "\n", write_exit("n1", "task 0")) == [(name, "fault")]


def test_a_warning_signal_that_the_program_handles_is_no_failure():
    assert explain("Received signal 10, saving a checkpoint\n") == []
