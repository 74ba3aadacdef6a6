# The official wheels, for `--prebuilt`.

index: https://download.pytorch.org/whl

# The variant of a wheel whose version does not name one, as on PyPI. The last row that matches counts.
# Sources: RELEASE.md of pytorch/pytorch, and its issues 172663 and 190385.
unnamed:
  - {torch: ">=2.5", machine: x86_64, variant: cu124}
  - {torch: ">=2.7", machine: x86_64, variant: cu126}
  - {torch: ">=2.8", machine: x86_64, variant: cu128}
  - {torch: ">=2.5", machine: aarch64, variant: cpu}
  - {torch: ">=2.11", variant: cu130}
  - {torch: ">=2.15", variant: cu132}

# The GPUs that a variant has code for, as shell patterns. The last row that matches counts, and without one any GPU passes.
# Sources: the CUDA support matrix in RELEASE.md of pytorch/pytorch; PYTORCH_ROCM_ARCH in its .ci/docker/manywheel/build.sh.
gpus:
  - {torch: ">=2.5", variant: "cu1[12]*", arch: ["[5-9].*"]}
  - {torch: ">=2.7", variant: "cu12[89]", arch: ["7.5", "[89].*", "1[02].*"]}
  - {torch: ">=2.8,<2.11", variant: "cu12[89]", arch: ["[7-9].*", "1[02].*"]}
  - {torch: ">=2.9", variant: "cu13*", arch: ["7.5", "[89].*", "1[02].*"]}
  - {torch: ">=2.5", variant: "cu12[4-6]", machine: aarch64, arch: ["[89].*"]}
  - {torch: ">=2.7", variant: "cu12[89]", machine: aarch64, arch: ["[89].*", "1[02].*"]}
  - {torch: ">=2.9", variant: "cu13*", machine: aarch64, arch: ["[89].*", "1[012].*"]}
  - {torch: ">=2.5", variant: "rocm6*", arch: ["gfx90[068a]", gfx942, gfx1030, "gfx11*", "gfx12*"]}
  - {torch: ">=2.5", variant: "rocm7*", arch: ["gfx90[068a]", gfx942, gfx950, gfx1030, "gfx11*", "gfx12*"]}

# The checks that bear on compiling the backend and the extras against a finished torch.
checks: [gcc, wrappers, runtime, mpi, ranks, parallel-io, tmpdir, slurm]

# The job's time limit, unless the profile's is shorter or it has extras.
minutes: 15
