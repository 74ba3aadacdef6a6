# yaml-language-server: $schema=../hpctorch/site/schema.json
# Not run on JURECA-DC. The modules come from a user's build script of November 2022; JSC may have retired the stage.
description: JURECA-DC at JSC (Stages/2022, CUDA 11.5, torch 1.13.1)
extends: jureca-dc

modules:
  use: [$OTHERSTAGES]
  load:
    - Stages/2022
    - GCC/11.2.0
    - OpenMPI/4.1.2
    - CUDA/11.5
    - NCCL/2.15.1-1-CUDA-11.5
    - cuDNN/8.3.1.22-CUDA-11.5
    - libaio/0.3.112

mpi:
  gpu_aware: false # that script did not load this stage's CUDA settings for MPI

blas: MKL

cuda:
  magma_package: pytorch::magma-cuda115

torch:
  version: 1.13.1

paths:
  workspace: ${project_dir}/$USER/hpctorch-jureca-dc-2022
