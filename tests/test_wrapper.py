"""hpctorch-run under dash, with the launchers' variables typed in. tests/real has the real srun."""

import signal
import subprocess

import pytest
from support import run, write

from hpctorch.commands.training import begins_with_launcher
from hpctorch.site.load import load_site_profile
from hpctorch.slurm import batch
from hpctorch.slurm.launching import render_wrapper_script

STEP = {
    "SLURM_JOB_ID": "77",
    "SLURM_STEP_ID": "0",
    "SLURM_PROCID": "13",
    "SLURM_LOCALID": "1",
    "SLURM_NODEID": "3",
    "SLURM_STEP_NUM_TASKS": "14",
    "SLURM_STEP_TASKS_PER_NODE": "4(x3),2",
    "SLURM_STEP_NODELIST": "n[1-4]",
    "SLURM_CPUS_ON_NODE": "2",
}
PALS = {"PALS_RANKID": "5", "PALS_LOCAL_RANKID": "1", "PALS_LOCAL_SIZE": "4"}
MPIRUN_RSH = {
    "MV2_COMM_WORLD_RANK": "5",
    "MV2_COMM_WORLD_SIZE": "8",
    "MV2_COMM_WORLD_LOCAL_RANK": "1",
    "MV2_COMM_WORLD_LOCAL_SIZE": "4",
}
NAMES = ("RANK", "WORLD_SIZE", "LOCAL_RANK", "LOCAL_WORLD_SIZE")


@pytest.fixture
def wrapper(tmp_path):
    write(tmp_path / "getent", "#!/bin/sh\n", 0o755)  # a stand-in for a name service that knows every node
    return write(tmp_path / "hpctorch-run", render_wrapper_script(), 0o755)


def seen(wrapper, **variables):
    listing = run(wrapper, "env", env={"PATH": f"{wrapper.parent}:/usr/bin:/bin", **variables}).stdout
    return dict(line.split("=", 1) for line in listing.splitlines())


@pytest.mark.parametrize(
    ("variables", "expected"),
    [
        (STEP, "13 14 1 2"),
        ({**STEP, "SLURM_NODEID": "2"}, "13 14 1 4"),
        ({**STEP, "CUDA_VISIBLE_DEVICES": "3"}, "13 14 0 2"),
        ({**STEP, "ROCR_VISIBLE_DEVICES": "GPU-ab12"}, "13 14 0 2"),
        ({**STEP, "CUDA_VISIBLE_DEVICES": "2,3"}, "13 14 1 2"),
        ({**STEP, "CUDA_VISIBLE_DEVICES": "2,3", "SLURM_LOCALID": "3"}, "13 14 1 2"),
        ({**STEP, "RANK": "17", "WORLD_SIZE": "28"}, "17 28 1 2"),  # the step is a part of the user's world
        ({**PALS, "PMI_SIZE": "8"}, "5 8 1 4"),
        ({**PALS, "WORLD_SIZE": "8"}, "5 8 1 4"),
        (MPIRUN_RSH, "5 8 1 4"),
        ({"PMIX_RANK": "5", **dict(zip(NAMES, "5814"))}, "5 8 1 4"),
        ({**STEP, "LOCAL_RANK": "7"}, "13 14 7 2"),
        ({"SLURM_JOB_ID": "77", "SLURM_PROCID": "0", "SLURM_NTASKS": "8"}, "0 1 0 1"),  # the batch script itself
        ({**STEP, "PMI_RANK": "5", "PMI_SIZE": "6", "MPI_LOCALRANKID": "2", "MPI_LOCALNRANKS": "3"}, "5 6 2 3"),
    ],
)
def test_the_ranks(wrapper, variables, expected):
    assert [seen(wrapper, **variables)[name] for name in NAMES] == expected.split()


@pytest.mark.parametrize(
    ("nodes", "first"),
    [("n[007-012,020]", "n007"), ("a,b[1-2]", "a"), ("r[1,3]c[08-09]x,z", "r1c08x"), ("gpu-3.ib,gpu-4.ib", "gpu-3.ib")],
)
def test_the_master_is_the_first_node(wrapper, nodes, first):
    assert seen(wrapper, **{**STEP, "SLURM_STEP_NODELIST": nodes})["MASTER_ADDR"] == first


@pytest.mark.parametrize(
    ("variables", "message"),
    [
        (PALS, "PALS has not said how many ranks there are"),
        ({"PMIX_RANK": "3"}, "its launcher is not one that hpctorch knows"),
        ({**STEP, "RANK": "0", "WORLD_SIZE": "1"}, "the launcher has started this process as rank 13 of 14"),
        ({**STEP, "RANK": "0"}, "the launcher has started this process as rank 13 of 14"),
    ],
)
def test_a_rank_that_cannot_tell_where_it_stands_stops(wrapper, variables, message):
    assert message in run(wrapper, "true", env={"PATH": "/usr/bin:/bin", **variables}, code=2).stderr


def test_a_job_takes_nothing_from_the_rank_that_submitted_it(wrapper):
    one_task = {"SLURM_PROCID": "0", "SLURM_STEP_NUM_TASKS": "1", "SLURM_STEP_TASKS_PER_NODE": "1", "SLURM_NODEID": "0"}
    submitter = seen(wrapper, **{**STEP, **one_task, "SLURM_JOB_ID": "76", "SLURM_LOCALID": "0"})
    assert seen(wrapper, **{**submitter, **STEP}) == seen(wrapper, **STEP)


def test_a_second_wrapper_in_the_same_task_changes_nothing(wrapper):
    first = seen(wrapper, **STEP)
    assert seen(wrapper, **first) == first


def test_each_job_and_each_step_has_its_own_port(wrapper):
    pairs = [(job, step) for job in range(4294967, 4294972) for step in range(5)]
    ports = {
        seen(wrapper, **{**STEP, "SLURM_JOB_ID": str(job), "SLURM_STEP_ID": str(step)})["MASTER_PORT"]
        for job, step in pairs
    }
    assert len(ports) == len(pairs)
    assert seen(wrapper, **STEP, SLURM_STEP_RESV_PORTS="12001-12005")["MASTER_PORT"] == "12005"


def test_threads_are_a_share_of_the_node_and_the_users_settings_stay(wrapper):
    assert seen(wrapper, **STEP)["OMP_NUM_THREADS"] == "1"
    assert seen(wrapper, **STEP, SLURM_CPUS_PER_TASK="999")["OMP_NUM_THREADS"] == run("nproc", env={}).stdout.strip()
    own = {"OMP_NUM_THREADS": "5", "MASTER_ADDR": "head", "MASTER_PORT": "1234"}
    assert own.items() <= seen(wrapper, **STEP, **own).items()


def test_the_exit_code_the_arguments_and_signals_pass_through(wrapper):
    assert run(wrapper, "sh", "-c", 'printf %s "$1"; exit 7', "-", "a b $c", code=7).stdout == "a b $c"
    script = "trap 'exit 9' USR1; echo; while :; do sleep 0.05; done"
    with subprocess.Popen([wrapper, "sh", "-c", script], stdout=subprocess.PIPE) as process:
        process.stdout.readline()
        process.send_signal(signal.SIGUSR1)
    assert process.returncode == 9


@pytest.mark.parametrize(
    ("site", "settings", "expected"),
    [
        ("jureca-dc", [], {"ntasks-per-node": "4", "gres": "gpu:4", "partition": "dc-gpu"}),
        ("leonardo", [], {"ntasks-per-node": "2", "cpus-per-task": "16"}),
        (
            "leonardo",
            ["slurm.gres=gpu:a100:4", "slurm.cpus-per-task=6"],
            {"ntasks-per-node": "4", "cpus-per-task": "6"},
        ),
        ("perlmutter", ["slurm.ntasks-per-node=2"], {"ntasks-per-node": "2", "qos": "regular"}),
        ("local", ["slurm.gpus=8", "slurm.nodes=2"], {"ntasks-per-node": "4"}),
        ("jureca-dc", ["slurm.gpus-per-task=2"], {"ntasks-per-node": "2"}),
        ("local", ["slurm.mem=9G"], {"ntasks-per-node": "1", "mem": "9G"}),
    ],
)
def test_a_training_job_has_a_task_for_each_gpu(site, settings, expected):
    typed = [each.partition("=")[0].removeprefix("slurm.") for each in settings]
    options, _ = batch.make_training_options(load_site_profile(site, settings, {}).site({}), typed, one_task=False)
    assert expected.items() <= options.items()
    assert not {"requeue", "signal"} & set(options)


@pytest.mark.parametrize(
    "command",
    [
        "torchrun train.py",
        "/env/bin/torchrun_jsc train.py | tee log",
        "A=1 env B=2 python3.12 -u -m torch.distributed.run train.py",
        "accelerate launch train.py",
        "deepspeed train.py",
    ],
)
def test_a_launcher_is_known_by_the_first_word(command):
    assert begins_with_launcher(command)


@pytest.mark.parametrize(
    "command", ["sh run.sh --launcher torchrun x", "python train.py --deepspeed ds.json", "accelerate env", "A=1"]
)
def test_other_words_make_no_launcher(command):
    assert not begins_with_launcher(command)
