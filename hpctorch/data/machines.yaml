# How `site new` reads a machine.

# The first pair on PATH wins. Cray's count only where `when` is set, since any Linux has a cc.
wrappers:
  - {cc: cc, cxx: CC, when: CRAYPE_VERSION}
  - {cc: mpicc, cxx: mpicxx}
  - {cc: mpiicx, cxx: mpiicpx}
launchers: [mpirun, mpiexec, srun]

# Centres put the machine's name into one of these: JSC, NERSC, Lmod's own, CSCS.
name_variables: [SYSTEMNAME, NERSC_HOST, LMOD_SYSTEM_NAME, CLUSTER_NAME]

# A toolkit has one of these.
toolkits:
  cuda: [include/cuda_runtime.h, targets/*/include/cuda_runtime.h]
  rocm: [include/hip/hip_runtime.h]

# By a word in a partition's GPUs, features or name.
# Sources: https://developer.nvidia.com/cuda-gpus and https://rocm.docs.amd.com/en/latest/reference/gpu-arch-specs.html
architectures:
  cuda: {p100: "6.0", v100: "7.0", t4: "7.5", a100: "8.0", a30: "8.0", a10: "8.6", a40: "8.6", a6000: "8.6", l4: "8.9",
         l40: "8.9", h100: "9.0", h200: "9.0", gh200: "9.0", b200: "10.0", gb200: "10.0"}
  rocm: {mi100: gfx908, mi210: gfx90a, mi250: gfx90a, mi300: gfx942, mi325: gfx942, mi350: gfx950, mi355: gfx950}
usual_architecture: {cuda: "8.0", rocm: gfx90a}

# Asked of a GPU in this machine.
architecture_commands:
  cuda: {argv: [nvidia-smi, --query-gpu=compute_cap, "--format=csv,noheader"], answer: '\d+\.\d'}
  rocm: {argv: [rocm_agent_enumerator], answer: 'gfx(?!000)\w+'}

# A new profile asks for no more than this.
request: {cpus: 64, gpus: 2, hours: 3, memory_share: 0.9}
