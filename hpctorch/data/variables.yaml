# Environment variables, as shell patterns.
# Sources: tools/setup_helpers/cmake.py and cmake/EnvVarForwarding.cmake of pytorch/pytorch; setup.py of pytorch/vision.

groups:
  # These shape a build. They are taken from the caller; what the modules and `setup` set is kept and fingerprinted.
  shaping: [
    USE_*, BUILD_*, CMAKE_*, SKBUILD_*, TORCHVISION_*, PYTORCH_BUILD_*, PYTORCH_VERSION, PYTORCH_NVCC, PYTORCH_ROCM_ARCH,
    TORCH_CUDA_ARCH_LIST, TORCH_NVCC_FLAGS, TORCH_PACKAGE_NAME, FORCE_CUDA, BLAS, WITH_BLAS, DEBUG, REL_WITH_DEB_INFO,
    WERROR, ATEN_THREADING, MKL_THREADING, _GLIBCXX_USE_CXX11_ABI, CC, CXX, CPP, FC, AR, AS, LD, NM, RANLIB, STRIP,
    CFLAGS, CXXFLAGS, CPPFLAGS, LDFLAGS, LDSHARED, LDCXXSHARED, CUDACXX, CUDAHOSTCXX, CUDAFLAGS, NVCC_*,
    CUDA_HOST_COMPILER, CUDA_NVCC_EXECUTABLE, CUDNN_LIBRARY, CUDNN_LIB_DIR, CUDNN_INCLUDE_DIR, NCCL_LIB_DIR,
    NCCL_INCLUDE_DIR,
  ]

  # These never reach a build, whoever set them. FindNCCL takes a module's NCCL_VERSION for a file suffix.
  never: [
    PYTHON*, _PYTHON_*, _CONDA_PYTHON_*, CMAKE_INSTALL_PREFIX, CMAKE_GENERATOR, CMAKE_BUILD_PARALLEL_LEVEL, MAX_JOBS,
    MAKEFLAGS, MFLAGS, MAKELEVEL, NINJA_STATUS, DESTDIR, CCACHE_*, NCCL_VERSION, GIT_DIR, GIT_WORK_TREE, GIT_INDEX_FILE,
    PIP_USER, PIP_TARGET, PIP_PREFIX, PIP_ROOT, PIP_REQUIRE_VIRTUALENV, HPCTORCH_BATCH, HPCTORCH_PREFILL,
    RANK, WORLD_SIZE, LOCAL_RANK, LOCAL_WORLD_SIZE,
  ]

  # These name an active Python environment, and these are the rest of its state.
  active_prefixes: [CONDA_PREFIX, "CONDA_PREFIX_[0-9]*", VIRTUAL_ENV]
  active_state: [CONDA_DEFAULT_ENV, CONDA_SHLVL, CONDA_PROMPT_MODIFIER, CONDA_BACKUP_*, CONDA_BUILD_SYSROOT]

  search_paths: [PATH, LD_LIBRARY_PATH, LIBRARY_PATH, CPATH, C_INCLUDE_PATH, CPLUS_INCLUDE_PATH, PKG_CONFIG_PATH,
                 CMAKE_PREFIX_PATH]

  # These reach a build from any shell, and are part of a wheel's identity.
  also_shaping: [
    CPATH, C_INCLUDE_PATH, CPLUS_INCLUDE_PATH, LIBRARY_PATH, LD_RUN_PATH, PKG_CONFIG_PATH, COMPILER_PATH, GCC_EXEC_PREFIX,
    OMPI_*FLAGS, OMPI_LIBS, MPICH_*FLAGS, ATEN_STATIC_CUDA, ATEN_AVX512_256, MKLROOT, MKL_ROOT, INTEL_*_DIR,
    MKLDNN_CPU_RUNTIME, MKLDNN_THREADING, OpenBLAS_HOME, BLIS_HOME, FlexiBLAS_HOME, Atlas_ROOT_DIR, GENERIC_BLAS_LIBRARIES,
    ACL_ROOT_DIR, MAGMA_HOME, ONNX_ML, ONNX_NAMESPACE, SELECTED_OP_LIST, TRACING_BASED, INSTALL_TEST,
    STATIC_DISPATCH_BACKEND, PYTORCH_EXTRA_INSTALL_REQUIREMENTS, NCCL_ROOT*, CUDNN_ROOT*, CUSPARSELT_*, CUDSS_*,
    NVSHMEM_HOME, UCC_HOME, UCX_HOME, libuv_ROOT, NUMA_ROOT_DIR,
  ]

  # Of what `setup` sets, these two groups are published without being named in publish_env.allow.
  toolchain: [
    MANPATH, INFOPATH, LD_RUN_PATH, CUDA_HOME, CUDA_PATH, CUDA_ROOT, CUDNN_HOME, CUDNN_DIR, CUDNN_PATH, CUDNN_ROOT*, ROCM_HOME,
    ROCM_PATH, HIP_PATH, MKLROOT, MKL_*, OMP_*, OPENBLAS_*, MPI_HOME, MPI_ROOT, MPI_DIR, MPICC, MPICXX, OPAL_*, HPCX_*, CRAY_*,
    HDF5_*, NETCDF_*, NETCDF4_*,
  ]
  fabric: [
    NCCL_*, RCCL_*, OFI_NCCL_*, TORCH_NCCL_*, GLOO_*, FI_*, RDMAV_*, UCX_*, UCC_*, HCOLL_*, SHARP_*, OMPI_*, PRTE_*,
    PMIX_MCA_*, MPICH_*, MV2_*, MVP_*, I_MPI_*, PSP_*, PSM2_*, HSA_*, SLURM_MPI_TYPE,
  ]

  # A shell's and a module system's own records, which a modulefile must not repeat.
  shell_state: [_, PWD, OLDPWD, SHLVL, "*MODULE*", "*LMOD*", _LMFILES_*, _ModuleTable*, HPCTORCH_*]

  # torchvision takes nothing but "1" for on.
  strictly_numeric: [FORCE_CUDA, TORCHVISION_USE_*]

  # These describe the host's software, and stay outside a container.
  host_only: [PATH, LD_*, LIBRARY_PATH, CPATH, "*_INCLUDE_PATH", PKG_CONFIG_PATH, MANPATH, TMPDIR, BASH_ENV, ENV, BASH_FUNC_*,
              "*MODULE*", "*LMOD*", _LMFILES_, _ModuleTable*, CONDA_EXE, MAMBA_EXE, MAMBA_ROOT_PREFIX, CUDA_HOME, OPAL_PREFIX,
              APPTAINER_*, SINGULARITY_*, PMI*, SLURM_*]
  # Slurm's are left out so that mpirun does not look for srun, except those that size the build.
  of_the_job: [SLURM_JOB_ID, SLURM_CPUS_ON_NODE, SLURM_MEM_PER_*]

# What makes a compiler target the CPU that it runs on: flags in any build variable, and switches that add the first flag.
native_flags: [-march=native, -mcpu=native, -mtune=native, -xHost]
native_switches: [USE_NATIVE_ARCH]

# A build is two ranks in a one-task job, and is often run as root in a container.
launch:
  OMPI_MCA_rmaps_base_oversubscribe: "1"
  PRTE_MCA_rmaps_default_mapping_policy: ":oversubscribe"
  OMPI_ALLOW_RUN_AS_ROOT: "1"
  OMPI_ALLOW_RUN_AS_ROOT_CONFIRM: "1"

# From Slurm 23.11, srun inherits these. Two ranks in a one-task job would each ask for all that the job has.
per_task: [SLURM_CPUS_PER_TASK, SRUN_CPUS_PER_TASK, SLURM_GPUS_PER_TASK, SLURM_TRES_PER_TASK, SLURM_NTASKS_PER_NODE]
