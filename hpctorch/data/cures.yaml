# Faults in PyTorch's own sources that hpctorch cures in a source build. The manifest names the cures that were applied.
# A cure's name is part of the wheel's identity, so give a changed cure a new name.
#
# A cure applies if every text under `replace` is in `file`, and the pattern `unless`, if any, is not found in `witness`.
# So it leaves alone a release that does not have the fault, and a fork that has its own cure.
# A cure that changes needs a new name, because only its name tells a workspace to look at the sources again.
- name: subgroup-hang
  # Ranks outside a new group return early in Python, while its members wait for the whole world in C++.
  # Only the members call MPI_Comm_create_group. Its tag is arbitrary.
  source: https://github.com/pytorch/pytorch/issues/142095
  witness: torch/distributed/distributed_c10d.py
  # MPI is dealt with before the early return. In doubt the cure is applied, since ranks outside the group may call it too.
  unless: '(?s)def _new_process_group_helper\((?:(?!return GroupMember\.NON_GROUP_MEMBER).)*?(?:Backend\.MPI|"mpi")'
  file: torch/csrc/distributed/c10d/ProcessGroupMPI.cpp
  replace:
    "      MPI_Barrier(MPI_COMM_WORLD);\n": ""
    "MPI_Comm_create(MPI_COMM_WORLD, ranksGroup, ": "MPI_Comm_create_group(MPI_COMM_WORLD, ranksGroup, 32001, "
- name: mpi-foreign-world
  # Under torchrun every process is an MPI world of one, and each trains a model of its own.
  source: docs/backend.md
  file: torch/csrc/distributed/c10d/ProcessGroupMPI.cpp
  replace:
    "  MPI_Comm groupComm = MPI_COMM_WORLD;\n": |2
        MPI_Comm groupComm = MPI_COMM_WORLD;
        int mpiSize = 0;
        MPI_CHECK(MPI_Comm_size(MPI_COMM_WORLD, &mpiSize));
        const char* jobSize = std::getenv("WORLD_SIZE");
        TORCH_CHECK(
            !jobSize || !*jobSize || std::atoi(jobSize) == mpiSize,
            "The MPI backend cannot be used here: the job's world size is ", jobSize, ", but MPI's is ", mpiSize,
            ". Start one task for each rank with srun or mpirun, or use the gloo or nccl backend under torchrun.");
- name: mpi-isend-lifetime
  # The handle of an isend does not keep its tensor, so a temporary is freed while MPI still reads it.
  source: docs/backend.md
  file: torch/csrc/distributed/c10d/ProcessGroupMPI.cpp
  replace:
    "      std::vector<at::Tensor>(),\n      \"mpi:send\",": "      tensors,\n      \"mpi:send\","
- name: mpi-large-count
  # MPI's counts are of type int, and a larger one is cut off without a word.
  source: docs/backend.md
  file: torch/csrc/distributed/c10d/ProcessGroupMPI.cpp
  replace:
    "void checkSingleTensorHelper(const at::Tensor& tensor) {\n": |
      void checkSingleTensorHelper(const at::Tensor& tensor) {
        TORCH_CHECK(
            tensor.numel() <= 2147483647,
            "Upstream's MPI backend cannot move a tensor of ", tensor.numel(), " elements. Split it, or use mpi.backend: hpctorch.");
- name: mpi-own-communicator
  # The default group's thread uses MPI_COMM_WORLD, where its collectives mix with those of the user's mpi4py.
  # Two threads may be in MPI only with MPI_THREAD_MULTIPLE. Without that, a collective ends before its call returns.
  source: docs/backend.md
  file: torch/csrc/distributed/c10d/ProcessGroupMPI.cpp
  replace:
    "nullptr, nullptr, MPI_THREAD_SERIALIZED, &mpiThreadSupport_": "nullptr, nullptr, MPI_THREAD_MULTIPLE, &mpiThreadSupport_"
    "    // If no ranks are specified, assume we're creating the root group\n": |2
          if (ranks.empty()) {
            MPI_CHECK(MPI_Comm_dup(MPI_COMM_WORLD, &groupComm));
          }
    "  queueProduceCV_.notify_one();\n  return work;\n": |2
        queueProduceCV_.notify_one();
        int threadLevel = MPI_THREAD_SINGLE;
        MPI_CHECK(MPI_Query_thread(&threadLevel));
        if (threadLevel < MPI_THREAD_MULTIPLE && std::this_thread::get_id() != workerThread_.get_id()) {
          work->wait();
        }
        return work;
- name: mpi-gpu-stream
  # MPI knows no streams. So the caller waits for its kernels, and the group's thread for its copies around each call.
  source: https://github.com/pytorch/pytorch/issues/38642
  file: torch/csrc/distributed/c10d/ProcessGroupMPI.cpp
  replace:
    "c10::DeviceGuard guard(": "WaitingDeviceGuard guard("
    "// Checking the input tensor's validity\n": |
      void waitForStream(c10::Device device) {
        if (device.is_cuda()) {
          c10::impl::VirtualGuardImpl(device.type()).getStream(device).synchronize();
        }
      }

      struct WaitingDeviceGuard {
        explicit WaitingDeviceGuard(c10::Device device) : guard(device) {
          waitForStream(device);
        }
        ~WaitingDeviceGuard() noexcept(false) {
          waitForStream(guard.current_device());
        }
        c10::DeviceGuard guard;
      };

    "  if (tensor.is_sparse()) {\n": "  waitForStream(tensor.device());\n  if (tensor.is_sparse()) {\n"
- name: mkl-fft-strides
  # From 2024.1, MKL refuses an input with a stride of 0, which is what the gradient of a sum has.
  source: https://github.com/pytorch/pytorch/issues/154477
  witness: aten/src/ATen/native/mkl/SpectralOps.cpp
  unless: "154477"
  file: aten/src/ATen/native/mkl/SpectralOps.cpp
  replace:
    "  auto descriptor = _plan_mkl_fft(\n      input.strides(),": |2-
        for (const auto axis : c10::irange(input.dim())) {
          if (input.stride(axis) == 0) input = input.clone(MemoryFormat::Contiguous);
        }
        auto descriptor = _plan_mkl_fft(input.strides(),
- name: store-without-libuv
  # libuv comes with TensorPipe. Without it, Gloo, NCCL and torchrun cannot start, and torchrun ignores USE_LIBUV=0.
  # The store then takes its other backend. A build that has libuv behaves as before.
  source: torch/csrc/distributed/c10d/TCPStore.cpp of pytorch/pytorch
  witness: torch/csrc/distributed/c10d/TCPStore.cpp
  unless: '(?i)fall\w* back.*libuv'
  file: torch/csrc/distributed/c10d/TCPStore.cpp
  replace:
    "opts.useLibUV ? create_libuv": "(opts.useLibUV && is_libuv_tcpstore_backend_available()) ? create_libuv"
    "usingLibUv_{opts.useLibUV}": "usingLibUv_{opts.useLibUV && ::c10d::detail::is_libuv_tcpstore_backend_available()}"
    "  if (opts.useLibUV) {\n    TORCH_CHECK": "  if (usingLibUv_) {\n    TORCH_CHECK"
