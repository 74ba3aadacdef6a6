"""The frameworks that people train with, on two nodes through `sbatch --run`. They must agree on MPI and on Gloo."""

from pathlib import Path

import pytest
from support import make_prebuilt_user, start_again, wait_for, write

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


@pytest.mark.parametrize("launcher", ["accelerate launch --cpu", "deepspeed"])
def test_a_launcher_starts_one_world_on_two_nodes(user, launcher):
    program = "import os; print('rank', os.environ['RANK'], 'of', os.environ['WORLD_SIZE'])"
    log = user.submit(f"{launcher} {write(user.folder / 'place.py', program)}", "--venv", user.venv)
    assert "rank 0 of 2" in log
    assert "rank 1 of 2" in log


LIGHTNING = """\
import os, time, lightning, torch

class Model(lightning.LightningModule):
    def __init__(self):
        super().__init__()
        self.layer = torch.nn.Linear(2, 1)

    def on_train_start(self):
        print("training from step", self.global_step)

    def training_step(self, batch):
        time.sleep(0 if os.environ.get("SLURM_RESTART_COUNT") else 0.5)
        return self.layer(batch).sum()

    def configure_optimizers(self):
        return torch.optim.SGD(self.parameters(), lr=0.1)

trainer = lightning.Trainer(num_nodes=2, devices=1, strategy="ddp", max_epochs=100, enable_progress_bar=False)
trainer.fit(Model(), torch.utils.data.DataLoader(torch.ones(4, 2)))
"""


def test_lightning_requeues_itself_and_resumes(user):
    write(user.folder / "requeues.py", LIGHTNING)
    job = user.queue(user.write_job("python requeues.py", "--venv", user.venv, "--rounds", 2))
    job.wait_for("training from step 0", 2)
    wait_for(lambda: list(user.folder.glob("lightning_logs/*/checkpoints/*")))
    job.signal("USR1")
    wait_for(lambda: job.state == "PENDING")
    start_again(user, job.id)
    log = job.wait()
    assert log.count("training from step") == 4
    assert log.count("training from step 0") == 2
    assert "the command has succeeded in round 2 of 2" in log
