# Known failures of building and loading torch, for `hpctorch explain` and docs/reference/failures.md.
# job-failures.yaml and speakers.yaml have rows of the same form. On one line, the first row that matches counts.
#
# lines: regular expressions in lower case, any of which marks the failure. Each needs a run of plain text outside any
#   group, which is what the log is searched for, and so has no `|` outside a group. `cause` and `fix` can use a named
#   group as $name.
# signal, errno, missing: these add every wording that log-lines.yaml has for them.
# context: patterns that must all be in the lines around it.
# unless: a pattern that must not be in the lines before it, or in the line itself.
# explains: the line may also be a warning. It is then the cause of a fatal event that matches this pattern.
# rank: which failure is the root cause, in this order. Among equals the earliest line wins.
#   cause, the default     vague, which has many causes     error, known or not, and a layer's report
#   weak, which runs often survive     signal     echo, from a rank that has lost its peer     summary
#   A run carries on after a `silent` failure, and after it has `dropped` a required feature. Both are also reported.
#   A `verdict` of hpctorch-job stands outside this order. The last one in a log takes the place of the time limit.
# example: lines that the row must claim. Causes and fixes are model-labelled.

Resources:
  - name: out-of-memory
    lines:
      - 'killed signal terminated program'
      - 'internal compiler error: killed'
      - 'died due to signal 9\b'
      - '\bld terminated with signal 9\b'
      - 'unable to execute command: killed'
      - 'virtual memory exhausted'
      - '(?:execvp|fork|mmap)\S*: cannot allocate memory'
      - 'job killed: v?mem '
      - 'out of memory allocating'
      - 'llvm error: out of memory'
      - 'catastrophic error: out of memory'
      - '(?:ld|ptxas|as)\b.*: (?:.* )?memory (?:exhausted|allocation failure)'
      - 'detected \d+ oom.kill event'
      - 'exceeded (?:job |step )?memory limit'
      - 'task \d+: out of memory'
      - '\d+ killed +.*(?:nvcc|cicc|ptxas|cc1plus|c\+\+|g\+\+)'
      - 'out of memory: killed process'
    example: 'g++: fatal error: Killed signal terminated program cc1plus'
    cause: The node or the job ran out of memory. In a build, too many compile jobs ran at once.
    fix: Request more memory (`--mem`, `slurm.mem`). In a build, lower MAX_JOBS to allow 2 GB a job, or 5.5 GB with flash attention. In training, use fewer DataLoader workers.
    source: https://github.com/pytorch/pytorch/issues/20134
  - name: allocation-refused
    rank: error
    lines: ["defaultcpuallocator: (?:can't allocate|not enough) memory", 'error: std::bad_alloc', 'what\(\): +std::bad_alloc', '^\s*\S*memoryerror\b(?<!outofmemoryerror)', 'error: .errno 12. cannot allocate']
    example: '  what():  std::bad_alloc'
    cause: The system refused to allocate memory. Likely, the limit on address space (`ulimit -v`) is too low, or the program asked for more than the node has.
    fix: Check `ulimit -v` in the job, and submit with `--propagate=NONE` if it is limited. Otherwise request more memory, or look for a wrong tensor size.
    source: ENOMEM in mmap(2)
  - name: quota
    lines: ['(?:disk|disc|file) quota exceeded', ': quota exceeded']
    example: "OSError: [Errno 122] Disk quota exceeded: '/home/me/.cache/pip'"
    cause: A quota is used up, of bytes or of files (inodes). Conda environments and PyTorch's sources hold very many small files.
    fix: Free some disk space, or move the workspace, the caches and TMPDIR to project or scratch space (`paths.workspace`, `paths.cache`, `paths.tmp`).
    source: EDQUOT in errno(3)
  - name: shared-memory
    lines:
      - 'insufficient shared memory'
      - 'out of shared memory'
      - 'unable to (?:write to file|open shared memory object|allocate shared memory\S*|mmap \d+ bytes from file) (?:for file )?</torch_'
      - 'while (?:creating|attaching to) shared memory segment'
      - 'failed to extend /dev/shm'
      - '(?:posix_fallocate|shm_open)\S* failed(?!.*permission denied)'
      - '/dev/shm/.*no space left on device'
    unless: 'too many open files \(|cannot allocate memory \('
    explains: 'nccl ?(?:error|system)|bus error|dataloader'
    example: 'ERROR: Unexpected bus error encountered in worker. This might be caused by insufficient shared memory (shm).'
    cause: Shared memory (/dev/shm) is full or too small. DataLoader workers and NCCL use it, and it counts towards the job's memory.
    fix: Check `df -h /dev/shm`. Request more memory or use fewer workers; in Docker, add `--shm-size` or `--ipc=host`.
    source: torch/utils/data/_utils/signal_handling.py of pytorch/pytorch; src/misc/shmutils.cc of NVIDIA/nccl
  - name: mapping-refused
    lines: ['unable to mmap \d+ bytes from file .*cannot allocate memory']
    example: 'RuntimeError: unable to mmap 64 bytes from file </torch_1_2_3>: Cannot allocate memory (12)'
    cause: A file could not be mapped. Likely, the process has too many mappings (vm.max_map_count), as when it keeps the tensors that DataLoader workers share, or its address space is limited.
    fix: Clone batches that you keep, or use fewer workers. Check `ulimit -v` and `sysctl vm.max_map_count`.
    source: ENOMEM in mmap(2)
  - name: shared-cache
    lines:
      - '(?:stale file handle|resource busy|no such file or directory|file exists|file too short).*(?:\.triton/|triton/cache|torchinductor_|torch_extensions/\S+/lock)'
      - 'inductorerror: .*stale file handle'
      - '(?:\.triton/|triton/cache|torchinductor_).*: (?:stale file handle|file too short)'
    example: "OSError: [Errno 116] Stale file handle: '/home/me/.triton/cache/ab/kernel.json'"
    cause: Likely, several ranks are writing one compile cache on a shared file system at the same time.
    fix: Set TRITON_CACHE_DIR and TORCHINDUCTOR_CACHE_DIR to a folder on the node, such as one under /tmp.
    source: https://github.com/pytorch/pytorch/issues/173679
  - name: tmp-full
    lines:
      - '/tmp/.*no space left on device'
      - 'no space left on device.*/tmp/'
      - 'internal error: writing file'
      - 'could not (?:open|write to) output file \S*(?:/tmp/|tmpxft)'
      - 'error (?:while )?writing (?:generated c\S*|preprocessing output|intermediate language) file'
      - 'no usable temporary directory found'
      - 'cannot create temporary file in'
    example: 'fatal error: error writing to /tmp/ccXq1.s: No space left on device'
    cause: The temporary directory is full or not writable. Compilers, and nvcc above all, then look as if they had crashed.
    fix: Set TMPDIR (`paths.tmp`) to a file system with several GB free.
    source: https://github.com/pytorch/pytorch/issues/2046
  - name: disk-full
    lines: ['no space left on device']
    example: '/usr/bin/ld: final link failed: No space left on device'
    cause: A file system has no disk space or no inodes left.
    fix: Check `df -h` and `df -i` for the build folder, the caches and TMPDIR. Free some disk space or move them, and run the build again.
    source: ENOSPC in errno(3)
  - name: process-limit
    errno: EAGAIN
    lines: ["can't start new thread", 'thread creation failed', 'pthread_create\S* (?:failed|has failed)', 'from pthread_create\(\) is 11', 'rlimit_nproc \d']
    context: ['fork|pthread_create|posix_spawn|thread creation|(?:create|start|spawn|launch).{0,20}(?:thread|process)|system_error|\bclone\b|_execute_child|nproc|threadpool']
    example: 'libgomp: Thread creation failed: Resource temporarily unavailable'
    cause: A thread or a process could not be made, because the user's process limit (`ulimit -u`) or the cgroup's was reached. Libraries start a thread for each core of the node.
    fix: Set OMP_NUM_THREADS and OPENBLAS_NUM_THREADS to the CPUs of one task, and use fewer workers or a lower MAX_JOBS. Login nodes have low limits, which jobs inherit unless you submit with `--propagate=NONE`.
    source: EAGAIN in fork(2) and pthread_create(3)
  - name: cpu-time-limit
    lines: ['cpu time limit exceeded', 'signal sigxcpu']
    example: 'g++: internal compiler error: CPU time limit exceeded signal terminated program cc1plus'
    cause: A process reached its limit on CPU time (`ulimit -t`). Login nodes set one, and jobs inherit it.
    fix: Run it in a job that is submitted with `--propagate=NONE`.
    source: --propagate in sbatch(1)
  - name: open-files-limit
    errno: EMFILE
    lines: ['received 0 items of ancdata']
    example: 'OSError: [Errno 24] Too many open files'
    cause: The limit on open files (`ulimit -n`) was reached. DataLoader workers hold one for each tensor that they share, and rank 0 holds a socket for each rank.
    fix: Run `ulimit -n $(ulimit -Hn)` in the job, or use fewer workers, or call `torch.multiprocessing.set_sharing_strategy("file_system")`.
    source: https://docs.pytorch.org/docs/stable/multiprocessing.html
  - name: address-space-limit
    lines: ['failed to map segment from shared object', 'cannot map zero-fill pages']
    example: 'ImportError: libtorch_cuda.so: failed to map segment from shared object'
    cause: The loader could not map a library. Either the limit on address space (`ulimit -v`) is too low for torch's large libraries, or the file system is mounted noexec.
    fix: Check `ulimit -v`, and run in a job with more virtual memory and `--propagate=NONE`. `findmnt -T FILE` shows whether noexec is set.
    source: elf/dl-load.h of glibc
  - name: read-only
    errno: EROFS
    example: "OSError: [Errno 30] Read-only file system: '/home/me/.triton'"
    cause: A program wrote to a file system that is read-only on this node, or in this container.
    fix: Point that path at scratch space. For caches, set XDG_CACHE_HOME, TRITON_CACHE_DIR and TORCH_EXTENSIONS_DIR; for a build, set `paths.scratch`.
    source: EROFS in errno(3)
  - name: no-permission
    rank: error
    lines: ['error: .errno 13. permission denied', 'error: could not create .*: permission denied', 'shm_open\S* failed.*permission denied']
    example: "PermissionError: [Errno 13] Permission denied: '/tmp/torch_extensions/fused'"
    cause: You may not use the path in this line. Likely, it is in an installation of the centre's, or another user of the node made that folder under /tmp first.
    fix: Check its owner with `namei -l PATH`. Install into a venv of your own, or point the cache or TMPDIR at a folder of your own.
    source: EACCES in errno(3)
  - name: file-system-fault
    rank: error
    lines: ['error.*: .*stale (?:nfs )?file handle', 'error: .errno 5. input/output error', 'cannot send after transport endpoint shutdown']
    example: 'OSError: [Errno 116] Stale file handle'
    cause: A shared file system failed under the program. Likely, another node replaced a file that was open here, such as one in a shared Triton cache, or this node lost its connection to the file server.
    fix: Let only one rank write each file, and do not change an environment while jobs use it. If the error comes back on one node, exclude that node and tell your centre.
    source: ESTALE, EIO and ESHUTDOWN in errno(3)
  - name: no-file-locks
    lines: ['error: .errno 37. no locks available', 'does not appear to support flock', 'unable to (?:synchronously )?lock file, errno = (?:37|38|524)']
    example: 'OSError: [Errno 37] No locks available'
    cause: This file system does not support file locks, as with Lustre without the flock option or NFS without its lock service.
    fix: Move the cache or the file to a file system that has locks, such as the node's /tmp. For HDF5, set HDF5_USE_FILE_LOCKING=FALSE.
    source: ENOLCK in fcntl(2)
  - name: cross-device
    errno: EXDEV
    example: "error: [Errno 18] Invalid cross-device link: 'flash_attn.whl' -> '/tmp/pip-wheel-28o/flash_attn.whl'"
    cause: A program renamed or hard-linked a file from one file system to another. flash-attn does that with a wheel that it has downloaded.
    fix: Put TMPDIR, the sources and pip's cache on one file system, or run pip with `--no-cache-dir`.
    source: https://github.com/Dao-AILab/flash-attention/issues/875
  - name: socket-path-too-long
    lines: ['af_unix path too long']
    example: 'OSError: AF_UNIX path too long'
    cause: The path of TMPDIR is too long for a Unix socket, which has room for 107 characters. DataLoader workers make their sockets there.
    fix: Set TMPDIR to a short path, such as a folder under /tmp.
    source: unix(7)
  - name: command-too-long
    errno: E2BIG
    example: "c++: fatal error: cannot execute 'cc1plus': execv: Argument list too long"
    cause: A command and its environment are larger than Linux allows. Long build paths and the search paths of many modules add up.
    fix: Build in a folder with a shorter path, load fewer modules, and raise the stack limit with `ulimit -s`.
    source: E2BIG in execve(2)

Slurm and launchers:
  - name: time-limit
    rank: error
    lines: ['cancelled at .*due to time limit', 'job killed: walltime', 'has exceeded its time limit', 'term_runlimit']
    example: 'slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO TIME LIMIT ***'
    cause: The job reached its wall time. From this log, hpctorch cannot tell whether it hung or only needed more time.
    fix: If it printed until the end, resubmit with a longer `--time` (`slurm.time`); a compile resumes if you keep its build directory. In a training job, put `hpctorch-job` in front of srun. It prints every rank's stack before the limit, from which `explain` can tell.
    source: https://github.com/marbl/canu/issues/1052
  - name: job-cancelled
    rank: signal
    lines: ['error: \*\*\* job \S+ on \S+ cancelled at \S+ \*\*\*']
    example: 'slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T10:00:00 ***'
    cause: Someone cancelled the job with `scancel`.
    fix: '`sacct -j JOB -o State%30` shows the id of the user who cancelled it.'
    source: sacct(1)
  - name: node-lost
    lines: ['cancelled at .*due to (?:node failure|preemption)']
    example: 'slurmstepd: error: *** JOB 7 ON n1 CANCELLED AT 2026-01-01T10:00:00 DUE TO NODE FAILURE ***'
    cause: Slurm ended the job because its node failed or was needed for another job.
    fix: Resubmit. A compile resumes if you keep its build directory.
    source: Job state codes in squeue(1)
  - name: request-refused
    lines: ['batch job submission failed', 'invalid partition specified', 'unable to allocate resources', '(?:sbatch|salloc): error: (?:invalid|failed to validate|qos|assoc)']
    example: 'sbatch: error: Batch job submission failed: Requested node configuration is not available'
    cause: Slurm refused the request.
    fix: Correct the account, partition, GPUs, memory or time (the profile's `slurm` section); `sinfo` shows what there is.
    source: sbatch(1)
  - name: slurm-credential
    lines: ['job credential expired', 'invalid job credential', 'munge (?:decode|encode) failed', 'protocol authentication error']
    example: 'srun: error: Task launch for 36.0 failed on node n1: Job credential expired'
    cause: A node refused Slurm's credential. Likely, its clock is wrong, its munge is not running or has another key, or its prolog took too long.
    fix: Submit again with `--exclude=NODE`, and tell your centre.
    source: https://slurm.schedmd.com/troubleshoot.html
  - name: srun-without-pmi
    lines:
      - 'direct launched using "?srun'
      - "not built with slurm's pmi"
      - 'pmi2?_init failed'
      - 'cannot find mpi plugin for'
      - 'cannot create mpi context for'
      - 'invalid mpi type'
      - 'no pmix server was reachable'
      - 'pmi server not found'
      - 'error pmi_init'
      - 'pmi_init returned'
      - 'pmix library .*(?:not found|can not load)'
      - 'can not load pmix library'
      - 'unable to (?:open|load) \S*libpmi2?\.so'
      - 'opal error: (?:unreachable|not initialized) in file \w*(?:pmix|ext)\w*client'
    example: "srun: error: Invalid MPI type 'pmix', --mpi=list for acceptable types"
    cause: srun and this MPI share no process-management interface (PMI or PMIx).
    fix: Launch with mpirun inside the allocation, or with `srun --mpi=pmix` if `srun --mpi=list` offers it (`mpi.launcher`).
    source: https://github.com/clusterinthecloud/ansible/issues/24
  - name: too-few-slots
    lines: ['not enough slots available', 'more processors requested than permitted', 'all nodes which are allocated for this job are already filled', 'binding more processes than cpus']
    example: 'There are not enough slots available in the system to satisfy the 2'
    cause: The launcher was asked for more ranks than the allocation has tasks.
    fix: Request more tasks (`--ntasks`), or give mpirun `--oversubscribe`.
    source: mpirun(1) of Open MPI

Modules:
  - name: module-hierarchy
    lines: ['exist but cannot be loaded', 'these module\(s\)(?: or extension\(s\))? exist', 'cannot be loaded as requested', 'cannot load module .* without', 'cannot be loaded due to missing prereq', 'depends on one of the module']
    example: 'Lmod has detected the following error: These module(s) exist but cannot be loaded as requested: "OpenMPI"'
    cause: A module has a prerequisite. In a hierarchy it appears only after its stage, compiler or MPI is loaded.
    fix: Load the prerequisites first, in the order that `module spider NAME` gives (`modules.load`).
    source: https://github.com/kokkos/kokkos-kernels/pull/1508
  - name: module-unknown
    lines: ['the following module\(s\)(?: are\b|\s*$)(?! (?:inactive|loaded|reloaded))', 'unable to locate a modulefile for']
    example: "ERROR: Unable to locate a modulefile for 'cuda/11.6'"
    cause: No module has that name. It is misspelt, has been retired, or lies in a folder that is not on the module path.
    fix: Look it up with `module spider NAME` or `module avail`, and correct the name (`modules.load`, `modules.use`).
    source: https://lmod.readthedocs.io/en/latest/010_user.html
  - name: module-conflict
    lines: ['cannot be loaded due to a conflict', 'conflicts with the currently loaded module', 'cannot load module .* because these module', 'you can only have one \S+ module loaded']
    example: "ERROR: Module cannot be loaded due to a conflict."
    cause: Two modules exclude each other.
    fix: Run `module purge` first (`modules.purge`), and load only one compiler and one MPI.
    source: conflict in modulefile(5)
  - name: module-command-missing
    lines: ['\bmodule: (?:command )?not found', '\bml: command not found']
    example: 'slurm_script: line 8: module: command not found'
    cause: This shell has no module command. It is a shell function, which sh and `--export=NONE` lose.
    fix: Start the script with `#!/bin/bash -l`, or source `$MODULESHOME/init/bash` first.
    source: https://lmod.readthedocs.io/en/latest/030_installing.html
  - name: conda-not-initialised
    rank: weak
    lines: ['condaerror: run .conda init. before', 'not been properly configured to use .conda activate']
    example: "CondaError: Run 'conda init' before 'conda activate'"
    cause: The command `conda activate` needs a shell function that a job script does not inherit, so the environment was not activated.
    fix: Put `source CONDA_ROOT/etc/profile.d/conda.sh` before it in the script.
    source: conda/cli/main_mock_activate.py of conda/conda

Sources and downloads:
  - name: submodules-missing
    lines:
      - "did you run 'git submodule update"
      - 'could not find any of cmakelists\.txt'
      - 'please run:.*git submodule update'
      - 'submodule initiali?[sz]ation failed'
      - 'submodule .* appears incomplete'
      - 'does not contain a cmakelists\.txt file'
      - 'add_subdirectory given source.*third_party'
      - 'third_party/\S+"? which is not an existing directory'
      - 'please run .git submodule update'
      - 'fatal error: (?:cute|cutlass)/\S+: no such file'
    example: 'Could not find any of CMakeLists.txt, Makefile, setup.py, LICENSE in /src/pytorch/third_party/gloo'
    cause: Submodules are empty. The clone was not recursive, or this is GitHub's automatic archive, which leaves them out.
    fix: Run `git submodule update --init --recursive` in a clone, or use the release tarball pytorch-vX.Y.Z.tar.gz.
    source: https://github.com/pytorch/pytorch/issues/64527
  - name: hidden-download
    lines:
      - 'each download failed'
      - "error: downloading '.*' failed"
      - 'failed to clone repository'
      - 'step for \S+ failed: \d'
      - "unable to access .*github\\.com/nvidia/nccl"
    example: "error: downloading 'https://example.org/six-1.11.0.tar.gz' failed"
    cause: The build tried to download something (six for NNPACK, NCCL or AOTriton), and this node has no internet access.
    fix: Fetch on a login node first (`hpctorch build --until check`) or set the site's proxy. By hand, PYTHON_SIX_SOURCE_DIR or USE_NNPACK=0 avoids six, and USE_SYSTEM_NCCL=1 avoids NCCL.
    source: https://github.com/pytorch/pytorch/pull/182747
  - name: offline
    lines:
      - 'could not resolve (?:host|proxy)'
      - "couldn't resolve host"
      - '(?:urlopen error|connectionerror|gaierror).*temporary failure in name resolution'
      - 'urlopen error .*(?:name or service not known|network is unreachable|timed out)'
      - "we couldn't connect to 'https"
      - 'condahttperror'
      - 'nameresolutionerror'
      - 'fatal: unable to access .*(?:connect|timed out)'
      - 'failed to establish a new connection'
      - 'download error \((?:6|7|28)\)'
      - 'connect to host \S+ port \d+: (?:connection timed out|network is unreachable)'
    explains: 'no matching distribution|could not find a version'
    example: "fatal: unable to access 'https://example.org/x.git/': Could not resolve host: example.org"
    cause: A download failed because this node has no network access.
    fix: Fetch on a login node first (`hpctorch build --until check`), or set `https_proxy` to the site's proxy.
    source: curl's error codes, https://curl.se/libcurl/c/libcurl-errors.html
  - name: certificate
    lines: ['error.*certificate verify failed', 'ssl certificate problem: ', 'server certificate verification failed']
    example: 'urllib.error.URLError: <urlopen error [SSL: CERTIFICATE_VERIFY_FAILED] certificate verify failed>'
    cause: A server's certificate was not trusted. Likely, the site's proxy has its own certificate authority, or this Python has no current list of authorities.
    fix: Point SSL_CERT_FILE, REQUESTS_CA_BUNDLE and GIT_SSL_CAINFO at the system's bundle, which is under /etc/ssl/certs or /etc/pki/tls/certs.
    source: https://pip.pypa.io/en/stable/topics/https-certificates/
  - name: git-access
    lines: ['permission denied \(publickey', 'host key verification failed', 'could not read username for', 'authentication failed for']
    example: 'git@example.org: Permission denied (publickey).'
    cause: git needed a key or a password, and a job cannot be asked for one.
    fix: Fetch on a login node with your SSH agent loaded and the host key accepted, or use an https URL.
    source: BatchMode in ssh_config(5)
  - name: build-pins-torch
    lines: ['requested \(constraint\) (?:torch|hpctorch)']
    example: |
      ERROR: Cannot install xformers==0.0.20 because these package versions have conflicting dependencies.
      The conflict is caused by:
          xformers 0.0.20 depends on torch==2.0.1
          The user requested (constraint) torch==2.6.0+mpi
    cause: A package asks for another torch or torchvision than the one that a pip constraint allows. hpctorch sets that constraint, so that pip cannot replace the build's torch with one that has no MPI.
    fix: Choose a release of that package that accepts this torch, or install it with `--no-deps`, or build the torch that it asks for. `hpctorch venv -r FILE` leaves out a file's own pin of torch.
    source: docs/verified.md
  - name: pip-finds-nothing
    rank: vague
    lines: ['no matching distribution found', 'could not find a version that satisfies']
    example: 'ERROR: No matching distribution found for sympy==1.13.1'
    cause: pip found no such package. Either this node has no network access, or the version does not exist for this Python.
    fix: Install on a login node first (`hpctorch build --until check`) or set the site's proxy; otherwise check the Python version.
    source: https://pip.pypa.io/en/stable/cli/pip_install/
  - name: conda-unsolvable
    lines: ['could not solve for environment specs', 'packagesnotfounderror', 'unsatisfiableerror', 'resolvepackagenotfound']
    example: 'critical libmamba Could not solve for environment specs'
    cause: The conda packages that were asked for do not exist in these channels, or conflict.
    fix: Read the solver's list of conflicts, and loosen or correct `conda.packages` or `conda.python`.
    source: https://docs.conda.io/projects/conda/en/latest/user-guide/troubleshooting.html
  - name: not-hipified
    lines:
      - 'add_subdirectory given source.*(?:thh|\bhip\b)'
      - '(?:aten|c10)/hip/\S+(?:: no such file|.? file not found| does not exist)'
    example: 'CMake Error: File /src/pytorch/aten/src/ATen/hip/HIPConfig.h.in does not exist.'
    cause: A ROCm build was configured before hipify had generated the HIP sources.
    fix: Run `python tools/amd_build/build_amd.py` first. For a CUDA or CPU build, set USE_ROCM=0.
    source: https://github.com/pytorch/pytorch/issues/126640

Build tools:
  - name: cmake-4
    lines: ['compatibility with cmake < 3\.5 has been removed']
    example: '  Compatibility with CMake < 3.5 has been removed from CMake.'
    cause: CMake 4 refuses the very old minimum versions that PyTorch's submodules declare.
    fix: Use cmake<4, or set CMAKE_POLICY_VERSION_MINIMUM=3.5.
    source: https://github.com/pytorch/pytorch/issues/150167
  - name: cmake-too-old
    lines: ['cmake \S+ or higher is required', 'no cmake or cmake3 with version']
    example: '  CMake 3.27 or higher is required.  You are running version 3.21.1'
    cause: CMake is missing, or older than these sources need.
    fix: Load or install a newer CMake; hpctorch does so unless `conda.packages` pins one.
    source: CMakeLists.txt of pytorch/pytorch
  - name: stale-cmake-cache
    lines: ['cmakecache\.txt directory .* is different', 'does not match the (?:generator used previously|source .* used to generate cache)']
    example: 'CMake Error: The current CMakeCache.txt directory /b/CMakeCache.txt is different than the directory /a'
    cause: The build folder was configured somewhere else, or with another generator.
    fix: Delete the build folder (`hpctorch clean`), and configure again.
    source: cmake(1)
  - name: clock-skew
    lines: ['still dirty after \d+ tries']
    example: "ninja: error: manifest 'build.ninja' still dirty after 100 tries"
    cause: Some files have a time in the future, so Ninja keeps configuring again. The clocks of this node and of the file server may differ.
    fix: Compare `date` with the time of a new file there. Run `touch` on the files that are ahead, and tell your centre if the clocks differ.
    source: Ninja's own message, which names the system time
  - name: ninja-input-missing
    lines: ["error: '(?P<name>(?!\\S*libmpi)[^']+)', needed by .*missing and no known rule"]
    example: "ninja: error: '/opt/rocm/lib/libx.a', needed by 'lib/libtorch_hip.so', missing and no known rule to make it"
    cause: The build needs $name, which does not exist. The package that should have it is incomplete or of another version, or it has moved since the build was configured.
    fix: Install or load a version that has this file, and configure again in an empty build folder.
    source: src/build.cc of ninja-build/ninja
  - name: code-generator
    rank: error
    lines: ['cmake error at \S*codegen\.cmake']
    context: ['failed to get generated']
    example: |
      CMake Error at cmake/Codegen.cmake:213 (message):
        Failed to get generated_cpp list
    cause: PyTorch's code generator failed. Likely, CMake has found no Python, or one that lacks PyYAML or typing_extensions.
    fix: Install requirements.txt into the Python that CMake's summary names.
    source: cmake/Codegen.cmake of pytorch/pytorch
  - name: cmake-variable-empty
    rank: vague
    lines: ['^\s*unknown arguments specified', 'called with incorrect number of arguments', 'but they are set to notfound']
    example: '  Unknown arguments specified'
    cause: A CMake variable has no value. Likely, CMake did not find the library or program that sets it.
    fix: The variable's name, or the line of the CMake file that the error names, tells which one. Load or install it with its development files.
    source: https://cmake.org/cmake/help/latest/command/if.html
  - name: cmake-and-compiler
    rank: vague
    lines: ['required internal cmake variable not set']
    example: 'CMake Error: Error required internal CMake variable not set, cmake may not be built correctly.'
    cause: CMake has not set up one of the languages. Likely, it found no working compiler for it, or this CMake does not suit PyTorch's CUDA scripts, as with 3.23.0.
    fix: Look for an earlier line about that compiler. Otherwise use another CMake release, and configure in an empty build folder.
    source: Source/cmMakefile.cxx of Kitware/CMake
  - name: ninja-missing
    lines: ['unable to find a build program corresponding to']
    example: 'CMake Error: CMake was unable to find a build program corresponding to "Ninja".  CMAKE_MAKE_PROGRAM is not set.'
    cause: CMake cannot find Ninja or make.
    fix: Install or load it, and delete the CMake cache.
    source: CMAKE_MAKE_PROGRAM in cmake-variables(7)
  - name: pkg-resources
    lines: ["no module named .?pkg_resources", "cannot import name .?packaging.? from .?pkg_resources"]
    example: "ImportError: cannot import name 'packaging' from 'pkg_resources'"
    cause: These sources import pkg_resources, which setuptools 70 cut down and setuptools 82 removed.
    fix: Install setuptools<82 (setuptools<70 for torch 2.1 and older), and build with `--no-build-isolation`.
    source: https://github.com/pytorch/vision/issues/9380
  - name: python-too-old
    lines: ['you are using python \S+ python >=', 'requires a different python']
    example: 'You are using Python 3.8.10. Python >=3.9.0 is required.'
    cause: This release does not support this Python.
    fix: Use a Python that it supports (`conda.python`), or another release.
    source: setup.py of pytorch/pytorch
  - name: conda-sysroot
    lines: ['conda\w*-linux-gnu/(?:bin/)?ld\S*: .*undefined reference to .*@+glibc_', 'conda\w*-linux-gnu-ld: .*undefined reference to .*@+glibc_', '/sysroot/\S+ undefined reference to .*@+glibc_']
    example: "/opt/conda/x86_64-conda-linux-gnu/bin/ld: libc10.so: undefined reference to `memcpy@GLIBC_2.14'"
    cause: This is conda's compiler and linker, not the system's. It links against its own sysroot, whose glibc is older than the one that the libraries need.
    fix: Use the site's compiler (remove conda's gcc and gxx packages, and unset CC and CXX), or install a newer `sysroot_linux-64`.
    source: https://github.com/pytorch/pytorch/issues/105719
  - name: conda-linker
    lines:
      - 'compiler_compat/ld: (?!warning: |cannot find -l|.*(?:no space left|truncated to fit))'
      - '\.o: file not recognized: file format not recognized'
      - 'unable to initialize decompress status for section'
    example: "/env/compiler_compat/ld: /usr/lib/libmpi.so: undefined reference to `opal_list_t_class'"
    cause: The linker does not belong to this compiler. conda's Python puts its own in compiler_compat ahead of the system linker, and that one cannot read newer objects or find the system's libraries.
    fix: Rename `$CONDA_PREFIX/compiler_compat/ld`, or set LDSHARED="$CC -shared", so that the toolchain's linker is used.
    source: https://github.com/pytorch/pytorch/issues/16683

Compilers:
  - name: gcc-too-old
    lines:
      - 'gcc-\S+ or newer is required'
      - 'too old version of gcc'
      - 'error: unrecognized command.line option \W*m(?:avx|amx|arch)'
      - 'unrecognized command.line option \S+std=(?:c|gnu)\+\+(?:14|17|20)'
      - 'requires the language dialect "?cxx(?:14|17|20)'
      - 'fatal error: filesystem: no such file'
      - 'c\+\+(?:17|20) or later compatible compiler is required'
    example: '  GCC-9.3 or newer is required to compile PyTorch, but found 8.5.0'
    cause: The compiler is too old for these sources. Often the system's was found instead of a module's. An unknown x86 option can also mean that this is not an x86 machine.
    fix: Load a newer GCC, and the MPI that was built with it; set CC and CXX, and delete the CMake cache.
    source: CMakeLists.txt of pytorch/pytorch
  - name: no-cxx-compiler
    lines: ['(?:trying to exec|cannot execute) .{1,3}cc1plus.*no such file', 'no cmake_c(?:xx)?_compiler could be found']
    example: "gcc: error trying to exec 'cc1plus': execvp: No such file or directory"
    cause: There is no C++ compiler here, or none that belongs to this gcc. Compute nodes often lack the one that login nodes have.
    fix: Load a compiler module, and check that `gcc --version` and `g++ --version` agree. For nvcc, set CUDAHOSTCXX to that g++.
    source: https://gcc.gnu.org/onlinedocs/gcc/Overall-Options.html
  - name: compiler-broken
    rank: vague
    lines: ['is not able to compile a simple test program', 'cannot (?:compile|link) mpi programs']
    example: '  is not able to compile a simple test program.'
    cause: The compiler cannot build even a trivial program. Likely, a flag in CFLAGS, CXXFLAGS or LDFLAGS does not suit it, or its module or its MPI's module is not loaded.
    fix: Read the compiler's own message beside this line, and compile a one-line program by hand with the same flags. `hpctorch check` does that for a profile.
    source: Modules/CMakeTestCXXCompiler.cmake of CMake
  - name: static-library-without-pic
    lines: ['(?:can ?not be used|when making a).*recompile with -fpi[ce]']
    example: "/usr/bin/ld: libprotobuf.a(arena.o): relocation R_X86_64_TPOFF32 against symbol `x' can not be used when making a shared object; recompile with -fPIC"
    cause: A static library that was compiled without -fPIC is being linked into a shared one.
    fix: Use the shared version of the library in this line, or rebuild it with -fPIC.
    source: https://gcc.gnu.org/onlinedocs/gcc/Code-Gen-Options.html
  - name: gcc-too-new-for-cuda
    lines:
      - 'unsupported (?:gnu|clang) version'
      - 'is greater than the maximum required version by cuda'
    example: '#error -- unsupported GNU version! gcc versions later than 11 are not supported!'
    cause: The host compiler is newer than this CUDA accepts.
    fix: Load an older GCC or point CUDAHOSTCXX at one, or use a newer CUDA.
    source: https://github.com/pytorch/pytorch/issues/136556
  - name: nvcc-and-gcc-headers
    lines:
      - 'std_function\.h.*parameter packs not expanded'
      - '(?:bits/|include/c\+\+/).*error: (?:identifier|invalid combination).*(?:_float\d+|__builtin_|__is_)'
      - '(?:amx|avx512)\w*intrin\.h\(\d+\): error: identifier'
    example: "/usr/include/c++/11/bits/std_function.h:435:145: error: parameter packs not expanded with '...':"
    cause: This nvcc cannot parse this GCC's headers, as happens with CUDA 11.5 or 11.6.0 and GCC 11.
    fix: Use an older GCC as the host compiler (GCC 10 for CUDA 11.5; CUDAHOSTCXX), or a newer CUDA.
    source: https://github.com/pytorch/pytorch/issues/71518
  - name: warnings-as-errors
    lines: ['error: .*\[-werror[=,](?:-w)?[\w+-]+=?\]']
    example: "avx512fintrin.h:206:10: error: '__Y' is used uninitialized [-Werror=uninitialized]"
    cause: A compiler newer than the sources raises a warning that they treat as an error. FBGEMM with GCC 12 and later is the usual case.
    fix: Add `-Wno-error=NAME` to CFLAGS and CXXFLAGS (for FBGEMM, maybe-uninitialized, uninitialized and restrict), or use an older GCC, or set USE_FBGEMM=0.
    source: https://github.com/pytorch/FBGEMM/issues/1666
  - name: missing-standard-header
    lines: ['error: \S*u?int(?:8|16|32|64)_t\S* (?:in namespace \S+ )?(?:does not name a type|has not been declared|was not declared|is not a member)', 'did you forget to \S*#include <(?:cstdint|stdexcept|array|limits)>', 'is defined in header \S*<cstdint>']
    explains: 'error: '
    example: "error: 'uint32_t' does not name a type"
    cause: A newer GCC no longer includes a standard header that these older sources count on.
    fix: Use an older GCC or a newer torch, or add the missing `#include` with a patch (`torch.patches`).
    source: https://gcc.gnu.org/gcc-13/porting_to.html
  - name: compiler-bug
    lines: ['internal compiler error: in \w+, at ', 'error: unrecognizable insn', 'internal compiler error: (?:output_operand|unexpected expression|tree check|canonical types)', 'fatal error: error in backend']
    example: 'a.cpp:596:5: internal compiler error: in extract_insn, at recog.cc:2812'
    cause: This is a compiler bug. One of its own assertions failed on this code, which has nothing to do with memory or disk space.
    fix: Use another GCC or Clang release, older or newer. If the file is one of PyTorch's tests, BUILD_TEST=0 avoids it.
    source: https://github.com/pytorch/pytorch/issues/157842
  - name: python-headers-missing
    lines: ['fatal error: .?python\.h']
    example: 'fatal error: Python.h: No such file or directory'
    cause: This Python has no development headers on this node. Extensions need them, and so does Triton under torch.compile.
    fix: Use a conda Python or the site's Python module, or have the python3-devel package installed on the compute nodes.
    source: https://docs.python.org/3/extending/building.html
  - name: cudnn-header-missing
    lines: ['fatal error: \W?(?P<name>cudnn(?!_frontend)\w*\.h).?(?:: no such file| file not found)']
    example: 'torch/include/ATen/cudnn/cudnn-wrapper.h:3:10: fatal error: cudnn.h: No such file or directory'
    cause: The compiler did not find $name. cuDNN is not part of the CUDA toolkit, and torch's extension builder does not know where a cuDNN module or wheel keeps its headers.
    fix: Load the cuDNN module, and set CUDNN_HOME and CUDNN_PATH to its folder (`cuda.cudnn`), or add its include folder to CPATH. With a pip wheel of torch, the folder is nvidia/cudnn in site-packages.
    source: https://github.com/NVIDIA/TransformerEngine/issues/918
  - name: cuda-header-missing
    lines: ['fatal error: \W?(?P<name>(?:cuda|cublas|cusparse|cusolver|curand|cufft|cudnn|cupti|nvml|nvrtc|nvtools|nvtx3/|nv/|crt/|thrust/|cub/)[\w./]*).?(?:: no such file| file not found)']
    example: 'fatal error: cusparse.h: No such file or directory'
    cause: The header $name is not in the CUDA toolkit that was used. The toolkit is incomplete, as conda's and the HPC SDK's often are, or CUDA_HOME names another folder, or this release has moved the header.
    fix: Set CUDA_HOME (`cuda.home`) to a complete toolkit of a release that this code supports, or add the folder that has $name to CPATH.
    source: https://docs.nvidia.com/cuda/cuda-installation-guide-linux/
  - name: old-assembler
    lines:
      - 'error: no such instruction'
      - 'error: unsupported instruction'
      - 'error: suffix or operands invalid'
      - 'error: junk at end of line'
      - 'error: invalid character \S+ in mnemonic'
      - 'error: unknown (?:mnemonic|architecture) '
      - 'error: unrecognized opcode'
      - 'error: unknown (?:pseudo-op|architectural extension|\.loc sub-directive)'
      - 'error: (?:operand (?:size|type) mismatch|bad register name).*(?:`v|%[yz]mm)'
      - 'error: file number less than one'
      - 'error: selected processor does not support'
      - '\bas: unrecognized option'
    example: "/tmp/cc1.s:45: Error: unsupported instruction `vpdpbusd'"
    cause: The assembler (binutils) is older than the compiler, and does not know what the compiler emits.
    fix: Load the binutils module that goes with this GCC, so that `as --version` is recent.
    source: https://gcc.gnu.org/install/prerequisites.html
  - name: link-overflow
    lines: ['relocation truncated to fit', 'failed to convert gotpcrel relocation', 'relocation (?:r_\w+ out of range|overflow)', 'pc-relative offset overflow']
    example: 'ld.lld: error: relocation R_X86_64_PC32 out of range: 2147490000 is not in [-2147483648, 2147483647]'
    cause: A library grew past 2 GB, nearly always libtorch_cuda.so with code for too many GPU architectures.
    fix: Cut TORCH_CUDA_ARCH_LIST (`cuda.arch`) to the GPUs that the site has, and build without debug information.
    source: https://github.com/pytorch/pytorch/issues/39968

GPUs:
  - name: architecture-unsupported
    lines:
      - "unsupported gpu architecture"
      - 'unknown arch name'
      - 'unknown cuda arch(?:itecture name| \()'
      - "value 'sm_\\w+' is not defined for option"
      - 'invalid target id'
      - 'unsupported hip gpu architecture'
    example: "nvcc fatal   : Unsupported gpu architecture 'compute_90'"
    cause: This toolkit or this torch does not know a GPU architecture that was asked for. It is too new for them, or has been dropped.
    fix: Set TORCH_CUDA_ARCH_LIST (`cuda.arch`) to the site's GPUs, and use a CUDA that has them; 9.0 needs 11.8, and CUDA 13 starts at 7.5.
    source: https://docs.nvidia.com/cuda/cuda-compiler-driver-nvcc/#gpu-feature-list
  - name: architecture-unset
    lines: ['arch_list\[-1\] \+=', 'no gpu arch specified for rocm']
    explains: indexerror
    example: |
      File "cpp_extension.py", line 1985, in _get_cuda_arch_flags
        arch_list[-1] += '+PTX'
      IndexError: list index out of range
    cause: No GPU architecture was named, and there is no GPU here to detect one from.
    fix: Set TORCH_CUDA_ARCH_LIST or PYTORCH_ROCM_ARCH (`cuda.arch`, `rocm.arch`).
    source: torch/utils/cpp_extension.py of pytorch/pytorch
  - name: architecture-missing
    rank: silent
    lines: ['no kernel image is available', 'is not compatible with the current pytorch installation', 'hiperrornobinaryforgpu', 'error: invalid device function', 'tensilelibrary\S*: .*for gpu arch', 'is for sm\S+, but was built for sm', 'no longer supports this gpu']
    explains: 'cuda error|cudnn|cublas|hip error'
    example: 'RuntimeError: CUDA error: no kernel image is available for execution on the device'
    cause: This build has no code for this GPU's architecture. A list detected on a login node often lacks the compute nodes' GPUs.
    fix: Rebuild with this GPU in TORCH_CUDA_ARCH_LIST or PYTORCH_ROCM_ARCH (`cuda.arch`, `rocm.arch`).
    source: cudaErrorNoKernelImageForDevice in the CUDA runtime API
  - name: driver-too-old
    rank: silent
    lines: ['driver on your system is too old', 'driver version is insufficient', 'ptx was compiled with an unsupported toolchain']
    explains: 'cuda (?:error|init|device)|no cuda|\bgpus?\b(?![_/-])|is_available'
    example: 'RuntimeError: The NVIDIA driver on your system is too old (found version 11040).'
    cause: The GPU driver is older than the CUDA that this torch was built with.
    fix: Build with a CUDA no newer than `nvidia-smi` shows, or have the driver updated.
    source: https://docs.nvidia.com/deploy/cuda-compatibility/
  - name: cuda-symlink
    lines: ['found two conflicting cuda']
    context: ['\bv(\d+\.\d+\.\d+) in .*\bv\1 in ']
    example: |
      CMake Error at cmake/public/cuda.cmake:65 (message):
        Found two conflicting CUDA installs:
        V12.1.66 in '/opt/cuda/include' and
        V12.1.66 in '/opt/cuda/targets/x86_64-linux/include'
    cause: Both paths have the same CUDA version, so this is probably the same toolkit, reached through a symlink. PyTorch's CMake compares the paths as text.
    fix: Set CUDA_HOME (`cuda.home`) and PATH to the toolkit's resolved path (`readlink -f`), and delete the CMake cache. torch 2.2 and later have the fix.
    source: https://github.com/pytorch/pytorch/issues/108931
  - name: cuda-mixed
    lines:
      - 'found two conflicting cuda'
      - 'findcuda says cuda version is'
      - 'detected cuda version .* mismatches'
      - 'compiled with different cuda (?:major )?versions'
      - 'version of cuda that does not match the version'
    example: 'RuntimeError: The detected CUDA version (12.1) mismatches the version that was used to compile'
    cause: Two CUDA toolkits are mixed up.
    fix: Load one CUDA, point CUDA_HOME (`cuda.home`) at it, put its nvcc first on PATH, and rebuild.
    source: cmake/public/cuda.cmake of pytorch/pytorch
  - name: cuda-too-old
    lines:
      - 'pytorch requires (?:cuda|cudnn) \d'
      - 'value .c\+\+(?:17|20). is not defined for option .std'
      - 'unsupported \.version \d'
      - 'is only supported on cuda 1'
    example: '  PyTorch requires CUDA 12.0 or above.'
    cause: CUDA or cuDNN is older than this torch or extension needs, or an older nvcc or ptxas comes first on PATH.
    fix: Load a newer one, or build an older torch.
    source: cmake/public/cuda.cmake of pytorch/pytorch
  - name: cuda-not-found
    lines: ['no cmake_cuda_compiler could be found', 'cuda_home environment variable is not set', 'nvcc: command not found', "no such file or directory: '\\S*/nvcc'", "unable to execute '\\S*nvcc'", '/nvcc: (?:no such file|not found)']
    example: 'OSError: CUDA_HOME environment variable is not set. Please set it to your CUDA install root.'
    cause: The CUDA toolkit was not found. CUDA_HOME is not set, or is not the one folder that holds the toolkit.
    fix: Load the CUDA module, and set CUDA_HOME (`cuda.home`) to the folder that has bin/nvcc.
    source: torch/utils/cpp_extension.py of pytorch/pytorch
  - name: nccl-mismatch
    lines: ['undefined symbol:? .?p?nccl[a-z]', 'undefined reference to .p?nccl[a-z]', 'nccl header version and library version do not match']
    example: 'ImportError: libtorch_cuda.so: undefined symbol: ncclCommSplit'
    cause: An older NCCL is found than the one whose headers torch was built with.
    fix: Remove the other NCCL, or put the matching one first in LD_LIBRARY_PATH.
    source: https://github.com/pytorch/pytorch/issues/119932
  - name: nccl-not-found
    lines: ['could not find nccl\b', 'fatal error: nccl\.h: no such file']
    explains: 'nccl\.h|nccl_(?:include|librar)|-lnccl|caffe2_nccl'
    example: '  Could NOT find NCCL (missing: NCCL_INCLUDE_DIRS NCCL_LIBRARIES)'
    cause: The site's NCCL was asked for and not found.
    fix: Load its module, and set NCCL_ROOT (`cuda.nccl`) to the folder that has include/nccl.h.
    source: cmake/Modules/FindNCCL.cmake of pytorch/pytorch
  - name: nvtx-missing
    lines: ['failed to find nvtoolsext', 'cuda::nvtoolsext']
    example: '  Failed to find nvToolsExt'
    cause: This torch's CMake files need the library nvToolsExt, which CUDA 12.9 and later do not have.
    fix: Use an older CUDA toolkit or a newer torch. From torch 2.5, `-DUSE_SYSTEM_NVTX=1` takes the headers of NVTX 3. In conda, install cuda-nvtx-dev.
    source: cmake/public/cuda.cmake of pytorch/pytorch
  - name: cuda-compiler-broken
    rank: vague
    lines: ['cuda compiler identification source file', 'failed to (?:detect a default cuda architecture|extract nvcc implicit link)', 'cmake_cuda_architectures must be non-empty']
    example: '  Compiling the CUDA compiler identification source file "CMakeCUDACompilerId.cu" failed.'
    cause: nvcc cannot compile even CMake's test file. Likely, it does not support this host compiler or this glibc, or CMake has found another nvcc than was meant.
    fix: Compile a one-line .cu file by hand to see the error. Set CUDACXX to the right nvcc and CUDAHOSTCXX to a GCC that it supports, and delete the CMake cache.
    source: Modules/CMakeDetermineCUDACompiler.cmake of CMake
  - name: cuda-and-new-glibc
    lines: ['mathcalls\.h\(\d+\): error: exception specification is incompatible', 'math-vector\.h\(\d+\): error: identifier']
    example: '/usr/include/bits/mathcalls.h(79): error: exception specification is incompatible with that of previous function "cospi"'
    cause: This CUDA toolkit is older than the system's glibc, and cannot parse its math headers.
    fix: Use a newer CUDA, or build in a container with an older operating system.
    source: https://docs.nvidia.com/cuda/cuda-installation-guide-linux/
  - name: cuda-library-mismatch
    lines: ['undefined symbol: _*(?:nvjitlink|cublas|cudnn|zn5cudnn|cusparse|cusolver|cupti|cuda[a-z])', 'cudnn version incompatibility', 'cudnn_status_sublibrary_(?:version_mismatch|loading_failed)', 'unable to load any of .libcudnn', 'could not load library libcudnn', 'cannot load symbol cu(?:dnn|blas)', 'undefined symbol: _zn\d+cudnn', 'version .?lib(?:cublas|cudnn|cudart|nvjitlink)\S* not (?:defined|found)']
    example: 'ImportError: libcusparse.so.12: undefined symbol: __nvJitLinkComplete_12_4, version libnvJitLink.so.12'
    cause: CUDA libraries of different releases are loaded together, usually an older one through LD_LIBRARY_PATH.
    fix: Load the CUDA and cuDNN that this torch was built with; for a pip wheel, take the site's out of LD_LIBRARY_PATH.
    source: The search order in ld.so(8)

MPI:
  - name: mpi-dropped
    rank: dropped
    explains: 'mpi built in|mpi backend'
    lines: ['not compiling with mpi', 'could not find mpi(?:_c|_cxx)? \(missing']
    example: '  Not compiling with MPI.  Suppress this warning with -DUSE_MPI=OFF'
    cause: CMake found no working MPI and only warned, so this torch will have no MPI backend.
    fix: Load the MPI module so that mpicc and mpicxx are on PATH, delete the CMake cache, and configure again.
    source: https://github.com/pytorch/pytorch/issues/91678
  - name: mpi-not-built-in
    lines: ["package doesn.{1,3}t have mpi built in", 'unknown c10d backend type mpi', 'the mpi backend is not available']
    example: "RuntimeError: Distributed package doesn't have MPI built in."
    cause: This torch was built without MPI, as every official wheel is.
    fix: Rebuild with USE_MPI=1 and the MPI module loaded. Then check `torch.__file__`, since a prebuilt wheel may hide your build.
    source: https://github.com/open-ce/open-ce/issues/376
  - name: mpi-library-missing
    lines: ['(?:error|libraries).*\blib(?:mpi|open-[pr]|pmi)[\w.+-]*: cannot open shared object', 'cannot load mpi library']
    example: 'OSError: libmpi_cxx.so.40: cannot open shared object file: No such file or directory'
    cause: torch links to the MPI that it was built with, and that library is not on the loader's path.
    fix: Load the same MPI module as for the build (source `activate.sh`), or add its lib folder to LD_LIBRARY_PATH.
    source: https://github.com/pytorch/pytorch/issues/4227
  - name: mpi-cxx-bindings
    lines: ['undefined reference to (?:symbol )?.(?:vtable for )?(?:mpi::|ompi_mpi_cxx|_z\w{1,3}3mpi\d)', 'cannot find -lmpi_?cxx', 'undefined symbol: (?:_z\w{1,3}3mpi\d|mpi::|ompi_mpi_cxx)']
    example: "libtorch_cpu.so: undefined reference to `MPI::Comm::Comm()'"
    cause: mpi.h pulled in MPI's C++ bindings, and their library (libmpi_cxx) was not linked.
    fix: Compile and link with mpicxx, or add `-DOMPI_SKIP_MPICXX -DMPICH_SKIP_MPICXX` to CXXFLAGS.
    source: mpi.h of Open MPI and MPICH
  - name: cray-gtl
    lines: ['gtl library is not linked']
    example: 'MPIDI_CRAY_init: GPU_SUPPORT_ENABLED is requested, but GTL library is not linked'
    cause: Cray MPICH was told to take GPU buffers, but its GPU transport layer (GTL) is not linked.
    fix: Load the craype-accel module and rebuild with cc and CC, or preload libmpi_gtl_cuda.so or libmpi_gtl_hsa.so, or set MPICH_GPU_SUPPORT_ENABLED=0.
    source: intro_mpi(3) of Cray MPICH
  - name: mpi-not-linked
    lines: ['undefined reference to (?:symbol )?.(?:p?mpix?_|ompi_|opal_|orte_)', 'cannot find -lmpi', 'libmpi\S+, needed by .*missing and no known rule', 'undefined symbol: (?:p?mpix?_|ompi_|opal_|orte_)', 'fatal error: .?mpi(?:-ext)?\.h']
    example: 'ImportError: libtorch_cpu.so: undefined symbol: ompi_mpi_comm_world'
    cause: The MPI's header or library is missing, or they come from two different MPIs.
    fix: Load one MPI module, remove any MPI from conda, build with its mpicc and mpicxx, and load the same module to run.
    source: https://cmake.org/cmake/help/latest/module/FindMPI.html
  - name: mpi-not-gpu-aware
    lines: ['have cuda-aware mpi support']
    example: "RuntimeError: CUDA tensor detected and the MPI used doesn't have CUDA-aware MPI support"
    cause: torch takes GPU tensors over MPI only if it recognises the MPI as CUDA-aware, which mostly means Open MPI built with CUDA.
    fix: Build against such an Open MPI (see `ompi_info`), or patch the test for MVAPICH or Cray MPICH, or use NCCL for GPU tensors.
    source: https://github.com/pytorch/pytorch/issues/22791
  - name: no-backend-for-cuda
    lines: ['no backend type associated with device type cuda']
    example: 'RuntimeError: No backend type associated with device type cuda'
    cause: The process group has no backend for GPU tensors. With MPI, that is a regression in torch 2.1.0, which registered it for the CPU alone.
    fix: Upgrade torch, or patch `backend_capability` in distributed_c10d.py to list cuda for MPI, or use NCCL.
    source: https://github.com/pytorch/pytorch/issues/109543
  - name: mpi-unsupported-type
    lines: ['indexerror: map::at']
    example: 'IndexError: map::at'
    cause: Upstream's MPI backend was given a dtype or a reduction that it does not support, such as float16, bfloat16, bool or ReduceOp.AVG.
    fix: Build with `--set mpi.backend=hpctorch` or `--prebuilt`, whose backend has them all. Or convert the tensor to float32 for the collective, and for AVG use SUM and divide.
    source: mpiOp and mpiDatatype in torch/csrc/distributed/c10d/ProcessGroupMPI.cpp

Loading torch:
  - name: old-libstdcxx-in-conda
    lines: ['(?:conda|mamba|forge|/envs?/|/\.\./)\S*libstdc\+\+\.so\.6: version \S*(?:glibcxx|cxxabi)_\S+ not found']
    example: "ImportError: /opt/conda/lib/libstdc++.so.6: version `GLIBCXX_3.4.30' not found"
    cause: The environment's libstdc++ is older than that of the compiler which built torch. Python's rpath makes it win over LD_LIBRARY_PATH.
    fix: Run `conda install -c conda-forge libstdcxx-ng` for a newer one, or name the compiler's in LD_PRELOAD.
    source: The search order in ld.so(8)
  - name: old-libstdcxx
    lines:
      - '\bglibcxx_3\S+ not (?:found|defined)'
      - '\bcxxabi_1\S+ not (?:found|defined)'
      - 'undefined reference to .*@+(?:glibcxx|cxxabi)_'
      - 'libgcc_s\.so\S*: version \S+ not found'
    example: "libtorch_cpu.so: undefined reference to `std::__throw_bad_array_new_length()@GLIBCXX_3.4.29'"
    cause: The libstdc++ that is found is older than that of the compiler which built this code.
    fix: Load the same GCC module as for the build, with its lib64 first in LD_LIBRARY_PATH; in a conda environment, update libstdcxx-ng.
    source: https://github.com/pytorch/pytorch/issues/52208
  - name: old-glibc
    lines: ['\bglibc_2\S+ not found', 'undefined reference to .*@+glibc_']
    example: "ImportError: /lib64/libc.so.6: version `GLIBC_2.34' not found"
    cause: This code was built against a newer glibc than the one that is found, usually on a newer operating system.
    fix: Build on the system that will run it, or on an older one, and with the site's compilers instead of conda's.
    source: ld.so(8)
  - name: wrong-libgomp
    lines:
      - 'libgomp\S*: version \S+ not found'
      - 'undefined reference to .*@+(?:oacc|gomp|omp)_'
      - 'undefined (?:symbol: |reference to .)acc_get_device_type'
      - '\boacc_2\S+ not (?:found|defined)'
    example: "libtorch_cpu.so: undefined reference to `acc_get_device_type@OACC_2.0'"
    cause: libgomp.so.1 is not the compiler's GNU OpenMP. With MKL, conda makes it a link to LLVM's OpenMP, which lacks symbols that Kineto's CUPTI needs.
    fix: Point the environment's lib/libgomp.so.1 at GCC's, which keeps MKL and the profiler; or install `_openmp_mutex=*=*_gnu` without MKL; or set USE_KINETO=0.
    source: https://github.com/pytorch/pytorch/issues/51026
  - name: two-openmp-runtimes
    lines: ['omp: error #15', 'mkl_threading_layer=intel is incompatible']
    example: 'OMP: Error #15: Initializing libiomp5.so, but found libomp.so already initialized.'
    cause: Two OpenMP runtimes are loaded into one process.
    fix: Set MKL_THREADING_LAYER=GNU, so that MKL shares GNU OpenMP with torch.
    source: https://github.com/pytorch/pytorch/issues/37377
  - name: mkl-not-linked
    lines: ['undefined reference to .(?:mkl_|vm[sd][a-z]|dfti)']
    example: "libtorch_cpu.so: undefined reference to `mkl_lapack_dsbrdbn'"
    cause: torch needs MKL, and the link has no MKL, or an incomplete or different one.
    fix: Install or load the MKL that torch was built with, put its lib folder on LIBRARY_PATH and LD_LIBRARY_PATH, and delete the CMake cache.
    source: https://github.com/pytorch/pytorch/issues/72653
  - name: openmp-not-linked
    lines: ['undefined symbol: (?:omp_[gs]et_|__kmpc_|gomp_)', 'undefined reference to .(?:omp_[gs]et_|__kmpc_|gomp_)']
    example: 'OSError: libmkl_intel_thread.so.2: undefined symbol: omp_get_max_active_levels'
    cause: The code needs an OpenMP runtime that was not linked. MKL's Intel threading layer needs libiomp5, and its GNU layer needs libgomp.
    fix: Set MKL_THREADING_LAYER=GNU, or link with `-fopenmp` and with the threading layer that belongs to the compiler.
    source: The oneMKL Developer Guide, on linking with threading libraries
  - name: mkl-changed
    lines: ['undefined symbol: (?:ijit|mkl)_', 'undefined reference to .ijit_', 'libmkl_\S+: cannot open shared object', 'mkl fatal error: cannot load']
    example: 'ImportError: libtorch_cpu.so: undefined symbol: iJIT_IsProfilingActive'
    cause: The MKL that is loaded is not the one that torch was built with. MKL 2024.1 dropped the iJIT symbols.
    fix: Install the MKL of the build again; for iJIT, pin `mkl=2024.0`.
    source: https://github.com/pytorch/pytorch/issues/123097
  - name: numpy-abi
    rank: dropped
    explains: 'numpy'
    lines: ['compiled using numpy 1\.x cannot be run', '_array_api not found', 'compiled against (?:api|abi) version', 'numpy\.dtype size changed', 'has no member named \S*elsize', 'runtimeerror: numpy is not available']
    example: 'UserWarning: Failed to initialize NumPy: _ARRAY_API not found'
    cause: torch was written or compiled for another NumPy ABI than the one installed, usually NumPy 1 against NumPy 2.
    fix: Pin numpy<2, or rebuild torch 2.3 or later against NumPy 2.
    source: https://github.com/TorchIO-project/torchio/pull/1183
  - name: torch-damaged
    lines: ['no module named .?torch\.(?:_c|version)\b', 'nameerror: name ._c. is not defined', 'module .torch\._c. has no attribute']
    context: ['-packages/torch/__init__\.py']
    example: |
      Traceback (most recent call last):
        File "/env/lib/python3.11/site-packages/torch/__init__.py", line 45, in <module>
          from torch._C import *
      ModuleNotFoundError: No module named 'torch._C'
    cause: The installed torch lacks a part of itself. Likely, it was built for another Python version, files of two versions are mixed, or a scratch purge has removed some.
    fix: Run `pip uninstall torch` until it finds none, remove what is left of its folder, and install it again. `hpctorch build` repairs a build.
    source: torch/__init__.py of pytorch/pytorch
  - name: source-folder-shadows
    lines: ["no module named .?torch\\._c\\b", "no module named .?torch\\.version", 'loaded the .torch/_c. folder', 'failed to load pytorch c extensions', 'nameerror: name ._c. is not defined', 'importing torchvision within its own root folder']
    example: 'ImportError: Failed to load PyTorch C extensions:'
    cause: Python was started in the source folder, whose unbuilt package shadows the installed one.
    fix: Run from another directory.
    source: https://github.com/pytorch/pytorch/issues/11222
  - name: misaligned-library
    lines: ['elf load command address/offset not (?:properly |page-)aligned']
    example: 'OSError: libgomp-a34b3233.so.1: ELF load command address/offset not properly aligned'
    cause: A library was damaged when the wheel was packed. patchelf 0.18 misaligns a segment as it rewrites the rpath.
    fix: Pack the wheel again from unpatched libraries, with patchelf 0.17.2.
    source: https://github.com/pytorch/pytorch/issues/97266
  - name: page-size
    lines: ['elf load command alignment not page-aligned']
    example: 'OSError: libtorch_global_deps.so: ELF load command alignment not page-aligned'
    cause: The library was linked for smaller memory pages than this kernel has. Arm and POWER nodes often have pages of 64 KB.
    fix: Compare with `getconf PAGESIZE`. Use a newer wheel, or build on this system, or link with `-Wl,-z,max-page-size=65536`.
    source: elf/dl-load.c of glibc
  - name: executable-stack
    lines: ['cannot enable executable stack']
    example: 'ImportError: libtorch_cpu.so: cannot enable executable stack as shared object requires: Invalid argument'
    cause: The library asks for an executable stack, which glibc 2.41 and later refuse when it is loaded at run time. One of its assembly files lacks the note that says otherwise.
    fix: Run `patchelf --clear-execstack` on the library, or link it with `-Wl,-z,noexecstack`, or use a newer torch.
    source: https://github.com/conda-forge/pytorch-cpu-feedstock/issues/350
  - name: static-tls
    lines: ['cannot allocate memory in static tls block', 'cannot load any more object with static tls']
    example: 'ImportError: libgomp-d22c30c5.so.1: cannot allocate memory in static TLS block'
    cause: Libraries that were loaded earlier have used up glibc's space for thread-local data. It is not a lack of memory.
    fix: Name that library in LD_PRELOAD, or import its package first.
    source: elf/dl-reloc.c of glibc
  - name: damaged-library
    lines: ['\.so\S*: (?:file too short|invalid elf header|cannot read file data)']
    example: 'OSError: libtorch_global_deps.so: file too short'
    cause: A library is cut short or is not a library. Its download or copy was interrupted, often by a full quota.
    fix: Check the quota, and install that package again with `--no-cache-dir`. For an hpctorch build, run its `build` command again.
    source: elf/dl-load.c of glibc
  - name: wrong-machine
    errno: ENOEXEC
    lines: ['wrong elf class']
    example: 'slurmstepd: error: execve(): /env/bin/python: Exec format error'
    cause: The program was built for another CPU architecture than this node's, such as x86-64 against Arm. For a script, the first line with `#!` is missing.
    fix: Compare `file PROGRAM` with `uname -m` on the node, and install or build on a node of that kind.
    source: ENOEXEC in execve(2)
  - name: python-mismatch
    lines: ['undefined symbol: _?py[a-z_]', 'python version mismatch: module was compiled', 'libpython3\S+: cannot open shared object']
    example: 'ImportError: libtorch_python.so: undefined symbol: _PyThreadState_UncheckedGet'
    cause: The code was built for another Python than the one that runs it, or that Python's library is not found.
    fix: Load the Python that it was built with, and take other torch and Python folders out of PYTHONPATH and LD_LIBRARY_PATH.
    source: https://docs.python.org/3/c-api/stable.html
  - name: cpu-too-old
    signal: SIGILL
    lines: ['^(?!.*(?:cuda|hip|hsa|warp|gpu).*illegal).*illegal instruction', 'cpu does not support x86-64-v', 'cpu isa level is lower than required', 'and the processor support intel']
    example: 'srun: error: n1: task 0: Illegal instruction (core dumped)'
    cause: The code uses instructions that this CPU lacks. It, or a module it loads, was built for a newer CPU, as with `-march=native`.
    fix: Rebuild on the oldest kind of node that will run it, without `-march=native`, and load the modules for this CPU.
    source: SIGILL in signal(7)

torchvision:
  - name: torchvision-mismatch
    lines:
      - 'operator torchvision::\w+ does not exist'
      - "couldn.{1,3}t load custom c\\+\\+ ops"
      - 'no such operator (?:torchvision|image)::'
      - 'torchvision/\S+\.so: undefined symbol'
      - "partially initialized module .torchvision. .*has no attribute .extension"
    example: "RuntimeError: Couldn't load custom C++ ops."
    cause: torchvision was built against a different torch than the one imported, so its operators do not load.
    fix: Keep one torch, and rebuild the matching torchvision against it with `--no-deps --no-build-isolation`.
    source: https://github.com/pytorch/vision/issues/9174
  - name: torchvision-image-unloadable
    rank: silent
    lines: ['failed to load image python extension']
    example: "UserWarning: Failed to load image Python extension: 'libjpeg.so.9: cannot open shared object file'"
    cause: torchvision cannot decode images. It was built against a different torch, or its libjpeg or libpng is not found.
    fix: Rebuild the matching torchvision against this torch, and keep its image libraries on the loader's path.
    source: torchvision/io/image.py of pytorch/vision
  - name: torchvision-without-gpu
    lines: ["could not run .torchvision::\\w+. with arguments from the .(?:cuda|hip)", 'not compiled with nvjpeg support']
    example: "NotImplementedError: Could not run 'torchvision::roi_align' with arguments from the 'CUDA' backend."
    cause: torchvision was built without CUDA, as it is when no GPU is visible at build time.
    fix: Rebuild it with FORCE_CUDA=1 (exactly 1) and TORCH_CUDA_ARCH_LIST set.
    source: https://github.com/easybuilders/easybuild-easyblocks/pull/2931
  - name: extension-without-gpu
    lines: ['not compiled with (?:gpu|cuda) support']
    example: 'RuntimeError: Not compiled with GPU support'
    cause: An extension, such as torchvision or detectron2, was built without CUDA, as happens when no GPU is visible at build time.
    fix: Rebuild the package that the traceback names, with FORCE_CUDA=1, CUDA_HOME and TORCH_CUDA_ARCH_LIST set.
    source: setup.py of pytorch/vision
  - name: torchvision-without-codec
    lines: ['not compiled with lib(?:jpeg|png|webp)', 'fatal error: (?:jpeglib|png)\.h: no such file']
    example: 'RuntimeError: decode_png: torchvision not compiled with libPNG support'
    cause: torchvision did not find an image library's headers when it was built.
    fix: Point TORCHVISION_INCLUDE and TORCHVISION_LIBRARY at libjpeg-turbo and libpng, and rebuild torchvision.
    source: https://github.com/easybuilders/easybuild-easyblocks/pull/3322

Names that a version lacks:
  - name: cuda-version
    missing: '(?:cuda(?!(?-i:_[a-z]))[a-z_]|cu(?:blas|sparse|solver|fft|rand|pti|file|dnn)|cub\b|thrust\b|nvrtc|nvml|__nv_)[\w:]*'
    example: "context_impl.cc:236:15: error: 'struct cudaDeviceProp' has no member named 'computeMode'"
    cause: The code uses a part of $name that this CUDA toolkit or cuDNN does not have. Either a newer CUDA has removed it, or it came only with a later one.
    fix: Use a CUDA and cuDNN release that these sources support (RELEASE.md of PyTorch lists them), or newer sources. torch before 2.9 needs CUDA 12 or older.
    source: https://github.com/pytorch/tensorpipe/pull/464
  - name: nccl-version
    missing: 'nccl\w+'
    example: "NCCLUtils.hpp:12:3: error: 'ncclConfig_t' does not name a type"
    cause: The code uses $name in a way that this NCCL's header does not have, so this NCCL is of another version than the sources expect.
    fix: Set NCCL_ROOT (`cuda.nccl`) to a newer NCCL, or let torch compile its own. Check that no other nccl.h comes first on the include path.
    source: torch/csrc/distributed/c10d/NCCLUtils.hpp of pytorch/pytorch
  - name: rocm-version
    missing: '(?:hip(?!(?-i:_[a-z]))|roc(?:blas|prim|solver|sparse|tracer|m)|miopen|__hip)\w+'
    example: "Blas.cpp:8:1: error: unknown type name 'hipblasDatatype_t'"
    cause: The code uses $name in a way that this ROCm does not have, so this ROCm is older or newer than the sources support.
    fix: Use a ROCm release that goes with these sources (RELEASE.md of PyTorch lists them), and run hipify on a clean tree.
    source: RELEASE.md of pytorch/pytorch
  - name: python-api-version
    missing: '(?-i:_?Py[A-Z_])\w+'
    example: "python_tracer.cpp:9:5: error: 'PyFrameObject' has no member named 'f_code'"
    cause: The code uses $name in a way that this Python or NumPy does not have. These sources are older than that version.
    fix: Use a Python (`conda.python`) and a NumPy that these sources support, or newer sources.
    source: https://docs.python.org/3/c-api/stable.html
  - name: torch-api-version
    rank: vague
    missing: '(?:(?:at|c10|torch)(?:::\w+)+|c10\b|at\b|torch\b|thc\w+|at_[a-z_]+|torch_[a-z_]+)'
    lines: ['fatal error: (?P<name>thc?/thc?\w*\.h)']
    example: "ops.cu:31:3: error: 'AT_CHECK' was not declared in this scope"
    cause: The code uses a part of $name that these torch headers do not have. An extension was written for another torch version; or, in PyTorch's own build, another torch's headers come first.
    fix: Use a release of the extension that supports this torch. In PyTorch's own build, uninstall other copies of torch, and build in a clean folder.
    source: https://docs.pytorch.org/docs/stable/cpp_extension.html
  - name: ffmpeg-version
    missing: '(?:av_|avcodec|avformat|avstream|avframe|avpacket|ff_api)\w*'
    lines: ['error: .*\bavlockop', 'error: .*\bavinputformat', 'fatal error: (?:libav|libsw)\w+/\S+: no such file', 'could not load libtorchcodec']
    example: "decoder.cpp:24:10: error: 'AV_LOCK_CREATE' was not declared in this scope"
    cause: The video or audio code needs another version of FFmpeg than it found, or FFmpeg's headers or libraries are missing.
    fix: Load an FFmpeg that this release supports. To build without it, set TORCHVISION_USE_FFMPEG=0, or USE_FFMPEG=0 for torchaudio. torchcodec must also suit the torch version.
    source: https://github.com/pytorch/vision/issues/5928
  - name: bundled-library-version
    rank: vague
    missing: '(?:google::protobuf|protobuf_|pybind11|fmt\b|onnx|dnnl|ideep|flatbuffers|eigen\b|xnn_|cpuinfo_|gloo\b|sleef|asmjit|fbgemm|libkineto|cutlass)[\w:]*'
    lines: ['generated by an? (?:older|newer) version of (?P<name>protoc)']
    example: "a.cpp:4:9: error: 'xnn_operator_t' was not declared in this scope"
    cause: The code uses $name from a library that PyTorch bundles, and got another version of it. Likely, the submodules are not at this commit's versions, or conda's or the system's headers come first.
    fix: Run `git submodule sync && git submodule update --init --recursive`, take other copies of that library out of CPATH and the environment, and build in a clean folder.
    source: CONTRIBUTING.md of pytorch/pytorch
  - name: tensorpipe-off
    lines: ["cannot import name .(?:_default_num_worker_threads|_tensorpiperpcbackendoptionsbase|tensorpipeagent)"]
    example: "ImportError: cannot import name '_DEFAULT_NUM_WORKER_THREADS' from 'torch._C._distributed_rpc'"
    cause: This torch was built with USE_TENSORPIPE=0, which its Python code does not allow for.
    fix: Rebuild with USE_TENSORPIPE=1.
    source: https://github.com/pytorch/pytorch/issues/97397
  - name: python-package-version
    rank: vague
    lines:
      - "cannot import name .(?P<name>\\w+). from .(?P<package>\\w+)\\b(?![\\w.]*. \\(/(?!.*(?:-packages|torch)))"
      - "attributeerror: module .(?P<package>\\w+)[\\w.]*. has no attribute .(?P<name>\\w+)"
      - "no module named .(?P<package>torch\\w*|numpy|triton|setuptools)\\.(?P<name>[\\w.]+)"
    example: "ImportError: cannot import name 'container_abcs' from 'torch._six'"
    cause: The installed $package has no $name. Likely, it is of another version than the one that the calling code was written for, or two installations of it are mixed.
    fix: Compare `pip show $package` with what the caller requires, and upgrade one of the two. `python -c 'import $package; print($package.__file__)'` shows which copy is used.
    source: https://docs.python.org/3/library/exceptions.html#ImportError

Other:
  - name: no-lapack
    lines: ['requires compiling pytorch with lapack', 'lapack library not found in compilation', 'could not find (?:openblas|flexiblas)$']
    example: 'RuntimeError: Calling torch.linalg.lu_factor on a CPU tensor requires compiling PyTorch with LAPACK.'
    cause: The build found no BLAS with LAPACK.
    fix: Install or load OpenBLAS or MKL, name it in BLAS, and rebuild.
    source: cmake/Dependencies.cmake of pytorch/pytorch
  - name: cuda-dropped
    rank: silent
    lines: ['(?:caffe2|pytorch): cuda cannot be found', 'cannot find cudnn library']
    example: '  Cannot find cuDNN library.  Turning the option off'
    cause: CMake did not find CUDA or cuDNN and only warned, so this torch will lack it.
    fix: If it is wanted, set CUDA_HOME and CUDNN_ROOT (`cuda.home`, `cuda.cudnn`), delete the CMake cache, and configure again.
    source: cmake/public/cuda.cmake of pytorch/pytorch
  - name: torch-libraries-not-loaded
    rank: vague
    lines: ['error: (?P<name>lib(?:c10|torch)\w*\.so): cannot open shared object']
    example: 'ImportError: libc10.so: cannot open shared object file: No such file or directory'
    cause: An extension needs torch's $name, which is not loaded. Likely, it was imported before torch, or it was built for another torch, such as one with CUDA.
    fix: Run `import torch` first. If that does not help, rebuild the extension against this torch with `--no-build-isolation`.
    source: torch/utils/cpp_extension.py of pytorch/pytorch
  - name: torch-libraries-mixed
    rank: vague
    lines: ['/(?P<library>lib(?:torch|c10|shm)(?:_\w+)?\.so): undefined symbol: _z\w{1,4}(?:3c10|2at|5torch|6caffe2)']
    example: 'ImportError: /env/torch/lib/libtorch_python.so: undefined symbol: _ZN2at3xpu5sleepEm'
    cause: $library lacks a symbol of torch's own. Likely, another torch's libraries are on LD_LIBRARY_PATH, or the build mixed old objects, two compilers, or options that leave that function out.
    fix: '`hpctorch doctor` shows which libraries are loaded. If they all belong to this torch, build again in a clean tree with one compiler and the default options.'
    source: ld.so(8)
  - name: library-missing
    rank: vague
    lines: ['(?:error|libraries|could not load|failed).*?(?P<name>[^\s/:]+): cannot open shared object', 'error: (?P<name>lib\S+) not found in the system path']
    example: 'ImportError: libcudnn.so.9: cannot open shared object file: No such file or directory'
    cause: The library $name, which the code needs, is not on the loader's path. If it is one of CUDA's, its number says which CUDA release the code was built for.
    fix: Load the same modules as for the build (source `activate.sh`), or add the library's folder to LD_LIBRARY_PATH.
    source: ld.so(8)
  - name: extension-abi
    rank: vague
    lines: ['undefined symbol: _z\w{1,4}(?:3c10|2at|5torch|6caffe2)', 'undefined symbol: (?:aoti_torch|torch_library|thp)']
    example: 'ImportError: ext.so: undefined symbol: _ZN3c104impl8GPUTrace13gpuTraceStateE'
    cause: An extension was built against a different torch, or another torch's libraries are on LD_LIBRARY_PATH.
    fix: Rebuild the extension against this torch with `--no-build-isolation`, keep one torch in sight, and import torch before the extension.
    source: https://docs.pytorch.org/docs/stable/cpp_extension.html
  - name: compiler-crash
    rank: vague
    lines: ['internal compiler error', 'died due to signal (?:11|7|6)\b']
    example: "nvcc error   : 'cicc' died due to signal 11 (Invalid memory reference)"
    cause: The compiler crashed. That is more often a full TMPDIR or too little memory than a bug in it.
    fix: Check the free space in TMPDIR, and lower MAX_JOBS. If it crashes on the same file again, use another version of the compiler.
    source: https://github.com/pytorch/pytorch/issues/2046
  - name: cmake-package-version
    rank: vague
    lines: ['could not find a configuration file for package "(?P<name>[\w-]+)"', 'could not find (?P<name>[\w-]+): found unsuitable version']
    example: '  Could not find a configuration file for package "hip" that is compatible'
    cause: CMake found the package $name, but not in a version that these sources accept.
    fix: Load a version that suits the sources, and put its folder first in CMAKE_PREFIX_PATH.
    source: https://cmake.org/cmake/help/latest/command/find_package.html
  - name: cmake-target-missing
    rank: vague
    lines: ['links to target "(?P<name>[\w:+-]+)" but the target', 'the link interface of target "(?P<name>[\w:+-]+)" contains']
    example: '  Target "libtorchaudio" links to target "torch::xpurt" but the target was'
    cause: CMake does not know a target that $name stands for or needs. Likely, its library was not found, or this CMake or toolkit is older or newer than the sources expect.
    fix: Look for an earlier "Could NOT find" line. Load that library, or use the CMake and toolkit versions that the sources name.
    source: https://cmake.org/cmake/help/latest/policy/CMP0028.html
  - name: cmake-file-missing
    rank: vague
    lines: ['include could not find (?:requested|load) file', 'cannot find source file:']
    example: '  include could not find requested file:'
    cause: A file that CMake needs does not exist. Likely, a submodule is empty or out of date, or CMake took a package from its build folder and not from its installation.
    fix: Run `git submodule update --init --recursive`. For an extension, set CMAKE_PREFIX_PATH to `torch.utils.cmake_prefix_path`.
    source: https://cmake.org/cmake/help/latest/command/include.html
  - name: cmake-package-missing
    rank: vague
    lines: ['could not find a package configuration file provided by "(?P<name>[\w-]+)"', 'by not providing "find(?P<name>[\w-]+)\.cmake"', '(?:^\s*|: )could not find (?P<name>[\w-]+) \(missing', 'could not find (?P<name>[a-z\d]+)\w* using the following']
    example: '  Could not find a package configuration file provided by "Torch" with any'
    cause: CMake needs the package $name, and did not find it.
    fix: Load or install it, and put its folder on CMAKE_PREFIX_PATH. For Torch, `python -c 'import torch; print(torch.utils.cmake_prefix_path)'` prints the folder.
    source: find_package in cmake-commands(7)
  - name: cxx11-abi
    rank: vague
    lines: ['undefined reference to .(?:c10|at|torch)::.*(?:__cxx11|std::string const)']
    example: "a.o: undefined reference to `c10::Error::Error(c10::SourceLocation, std::__cxx11::basic_string<char>)'"
    cause: Likely, this code and torch were compiled with different values of _GLIBCXX_USE_CXX11_ABI, or against different torch releases.
    fix: Compile with the value that `torch.compiled_with_cxx11_abi()` gives, against the headers of the torch that is linked.
    source: https://gcc.gnu.org/onlinedocs/libstdc++/manual/using_dual_abi.html
  - name: libstdcxx-not-linked
    rank: vague
    lines: ['undefined reference to .(?:std::|__cxa_|operator (?:new|delete))']
    example: "a.cpp:(.text+0xee): undefined reference to `std::runtime_error::runtime_error(char const*)'"
    cause: The link lacks a part of the C++ library. Likely, an older libstdc++ than the compiler's, such as conda's, comes first, or gcc was used in place of g++.
    fix: Compare `g++ -print-file-name=libstdc++.so` with the -L folders of the link command. Update conda's libstdcxx-ng, and use one compiler for everything.
    source: https://gcc.gnu.org/onlinedocs/libstdc++/manual/abi.html
  - name: link-library-missing
    rank: vague
    lines: ['ld\S*: cannot find -l(?P<name>[\w.+-]+)', 'unable to find library -l(?P<name>[\w.+-]+)']
    example: '/usr/bin/ld: cannot find -lcuda: No such file or directory'
    cause: The linker did not find lib$name.so. Its module or its development package is missing, or its folder is not searched.
    fix: Add the folder of lib$name.so to LIBRARY_PATH. On a node without a GPU driver, libcuda.so is in the toolkit's lib64/stubs.
    source: ld(1)
  - name: header-missing
    rank: vague
    lines: ['fatal error: \W?(?P<name>[\w./+-]+).?(?:: no such file| file not found)']
    example: 'fatal error: numa.h: No such file or directory'
    cause: The header $name was not found. Likely, the package that owns it is not installed or loaded, or is of a version that does not have it.
    fix: Load or install that package, with its headers. If it is part of PyTorch's sources, update the submodules and build in a clean folder.
    source: https://gcc.gnu.org/onlinedocs/cpp/Search-Path.html
  - name: linked-library-mismatch
    rank: vague
    lines: ['(?P<library>[^\s/:]+): undefined symbol: (?P<name>[^\s,]+)', '(?P<library>[^\s/:]+): version `(?P<name>[\w.]+). not found', '(?P<library>[^\s/:]+): symbol (?P<name>\w+),? version \S+ not defined']
    example: 'ImportError: /env/lib/libfoo.so.1: undefined symbol: bar_init'
    cause: The loader cannot find $name for $library. Likely, another version of the library that owns it is loaded than the one it was built against.
    fix: Run `ldd` on that file, or `hpctorch doctor`, to see which copies are loaded, and take the wrong one out of LD_LIBRARY_PATH.
    source: ld.so(8)
  - name: python-package-missing
    rank: weak
    lines: ["(?:modulenotfound|import)error: no module named \\W?(?P<name>[\\w.]+)"]
    example: "ModuleNotFoundError: No module named 'yaml'"
    cause: This Python has no module $name. Its package is missing, or is of a version without that module, or this is another Python than was meant.
    fix: Check `which python`, and install the package there (`conda.packages`). If it is torch that a build misses, add `--no-build-isolation`.
    source: https://pip.pypa.io/en/stable/reference/build-system/
  - name: git
    rank: summary
    lines: ['^\s*fatal: ']
    example: "fatal: reference is not a tree: 218d1b3"
    cause: git reports an error that no rule knows. Builds often survive one, so look further if its words do not fit.
    fix: Run the git command by hand. For submodules, run `git submodule sync` and then `git submodule update --init --recursive`.
    source: git(1)
  - name: wheel-failed
    rank: summary
    lines: ['failed building wheel for (?P<package>[\w.-]+)']
    example: '  ERROR: Failed building wheel for flash-attn'
    cause: pip could not build $package, and the error itself is not in this log.
    fix: Run pip again with `--verbose`, and keep all of its output.
    source: https://pip.pypa.io/en/stable/cli/pip_install/
  - name: mold
    rank: vague
    lines: ['mold: (?:error|fatal): ']
    example: 'mold: fatal: unknown command line option: --stub-group-size=1'
    cause: The linker mold reports an error. Likely, a symbol or a library is really missing, but mold may also lack something that GNU ld has.
    fix: To tell the two apart, link with the system's linker. In hpctorch, add `--set torch.env.USE_FAST_LINKER=0`; the compiled files come from ccache.
    source: mold(1)
