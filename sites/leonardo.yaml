# yaml-language-server: $schema=../hpctorch/site/schema.json
# Not run on Leonardo. The request comes from https://docs.hpc.cineca.it/hpc/leonardo.html, and the modules from public
# job scripts. The names of the cuDNN and NCCL variables are Spack's usual ones, and not confirmed.
description: Leonardo Booster at CINECA (CUDA 12.2, A100)

detect:
  hostname: ["*.leonardo.local"]

inputs:
  account:
    help: the project to charge, as `saldo -b` lists it
    default: $SLURM_JOB_ACCOUNT

modules:
  load:
    - profile/deeplrn
    - gcc/12.2.0-binut2.41
    - cuda/12.2
    - openmpi/5.0.9--gcc--12.2.0-cuda-12.2
    - nccl/2.22.3-1--gcc--12.2.0-cuda-12.2-spack0.22
    - cudnn/8.9.7.29-12--gcc--12.2.0-cuda-12.2

cuda:
  arch: ["8.0"]
  cudnn: $CUDNN_HOME
  nccl: $NCCL_HOME

torch:
  version: 2.6.0

paths:
  workspace: $WORK/$USER/hpctorch-leonardo

slurm:
  account: ${account}
  partition: boost_usr_prod
  gres: gpu:2
  cpus-per-task: 32
  mem: 240G # nodes are shared
  time: "06:00:00"
