# yaml-language-server: $schema=../hpctorch/site/schema.json
# Not run on JUWELS Booster. It has JURECA-DC's software stages, GPUs and network, and likewise offline compute nodes.
description: JUWELS Booster at JSC (Stages/2026, CUDA 13, A100)
extends: jureca-dc

detect:
  env: {SYSTEMNAME: juwelsbooster}

paths:
  workspace: ${project_dir}/$USER/hpctorch-juwels-booster

slurm:
  partition: booster
