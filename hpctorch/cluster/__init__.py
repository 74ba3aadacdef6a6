"""What a cluster has: its modules, compilers, MPI and containers, and what a job is allowed to use."""
