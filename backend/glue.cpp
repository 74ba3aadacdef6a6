// A c10d backend that forwards every call to hpctorch_mpi.group.Group. It holds no logic and includes no MPI header.
// Python cannot subclass c10d::Backend, or complete a future that c10d's C++ callers can read, in every release.
#include <pybind11/functional.h>
#include <pybind11/stl.h>
#include <torch/csrc/distributed/c10d/Backend.hpp>
#include <torch/csrc/utils/pybind.h>

namespace {

using Tensors = std::vector<at::Tensor>;
using TensorLists = std::vector<Tensors>;
using WorkPtr = c10::intrusive_ptr<c10d::Work>;
using Seconds = std::chrono::duration<double>;

// A reference to a Python object that any thread may drop, even after the interpreter has ended.
using Reference = std::shared_ptr<PyObject>;

Reference keep(py::object object) {
  return Reference(object.release().ptr(), [](PyObject* kept) {
    if (Py_IsInitialized()) {
      py::gil_scoped_acquire gil;
      Py_DECREF(kept);
    }
  });
}

PyObject* set_eval_frame = nullptr;

// Calls a method of a Python object. The caller holds the GIL.
// torch.compile is switched off meanwhile, because it would otherwise try to compile the backend's own code.
template <typename... Arguments>
py::object call(const Reference& object, const char* method, Arguments&&... arguments) {
  struct WithoutCompiler {
    py::object compiler = py::handle(set_eval_frame)(py::none());
    ~WithoutCompiler() {
      if (!compiler.is_none()) {
        py::handle restore = set_eval_frame;
        restore(compiler);
      }
    }
  } guard;
  return py::handle(object.get()).attr(method)(std::forward<Arguments>(arguments)...);
}

// The handle of one operation. Without a Python object, the operation ended before the call returned.
class Work : public c10d::Work {
 public:
  Work(int rank, c10d::OpType type, const char* title, Tensors outputs)
      : c10d::Work(rank, type, title), outputs_(std::move(outputs)) {}

  void follow(py::object work) {
    if (!work.is_none()) {
      work_ = keep(std::move(work));
    }
  }

  void end_profile_when_done() {
    if (recordFunctionEndCallback_) {
      getFuture()->addCallback([end = recordFunctionEndCallback_](c10::ivalue::Future&) { end(); });
    }
  }

  bool wait(std::chrono::milliseconds timeout) override {
    if (work_) {
      py::gil_scoped_acquire gil;
      call(work_, "wait", Seconds(timeout).count());
    }
    return true;
  }

  bool isCompleted() override { return ask("is_completed", true); }
  bool isSuccess() const override { return ask("is_success", true); }
  int sourceRank() const override { return ask("get_source_rank", -1); }
  Tensors result() override { return outputs_; }

  c10::intrusive_ptr<c10::ivalue::Future> getFuture() override {
    std::unique_lock<std::mutex> lock(mutex_);
    if (future_) {
      return future_;
    }
    std::vector<c10::Device> devices;
    if (!outputs_.empty() && !outputs_[0].is_cpu()) {
      devices.push_back(outputs_[0].device());
    }
    future_ = c10::make_intrusive<c10::ivalue::Future>(c10::ListType::ofTensors(), devices);
    lock.unlock();
    auto complete = [future = future_, outputs = outputs_](const std::optional<std::string>& error) {
      if (error) {
        future->setError(std::make_exception_ptr(std::runtime_error(*error)));
      } else {
        future->markCompleted(c10::IValue(outputs));
      }
    };
    if (work_) {
      py::gil_scoped_acquire gil;
      call(work_, "add_callback", py::cpp_function(complete, py::call_guard<py::gil_scoped_release>()));
    } else {
      complete(std::nullopt);
    }
    return future_;
  }

 private:
  template <typename Answer>
  Answer ask(const char* method, Answer if_ended) const {
    if (!work_) {
      return if_ended;
    }
    py::gil_scoped_acquire gil;
    return call(work_, method).template cast<Answer>();
  }

  Tensors outputs_;
  Reference work_;
  c10::intrusive_ptr<c10::ivalue::Future> future_;
};

// Before torch 2.8, most options do not say whether the caller will wait at once.
template <typename Options>
auto is_async(const Options& options, int) -> decltype(bool(options.asyncOp)) {
  return options.asyncOp;
}

template <typename Options>
bool is_async(const Options&, long) {
  return true;
}

// The reduce op reaches Python as its number and, for PREMUL_SUM, its factor.
using Reduction = std::pair<int, std::variant<double, at::Tensor>>;

Reduction describe(const c10d::ReduceOp& op) {
  if (op.op_ != c10d::ReduceOp::PREMUL_SUM) {
    return {op.op_, 1.0};
  }
  auto& factor = static_cast<c10d::NCCLPreMulSumSupplement&>(*op.supplement_);
  if (factor.tensor_factor.defined()) {
    return {op.op_, factor.tensor_factor};
  }
  return {op.op_, factor.double_factor};
}

Tensors join(const TensorLists& lists) {
  Tensors joined;
  for (const auto& list : lists) {
    joined.insert(joined.end(), list.begin(), list.end());
  }
  return joined;
}

class Backend : public c10d::Backend {
  using Type = c10d::OpType;

 public:
  Backend(int rank, int size, py::object group) : c10d::Backend(rank, size), group_(keep(std::move(group))) {}

  const std::string getBackendName() const override { return "mpi"; }
  void setSequenceNumberForGroup() override {}
  uint64_t getSequenceNumberForGroup() override { return collectives_; }

  WorkPtr allreduce(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    return start("mpi:all_reduce", Type::ALLREDUCE, tensors, options, tensors, describe(options.reduceOp));
  }

  WorkPtr allreduce_sparse(Tensors& tensors, const c10d::AllreduceOptions& options) override {
    return allreduce(tensors, options);
  }

  WorkPtr allreduce_coalesced(Tensors& tensors, const c10d::AllreduceCoalescedOptions& options) override {
    return allreduce(tensors, options);
  }

  WorkPtr reduce(Tensors& tensors, const c10d::ReduceOptions& options) override {
    return start("mpi:reduce", Type::REDUCE, tensors, options, tensors, describe(options.reduceOp), options.rootRank);
  }

  WorkPtr reduce_scatter(Tensors& outputs, TensorLists& inputs, const c10d::ReduceScatterOptions& options) override {
    auto op = describe(options.reduceOp);
    return start("mpi:reduce_scatter", Type::REDUCE_SCATTER, outputs, options, outputs, inputs, op);
  }

  WorkPtr _reduce_scatter_base(at::Tensor& output, at::Tensor& input, const c10d::ReduceScatterOptions& options)
      override {
    Tensors outputs = {output};
    Tensors inputs = {input};
    return reduce_scatter_tensor_coalesced(outputs, inputs, options);
  }

  WorkPtr reduce_scatter_tensor_coalesced(Tensors& outputs, Tensors& inputs, const c10d::ReduceScatterOptions& options)
      override {
    auto op = describe(options.reduceOp);
    return start("mpi:reduce_scatter_tensor", Type::_REDUCE_SCATTER_BASE, outputs, options, outputs, inputs, op);
  }

  WorkPtr broadcast(Tensors& tensors, const c10d::BroadcastOptions& options) override {
    return start("mpi:broadcast", Type::BROADCAST, tensors, options, tensors, options.rootRank);
  }

  WorkPtr allgather(TensorLists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override {
    return start("mpi:all_gather", Type::ALLGATHER, join(outputs), options, outputs, inputs);
  }

  WorkPtr allgather_coalesced(TensorLists& outputs, Tensors& inputs, const c10d::AllgatherOptions& options) override {
    return start("mpi:all_gather_coalesced", Type::ALLGATHER_COALESCED, join(outputs), options, outputs, inputs);
  }

  WorkPtr _allgather_base(at::Tensor& output, at::Tensor& input, const c10d::AllgatherOptions& options) override {
    Tensors outputs = {output};
    Tensors inputs = {input};
    return allgather_into_tensor_coalesced(outputs, inputs, options);
  }

  WorkPtr allgather_into_tensor_coalesced(Tensors& outputs, Tensors& inputs, const c10d::AllgatherOptions& options)
      override {
    return start("mpi:all_gather_into_tensor", Type::_ALLGATHER_BASE, outputs, options, outputs, inputs);
  }

  WorkPtr gather(TensorLists& outputs, Tensors& inputs, const c10d::GatherOptions& options) override {
    return start("mpi:gather", Type::GATHER, join(outputs), options, join(outputs), inputs, options.rootRank);
  }

  // Only newer releases declare this method, so it cannot be marked as an override.
  WorkPtr gather_into_tensor(at::Tensor& output, at::Tensor& input, const c10d::GatherOptions& options) {
    return start("mpi:gather_into_tensor", Type::GATHER, {output}, options, output, input, options.rootRank);
  }

  WorkPtr scatter(Tensors& outputs, TensorLists& inputs, const c10d::ScatterOptions& options) override {
    return start("mpi:scatter", Type::SCATTER, outputs, options, outputs, join(inputs), options.rootRank);
  }

  WorkPtr alltoall(Tensors& outputs, Tensors& inputs, const c10d::AllToAllOptions& options) override {
    return start("mpi:all_to_all", Type::ALLTOALL, outputs, options, outputs, inputs);
  }

  WorkPtr alltoall_base(
      at::Tensor& output,
      at::Tensor& input,
      std::vector<int64_t>& output_rows,
      std::vector<int64_t>& input_rows,
      const c10d::AllToAllOptions& options) override {
    return start(
        "mpi:all_to_all_single", Type::ALLTOALL_BASE, {output}, options, output, input, output_rows, input_rows);
  }

  WorkPtr barrier(const c10d::BarrierOptions& options) override {
    return start("mpi:barrier", Type::BARRIER, {}, options);
  }

  WorkPtr send(Tensors& tensors, int peer, int tag) override {
    return forward("mpi:send", Type::SEND, tensors, "send", tensors, peer, tag);
  }

  WorkPtr recv(Tensors& tensors, int peer, int tag) override {
    return forward("mpi:recv", Type::RECV, tensors, "receive", tensors, peer, tag);
  }

  WorkPtr recvAnysource(Tensors& tensors, int tag) override {
    return forward("mpi:recvAnySource", Type::RECVANYSOURCE, tensors, "receive", tensors, std::optional<int>(), tag);
  }

  void startCoalescing() override {
    py::gil_scoped_acquire gil;
    call(group_, "start_batch");
  }

  WorkPtr endCoalescing() override { return forward(nullptr, Type::COALESCED, {}, "end_batch"); }

  // Only newer releases declare this method, so it cannot be marked as an override.
  void setTimeout(std::chrono::milliseconds timeout) {
    py::gil_scoped_acquire gil;
    call(group_, "set_timeout", Seconds(timeout).count());
  }

 private:
  template <typename Options, typename... Arguments>
  WorkPtr start(const char* title, Type type, Tensors outputs, const Options& options, const Arguments&... arguments) {
    collectives_++;
    double timeout = Seconds(options.timeout).count();
    return forward(title, type, std::move(outputs), "start", title, is_async(options, 0), timeout, arguments...);
  }

  template <typename... Arguments>
  WorkPtr forward(const char* title, Type type, Tensors outputs, const char* method, const Arguments&... arguments) {
    auto work = c10::make_intrusive<Work>(rank_, type, title, std::move(outputs));
    {
      py::gil_scoped_acquire gil;
      work->follow(call(group_, method, arguments...));
    }
    work->end_profile_when_done();
    return work;
  }

  Reference group_;
  std::atomic<uint64_t> collectives_{0};
};

}  // namespace

PYBIND11_MODULE(_glue, module) {
  py::object eval_frame = py::module_::import("torch._C._dynamo.eval_frame");
  set_eval_frame = py::object(eval_frame.attr("set_eval_frame")).release().ptr();
  py::class_<Backend, c10d::Backend, c10::intrusive_ptr<Backend>>(module, "Backend")
      .def(py::init([](int rank, int size, py::object group) {
        return c10::make_intrusive<Backend>(rank, size, std::move(group));
      }));
}
