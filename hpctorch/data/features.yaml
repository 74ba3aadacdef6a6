# Features that PyTorch's configure turns off, or takes from elsewhere, and still succeeds.
# Sources: cmake/Dependencies.cmake, cmake/public/cuda.cmake, caffe2/core/macros.h.in and the Find modules of 2.6.
#
# switch: the variable that asks for it.   macro: its key in macros.h, if that differs.   detail: a key worth showing.
# locations: keys of CMakeCache.txt that must lie under the variable `root`, which the profile's `key` sets.
# log: the lines of configure's output that say why.
- name: MPI
  switch: USE_MPI
  locations: [MPI_CXX_COMPILER, MPI_C_COMPILER]
  root: MPI_ROOT
  key: compilers
  log: Could NOT find MPI|Not compiling with MPI
  fix: load the MPI's module in modules.load, name its wrappers in compilers, and let nothing in torch.env hide it
- name: Gloo
  switch: USE_GLOO
  log: (?i)gloo.*(only|not )
  fix: "fetch the submodule third_party/gloo, or set torch.env.USE_GLOO: 0"
- name: OpenMP
  switch: USE_OPENMP
  log: Could NOT find OpenMP|Not compiling with OpenMP
  fix: "use a compiler that has OpenMP, or set torch.env.USE_OPENMP: 0"
- name: LAPACK
  macro: LAPACK_INFO
  detail: LAPACK_INFO
  log: (?i)(cannot|could not) find.*(lapack|blas)|LAPACK requires BLAS
  fix: remove torch.env.BLAS, so that hpctorch installs one, or load a BLAS that has LAPACK
- name: CUDA
  switch: USE_CUDA
  detail: CUDA_VERSION
  log: CUDA cannot be found|Could NOT find CUDA|Not compiling with CUDA
  fix: set cuda.home to a toolkit that has bin/nvcc and the headers
- name: ROCm
  switch: USE_ROCM
  detail: ROCM_VERSION
  log: ROCM_PATH|Could NOT find HIP
  fix: set rocm.home to a complete ROCm
- name: cuDNN
  switch: USE_CUDNN
  locations: [CUDNN_LIBRARY_PATH, CUDNN_INCLUDE_PATH]
  root: CUDNN_ROOT
  key: cuda.cudnn
  log: Could NOT find CUDNN|Cannot find cuDNN
  fix: set cuda.cudnn to the folder that has include/cudnn.h and lib/libcudnn.so
- name: NCCL
  switch: USE_NCCL
  locations: [NCCL_LIBRARIES, NCCL_INCLUDE_DIRS]
  root: NCCL_ROOT
  must_locate: true
  key: cuda.nccl
  log: Could NOT find NCCL|disabling USE_NCCL
  fix: set cuda.nccl to the folder that has include/nccl.h and lib/libnccl.so, and leave USE_SYSTEM_NCCL on
- name: MAGMA
  switch: USE_MAGMA
  locations: [MAGMA_LIBRARIES]
  root: MAGMA_HOME
  key: magma
  log: MAGMA not found
  fix: set magma to the folder that has include/magma.h and lib/libmagma
- name: oneDNN
  switch: USE_MKLDNN
  log: MKLDNN could not be found|MKLDNN source files not found
  fix: "fetch the submodule third_party/ideep, or set torch.env.USE_MKLDNN: 0"
