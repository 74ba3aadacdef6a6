# yaml-language-server: $schema=../hpctorch/site/schema.json
# Builds with the mpicc, mpicxx and mpirun on PATH. For an NVIDIA GPU, add: --set cuda.arch=8.0
description: Any Linux with an MPI (no modules, no Slurm)
