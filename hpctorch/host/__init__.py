"""The machine: processes, modules, conda, git, Slurm and files."""
