"""The frameworks that people train with, on two nodes through `sbatch --run`. They must agree on MPI and on Gloo."""

from pathlib import Path

import pytest
from support import make_prebuilt_user

HERE = Path(__file__).parent


@pytest.fixture(scope="module")
def user(tmp_path_factory, slurm):
    user = make_prebuilt_user(tmp_path_factory.mktemp("frameworks"), slurm)
    user.venv = user.folder / "venv"
    user.hpctorch("venv", user.venv, "--workspace", user.workspace)
    user.run(user.venv / "bin/pip", "install", "transformers", "accelerate", "lightning", "deepspeed")
    return user


@pytest.mark.parametrize("framework", ["trainer", "lightning", "fsdp2", "deepspeed"])
def test_mpi_ends_with_the_same_weights_as_gloo(user, framework):
    folders = [user.folder / f"{framework}-{backend}" for backend in ("mpi", "gloo")]
    for folder, backend in zip(folders, ("mpi", "gloo")):
        folder.mkdir()
        log = user.submit(f"python {HERE}/train.py {framework} {backend} {folder}", "--venv", user.venv)
        assert len(list(folder.glob("rank*.pt"))) == 2, log
    user.run(user.venv / "bin/python", HERE / "compare.py", *folders)


def test_under_torchrun_accelerate_chooses_a_backend_that_connects_the_ranks(user):
    program = user.folder / "chooses.py"
    program.write_text(
        "import accelerate, torch.distributed as dist\n"
        "accelerate.Accelerator(cpu=True)\n"
        "print(f'[{dist.get_backend()} on {dist.get_world_size()} ranks]')\n"
    )
    job = user.run("timeout", 200, user.venv / "bin/torchrun", "--standalone", "--nproc-per-node=2", program)
    assert job.stdout.count("[gloo on 2 ranks]") == 2


def test_lightning_starts_no_mpi_in_a_script_of_one_process(user):
    program = "import lightning; lightning.Trainer(); print('libmpi' in open('/proc/self/maps').read())"
    assert user.run(user.venv / "bin/python", "-c", program).stdout.split() == ["False"]
