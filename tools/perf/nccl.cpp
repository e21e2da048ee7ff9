#include "tools/perf/nccl.hpp"

#include <dlfcn.h>

#include <filesystem>

#include "kernels/program/base.hpp"
#include "util/error.hpp"

namespace gpucoll::perf {
namespace {

// NCCL 2's enum values for each `Element` and `Operator`, copied so that the build needs no NCCL.
constexpr std::array kTypes = {2, 4, 7, 8, 6, 9};
constexpr std::array kOperators = {0, 3, 2};
using UniqueId = std::array<char, 128>;

}  // namespace

template <class Signature>
Signature* Nccl::function(const char* name) const {
  void* symbol = dlsym(library_, name);
  if (symbol == nullptr) throw std::runtime_error(dlerror());
  return reinterpret_cast<Signature*>(symbol);
}

Nccl::Nccl(const Options& options, int rank, int ranks)
    : library_(dlopen(std::filesystem::absolute(options.nccl).c_str(), RTLD_NOW)),
      type_(kTypes.at(static_cast<int>(options.element))),
      op_(kOperators.at(static_cast<int>(options.op))) {
  if (library_ == nullptr) throw std::runtime_error(dlerror());
  UniqueId id{};
  if (rank == 0) check(function<int(UniqueId*)>("ncclGetUniqueId")(&id));
  MPI_Bcast(id.data(), id.size(), MPI_CHAR, 0, MPI_COMM_WORLD);
  void* comm = nullptr;
  check(function<int(void**, int, UniqueId, int)>("ncclCommInitRank")(&comm, ranks, id, rank));
  comm_ = {comm, function<int(void*)>("ncclCommDestroy")};
}

void Nccl::check(int result) const {
  if (result == 0) return;
  throw std::runtime_error(fmt::format("NCCL: {}. {}",
                                       function<const char*(int)>("ncclGetErrorString")(result),
                                       function<const char*(void*)>("ncclGetLastError")(nullptr)));
}

std::string Nccl::version() const {
  int code = 0;
  check(function<int(int*)>("ncclGetVersion")(&code));
  return fmt::format("NCCL {}.{}.{}", code / 10000, code / 100 % 100, code % 100);
}

std::shared_ptr<void> Nccl::allocate_window(size_t bytes) const {
  constexpr size_t kWindowAlignment = 4096;
  constexpr int kSymmetric = 1;
  bytes = round_up(bytes, kWindowAlignment);
  void* address = nullptr;
  check(function<int(void**, size_t)>("ncclMemAlloc")(&address, bytes));
  const std::shared_ptr<void> memory(address, function<int(void*)>("ncclMemFree"));
  void* window = nullptr;
  check(function<int(void*, void*, size_t, void**, int)>("ncclCommWindowRegister")(
      comm_.get(), address, bytes, &window, kSymmetric));
  return {address, [=, comm = comm_, kept = memory,
                    deregister = function<int(void*, void*)>("ncclCommWindowDeregister")](void*) {
            if (window != nullptr) deregister(comm.get(), window);
          }};
}

template <class... Parameters>
Enqueue Nccl::bind_call(const char* name, Parameters... parameters) const {
  return [=, this, enqueue = function<int(Parameters..., void*, void*)>(name)](void* stream) {
    check(enqueue(parameters..., comm_.get(), stream));
  };
}

Enqueue Nccl::bind(std::string_view collective, const Arguments& arguments) const {
  const auto call = [&](const char* name, auto... more) {
    return bind_call(name, arguments.input, arguments.output, static_cast<size_t>(arguments.count),
                     type_, more...);
  };
  if (collective == "allreduce") return call("ncclAllReduce", op_);
  if (collective == "reduce") return call("ncclReduce", op_, arguments.root);
  if (collective == "reduce_scatter_block") return call("ncclReduceScatter", op_);
  if (collective == "allgather") return call("ncclAllGather");
  if (collective == "gather") return call("ncclGather", arguments.root);
  if (collective == "scatter") return call("ncclScatter", arguments.root);
  if (collective == "alltoall") return call("ncclAlltoAll");
  if (collective == "sendrecv") {
    const auto count = static_cast<size_t>(arguments.count);
    return [this, start = function<int()>("ncclGroupStart"), end = function<int()>("ncclGroupEnd"),
            send = bind_call("ncclSend", arguments.input, count, type_, arguments.next()),
            receive = bind_call("ncclRecv", arguments.output, count, type_, arguments.previous())](
               void* stream) {
      check(start());
      send(stream);
      receive(stream);
      check(end());
    };
  }
  return bind_call("ncclBcast", arguments.bcast_buffer(), static_cast<size_t>(arguments.count),
                   type_, arguments.root);
}

}  // namespace gpucoll::perf
