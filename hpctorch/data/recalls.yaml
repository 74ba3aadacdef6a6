# Faults in what earlier releases of hpctorch built.

# Part of every wheel's identity and of ccache's keys. Raising it keeps all earlier objects and wheels from being reused.
generation: 2

# Stands for the code of forward.cmake and early.cmake in every wheel's identity. Change it when that code changes.
cmake_hook: "23ab01c5e55af3e7"

# A row applies to a build when all its conditions hold:
#   fixed_in: its generation is lower.   names_backend: whether its manifest says which MPI backend it has.
#   torch: its version.   environment: a pattern for one of its packages.
#   variables: a pattern for each of these build variables, which count as empty when unset.
#   recorded: whether its manifest lists the build variables, which those of 0.1.0 do not.
faults:
  - fixed_in: 2
    torch: "<2.9"
    variables: {BLAS: "OpenBLAS|ATLAS|BLIS|FlexiBLAS|Generic|"}
    reason: torch.dot and torch.vdot can give wrong results for complex numbers, unless it uses MKL
    source: https://github.com/pytorch/pytorch/pull/143846
  - fixed_in: 2
    environment: "libopenblas-.*-pthreads_.*"
    reason: its OpenBLAS is the pthreads variant, which ignores torch.set_num_threads and can hang under OpenMP
    source: driver/others/blas_server.c of OpenMathLib/OpenBLAS
  - fixed_in: 2
    recorded: true
    variables: {CCACHE_DISABLE: ""}
    reason: it may have been compiled with precompiled headers, which changed the code of some files
    source: 27 of a sample of 100 objects of PyTorch 2.6.0 differed from the plain ones
  - names_backend: false
    reason: >-
      its MPI backend can give wrong results with no error: under torchrun, after an isend of a temporary tensor, for very
      large tensors, beside mpi4py, and for GPU tensors whose kernels are still running
    source: torch/csrc/distributed/c10d/ProcessGroupMPI.cpp of pytorch/pytorch
