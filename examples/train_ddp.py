"""Plain DDP on the site's MPI, on GPUs if the job has any.

hpctorch sbatch --run 'python train_ddp.py' --nodes 2 > ddp.sbatch && sbatch ddp.sbatch
"""

import os

import torch
import torch.distributed as dist
from torch.nn.parallel import DistributedDataParallel
from torch.utils.data import DataLoader, DistributedSampler, TensorDataset

device = torch.device("cpu")
if torch.cuda.is_available():
    device = torch.device("cuda", int(os.environ["LOCAL_RANK"]))
    torch.cuda.set_device(device)
dist.init_process_group("mpi")

torch.manual_seed(0)
inputs = torch.randn(512, 8)
dataset = TensorDataset(inputs, inputs.sin().sum(1, keepdim=True))
sampler = DistributedSampler(dataset)
network = torch.nn.Sequential(torch.nn.Linear(8, 32), torch.nn.Tanh(), torch.nn.Linear(32, 1))
model = DistributedDataParallel(network.to(device))
optimizer = torch.optim.Adam(model.parameters(), lr=0.01)

for epoch in range(10):
    sampler.set_epoch(epoch)
    for batch, target in DataLoader(dataset, batch_size=32, sampler=sampler):
        loss = torch.nn.functional.mse_loss(model(batch.to(device)), target.to(device))
        optimizer.zero_grad()
        loss.backward()
        optimizer.step()

loss = loss.detach()
dist.all_reduce(loss, dist.ReduceOp.AVG)
if dist.get_rank() == 0:
    print(f"final loss {loss.item():.8f} on {dist.get_world_size()} ranks with {dist.get_backend()}")
dist.destroy_process_group()
