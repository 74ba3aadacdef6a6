"""hpctorch's MPI backend on real PyTorch and Open MPI. The programs that the ranks run are in ranks/."""

import json
import re
from pathlib import Path

import pytest

RANKS = Path(__file__).with_name("ranks")
CASES = re.findall(r"^def case_(\w+)", (RANKS / "cases.py").read_text(), re.MULTILINE)
MPIRUN = "timeout 400 mpirun --oversubscribe --bind-to none -n"
SRUN = "timeout 60 srun --nodes=2 --ntasks=2 --mem=2G"
WITHOUT_THREADS = {"MPI4PY_RC_THREAD_LEVEL": "serialized"}


@pytest.fixture(scope="module", params=[{}, WITHOUT_THREADS], ids=["threads", "no threads"])
def results(user, tmp_path_factory, request):
    folder = tmp_path_factory.mktemp("cases")
    job = user.activated(f"{MPIRUN} 3 python {RANKS}/cases.py {folder} cpu", env=request.param, code=None)
    return folder, job


@pytest.mark.parametrize("case", CASES)
def test_on_three_ranks(results, case):
    folder, job = results
    reports = [path.read_text() for path in folder.glob(f"{case}.*")]
    assert len(reports) == 3, f"the job ended before this case did:\n{job.text}"
    assert not any(reports), "\n".join(reports)


def test_a_job_exits_cleanly_after_timeouts_and_errors(results):
    _, job = results
    assert job.returncode == 0, job.text


def test_mixed_operations_on_several_groups_and_threads(user):
    assert user.activated(f"{MPIRUN} 3 python {RANKS}/mixed.py 19 5").stdout.count("passed") == 3


def test_groups_and_collectives_do_not_grow_the_process(user):
    growth = json.loads(user.activated(f"{MPIRUN} 2 python {RANKS}/growth.py 2000 20000").stdout)
    assert growth["threads"] == 0
    assert growth["files"] == 0
    assert growth["bytes"] < 1_000_000


@pytest.mark.parametrize(
    ("launcher", "ending", "words", "cause"),
    [
        (SRUN, "raises_while_the_other_computes", "Rank 1 aborts the MPI job", "shard-0001.tar"),
        (f"{MPIRUN} 2", "raises_while_the_other_computes", "Rank 1 aborts the MPI job", "shard-0001.tar"),
        (SRUN, "leaves_before_a_collective", "MPI all_reduce of 5000", "mpi-rank-left"),
        (SRUN, "leaves_before_a_message", "MPI recv of 1", "mpi-rank-left"),
        (f"{MPIRUN} 2", "leaves_before_a_new_group", "MPI new_group", "mpi-rank-left"),
        (SRUN, "leaves_before_a_future", "MPI recv of 1", "mpi-rank-left"),
        (SRUN, "exits_while_the_other_waits_in_gloo", "it exits with status 3", "fault"),
    ],
)
def test_a_rank_that_fails_or_leaves_ends_the_job(user, launcher, ending, words, cause):
    job = user.activated(f"{launcher} python {RANKS}/endings.py {ending}", code=None)
    assert job.returncode not in (0, 124), job.text
    # srun drops some of what reaches it after the abort.
    assert words in job.text.partition("Job step aborted")[0]
    assert cause in user.hpctorch("explain", "-", input=job.text).stdout


@pytest.mark.parametrize(
    "ending",
    [
        "one_rank_works_on_alone",
        "an_exit_is_caught",
        "a_daemon_thread_still_listens",
        "the_program_finalises_mpi",
        "the_default_group_is_made_again",
        "ranks_are_numbered_as_the_launcher_says",
        "a_data_loader_forks",
    ],
)
def test_a_healthy_job_ends_without_a_word(user, ending):
    assert user.activated(f"{MPIRUN} 2 python {RANKS}/endings.py {ending}").stderr == ""


@pytest.mark.parametrize(
    "launcher", ["timeout 60 torchrun --standalone --nproc-per-node=2", f"{SRUN} --mpi=none python"]
)
def test_where_mpi_cannot_connect_the_ranks_it_is_not_offered_and_says_how_to_launch(user, launcher):
    program = user.folder / "asks-for-mpi.py"
    program.write_text(
        "import torch.distributed as dist\n"
        "print('available', dist.is_mpi_available(), flush=True)\n"
        "dist.init_process_group('mpi')\n"
    )
    job = user.activated(f"{launcher} {program}", code=None)
    assert job.returncode not in (0, 124)
    assert "available False" in job.stdout
    assert "srun" in user.hpctorch("explain", "-", input=job.text).stdout


def test_importing_torch_loads_no_mpi_and_shows_no_mpi4py(user):
    program = (
        "import importlib.util, torch; "
        "print(torch.distributed.is_mpi_available(), importlib.util.find_spec('mpi4py')); "
        "print('libmpi' in open('/proc/self/maps').read())"
    )
    assert user.python(program, user.first).split() == ["True", "None", "False"]


@pytest.mark.parametrize("imports", ["from mpi4py import MPI; import torch", "import torch; from mpi4py import MPI"])
def test_the_users_own_mpi4py_is_used(user, imports):
    venv = user.folder / "with-mpi4py"
    if not venv.exists():
        user.hpctorch("venv", venv, "--build", user.first.name, "--workspace", user.workspace)
        user.run(venv / "bin/pip", "install", "mpi4py")
    program = (
        f"{imports}; torch.distributed.init_process_group('mpi'); total = torch.ones(1); "
        "torch.distributed.all_reduce(total); assert total.item() == MPI.COMM_WORLD.allreduce(1) == 2; "
        "print(MPI.__file__)"
    )
    assert user.activated(f'{MPIRUN} 2 {venv}/bin/python -c "{program}"').stdout.count(str(venv)) == 2
