"""Heat that spreads around a ring, of which each rank holds a piece. All ranks write one HDF5 file.

hpctorch sbatch --run 'python simulation.py' --nodes 2 > simulation.sbatch && sbatch simulation.sbatch

The build needs `extras: [mpi4py, h5py]`, and the site's module for parallel HDF5.
"""

import argparse
import math

import h5py
import torch
import torch.distributed as dist
from mpi4py import MPI

RATE = 0.25  # the share of its difference from each neighbour that a cell takes on in one step

parser = argparse.ArgumentParser()
parser.add_argument("--cells", type=int, default=64, help="on each rank")
parser.add_argument("--steps", type=int, default=100)
parser.add_argument("--output", default="heat.h5")
options = parser.parse_args()

# torch and mpi4py share one MPI, so they number the ranks alike.
dist.init_process_group("mpi")
world = MPI.COMM_WORLD
left = (world.rank - 1) % world.size
right = (world.rank + 1) % world.size

all_cells = options.cells * world.size
start = options.cells * world.rank
stop = start + options.cells
heat = 1 + torch.sin(2 * math.pi * torch.arange(start, stop, dtype=torch.float64) / all_cells)

# Every rank opens the file and creates the dataset, and then writes only its own columns.
with h5py.File(options.output, "w", driver="mpio", comm=world) as file:
    history = file.create_dataset("heat", (options.steps, all_cells), dtype="float64")
    for step in range(options.steps):
        # mpi4py sends the edge cells to the neighbours, straight from the tensor's memory.
        padded = torch.nn.functional.pad(heat, (1, 1))
        cells = padded.numpy()
        world.Sendrecv(cells[1:2], dest=left, recvbuf=cells[-1:], source=right)
        world.Sendrecv(cells[-2:-1], dest=right, recvbuf=cells[:1], source=left)
        heat += RATE * (padded[:-2] - 2 * heat + padded[2:])
        history[step, start:stop] = heat.numpy()

    total = heat.sum()
    dist.all_reduce(total)
    file.attrs["mean"] = total.item() / all_cells

if world.rank == 0:
    print(f"{world.size} ranks wrote {options.output}, and the mean heat is {total / all_cells:.6f}")
dist.destroy_process_group()
