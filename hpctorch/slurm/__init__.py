"""Slurm's commands, batch scripts, and the command lines that start ranks."""
