# How compiles are planned. What a workspace has measured for a file wins over these guesses.

# The first row that matches the source's path. Memory is in GB; seconds only put the long files first.
files:
  # 4.5 to 5.3 GB each: pytorch/pytorch issues 124018 and 130443.
  - {paths: ["*/flash_attn/*.cu", "*/flash-attention/*.cu"], memory: 5.5, seconds: 900}
  - {paths: ["*/mem_eff_attention/kernels/*.cu"], memory: 3, seconds: 300}
  - {paths: ["*.cu", "*.hip"], memory: 2.5, seconds: 120}
  # Generated, and the largest of a CPU build: pytorch/pytorch issue 143952, and the lab's.
  - paths: ["*/ATen/Register*.cpp", "*/ATen/Operators_*.cpp", "*/generated/*Type_*.cpp", "*/generated/python_*.cpp"]
    memory: 3
    seconds: 90
  - {paths: ["*.cpp.DEFAULT.cpp", "*.cpp.AVX*.cpp", "*.cpp.SVE*.cpp", "*.cpp.*VSX.cpp"], memory: 1.5, seconds: 20}
  - {paths: ["*.c", "*.S", "*.s"], memory: 0.3, seconds: 0.5}
  # These include pybind11 and most of torch's headers.
  - {paths: ["*/torch/csrc/*", "*/torchvision/csrc/*"], memory: 1.5, seconds: 10}
  - {paths: ["*"], memory: 1, seconds: 6}

# In GB, as measured in the lab: pip and setup.py, which may import torch.
overhead: 0.5

# Room above a measured peak, since a file may have grown.
margin: 1.2

# What a compiler's driver prints when the kernel has killed its child, or when it was refused memory.
killed:
  - Killed signal terminated program  # GCC
  - "error: Killed"  # GCC 7
  - "unable to execute command: Killed"  # Clang
  - died due to signal 9  # nvcc
  - terminated with signal 9  # collect2
  - out of memory allocating
  - virtual memory exhausted

# Files in a source tree that are no edit to it, as shell patterns: editors and Python leave them, or any build redoes them.
by_products: ["*.egg-info/*", "*__pycache__/*", "*.sw[a-p]", "*~", "*.#*", "*.nfs[0-9a-f]*"]

# Sources that a build changes and then puts back, unless it is killed: concat_license_files in PyTorch's setup.py.
borrowed: [LICENSE]

# Sources that a build may rewrite differently each time, as with a date.
dated: ["*version*.py"]

# Files that a build generates and then compiles or packs, so that an edit to one would reach the wheel.
generated: [.c, .cc, .cpp, .cu, .cuh, .h, .hip, .hpp, .inc, .py, .pyi]
