# What goes into the conda environments.

# A prefix of their own, so that they never conflict with a user's environment.
# CMake 4 is held back as no release needs it. patchelf 0.18 misaligns segments: NixOS/patchelf issue 492.
tools: [cmake<4, ninja, ccache, patchelf=0.17]

# From conda in a new environment, from pip in an existing one, which may have had them from either.
python:
  torch: [setuptools, wheel, numpy]
  torchvision: [pillow]

# An existing environment that has the header keeps whichever package it came from.
libraries:
  torchvision: {libjpeg-turbo: include/jpeglib.h, libpng: include/png.h, libwebp-base: include/webp/decode.h}

blas:
  OpenBLAS: {packages: [openblas], home: OpenBLAS_HOME}
  MKL: {packages: [mkl-devel], home: INTEL_MKL_DIR}

# conda-forge's default OpenBLAS has threads of its own, beside torch's OpenMP. NumPy brings it in even under MKL.
# The OpenMP variant comes with LLVM's runtime in libgomp's place, so GNU's is installed to go back to.
openblas:
  packages: [libopenblas, openblas]
  wrong_build: pthreads
  right_build: "*openmp*"
  runtime: libgomp
  replaced_with_it: [_openmp_mutex]

# NNPACK would download it while configuring: CMakeLists.txt of Maratyszcza/NNPACK.
offline: [six]

# For a checkout that does not list its requirements as plain strings: setup.py of 2.6.
usual_requirements: [filelock, typing-extensions, sympy, networkx, jinja2, fsspec]

# Checkouts require these too. dataclasses is a backport that 1.13 asks for on every Python.
not_from_pip: [torch, torchvision, dataclasses]

# `venv` and `uv sync` leave these out. Each belongs to one torch, or would be loaded in place of the build's own.
tied_to_torch: [torch, torchvision, torchaudio, triton, "triton-rocm", "pytorch-triton*", cuda-toolkit, "nvidia-cublas*",
                "nvidia-cuda-*", "nvidia-cudnn-cu*", "nvidia-cufft*", "nvidia-cufile*", "nvidia-curand*", "nvidia-cusolver*",
                "nvidia-cusparse*", "nvidia-nccl*", "nvidia-nvjitlink*", "nvidia-nvshmem*", "nvidia-nvtx*"]
# Of those, programs import these themselves, so a user is told when the build lacks one.
companions: [torchvision, torchaudio]

# conda packages that would be loaded in place of the site's MPI, or of the torch that is built.
mpi: [openmpi, mpich, mvapich, mvapich2, impi_rt, impi-devel]
# What such an MPI brings along. Left behind, the site's MPI would load these in place of its own.
mpi_companions: [ucx, ucc, libfabric, libfabric1, libpmix, prrte, rdma-core]
torch: [pytorch, pytorch-cpu, pytorch-gpu, libtorch, torchvision]

# From 2.7 the build clones NCCL unless the folder exists: tools/build_pytorch_libs.py, cmake/PreBuildSteps.cmake.
bundled_nccl:
  url: https://github.com/NVIDIA/nccl.git
  folder: third_party/nccl
  # In .ci/docker/ci_commit_pins. The first that exists counts: tools/optional_submodules.py.
  pins: ["nccl-cu{major}{minor}.txt", "nccl-cu{major}.txt", nccl.txt, nccl-cu12.txt]

# Only upstream's release pipeline adds Triton to the requirements. Tarballs lack this file, so releases.yaml has it too.
triton_pin: .ci/docker/triton_version.txt
tritons: [triton, triton-rocm, pytorch-triton, pytorch-triton-rocm]

# Modules put cuDNN's folder into one of these: by hand, Spack, NERSC, NVIDIA's images, EasyBuild.
cudnn_variables: [CUDNN_ROOT, CUDNN_HOME, CUDNN_DIR, CUDNN_PATH, EBROOTCUDNN]

# The store in a user's home keeps its most recently used wheels up to this size. A CUDA wheel takes up to 1 GB.
own_store_gigabytes: 4

# Under the folder that the profile names for each, the headers that hold its version.
version_headers:
  nccl: [include/nccl.h, include/rccl/rccl.h]
  cudnn: [include/cudnn_version.h, include/cudnn.h]
  magma: [include/magma_types.h]
  aotriton: [include/aotriton/config.h]

# Libraries that come with a node's GPU driver.
drivers: [libcuda., libnvidia-]
