"""Fits a line with DistributedDataParallel on two MPI ranks, each with its own data."""

import torch
import torch.distributed as dist

dist.init_process_group("mpi")
rank, size = dist.get_rank(), dist.get_world_size()
assert size == 2, f"{size} rank(s): start this with mpirun -n 2, or srun --mpi=pmix -n 2"

torch.manual_seed(rank)
model = torch.nn.parallel.DistributedDataParallel(torch.nn.Linear(1, 1))
optimiser = torch.optim.SGD(model.parameters(), lr=0.1)
for _ in range(100):
    x = torch.randn(32, 1)
    # The ranks disagree on the offset, so only averaged gradients arrive at 1.
    loss = torch.nn.functional.mse_loss(model(x), 3 * x + 2 * rank)
    optimiser.zero_grad()
    loss.backward()
    optimiser.step()

slope, offset = model.module.weight.item(), model.module.bias.item()
assert abs(slope - 3) < 0.2 and abs(offset - 1) < 0.2, (slope, offset)
print(f"rank {rank} of {size} on torch {torch.__version__}: y = {slope:.2f} x + {offset:.2f}")
