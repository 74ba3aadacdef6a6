"""Checks that an MPI job ended with the weights of a Gloo job. Usage: compare.py MPI_FOLDER GLOO_FOLDER"""

import sys

import torch

on_gloo = torch.load(f"{sys.argv[2]}/rank0.pt")
assert on_gloo["backend"] == "gloo"
for rank in (0, 1):
    on_mpi = torch.load(f"{sys.argv[1]}/rank{rank}.pt")
    assert on_mpi["backend"] == "mpi"
    assert on_mpi["node"] == f"n{rank + 1}"
    torch.testing.assert_close(on_mpi["weights"], on_gloo["weights"])
