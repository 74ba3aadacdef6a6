# What `hpctorch doctor` looks for among the files that are loaded.
roles:
  nccl: 'lib[nr]ccl(-[0-9a-f]{8})?\.so'
  libfabric: 'libfabric(-[0-9a-f]{8})?\.so'
  mpi: 'libmpi(ch|_cray|_gnu(_\d+)?|_ibm|_nvidia|_intel|_amd)?(-[0-9a-f]{8})?\.so'
  cuda: 'libcudart(-[0-9a-f]{8})?\.so'
  cudnn: 'libcudnn(-[0-9a-f]{8})?\.so'
  openmp: '(hpctorch-)?lib(gomp|iomp5|omp)(-[0-9a-f]{8})*\.so'
  blas: 'lib((scipy_)?openblas|mkl_rt|mkl_(intel|gf)_i?lp64|flexiblas|blis|sci_)'
  libstdc++: '(hpctorch-)?libstdc\+\+.*\.so'

# A site tunes these for its network, so it matters when another copy wins. For the rest, a newer copy does no harm.
belong_to_the_site: [nccl, libfabric, mpi]

variables: 'NCCL_|RCCL_|OFI_NCCL_|FI_|RDMAV_|HSA_FORCE_FINE_GRAIN_PCIE'

# Where aws-ofi-nccl is usually installed: awslabs/awsome-distributed-ai.
plugin_folders: [/opt/amazon/ofi-nccl/lib, /opt/amazon/ofi-nccl/lib64, /opt/amazon/ofi-nccl/lib/x86_64-linux-gnu,
                 /opt/aws-ofi-nccl/lib, /opt/aws-ofi-nccl/install/lib]

# The oldest and newest ncclNetPlugin_vN that each NCCL takes: src/net.cc and src/plugin/net.cc of NVIDIA/nccl.
plugin_interfaces:
  "==2.12.*": [4, 5]
  "==2.18.*": [4, 6]
  "==2.19.*": [5, 7]
  ">=2.20,<2.24": [5, 8]
  ">=2.24,<2.26": [5, 9]
  ">=2.26,<2.28": [6, 10]
  ">=2.28,<2.30": [6, 11]
  "==2.30.*": [6, 12]

# What `hpctorch pack` leaves for the target to provide, as shell patterns.
stay_outside:
  MPI: [libmpi.so*, libmpi_*, libmpich*, libmpicxx*, libmpifort*, libopen-pal*, libopen-rte*, libpmi*]
  the network: [libfabric*, libucp.so*, libuct.so*, libucs.so*, libucm.so*, libucc.so*,
                libibverbs*, librdmacm*, libefa*, libcxi*, libhcoll*, libpsm2*]
  the GPU driver: [libcuda.so*, libnvidia-*, libdrm*]
  # These open more libraries or data files by name as they run, which auditwheel cannot see, so a bundled copy aborts.
  cuDNN and NVRTC: [libcudnn*, libnvrtc*]
  ROCm: [libamdhip64*, libamd_comgr*, libhsa-*, libhip*, libroc*, libMIOpen*]
  BLAS: [libmkl_*, libflexiblas*]

# What a wheel may count on: manylinux-policy.json of pypa/auditwheel, less its graphics libraries.
on_every_system: [ld-linux*, ld64.so*, libc.so.6, libm.so.6, libmvec.so.1, libdl.so.2, librt.so.1, libpthread.so.0,
                  libutil.so.1, libanl.so.1, libresolv.so.2, libnsl.so.1, libgcc_s.so.1, libstdc++.so.6, libatomic.so.1,
                  libz.so.1, libexpat.so.1]
