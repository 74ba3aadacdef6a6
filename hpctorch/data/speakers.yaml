# How each layer reports an error, for those that no other row knows. failures.yaml describes the fields.

Errors that no rule knows, by the layer that reports them:
  - name: libfabric
    rank: layer
    lines: ['net/ofi .*(?:error|fail|unable|couldn.t)', 'ofi (?:poll|endpoint open|ep enable|fi_getinfo..|addrinfo..|fi_open domain|tagged send|mr_reg) failed', 'ofi libfabric \w+ call', 'prov_errno: ', 'mpidi_ofi_\w+\(\d+\)']
    example: 'MPIDI_OFI_handle_cq_error(1062): OFI poll failed (ofi_events.c:1064: Input/output error - UNDELIVERABLE)'
    cause: libfabric reports an error that no rule knows. Likely, the wrong provider or libfabric was chosen, the plugin does not suit it, or a peer or its link has failed.
    fix: Run again with FI_LOG_LEVEL=warn. `fi_info -l` on a compute node lists the providers, and `hpctorch doctor` shows which libfabric is loaded.
    source: fi_errno(3)
  - name: nccl
    rank: layer
    lines: ['nccl warn ', 'nccl error', 'nccl(?:system|internal|unhandledcuda|remote)error', 'ncclinvalid(?:usage|argument)', 'nccl failure']
    example: 'torch.distributed.DistBackendError: NCCL error in: NCCLUtils.hpp:275, unhandled system error, NCCL version 2.21.5'
    cause: NCCL reports an error that no rule knows. Likely, it chose the wrong network interface, /dev/shm or locked memory is too small, two ranks share a GPU, or the driver is too old.
    fix: Run again with NCCL_DEBUG=INFO, and read the first line with NCCL WARN. If NCCL_IB_DISABLE=1, NCCL_P2P_DISABLE=1 or NCCL_SHM_DISABLE=1 cures it, the fault is in that transport.
    source: https://docs.nvidia.com/deeplearning/nccl/user-guide/docs/troubleshooting.html
  - name: gloo
    rank: layer
    lines: ['(?:error|what..): .*gloo/transport/', 'gloo connectfullmesh failed', 'gloo::(?:enforcenotmet|ioexception)']
    example: 'RuntimeError: Gloo connectFullMesh failed with [../third_party/gloo/gloo/transport/tcp/pair.cc:144] no error'
    cause: Gloo reports an error that no rule knows. Likely, the nodes cannot reach each other on the interface that it chose, or another rank has died. With thousands of ranks, connectFullMesh also fails now and then on a sound network, because it connects every pair of ranks.
    fix: Set GLOO_SOCKET_IFNAME to the cluster's interface. `getent hosts $(hostname)` on each node shows the address that Gloo takes by default. If only large jobs fail, use the MPI backend for the CPU groups.
    source: gloo/transport/tcp of pytorch/gloo
  - name: torchrun
    rank: layer
    lines: ['rendezvous(?:connection|state)?error']
    example: 'torch.distributed.elastic.rendezvous.api.RendezvousStateError: The rendezvous state is corrupt.'
    cause: torchrun's rendezvous failed. Likely, the nodes differ in --rdzv-endpoint, --rdzv-id, --nnodes or their torch, or the endpoint's node has gone.
    fix: Print the command on every node, and run with LOGLEVEL=INFO. `srun hpctorch-run torchrun ...` gives all nodes the same options.
    source: torch/distributed/elastic/rendezvous of pytorch/pytorch
  - name: c10d
    rank: layer
    lines: ['dist(?:network|store|backend)error: ', '\[e\d* [^]]*\] \[c10d\]']
    example: 'torch.distributed.DistNetworkError: Unknown error'
    cause: torch.distributed reports an error that no rule knows. Likely, MASTER_ADDR or MASTER_PORT is wrong on some rank, or rank 0 has ended.
    fix: Run again with TORCH_CPP_LOG_LEVEL=INFO and TORCH_DISTRIBUTED_DEBUG=DETAIL, and read rank 0's output first.
    source: torch/csrc/distributed/c10d of pytorch/pytorch
  - name: ucx
    rank: layer
    lines: ['ucx  error', 'ucx error', 'pml_ucx\.c:\d+ +error']
    example: '[1700000000.1] [n1:7:0] ib_md.c:309 UCX  ERROR ibv_open_device(mlx5_0) failed'
    cause: UCX reports an error that no rule knows. Likely, it chose a device or transport that does not work here, locked memory is limited, or another UCX is loaded than MPI was built with.
    fix: Run again with UCX_LOG_LEVEL=info. `ucx_info -d` lists the devices, and if UCX_TLS=tcp,self,sm cures it, the fault is in the fast transport.
    source: https://openucx.readthedocs.io/en/master/faq.html
  - name: pmix
    rank: layer
    lines: ['pmix error', 'pmix_init failed', 'error: +mpi/pmi[x2]', '_pmi_(?:init|network|mmap|inet).*(?:failed|error)']
    example: 'slurmstepd: error: mpi/pmix_v4: pmixp_p2p_send: n1 [0]: pmixp_utils.c:467: send failed, rc=2'
    cause: The process manager (PMI or PMIx) reports an error that no rule knows. Likely, the launcher's and the MPI's versions differ, TMPDIR is missing or full on a node, or a rank has died.
    fix: Try each plugin of `srun --mpi=list`, and the MPI's own mpirun, with a small MPI program. `hpctorch verify` in a job does that for a build.
    source: https://slurm.schedmd.com/mpi_guide.html
  - name: mpich
    rank: layer
    lines: ['mpich error \[', 'fatal error in (?:p?mpi|internal_)']
    example: 'MPICH ERROR [Rank 0] [job id 7.0] - Abort(1616271) (rank 0 in comm 0): Fatal error in PMPI_Init: Other MPI error, error stack:'
    cause: MPICH, or Cray's or Intel's MPI, reports an error that no rule knows. Likely, it was started by a launcher that it does not suit, its network provider failed, or it was given GPU memory without GPU support.
    fix: Read the last line of its error stack. Try a small MPI program with the same launch line; on a Cray, start it with srun and set MPICH_ENV_DISPLAY=1.
    source: intro_mpi(3) of Cray MPICH
  - name: open-mpi
    rank: layer
    lines: ['an error occurred in mpi', 'it looks like (?:mpi|orte|opal)_init failed', 'mpi error in: ']
    example: '*** An error occurred in MPI_Init_thread'
    cause: MPI reports an error that no rule knows. Likely, the launcher does not belong to this MPI, two MPIs are mixed, or its network component failed.
    fix: Try a small MPI program with the same launch line. `hpctorch doctor` shows which MPI torch loads, and `srun --mpi=list` which plugins there are.
    source: https://docs.open-mpi.org/en/main/launching-apps/troubleshooting.html
  - name: cuda-runtime
    rank: layer
    lines: ['(?:cuda|hip|cudnn|cusolver|cusparse|cufft|cuda runtime|cuda driver) error', 'cu(?:blas|dnn)_status_(?!success)', 'memory access fault by gpu', 'miopenstatus\w+error', 'unable to find an engine to execute']
    example: 'RuntimeError: CUDA error: an illegal memory access was encountered'
    cause: The GPU runtime reports an error that no rule knows. Likely, an earlier kernel used a bad index or shape, GPU memory ran out, or CUDA libraries of different releases are loaded.
    fix: Run again with CUDA_LAUNCH_BLOCKING=1, or AMD_SERIALIZE_KERNEL=3, to find the operation. `hpctorch doctor` shows the loaded libraries, and another node tells a faulty GPU apart.
    source: https://docs.nvidia.com/cuda/cuda-runtime-api/
  - name: loader
    rank: layer
    lines: ['error while loading shared libraries', 'symbol lookup error', 'relocation error', 'inconsistency detected by ld\.so', '(?:import|os)error: \S+\.so[\d.]*: ']
    example: 'python: error while loading shared libraries: libfoo.so.1: unexpected PLT reloc type 0x00'
    cause: The dynamic loader reports an error that no rule knows. Likely, it found another copy of a library than the one that was meant.
    fix: Run again with LD_DEBUG=libs, or run `hpctorch doctor`, to see which copy is loaded and why.
    source: ld.so(8)
  - name: slurm
    rank: layer
    lines: ['srun: error: (?:task \d+ launch failed|task launch for|application launch failed)']
    example: 'srun: error: task 0 launch failed: Unspecified error'
    cause: Slurm could not start the tasks. Likely, its `--mpi` plugin or a container plugin failed, or the node has a fault.
    fix: Try `srun --mpi=none hostname` in the same job, and then your options one by one. The node's slurmd log has the reason.
    source: src/api/step_launch.c of SchedMD/slurm
  - name: linker
    rank: layer
    lines: ['undefined reference to', 'multiple definition of']
    example: "a.o: undefined reference to `foo_init'"
    cause: The linker reports an error that no rule knows. Likely, it found another version of a library than the headers belong to, a library is missing from the link, or old objects are left in the build folder.
    fix: Find the symbol's library with `nm -DC`, and compare it with the link command. Then build again in an empty folder.
    source: ld(1)
  - name: ptxas
    rank: layer
    lines: ['ptxas .*(?:error|fatal)   : ', 'nvlink (?:error|fatal) +: ']
    example: "ptxas a.ptx, line 8; error   : Instruction 'shfl' without '.sync' is not supported on .target sm_70"
    cause: CUDA's assembler reports an error that no rule knows. Likely, the code or a library such as CUB is too old or too new for one of the GPU architectures, or for this CUDA.
    fix: Set TORCH_CUDA_ARCH_LIST (`cuda.arch`) to your GPUs alone, and use a CUDA release that the sources support.
    source: https://docs.nvidia.com/cuda/parallel-thread-execution/
  - name: torch-headers
    rank: layer
    lines: ['/torch/include/\S+ error: ']
    example: '/env/torch/include/torch/nn/cloneable.h:68:61: error: invalid static_cast'
    cause: The compiler reports an error in torch's own headers. Likely, this GCC or nvcc does not suit this torch, or the extension asks for an older C++ standard than torch needs.
    fix: Use the compiler and the CUDA that `torch.__config__.show()` names, and remove any older `-std=` from the extension's flags.
    source: torch/utils/cpp_extension.py of pytorch/pytorch
  - name: vector-code
    rank: layer
    lines: ['aten/cpu/vec\S+ error: ', 'error: .*at::vec::', 'for altivec intrinsic']
    example: 'aten/src/ATen/cpu/vec/vec256/vsx/a.h:331:36: error: invalid parameter combination'
    cause: PyTorch's vector code does not compile for this CPU. Likely, the compiler is too old for its intrinsics, or this commit is broken on this architecture.
    fix: Use a newer GCC, and a release in place of a commit in between.
    source: aten/src/ATen/cpu/vec of pytorch/pytorch
  - name: submodule-code
    rank: layer
    lines: ['third_party/\S+:\d+(?::\d+)?: error: ']
    example: 'third_party/breakpad/src/exception_handler.cc:141:65: error: no matching function for call'
    cause: A library that PyTorch bundles does not compile. Likely, the compiler or glibc is newer than these sources, or the submodule is not at this commit's version.
    fix: Run `git submodule update --init --recursive`. Then use a compiler from the time of this release, or turn the library off with its USE_ variable.
    source: .gitmodules of pytorch/pytorch
