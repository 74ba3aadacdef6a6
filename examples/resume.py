"""DDP training that saves when Slurm warns of the time limit, and resumes in the next round.

hpctorch sbatch --run 'python resume.py' --nodes 2 --rounds 5 > resume.sbatch && sbatch resume.sbatch
"""

import argparse
import os
import signal
import sys
import threading
import time
from pathlib import Path

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel

parser = argparse.ArgumentParser()
parser.add_argument("--steps", type=int, default=1000)
parser.add_argument("--pause", type=float, default=0, help="seconds for each step, to stand for a large model")
parser.add_argument("--checkpoint", type=Path, default=Path("checkpoint.pt"))
options = parser.parse_args()

# The handler only notes the warning. Saving must wait for the end of a step.
warned = threading.Event()
signal.signal(signal.SIGUSR1, lambda *_: warned.set())

dist.init_process_group("mpi")
torch.manual_seed(0)
model = DistributedDataParallel(torch.nn.Linear(8, 1))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

first_step = 0
if options.checkpoint.exists():
    saved = torch.load(options.checkpoint)
    model.module.load_state_dict(saved["model"])
    optimizer.load_state_dict(saved["optimizer"])
    first_step = saved["steps"]


def save(steps):
    """Write the checkpoint under another name first, so that a kill cannot leave half of one."""
    if dist.get_rank() == 0:
        unfinished = options.checkpoint.with_suffix(".part")
        torch.save(
            {"model": model.module.state_dict(), "optimizer": optimizer.state_dict(), "steps": steps}, unfinished
        )
        os.replace(unfinished, options.checkpoint)
        print(f"saved after {steps} steps")
    dist.barrier()


for step in range(first_step, options.steps):
    # The batch follows from the step and the rank, so a resumed run sees the same data.
    generator = torch.Generator().manual_seed(step * dist.get_world_size() + dist.get_rank())
    inputs = torch.randn(16, 8, generator=generator)
    loss = torch.nn.functional.mse_loss(model(inputs), inputs.sin().sum(1, keepdim=True))
    optimizer.zero_grad()
    loss.backward()
    optimizer.step()
    time.sleep(options.pause)

    # The warning reaches the ranks at different moments, and all must stop after the same step.
    must_stop = torch.tensor(warned.is_set())
    dist.all_reduce(must_stop, dist.ReduceOp.MAX)
    if must_stop:
        save(step + 1)
        sys.exit(3)  # exit code 0 would say that the training is finished

save(options.steps)
if dist.get_rank() == 0:
    print("final weights", model.module.weight.flatten().tolist())
