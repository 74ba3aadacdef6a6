# hpctorch's own MPI backend, whose sources are in backend/.

# Its entry point group torch.backends, by which the backend is loaded, came with 2.5.
torch: ">=2.5"

# The backend carries a private copy. From 4.1, one binary wheel serves Open MPI and the MPICH family.
mpi4py: mpi4py==4.1.2
