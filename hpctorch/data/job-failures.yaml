# Known failures of starting and running a distributed job. failures.yaml describes the fields.

Starting the ranks:
  - name: rank-variables-inherited
    lines: ['hpctorch-run: .* set, but the launcher has started this process as']
    example: 'hpctorch-run: RANK=0 and WORLD_SIZE=1 are set, but the launcher has started this process as rank 1 of 2.'
    cause: RANK or WORLD_SIZE contradicts the launcher, so the ranks would not have trained together. The variables were set by hand, or inherited from the shell or job that submitted this one.
    fix: Run `unset RANK WORLD_SIZE LOCAL_RANK LOCAL_WORLD_SIZE` before the launcher. If you mean these values, set them after the wrapper, as in `hpctorch-run env RANK=... python train.py`.
    source: hpctorch-run's own message
  - name: rank-unknown
    lines: ['hpctorch-run: cannot tell this rank.{1,3}s place in the job']
    example: "hpctorch-run: cannot tell this rank's place in the job, because the launcher gives no world size."
    cause: The launcher is one that hpctorch-run does not know, or it does not give the number of ranks, as with Cray PALS. Each rank would have trained alone.
    fix: Export RANK, WORLD_SIZE, LOCAL_RANK and LOCAL_WORLD_SIZE for each rank, or start the ranks with srun or mpirun.
    source: hpctorch-run's own message
  - name: launcher-per-task
    lines: ['hpctorch: (?P<name>.+) was started \d+ times on node']
    example: 'hpctorch: torchrun was started 2 times on node n1, and each copy would start ranks of its own.'
    cause: The job has several tasks on a node, and each one runs $name, which starts a rank for every GPU. There would have been too many ranks.
    fix: Make the job script with `hpctorch sbatch --run ... --ranks-by command`, or run one task on each node (`--ntasks-per-node=1`).
    source: hpctorch/scripts/job/launchers.py
  - name: launcher-nodes
    lines: ['hpctorch: (?P<name>.+) expects \S+ node\(s\), but the job has started it on']
    example: 'hpctorch: torchrun expects 1 node(s), but the job has started it on 2, so each node would train alone.'
    cause: The options of $name give another number of nodes than the job has, so the nodes would not have trained together.
    fix: Drop `--standalone` and `--nnodes`. hpctorch-run gives the launcher the job's nodes.
    source: hpctorch/scripts/job/launchers.py
  - name: deepspeed-without-hostfile
    lines: ['hpctorch: deepspeed has no hostfile']
    example: 'hpctorch: deepspeed has no hostfile, so each node would train alone.'
    cause: deepspeed was started on several nodes, and does not know of the others.
    fix: Make the job script with `hpctorch sbatch --run`, or give deepspeed a `--hostfile`.
    source: hpctorch/scripts/job/launchers.py
  - name: port-shared-with-another-job
    lines: ['has reached the ranks of job (?P<name>\S+) at ']
    example: 'RuntimeError: hpctorch: this rank of job 12 has reached the ranks of job 11 at n1:29500. Two jobs use the same MASTER_PORT.'
    cause: Job $name uses the same MASTER_PORT on the same node. The ranks of the two jobs would have joined each other, and mixed their tensors.
    fix: Do not set MASTER_PORT. hpctorch-run then gives each job a port of its own.
    source: hpctorch/scripts/job/launchers.py
  - name: cpu-binding-inherited
    lines: ['cpu binding outside of job step allocation', 'unable to satisfy cpu bind request']
    example: 'srun: error: CPU binding outside of job step allocation, allocated CPUs are: 0x0FFF8.'
    cause: srun was told to bind the tasks to CPUs that the job does not have. Likely, the job was submitted from an srun shell or from another job's task, and has inherited its SLURM_CPU_BIND.
    fix: Run `unset ${!SLURM_CPU_BIND*}` in the job script before srun, or give srun `--cpu-bind=none`, or submit from a login shell.
    source: https://github.com/huggingface/datatrove/issues/248

Rendezvous:
  - name: rank-variables-missing
    lines:
      - 'environment variable (?P<name>rank|world_size|master_addr|master_port) expected, but not set'
      - "keyerror: .(?P<name>(?-i:RANK|LOCAL_RANK|WORLD_SIZE|LOCAL_WORLD_SIZE|MASTER_ADDR|MASTER_PORT))\\b"
    example: 'ValueError: Error initializing torch.distributed using env:// rendezvous: environment variable RANK expected, but not set'
    cause: The script reads $name, and nothing has set it. srun and mpirun do not set torch's variables.
    fix: Start it with `srun hpctorch-run python ...` or with torchrun, or export RANK, LOCAL_RANK, WORLD_SIZE, MASTER_ADDR and MASTER_PORT for each rank.
    source: torch/distributed/rendezvous.py of pytorch/pytorch
  - name: slurm-variable-missing
    lines: ['keyerror: .(?P<name>slurm_\w+)']
    example: "KeyError: 'SLURM_NODEID'"
    cause: The script reads $name, which is not set. It was not started by srun, or the job lacks the option that sets this variable.
    fix: Start it with `srun` in a job. `man srun` says under OUTPUT ENVIRONMENT VARIABLES which option sets each one.
    source: srun(1)
  - name: slurm-variable-form
    lines: ["invalid literal for int\\(\\) with base 10: '\\d+(?:\\(x\\d+\\)|,\\d)"]
    example: "ValueError: invalid literal for int() with base 10: '1(x2)'"
    cause: The script reads a Slurm variable as one number, but on several nodes Slurm writes a list such as `4(x2)`.
    fix: Start it with `srun hpctorch-run`, and read LOCAL_WORLD_SIZE. Or read SLURM_NTASKS_PER_NODE, which `--ntasks-per-node` sets.
    source: srun(1)
  - name: local-rank-argument
    lines: ['unrecognized arguments: --local.rank']
    example: 'train.py: error: unrecognized arguments: --local-rank=1'
    cause: torch.distributed.launch passes an argument that the script does not take. From torch 2.0 it is spelt --local-rank.
    fix: Launch with torchrun or `srun hpctorch-run`, and read the variable LOCAL_RANK.
    source: torch/distributed/launch.py of pytorch/pytorch
  - name: no-process-group
    lines: ['default process group has not been initialized', 'default process group is not initialized', 'trying to initialize the default process group twice']
    example: 'ValueError: Default process group has not been initialized, please make sure to call init_process_group.'
    cause: The script did not call init_process_group exactly once before it used torch.distributed. Many scripts skip that call when RANK is not set.
    fix: Launch it with `srun hpctorch-run python ...` or torchrun, and call init_process_group once in each process.
    source: torch/distributed/distributed_c10d.py of pytorch/pytorch
  - name: ports-used-up
    lines: ['gloo/transport/tcp/pair\.cc.*address already in use']
    example: 'RuntimeError: [gloo/transport/tcp/pair.cc:176] bind: Address already in use'
    cause: Gloo found no free port. It opens a socket for each pair of ranks in each process group, so many ranks on one node use them all up.
    fix: Run fewer ranks on each node, or make fewer Gloo groups. `sysctl net.ipv4.ip_local_port_range` shows how many ports there are.
    source: gloo/transport/tcp/pair.cc of pytorch/gloo
  - name: port-in-use
    errno: EADDRINUSE
    lines: ['server socket has failed to listen on any', 'ping failed, invalid value returned from server']
    example: 'RuntimeError: The server socket has failed to listen on any local network address.'
    cause: A port is taken, likely that of the rendezvous. Either more than one launcher or rank 0 runs on this node, as when srun starts a torchrun for each GPU or every task has inherited RANK=0 from the job that submitted this one, or another job or a leftover process has the port.
    fix: Run one torchrun per node (`--ntasks-per-node=1`), or no torchrun but `srun hpctorch-run python ...`. Unset an inherited RANK, WORLD_SIZE and MASTER_PORT before srun. If `ss -ltnp` shows another process on the port, choose another MASTER_PORT.
    source: torch/csrc/distributed/c10d/socket.cpp of pytorch/pytorch
  - name: loopback-address
    lines:
      - 'using the loopback address as fallback'
      - '(?:connectfullmesh|connect|connecting|refused).*remote=\[(?:127\.[\d.]+|::1)\]'
      - '\] connect \[(?:127\.[\d.]+|::1)\]'
      - 'connect to 127\.[\d.]+<\d+> failed'
    explains: 'gloo|connectfullmesh'
    example: 'RuntimeError: Gloo connectFullMesh failed with [pair.cc:144] no error, remote=[127.0.1.1]:14215'
    cause: A rank offered a loopback address to the other nodes, because its host name does not resolve to a routable address.
    fix: Set GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME to the cluster's interface (`ip -br addr` lists them), or correct /etc/hosts.
    source: createDefaultDevice in torch/csrc/distributed/c10d/ProcessGroupGloo.cpp of pytorch/pytorch
  - name: interface-missing
    lines:
      - 'unable to find address for: '
      - 'no socket interface found'
      - 'bootstrap : no (?:usable listening )?interface found'
      - 'net/socket : no interface found'
      - 'no usable listening interface'
      - 'is neither af_inet'
      - 'invalid value was given for (?:btl|oob)_tcp_if_'
    example: 'RuntimeError: [enforce fail at device.cc:83] ifa != nullptr. Unable to find address for: ib0'
    cause: The network interface that was asked for does not exist on this node, or has no address.
    fix: Set GLOO_SOCKET_IFNAME and NCCL_SOCKET_IFNAME to a name that `ip -br addr` shows on every compute node, or unset them.
    source: gloo/transport/tcp/device.cc of pytorch/gloo; src/bootstrap.cc of NVIDIA/nccl
  - name: host-not-resolved
    rank: vague
    lines: ['gaierror: .*name or service not known']
    example: 'socket.gaierror: [Errno -2] Name or service not known'
    cause: A host name cannot be resolved on this node. Likely, it is MASTER_ADDR or the node's own name, or the program tries a download on a node without network access.
    fix: Check the name with `getent hosts NAME` on that node. Download data and models on a login node first.
    source: getaddrinfo(3)
  - name: master-not-resolved
    lines: ['network addresses of .* cannot be retrieved', 'gai error: -[23]', 'host not found: name or service']
    explains: 'client socket|tcpstore|c10d store|rendezvous|distnetworkerror'
    example: |
      [W socket.cpp:601] [c10d] The IPv6 network addresses of (node1, 29500) cannot be retrieved (gai error: -2 - Name or service not known).
      torch.distributed.DistNetworkError: The client socket has timed out after 60s while trying to connect to (node1, 29500).
    cause: A host name, usually MASTER_ADDR or the one that torchrun took from rank 0, cannot be resolved on this node.
    fix: Check it with `getent hosts NAME` on each node, and use an address or a name that resolves everywhere. For torchrun, also give `--local-addr`.
    source: torch/csrc/distributed/c10d/socket.cpp of pytorch/pytorch
  - name: rendezvous-lost
    lines: ['failed to send a keep-alive heartbeat']
    rank: silent
    example: "WARNING:torch.distributed.elastic.rendezvous.dynamic_rendezvous:The node 'n2_7_0' has failed to send a keep-alive heartbeat to the rendezvous"
    cause: This node has lost the node that hosts the rendezvous. Likely, torchrun there has ended after a failure, or that node is down.
    fix: Read that node's output for the first error. With `srun --kill-on-bad-exit`, the other nodes do not wait.
    source: torch/distributed/elastic/rendezvous/dynamic_rendezvous.py of pytorch/pytorch
  - name: master-is-localhost
    rank: vague
    lines: ['client socket has timed out .*connect to \((?:localhost|127\.[\d.]+), ']
    example: 'DistNetworkError: The client socket has timed out after 600s while trying to connect to (127.0.0.1, 29500).'
    cause: This rank looked for rank 0 on its own node and found none. Likely, MASTER_ADDR is localhost in a job with several nodes; otherwise rank 0 has died or uses another port.
    fix: Set MASTER_ADDR to the first node's name on all ranks, as `hpctorch-run` does. On one node, look for rank 0's own error.
    source: torch/csrc/distributed/c10d/socket.cpp of pytorch/pytorch
  - name: master-unreachable
    rank: echo
    lines:
      - 'client socket has (?:timed out|failed to connect to any)'
      - 'connection to the c10d store has failed'
      - 'error: connect\(\) timed out'
    example: 'torch.distributed.DistNetworkError: The client socket has timed out after 600s while trying to connect to (n1, 29500).'
    cause: This rank could not reach the rendezvous on rank 0. Likely, MASTER_ADDR or the port differs between the nodes, rank 0 never started or did not recognise that name as its own, or a firewall is in between.
    fix: Print MASTER_ADDR and MASTER_PORT on every node, and read rank 0's output. While the job waits, `nc -z ADDR PORT` from another node tells a wrong address from a closed port.
    source: torch/csrc/distributed/c10d/socket.cpp of pytorch/pytorch
  - name: ranks-missing
    rank: echo
    lines:
      - 'timed out after \d+ seconds waiting for clients'
      - 'timed out initializing process group in store based barrier'
      - 'rendezvoustimeouterror'
      - 'error: socket timeout'
      - 'error: wait timeout after'
      - 'retrieving nccluniqueid from'
    example: 'torch.distributed.DistStoreError: Timed out after 601 seconds waiting for clients. 4/8 clients joined.'
    cause: Not all ranks arrived at the rendezvous in time. Likely, fewer were started than WORLD_SIZE or --nnodes says, or some have died, are still busy, or use another address.
    fix: Start the command with srun on every node, and make the tasks match WORLD_SIZE, or Lightning's devices and num_nodes. `srun --label` shows which ranks start; read the output of those that are missing.
    source: torch/csrc/distributed/c10d/TCPStore.cpp of pytorch/pytorch
  - name: lightning-tasks
    lines: ['you set .(?:devices|num_nodes)=\d+. in lightning, but the number of', 'you set .--ntasks=\d+. in your slurm bash script']
    example: 'ValueError: You set `devices=4` in Lightning, but the number of tasks per node configured in SLURM `--ntasks-per-node=1` does not match.'
    cause: Lightning's devices and num_nodes do not match the job's tasks.
    fix: Request `--ntasks-per-node` equal to devices, and `--nodes` equal to num_nodes.
    source: lightning/fabric/plugins/environments/slurm.py of Lightning-AI/pytorch-lightning
  - name: more-ranks-than-devices
    lines: ['indexerror: list index out of range']
    context: ['parallel_devices\[|\[(?:self\.|args\.)?local_rank\]']
    example: |
      Traceback (most recent call last):
        File "ddp.py", line 118, in root_device
          return self.parallel_devices[self.local_rank]
      IndexError: list index out of range
    cause: A node has more ranks than the script has devices. Slurm may have spread the tasks or the GPUs unevenly.
    fix: Request `--ntasks-per-node` and `--gpus-per-node`, both equal to the script's number of devices.
    source: sbatch(1)
  - name: hostfile
    lines: ['hostfile contains (?:a bad|multiple) entr', 'hostfile is empty or not formatted', 'parse error in the hostfile']
    example: 'ValueError: Hostfile contains a bad entry: n1 slot=4, unable to proceed with launching'
    cause: The launcher cannot read its hostfile.
    fix: Give each node one line of the form `NAME slots=N`. Under Slurm, `srun hpctorch-run` needs no hostfile.
    source: deepspeed/launcher/runner.py of deepspeedai/DeepSpeed
  - name: libuv-missing
    lines: ['use_libuv was requested but pytorch was buil']
    example: 'RuntimeError: use_libuv was requested but PyTorch was build without libuv support'
    cause: This torch was built without libuv, which the rendezvous store uses by default from 2.4.
    fix: Set USE_LIBUV=0 for the job, which does not help torchrun, or rebuild with TensorPipe, which brings libuv. A new hpctorch build works without libuv, unless it is editable.
    source: torch/csrc/distributed/c10d/TCPStore.cpp of pytorch/pytorch

GPUs in a job:
  - name: duplicate-gpu
    lines: ['duplicate gpu detected']
    example: 'ncclInvalidUsage: Duplicate GPU detected : rank 0 and rank 1 both on CUDA device 3000'
    cause: Two ranks use the same GPU, which NCCL does not allow.
    fix: Call `torch.cuda.set_device(LOCAL_RANK)` before the first collective, and start no more ranks on a node than it has GPUs in this job.
    source: src/init.cc of NVIDIA/nccl
  - name: gpu-ordinal
    lines: ['invalid device ordinal', 'device >= 0 && device < num_gpus', 'error: invalid device id', 'but your machine only has']
    unless: 'only has: \[\]'
    example: 'RuntimeError: CUDA error: invalid device ordinal'
    cause: A rank asked for a GPU number that it cannot see. There are more ranks on the node than GPUs, or Slurm gave each task only its own GPU, which is then number 0. With MIG, a process can use only one instance.
    fix: Use LOCAL_RANK and not the global rank, with `--gpus-per-node` in place of `--gpus-per-task`, or launch through `hpctorch-run`. `srun env | grep VISIBLE_DEVICES` shows what each rank sees.
    source: cudaErrorInvalidDevice in the CUDA runtime API
  - name: torch-without-gpu
    lines: ['torch not compiled with (?:cuda|rocm) enabled', "doesn.{1,3}t have nccl built in", "no attribute ._cuda_setdevice"]
    example: 'AssertionError: Torch not compiled with CUDA enabled'
    cause: This torch was built for the CPU alone, or without NCCL.
    fix: Check `torch.__version__` and `torch.__file__`, since another torch may hide yours. Install or build one for the GPU (`cuda.arch`), or use the Gloo backend.
    source: torch/cuda/__init__.py of pytorch/pytorch
  - name: driver-broken
    rank: silent
    lines:
      - 'driver/library version mismatch'
      - 'unsupported display driver / cuda driver combination'
      - 'forward compatibility was attempted on non supported hw'
      - 'system not yet initialized'
      - 'driver is a stub library'
      - 'cuda unknown error - this may be due to'
      - 'cuda driver initialization failed'
    explains: 'cuda (?:error|init|device)|no cuda|\bgpus?\b(?![_/-])|is_available|nccl error'
    example: 'RuntimeError: Unexpected error from cudaGetDeviceCount(). Error 803: system has unsupported display driver / cuda driver combination'
    cause: The GPU driver does not work for this process. Its library and kernel module differ in version, a stub or compat libcuda hides the real one, or the node's fabric manager or nvidia-uvm is not running.
    fix: Take folders named stubs and compat out of LD_LIBRARY_PATH. If `nvidia-smi` or a small CUDA program also fails on that node, exclude the node and tell your centre.
    source: The error codes 34, 802, 803 and 804 of the CUDA runtime API
  - name: no-amd-gpu
    lines: ['no hip gpus are available', 'no rocm-capable device is detected', 'hip_visible_devices contains more devices than rocr_visible_devices']
    example: 'RuntimeError: No HIP GPUs are available'
    cause: This process sees no AMD GPU, or not those that it asks for. If both ROCR_VISIBLE_DEVICES and CUDA_VISIBLE_DEVICES or HIP_VISIBLE_DEVICES are set, the second counts within the GPUs that the first leaves. Otherwise the job or its step asked for no GPU, or the container lacks the driver.
    fix: Set only one of the VISIBLE_DEVICES variables; `srun env | grep VISIBLE_DEVICES` shows them. Request GPUs (`--gpus-per-node` or `--gres`), and check with `srun rocm-smi`. For Apptainer, add `--rocm`.
    source: https://github.com/Parsl/parsl/issues/3858
  - name: no-gpu
    lines:
      - 'no cuda gpus are available'
      - 'found no nvidia driver'
      - 'no cuda-capable device is detected'
      - 'only supported with gpus, no gpus found'
      - 'no supported gpu backend found'
      - 'your machine only has: \[\]'
      - 'but torch\.cuda\.is_available\(\) is false'
      - '(?:error|libraries).*\blibcuda\.so\.1: cannot open shared object'
    example: 'RuntimeError: No CUDA GPUs are available'
    cause: This process sees no GPU. It runs on a login or CPU node, the job or its step asked for none, CUDA_VISIBLE_DEVICES hides them, or the container lacks the driver.
    fix: Request GPUs (`--gpus-per-node` or `--gres`), and check with `srun nvidia-smi`. For Apptainer, add `--nv` or `--rocm`. To compile without a GPU, set TORCH_CUDA_ARCH_LIST.
    source: c10/cuda/CUDAFunctions.cpp of pytorch/pytorch
  - name: gpu-busy
    lines: ['busy or unavailable']
    example: 'RuntimeError: CUDA error: CUDA-capable device(s) is/are busy or unavailable'
    cause: The GPU is in exclusive mode, and another process has it. Often that is another rank, which touched GPU 0 before choosing its own.
    fix: Call `torch.cuda.set_device(LOCAL_RANK)` before any other CUDA call. `nvidia-smi` shows the compute mode and the processes.
    source: cudaErrorDevicesUnavailable in the CUDA runtime API
  - name: gpu-out-of-memory
    lines: ['(?:cuda|hip) out of memory', '(?:cuda|hip) (?:error:|failure)(?: \d+)? .?out of memory', 'cublas_status_alloc_failed', 'failed to cuda (?:calloc|malloc)']
    example: 'torch.OutOfMemoryError: CUDA out of memory. Tried to allocate 2.00 GiB.'
    cause: The GPU's memory ran out.
    fix: Use a smaller batch or model, or shard it. Check with `nvidia-smi` that the ranks do not all use GPU 0, and that no other process holds memory.
    source: c10/cuda/CUDACachingAllocator.cpp of pytorch/pytorch
  - name: gpu-hardware
    lines: ['uncorrectable (?:ecc|nvlink) error', 'gpu has fallen off the bus', 'gpu is lost']
    example: 'RuntimeError: CUDA error: uncorrectable ECC error encountered'
    cause: A GPU or its link has a hardware fault.
    fix: Submit again with `--exclude` for that node, and tell your centre.
    source: cudaErrorECCUncorrectable in the CUDA runtime API
  - name: kernel-assertion
    lines: ['device-side assert triggered', 'block: \[\d+,\d+,\d+\], thread: .*assertion']
    example: 'RuntimeError: CUDA error: device-side assert triggered'
    cause: An assertion failed in a GPU kernel, usually because a label or an index is out of range. The fault is in the model or the data, not in the installation.
    fix: Run again with CUDA_LAUNCH_BLOCKING=1, or on the CPU, to see the operation.
    source: cudaErrorAssert in the CUDA runtime API
  - name: cuda-after-fork
    lines: ['re-initialize cuda in forked subprocess', 'cuda error: initialization error', '\(3\) : initialization error']
    example: "RuntimeError: Cannot re-initialize CUDA in forked subprocess."
    cause: Likely, a forked process, such as a DataLoader worker, used CUDA after its parent had.
    fix: Keep GPU work out of the workers, or use the `spawn` start method.
    source: torch/cuda/__init__.py of pytorch/pytorch
  - name: spawn-without-guard
    lines: ['attempt has been made to start a new process before']
    example: 'An attempt has been made to start a new process before the current process has finished its bootstrapping phase.'
    cause: A child process ran the whole script again, and so tried to start children of its own.
    fix: 'Put the script''s main code under `if __name__ == "__main__":`.'
    source: https://docs.python.org/3/library/multiprocessing.html
  - name: miopen-cache
    lines: ['miopen.*(?:disk i/o error|database is locked|cannot open database|unable to open database|readonly database|accessing sqlite database)']
    example: 'MIOpen Error: sqlite_db.cpp:209: Internal error while accessing SQLite database: disk I/O error'
    cause: MIOpen's kernel database is in a shared home directory, where many ranks cannot lock or write it.
    fix: Set MIOPEN_USER_DB_PATH and MIOPEN_CUSTOM_CACHE_DIR to a folder on the node, as `hpctorch-run` does.
    source: https://github.com/olcf/olcf-user-docs
  - name: triton-missing
    lines: ['cannot find a working triton installation', "no module named .triton.\\s*$", 'exc\.tritonmissing']
    example: 'RuntimeError: Cannot find a working triton installation.'
    cause: torch.compile needs Triton on a GPU, and it is missing or of the wrong version. A source build does not bring it by itself.
    fix: Install the Triton that this torch pins in .ci/docker/triton_version.txt. hpctorch does so unless `cuda.triton` is false.
    source: torch/_inductor/scheduler.py of pytorch/pytorch
  - name: compile-needs-tools
    lines: ['failed to find c compiler', 'no working c\+\+ compiler found', 'ninja is required to load c\+\+ extensions', 'libcuda\.so cannot found']
    example: 'RuntimeError: Failed to find C compiler. Please specify via CC environment variable.'
    cause: Code is compiled at run time, and this node lacks the compiler, Ninja or the libcuda.so that the message names.
    fix: Load the compiler's module in the job and install ninja. For libcuda.so, set TRITON_LIBCUDA_PATH to the driver's folder.
    source: python/triton/runtime/build.py of triton-lang/triton; torch/utils/cpp_extension.py of pytorch/pytorch
  - name: triton-and-driver
    lines: ['triton error .*device kernel image is invalid']
    example: 'RuntimeError: Triton Error [CUDA]: device kernel image is invalid'
    cause: Likely, the ptxas that comes with Triton is newer than this node's GPU driver.
    fix: Set TRITON_PTXAS_PATH to the ptxas of a toolkit that the driver supports, and empty Triton's cache.
    source: https://github.com/pytorch/pytorch/issues/119054

Networks:
  - name: locked-memory
    lines:
      - '(?:ibv_reg_mr|ibv_create_cq|ibv_create_qp|ibv_reg_dmabuf_mr|fi_mr_reg)\w*.* failed.*cannot allocate memory'
      - 'call to ibv_(?:reg_mr|create_cq)\w* failed\s*$'
      - 'max locked memory limit'
      - '(?:unable|failed) to (?:create|register) .{0,20}(?:cq|qp|mr)\b.*cannot allocate memory'
      - 'rlimit_memlock is \d'
      - 'unable to register memory.*(?:rc: -?12|cannot allocate memory)'
      - 'error while trying to allocate some locked memory'
      - 'memlock limits? (?:is |are )?(?:set )?too low'
    explains: 'nccl|mpi|uc[xp]|ibv_|net/ofi'
    example: 'NCCL WARN Call to ibv_reg_mr failed with error Cannot allocate memory'
    cause: The network adapter could not pin memory, most likely because the limit on locked memory (`ulimit -l`) is too low. Jobs inherit it from the login node.
    fix: Check that `srun sh -c 'ulimit -l'` prints unlimited. Submit with `--propagate=NONE`; in Docker, add `--ulimit memlock=-1`.
    source: https://docs.nvidia.com/deeplearning/nccl/user-guide/docs/troubleshooting.html
  - name: gpudirect-registration
    lines:
      - 'ibv_reg_(?:mr|dmabuf_mr)\w*.* failed.*(?:bad address|invalid argument|operation not supported)'
      - 'unable to register memory \(type = 2\)'
    example: 'NCCL WARN Call to ibv_reg_mr failed with error Bad address'
    cause: Likely, the network adapter could not register GPU memory for GPUDirect RDMA. The nvidia-peermem module is not loaded, the driver lacks DMA-BUF, or EFA's libfabric is too old for this NCCL.
    fix: Confirm it with NCCL_NET_GDR_LEVEL=LOC, which is slower. Check `lsmod | grep peer`, and try NCCL_DMABUF_ENABLE=0. On EFA, set FI_EFA_SET_CUDA_SYNC_MEMOPS=0.
    source: https://github.com/NVIDIA/nccl/issues/778
  - name: slingshot-vni
    lines: ['failed to find valid default rgroup and vni', "open a fabric access domain.*(?:rc: -38|function not implemented)", 'fi_domain.*function not implemented', 'cxip_gen_auth_key failed']
    explains: 'nccl|ofi|fabric|mpi'
    example: "NCCL WARN NET/OFI Couldn't open a fabric access domain. RC: -38, ERROR: Function not implemented"
    cause: The process has no Slingshot VNI, so libfabric's cxi provider cannot open the network. Slurm gives one only to steps that srun starts, and by default only to those on several nodes.
    fix: Start the ranks with srun, and add `--network=single_node_vni` for one node or `--network=job_vni` for several steps. `srun env | grep SLINGSHOT_VNIS` shows whether it worked.
    source: prov/cxi/src/cxip_nic.c of ofiwg/libfabric
  - name: interconnect-refused
    lines: ['error configuring interconnect']
    example: 'srun: error: task 0 launch failed: Error configuring interconnect'
    cause: Slurm could not set up the network for this step. On Slingshot, likely several steps on one node have used up the adapter's resources, or the node has a fault.
    fix: Run fewer steps at once, and give a step that needs no fast network `--network=no_vni`. If it is always one node, exclude that node.
    source: ESLURM_INTERCONNECT_FAILURE in src/common/slurm_errno.c of SchedMD/slurm
  - name: slingshot-resources
    rank: silent
    lines: ['le resources not recovered during flow control', 'cassini event queue overflow', 'cxil_map: write error']
    example: 'libfabric:cxi:ep_ctrl:cxip_ux_onload_cb():2657<warn> LE resources not recovered during flow control. FI_CXI_RX_MATCH_MODE=[hybrid|software] is required'
    explains: 'nccl|ofi|fabric|mpi|abort'
    cause: The Slingshot adapter ran out of matching entries or queue space, or could not register memory.
    fix: Set the variables that `hpctorch doctor --export` prints, among them FI_CXI_RX_MATCH_MODE, FI_CXI_DEFAULT_CQ_SIZE and FI_MR_CACHE_MONITOR.
    source: fi_cxi(7)
  - name: efa-fork
    lines: ['call to the fork\(\) system call', 'efa provider is operating in']
    context: ['efa']
    example: 'A process has executed an operation involving a call to the fork() system call to create a child process. As a result, the libfabric EFA provider is operating in'
    cause: A process forked, as DataLoader workers do, while libfabric's EFA provider was not prepared for it.
    fix: Set FI_EFA_FORK_SAFE=1.
    source: prov/efa/src/efa_fork_support.c of ofiwg/libfabric
  - name: nccl-plugin
    rank: silent
    lines: ['error: network .* not found', 'failed to initialize any net plugin', 'net/ofi .*(?:initialization failed|no eligible providers|couldn.t find any optimal provider)']
    example: 'NCCL WARN Error: network AWS Libfabric not found.'
    cause: NCCL could not start the network that NCCL_NET or its plugin asks for. The plugin is not on LD_LIBRARY_PATH, does not suit this NCCL, or finds no libfabric provider.
    fix: Run `hpctorch doctor` in the job, which loads the plugin as NCCL does. Load the site's plugin and libfabric, or unset NCCL_NET and FI_PROVIDER.
    source: src/plugin/net.cc of NVIDIA/nccl
  - name: nccl-topology
    rank: vague
    lines: ['could not find net with id', 'could not find (?:a )?(?:net|nic) for rank', 'too many xml nodes', 'could not find real path of /sys']
    example: 'graph/topo.h:230 NCCL WARN Could not find NET with id 0'
    cause: NCCL cannot make sense of this node's GPUs and network adapters. Likely, it is a bug of this NCCL release, NCCL_TOPO_FILE is for another machine, or a container hides /sys.
    fix: Try another NCCL release, and unset NCCL_TOPO_FILE and NCCL_IB_HCA. NCCL_TOPO_DUMP_FILE saves what NCCL sees.
    source: src/graph/topo.h of NVIDIA/nccl
  - name: infiniband-transfer
    lines: ['got completion (?:from peer \S+ )?with (?:error |status=)', 'transport retry count exceeded', 'ibv_modify_qp failed', 'ibv_wc_retry_exc_err', 'got async event : (?:\w+ fatal|local catastrophic)']
    rank: vague
    example: 'NCCL WARN NET/IB : Got completion from peer 10.0.0.2<5121> with error 12, opcode 0, len 0, vendor err 129'
    cause: A transfer over InfiniBand or RoCE failed. Likely, the two adapters cannot reach each other because of a wrong adapter or GID index, or a link or the peer has gone down.
    fix: Test the two nodes with `ib_write_bw`. Choose the adapters with NCCL_IB_HCA, on RoCE check NCCL_IB_GID_INDEX against `show_gids`, and on a large fabric raise NCCL_IB_TIMEOUT.
    source: https://docs.nvidia.com/deeplearning/nccl/user-guide/docs/troubleshooting.html
  - name: wrong-interface
    rank: vague
    lines:
      - 'connect to \S+ failed : (?:no route to host|network is unreachable|connection timed out|software caused connection abort)'
      - 'socketpollconnect.*(?:no route to host|network is unreachable|connection timed out)'
      - 'gloo.*(?:no route to host|network is unreachable|address family mismatch|ss_family)'
      - 'failed to tcp connect to a peer'
      - 'bind.*cannot assign requested address'
      - 'connect\(\) to \S+ failed: (?:no route|network is unreach|connection timed)'
    example: 'socketStartConnect: Connect to 172.17.0.1<49557> failed : No route to host'
    cause: A rank could not use the address that it or its peer had chosen. Likely, the library chose an interface that does not join the nodes, such as docker0, or a firewall blocks the port.
    fix: Set NCCL_SOCKET_IFNAME and GLOO_SOCKET_IFNAME, or Open MPI's btl_tcp_if_include, to the cluster's interface. `ip -br addr` on each node shows whose address that is.
    source: src/misc/socket.cc of NVIDIA/nccl
  - name: nccl-peer-access
    lines: ['peer access is not supported between these two devices', 'failed to open cuda ipc handle', 'failed to bind nvlink sharp', 'p2p\.cc:\d+ nccl warn cuda failure', "cuda failure \\d* ?'invalid device pointer"]
    example: "NCCL WARN Cuda failure 217 'peer access is not supported between these two devices'"
    cause: NCCL could not connect two GPUs of one node directly. The ranks may be kept from seeing each other's GPUs, or the node's NVLink or PCIe setup does not allow it.
    fix: Use `--gpus-per-node` with `--gpu-bind=none`. To confirm the cause, try NCCL_P2P_DISABLE=1, or NCCL_NVLS_ENABLE=0 if the message names NVLink SHARP.
    source: src/transport/p2p.cc of NVIDIA/nccl
  - name: hip-ipc
    lines: ['hipipcgetmemhandle.*invalid argument', 'failed to create memory for ipc']
    example: 'NCCL WARN hipIpcGetMemHandle failed : invalid argument'
    cause: ROCm could not share GPU memory between two processes. Likely, HSA_ENABLE_IPC_MODE_LEGACY does not suit this node's kernel driver.
    fix: Try HSA_ENABLE_IPC_MODE_LEGACY=0, and then 1. A container image may have set it.
    source: https://github.com/ROCm/rocm-systems/issues/2209

MPI in a job:
  - name: pmix-munge
    lines: ['component: +munge', 'pmix_psec_base_(?:open|select) failed']
    context: ['psec|munge']
    example: |
      Framework: psec
      Component: munge
    cause: Slurm's PMIx asks for munge authentication, and the PMIx that the ranks load was built without munge or cannot find libmunge. That is common in containers.
    fix: Export PMIX_MCA_psec=native before srun, or use a PMIx with munge support.
    source: https://github.com/open-mpi/ompi/issues/12571
  - name: pmix-version
    lines:
      - 'pmix error: (?:unpack-|pack-mismatch|not-supported|bad-param|invalid-credential)'
      - 'framework: +gds'
      - 'pmix error: out-of-resource in file \S*dstore'
    example: '[n1:4242] PMIX ERROR: UNPACK-INADEQUATE-SPACE in file unpack.c at line 116'
    cause: The launcher's PMIx and the ranks' do not understand each other. Likely, they are of different versions.
    fix: Choose the matching plugin from `srun --mpi=list`, or use the mpirun of the MPI that torch loads. PMIX_MCA_gds=hash often helps.
    source: https://slurm.schedmd.com/mpi_guide.html
  - name: mpi-given-gpu-memory
    lines: ['invalid permissions for mapped object', 'signal code: invalid permissions']
    context: ['memcpy|memmove|ucp_|uct_|mca_|ompi_|opal_|mpid']
    example: |
      [n1:7:0:7] Caught signal 11 (Segmentation fault: invalid permissions for mapped object at address 0x7fc073c00000)
       0 0x000000000014cc75 __memmove_avx_unaligned_erms()
    cause: Likely, MPI was given a GPU buffer and copied it as host memory, because this MPI or its UCX was built without CUDA, or has GPU support switched off.
    fix: Load a GPU-aware MPI whose UCX was built `--with-cuda`; `ucx_info -d | grep cuda` shows it. Keep cuda_copy in UCX_TLS, or use NCCL for GPU tensors.
    source: https://github.com/openucx/ucx/issues/7845
  - name: cray-gpu-support-off
    lines: ['process_vm_readv: bad address']
    example: 'process_vm_readv: Bad address'
    cause: Likely, Cray MPICH was given a GPU buffer while its GPU support is off.
    fix: Export MPICH_GPU_SUPPORT_ENABLED=1 and link the GTL library, or copy the tensors to the CPU first.
    source: intro_mpi(3) of Cray MPICH
  - name: ucx-no-transport
    lines: ['no active messages transport to', 'destination is unreachable', 'no usable transports/devices', 'no components were able to be opened in the pml', 'pml ucx cannot be selected', 'at least one pair of mpi processes are unable to reach']
    example: 'select.c:630 UCX ERROR no active messages transport to <no debug data>: self/memory - Destination is unreachable'
    cause: MPI has no transport that reaches the other rank. UCX_TLS, UCX_NET_DEVICES or an OMPI_MCA variable rules out the ones that exist, or the nodes have different adapters.
    fix: Unset those variables, and compare `ucx_info -d` on the two nodes.
    source: src/ucp/wireup/select.c of openucx/ucx
  - name: ucx-without-threads
    rank: silent
    lines: ['ucp worker does not support mpi_thread_multiple']
    explains: 'pml|mpi_init'
    example: 'pml_ucx.c:226 Error: UCP worker does not support MPI_THREAD_MULTIPLE'
    cause: The program asked MPI for MPI_THREAD_MULTIPLE, and this UCX was built without threads. Open MPI then takes a slower transport, or fails.
    fix: Load a UCX that was built with `--enable-mt`. If mpi4py starts MPI, set MPI4PY_RC_THREAD_LEVEL=serialized.
    source: ompi/mca/pml/ucx/pml_ucx.c of open-mpi/ompi
  - name: ucx-namespaces
    lines: ['open\(file_name=/proc/\d+/fd/\d+.*failed: (?:permission denied|no such file)', 'process_vm_(?:readv|writev).*operation not permitted']
    example: 'mm_posix.c:195  UCX  ERROR open(file_name=/proc/64773/fd/21 flags=0x0) failed: Permission denied'
    cause: Ranks on one node cannot open each other's shared memory, because each runs in a container with a namespace of its own.
    fix: Set UCX_POSIX_USE_PROC_LINK=n and UCX_TLS=^cma, or start the ranks of a node in one container.
    source: https://github.com/openucx/ucx/issues/5571
  - name: mpirun-as-root
    lines: ['has detected an attempt to run as root']
    example: 'mpirun has detected an attempt to run as root.'
    cause: Open MPI refuses to run as root, which is the usual user in a container.
    fix: Run as another user, or add `--allow-run-as-root`.
    source: mpirun(1) of Open MPI
  - name: mpi-daemon
    rank: vague
    lines: ['unable to reliably start one or more daemons', 'daemon has unexpectedly failed after launch', '(?:orted|prted|hydra_pmi_proxy): (?:command )?not found', 'does not know how to route a message']
    example: 'ORTE was unable to reliably start one or more daemons.'
    cause: mpirun could not start its helper on another node, or the helper could not connect back. Likely, that node lacks this MPI on its PATH, ssh is not allowed, or a firewall is in between.
    fix: Start the ranks with srun, or call mpirun by its full path. `mpirun hostname` shows whether launching works without your program.
    source: help-errmgr-base.txt of Open MPI
  - name: program-not-found
    lines: ['execve\(\): (?P<name>\S+): (?:no such file|permission denied)', 'exec: (?P<name>\S+): not found', '(?P<name>torchrun|python3?|mpirun|srun|deepspeed|accelerate|conda): (?:command )?not found']
    example: 'slurmstepd: error: execve(): python: No such file or directory'
    cause: The program $name was not found or may not be run on this node. Likely, its environment or module is not active in the job.
    fix: Activate the environment in the job script. With `--export=NONE`, also export SLURM_EXPORT_ENV=ALL before srun.
    source: srun(1)
  - name: script-unreadable
    lines: ["can.t open file .*: .errno 2. no such file"]
    example: "python: can't open file '/tmp/train.py': [Errno 2] No such file or directory"
    cause: Python cannot find the script. Likely, the job started in another folder, or this node does not mount that file system.
    fix: Give the script's full path, on a file system that every node mounts.
    source: --chdir in sbatch(1)
  - name: dos-line-endings
    lines: ['\^m: bad interpreter', 'contains dos line breaks', '\\r.: (?:command not found|no such file)']
    example: 'sbatch: error: Batch script contains DOS line breaks (\r\n)'
    cause: The script was saved with Windows line endings.
    fix: Convert it with `dos2unix`.
    source: sbatch's own message
  - name: child-program-not-found
    lines: ["filenotfounderror: .errno 2. no such file or directory: .(?P<name>[^'\\s]+)"]
    context: ['_execute_child']
    example: |
      File "subprocess.py", line 1863, in _execute_child
      FileNotFoundError: [Errno 2] No such file or directory: 'numactl'
    cause: Python tried to start the program $name, which is not on this node or not on PATH.
    fix: Install it or load its module in the job.
    source: subprocess.py of CPython
  - name: step-refused
    lines: ['unable to create step for job', 'cpus.per.task set by two different environment variables', 'are mutually exclusive']
    context: ['srun']
    example: 'srun: error: Unable to create step for job 7: Invalid generic resource (gres) specification'
    cause: srun asked for other CPUs, memory or GPUs than the job has. It may have inherited SLURM_ variables from the job in which this one was submitted.
    fix: Make srun's options fit the `#SBATCH` lines, and submit from a login shell.
    source: srun(1)

Collectives:
  - name: ranks-disagree
    lines:
      - 'detected mismatch between collectives'
      - 'ddp expects same model across all ranks'
      - 'appears not to match (?:sizes|strides) of the same param'
      - 'op\.preamble\.length <= op\.nbytes'
      - 'mpi_err_truncate'
      - 'message truncated'
    example: 'RuntimeError: DDP expects same model across all ranks, but Rank 0 has 4 params, while rank 1 has inconsistent 0 params.'
    cause: The ranks called different collectives, or the same one with tensors of different sizes. If a count is 0 or absurd, an earlier collective has failed or timed out.
    fix: Make every rank build the same model and take the same path through the code. TORCH_DISTRIBUTED_DEBUG=DETAIL names the first call that differs.
    source: torch/csrc/distributed/c10d/ProcessGroupWrapper.cpp of pytorch/pytorch
  - name: unused-parameters
    lines: ['expected to have finished reduction in the prior iteration', 'expected to mark a variable ready only once', 'parameters that were not used in producing the loss']
    example: 'RuntimeError: Expected to have finished reduction in the prior iteration before starting a new one.'
    cause: DistributedDataParallel did not get exactly one gradient for each parameter. The fault is in the model, not in the installation.
    fix: Pass `find_unused_parameters=True`, or freeze the unused parameters. With activation checkpointing, pass `use_reentrant=False`.
    source: torch/csrc/distributed/c10d/reducer.cpp of pytorch/pytorch
  - name: mpi-foreign-world
    lines: ['mpi backend cannot be used here: the job.{1,3}s world size is (?P<name>\d+)']
    example: "RuntimeError: The MPI backend cannot be used here: the job's world size is 2, but MPI's is 1."
    cause: The job has $name ranks, but MPI does not connect them. Likely, torchrun or torch.multiprocessing started them, or srun's `--mpi` plugin does not suit this MPI.
    fix: Start one task for each rank without torchrun, as in `srun hpctorch-run python train.py`. Or keep torchrun, and use the Gloo or NCCL backend.
    source: backend/hpctorch_mpi/launcher.py
  - name: mpi-ranks-disagree
    lines: ['mpi .* failed, because the ranks disagree']
    example: 'torch.distributed.DistBackendError: MPI barrier in the default group failed, because the ranks disagree: rank 0 called barrier, but rank 1 called broadcast of 4 int64 values from rank 0.'
    cause: The ranks made different calls, or passed tensors of different sizes or types. The message shows the calls.
    fix: Look for a call that only some ranks reach, such as one under `if rank == 0`, and for a size that depends on a rank's data.
    source: backend/hpctorch_mpi/communicator.py
  - name: mpi-rank-differs
    lines: ['this process is rank -?\d+ of \d+ for torch, but rank']
    example: 'RuntimeError: This process is rank 0 of 2 for torch, but rank 1 of 2 for MPI. Pass rank and world_size to init_process_group.'
    cause: torch and MPI number this process differently. Likely, RANK was inherited or set by hand, or init_process_group got another rank than MPI's.
    fix: Call `init_process_group("mpi")` without a rank or a store, or pass the rank and the size that the launcher gave this process.
    source: backend/hpctorch_mpi/creation.py
  - name: mpi-after-fork
    lines: ['mpi backend cannot be used in a forked process']
    example: 'RuntimeError: The MPI backend cannot be used in a forked process, such as a worker of a DataLoader.'
    cause: A forked process, such as a DataLoader worker, tried to communicate. Only the rank itself is part of the MPI job.
    fix: Communicate in the rank's main process and give the workers the result, or use `num_workers=0`.
    source: backend/hpctorch_mpi/world.py
  - name: mpi-after-the-end
    lines: ['mpi backend cannot be used after the program has begun to exit', 'mpi backend cannot use .*, because it has been destroyed']
    example: 'RuntimeError: The MPI backend cannot be used after the program has begun to exit, or after MPI has been finalised.'
    cause: The program communicated after its group was destroyed or MPI had ended. Likely, the call is in an exit handler, a `__del__` method or a thread that outlives the main program.
    fix: Finish all communication, and join such threads, before destroy_process_group, MPI.Finalize and the end of the script.
    source: backend/hpctorch_mpi/world.py
  - name: mpi-wrong-thread
    lines: ['mpi backend cannot be used from this thread']
    example: 'RuntimeError: The MPI backend cannot be used from this thread, because MPI was started for one thread only.'
    cause: A second thread communicated, but MPI was started for the main thread only. The program or mpi4py's settings asked for that, or this MPI offers no more.
    fix: Leave `mpi4py.rc.thread_level` and MPI4PY_RC_THREAD_LEVEL at their default, or communicate from the main thread.
    source: backend/hpctorch_mpi/world.py
  - name: mpi-in-signal-handler
    lines: ['a collective was called in .* from a signal handler']
    example: 'RuntimeError: A collective was called in the default group from a signal handler, in the middle of another.'
    cause: A signal handler called a collective while the rank was in another one. The ranks get a signal at different points, so their calls would not match.
    fix: Only set a flag in the handler. In the training loop, let the ranks agree on the flag with an all_reduce, and then save.
    source: backend/hpctorch_mpi/runners.py
  - name: mpi-bad-argument
    lines:
      - 'valueerror: the mpi backend (?:cannot reduce|takes|needs) '
      - 'valueerror: mpi \w+ (?:needs|got rank|cannot split) '
      - 'valueerror: one mpi operation got tensors'
      - 'an mpi group is made with init_process_group'
      - 'only a recv has a source rank'
    example: 'ValueError: MPI all_to_all_single cannot split 5 rows evenly among 2 ranks.'
    cause: The MPI backend refused a call, because its tensors, ranks or reduction do not fit it. The fault is in the program, not in the installation.
    fix: Correct the call as the message says. The traceback shows where it is.
    source: backend/hpctorch_mpi/collective.py
  - name: mpi-unobserved-failure
    rank: silent
    lines: ['nothing waited for an operation that failed']
    example: 'Warning: nothing waited for an operation that failed. MPI barrier in the default group timed out after 5 s.'
    cause: An asynchronous operation failed, and the program never waited for it. Its tensors do not hold the result.
    fix: Call `wait()` on what each call with `async_op=True` returns, so that the error is raised.
    source: backend/hpctorch_mpi/runners.py
  - name: mpi-rank-exited
    rank: signal
    lines: ['rank (?P<rank>\d+) aborts the mpi job, because it exits with status (?P<status>\d+)']
    example: 'Rank 1 aborts the MPI job, because it exits with status 3, and other ranks do not follow.'
    cause: The program of rank $rank called sys.exit($status) while other ranks went on, so the backend ended the job.
    fix: Read that rank's last lines for the reason of its exit.
    source: backend/hpctorch_mpi/world.py
  - name: mpi-earlier-failure
    rank: echo
    lines: ['mpi .* was not started, because an earlier (?:operation|message)']
    example: 'torch.distributed.DistBackendError: MPI barrier in the default group was not started, because an earlier operation of that group failed: KeyboardInterrupt()'
    cause: An earlier operation of this group failed, and the program caught that error or did not wait for it. After a failure, the group cannot be used.
    fix: Correct the earlier failure, which the message quotes.
    source: backend/hpctorch_mpi/communicator.py
  - name: mpi-rank-left
    rank: echo
    lines: ['mpi .* cannot complete, because (?:another|the other) rank has left the job']
    example: 'torch.distributed.DistBackendError: MPI barrier in the default group cannot complete, because another rank has left the job or destroyed the group.'
    cause: Another rank ended its program while this one still waited for it. Likely, it called sys.exit, or it had fewer batches.
    fix: Read the last lines of the other ranks. If they had less data, give every rank the same number of batches, or use DDP's `join`.
    source: backend/hpctorch_mpi/communicator.py
  - name: backend-and-device
    lines: ['no backend type associated with device type cpu', 'tensors must be cuda and dense']
    example: 'RuntimeError: No backend type associated with device type cpu'
    cause: A CPU tensor was given to an NCCL process group.
    fix: Move the tensor to the GPU, or initialise with the backend "cpu:gloo,cuda:nccl".
    source: torch/csrc/distributed/c10d/ProcessGroup.cpp of pytorch/pytorch
  - name: collective-timeout
    rank: echo
    lines:
      - 'watchdog caught collective operation timeout'
      - 'timed out waiting \d+ms for (?:recv|send) operation'
      - 'failed to pass monitoredbarrier'
      - 'mpi .* timed out (?:after [\d.]+ s|while its data was moving)'
      - 'watchdog got stuck for'
      - 'milliseconds before timing out'
    example: '[Rank 1] Watchdog caught collective operation timeout: WorkNCCL(SeqNum=7, OpType=ALLREDUCE) ran for 600012 milliseconds before timing out.'
    cause: A collective timed out, because at least one rank did not join it. Likely, that rank has died, is busy with something long such as a checkpoint, or took another path. If it is the job's first collective, the network or GPU peer access may not work.
    fix: Read the output of the ranks that do not report the timeout; TORCH_DISTRIBUTED_DEBUG=DETAIL finds calls that differ. For a first collective, run `hpctorch doctor --nodes N --bandwidth`, and try NCCL_P2P_DISABLE=1.
    source: torch/csrc/distributed/c10d/ProcessGroupNCCL.cpp of pytorch/pytorch
  - name: connection-broken
    rank: echo
    lines: ['connectionreseterror: ', 'brokenpipeerror: ']
    example: 'ConnectionResetError: [Errno 104] Connection reset by peer'
    cause: The other end of a connection or a pipe has gone. Likely, it is a server or proxy during a download, a DataLoader worker or another rank that died, or the program that was reading this output.
    fix: The traceback shows which connection it was. If a worker or a rank died, `sacct -j JOB -o State,ExitCode,MaxRSS` shows whether it ran out of memory.
    source: errno(3)
  - name: peer-lost
    rank: echo
    lines:
      - 'connection (?:closed|reset) by (?:remote )?peer'
      - 'remote process exit(?:ed|ing)'
      - 'nccl communicator was aborted'
      - 'failed to recv, got 0 bytes'
      - '(?:distnetworkerror|runtimeerror): .*broken pipe'
      - 'some nccl operations have failed or timed out'
      - 'to avoid data inconsistency, we are taking'
      - 'rendezvous(?:closed|gracefulexit)error'
    example: 'RuntimeError: [pair.cc:534] Connection closed by peer [10.0.0.2]:4711'
    cause: This rank lost a peer, which likely failed first. That rank's own error is not in this log.
    fix: Read the other ranks' and nodes' output for the first error. `sacct -j JOB -o State,ExitCode,MaxRSS` shows whether one ran out of memory.
    source: gloo/transport/tcp/pair.cc of pytorch/gloo

Hangs and the time limit:
  - name: hang
    rank: verdict
    lines: ['hpctorch: the job hangs: .* and (?P<ranks>ranks? \S+ on \S+) stands? apart at (?P<place>.*\S)']
    example: 'hpctorch: the job hangs: nothing was printed for 10 s, and rank 2 on n2 stands apart at /home/u/train.py:17 in main'
    cause: The job hangs. Likely, the other ranks wait for $ranks, at $place.
    fix: Find out what that line waits for, or why only some ranks reach it. The stacks above this line of the log show where the others are. More time would not help.
    source: hpctorch/scripts/job/stacks.py
  - name: hang-in-collective
    rank: verdict
    lines: ['hpctorch: the job hangs: .* every rank waits in a collective at (?P<place>.*\S)']
    example: 'hpctorch: the job hangs: nothing was printed for 10 s, and every rank waits in a collective at /home/u/train.py:20 in main'
    cause: The job hangs, with every rank in a collective at $place. Likely, the ranks have made different calls or use different groups, a rank has ended, or the network does not carry their data.
    fix: TORCH_DISTRIBUTED_DEBUG=DETAIL finds calls that differ. If it is the job's first collective, run `hpctorch doctor --nodes N --bandwidth`. More time would not help.
    source: hpctorch/scripts/job/stacks.py
  - name: possible-hang
    rank: verdict
    lines: ['hpctorch: the job may hang: (?P<ranks>ranks? \S+ on \S+) stands? apart at (?P<place>.*), but (?P<sign>.*\S)']
    example: 'hpctorch: the job may hang: rank 2 on n2 stands apart at /home/u/train.py:17 in main, but the log still grows'
    cause: The job may hang. Other ranks wait for $ranks, at $place, but $sign.
    fix: If that line does long work, such as saving a checkpoint or evaluating the model, the job is only slow. Otherwise find out what the line waits for. While a job runs, `scancel --signal=URG JOB` prints its stacks again.
    source: hpctorch/scripts/job/stacks.py
  - name: long-step
    rank: verdict
    lines: ['hpctorch: the job may hang: every rank has stood at (?P<place>.*) for (?P<seconds>\d+) s']
    example: 'hpctorch: the job may hang: every rank has stood at /home/u/train.py:17 in main for 10 s, which can also be one long step'
    cause: The job may hang. Every rank has stood at $place for $seconds s, which can also be one long step.
    fix: If that line can take so long, the job is only slow. Otherwise find out what it waits for, such as a file system, a lock or a GPU. While a job runs, `scancel --signal=URG JOB` prints its stacks again.
    source: hpctorch/scripts/job/stacks.py
  - name: needs-more-time
    rank: verdict
    lines: ['hpctorch: the job is still working: ']
    example: |
      hpctorch: the job is still working: 4 of 4 ranks moved in 10 s, and the log grew
      slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO TIME LIMIT ***
    cause: The job was still working when its time was up.
    fix: Resubmit with a longer `--time` (`slurm.time`). If the program resumes from a checkpoint, `hpctorch sbatch --run ... --rounds N` continues it for up to N time limits.
    source: hpctorch/scripts/job/stacks.py
  - name: rounds-used
    rank: error
    lines: ['hpctorch: all (?P<name>\d+) rounds are used']
    example: 'hpctorch: all 5 rounds are used, and the command has not succeeded'
    cause: The job has used all its $name rounds, and its command has not finished.
    fix: Check that each round resumes from the checkpoint of the one before. If so, submit the job again, or give it more `--rounds`.
    source: hpctorch/scripts/job/supervisor.py
  - name: next-round-refused
    lines: ['hpctorch: slurm has refused to requeue the job']
    example: 'hpctorch: Slurm has refused to requeue the job, and to take a new job: Access/permission denied'
    cause: The job could not continue in another round. Slurm neither requeues it nor accepts a new job from this node.
    fix: Submit the job again from a login node. Slurm's reason is at the end of the line.
    source: hpctorch/scripts/job/supervisor.py

Signals:
  - name: killed
    rank: signal
    signal: SIGKILL
    unless: 'step \S+ on \S+ cancelled|terminating (?:stepid|job step)|job step aborted|forcefully exiting'  # the clean-up after another failure
    example: 'torch.distributed.elastic.multiprocessing.api: failed (exitcode: -9) local_rank: 0 (pid: 7)'
    cause: A process was killed with SIGKILL. Likely, the node or the job ran out of memory.
    fix: "`sacct -j JOB -o State,MaxRSS` or `dmesg` confirms it. Request more memory (`--mem`), or use fewer DataLoader workers or, in a build, a lower MAX_JOBS."
    source: signal(7)
  - name: warning-signal
    rank: signal
    lines:
      - '(?:^\s*|\d+ |tasks? [\d,-]+: )user defined signal [12]\b'
      - 'signal:? 1[02] \(user defined signal'
      - 'failed \(exitcode: -1[02]\)'
      - 'signalexception: process \d+ got signal: 1[02]\b'
      - 'exited with exit code 1(?:38|40)\b'
    example: 'srun: error: n1: task 0: User defined signal 1'
    cause: A process was ended by SIGUSR1 or SIGUSR2, which `--signal` makes Slurm send as a warning before the time limit. The program has no handler for it, or the signal hit a shell or torchrun in front of Python.
    fix: Handle the signal in Python, and put `hpctorch-job` in front of srun, as `hpctorch sbatch --run` does, so that the signal reaches Python alone. Or drop `--signal` (`slurm.signal`).
    source: --signal in sbatch(1)
  - name: bus-error
    rank: signal
    signal: SIGBUS
    example: 'slurm_script: line 9: 4242 Bus error (core dumped) python train.py'
    cause: A process got SIGBUS. Likely, shared memory (/dev/shm) is full, or a mapped file such as a library was changed or lost while the job ran.
    fix: Check `df -h /dev/shm` in the job, and request more memory or a larger `--shm-size`. Do not install into an environment that a job is using.
    source: signal(7)
  - name: crash
    rank: signal
    signal: SIGSEGV
    lines: ['unexpected segmentation fault encountered in worker']
    example: 'srun: error: n1: task 0: Segmentation fault (core dumped)'
    cause: A process crashed in compiled code. Likely, libraries of different versions are loaded together, an extension was built for another torch, or MPI was given GPU memory without GPU support.
    fix: Run with PYTHONFAULTHANDLER=1 to see where, and run `hpctorch doctor` to see which libraries are loaded.
    source: signal(7)
  - name: abort
    rank: signal
    lines: ['\] signal: aborted \(6\)', 'fatal python error: aborted']
    example: 'Fatal Python error: Aborted'
    cause: Compiled code has aborted the process, as it does after a failed assertion or a C++ exception that nothing caught.
    fix: Read the lines that this rank printed just before. If there are none, run with PYTHONFAULTHANDLER=1 to see where.
    source: abort(3)
  - name: heap-damaged
    rank: signal
    lines: ['(?:free|realloc|munmap_chunk)\(\): invalid (?:pointer|next size|size)', 'double free (?:or corruption|detected)', 'corrupted (?:size vs|double-linked)']
    example: 'free(): invalid pointer'
    cause: The process damaged its own memory. Likely, two copies of a library, or code built for another libstdc++ or torch, are loaded together.
    fix: Run with PYTHONFAULTHANDLER=1 to see where, try another order of imports, and run `hpctorch doctor` to see which libraries are loaded.
    source: malloc(3)
  - name: aborted
    rank: summary
    signal: SIGABRT
    example: 'failed (exitcode: -6) local_rank: 0 (pid: 7)'
    cause: A process aborted. It normally prints the reason first, but that is not in this log. Likely, it was a C++ exception, such as a timeout in NCCL's watchdog.
    fix: Read that rank's own output, above this line, and run with PYTHONFAULTHANDLER=1 and NCCL_DEBUG=WARN.
    source: abort(3)
  - name: terminal-closed
    rank: silent
    lines: ['closing signal sighup', 'received (?:1|signals\.sighup) death signal']
    explains: 'signalexception'
    example: 'WARNING:torch.distributed.elastic.multiprocessing.api:Sending process 42 closing signal SIGHUP'
    cause: torchrun got SIGHUP and stopped its ranks. Its terminal or SSH session has closed, and nohup does not protect it.
    fix: Run it in a batch job or in tmux.
    source: torch/distributed/elastic/multiprocessing/api.py of pytorch/pytorch
  - name: stopped-from-outside
    rank: echo
    lines: ['signalexception: process \d+ got signal: (?:1|2|15)\b']
    example: 'torch.distributed.elastic.multiprocessing.api.SignalException: Process 42 got signal: 1'
    cause: torchrun was told to stop. Signal 1 means that its terminal closed, even under nohup. Signal 15 comes from the scheduler, or from a launcher after another node has failed.
    fix: For signal 1, run it in a batch job or in tmux. Otherwise read the other nodes' output, and the job's state in `sacct`.
    source: torch/distributed/elastic/multiprocessing/api.py of pytorch/pytorch
