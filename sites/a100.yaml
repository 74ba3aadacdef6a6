# yaml-language-server: $schema=../hpctorch/site/schema.json
# Not run on that cluster. Taken from a user's public batch script for an unnamed one with an a100 partition,
# where MVAPICH and cuDNN are plain folders that each hold a setup.sh.
description: An a100 partition with your own MVAPICH and cuDNN (CUDA 11.6, any fork and branch)

inputs:
  mvapich:
    help: the MVAPICH installation, with its setup.sh
  cudnn:
    help: the unpacked cuDNN archive, with its setup.sh
  fork:
    help: the git URL or folder of PyTorch
    default: https://github.com/pytorch/pytorch.git
  branch:
    help: its branch, tag or commit
    default: v1.13.1
  gpu_aware:
    help: true if that fork takes GPU tensors over MVAPICH, which upstream refuses
    default: false
  conda_env:
    help: a conda environment to start from; empty for a new one
    default: ""

modules:
  load: [gcc/10.3.0, cuda/11.6]

setup:
  - cd "$cudnn" && source ./setup.sh
  - cd "$mvapich" && source ./setup.sh

mpi:
  launcher: mpiexec
  gpu_aware: ${gpu_aware}

conda:
  env: ${conda_env}

cuda:
  home: /opt/cuda/11.6
  arch: ["8.0"]
  cudnn: ${cudnn}

torch:
  source: ${fork}
  ref: ${branch}

slurm:
  partition: a100
  gpus-per-node: 2
  exclusive: true # GPUs alone would get one CPU
  mem: 0 # all of the node's
  time: "02:00:00"
