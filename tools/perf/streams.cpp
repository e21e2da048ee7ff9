#include "tools/perf/streams.hpp"

#include "include/gpucoll.h"
#include "tools/perf/gpu.hpp"

namespace gpucoll::perf {
namespace {

void check(gpucoll_result result) {
  if (result != GPUCOLL_SUCCESS) throw std::runtime_error(gpucoll_last_error());
}

gpucoll_result call(std::string_view name, const Arguments& a, gpucoll_stream stream) {
  if (name == "allreduce")
    return gpucoll_allreduce(a.input, a.output, a.count, a.type, a.op, a.comm, stream);
  if (name == "reduce")
    return gpucoll_reduce(a.input, a.output, a.count, a.type, a.op, a.root, a.comm, stream);
  if (name == "reduce_scatter_block")
    return gpucoll_reduce_scatter(a.input, a.output, a.count, a.type, a.op, a.comm, stream);
  if (name == "bcast")
    return gpucoll_bcast(a.bcast_buffer(), a.count, a.type, a.root, a.comm, stream);
  if (name == "sendrecv") {
    check(gpucoll_group_start());
    check(gpucoll_send(a.input, a.count, a.type, a.next(), a.comm, stream));
    check(gpucoll_recv(a.output, a.count, a.type, a.previous(), a.comm, stream));
    return gpucoll_group_end();
  }
  if (name == "gather" || name == "scatter") {
    return (name == "gather" ? gpucoll_gather : gpucoll_scatter)(
        a.input, a.count, a.type, a.output, a.count, a.type, a.root, a.comm, stream);
  }
  return (name == "allgather" ? gpucoll_allgather : gpucoll_alltoall)(
      a.input, a.count, a.type, a.output, a.count, a.type, a.comm, stream);
}

}  // namespace

bool has_stream_call(std::string_view collective) {
  constexpr std::array kNames = {"allreduce", "reduce", "bcast",   "reduce_scatter_block",
                                 "allgather", "gather", "scatter", "alltoall",
                                 "sendrecv"};
  return std::ranges::count(kNames, collective) > 0;
}

Enqueue bind_stream_call(const Collective& collective, const Arguments& arguments, bool window) {
  check(gpucoll_comm_prepare(arguments.comm));
  std::vector<std::shared_ptr<void>> windows;
  const auto add_window = [&](void* base, Blocks blocks) {
    check(gpucoll_window_register(base, arguments.bytes(blocks), arguments.comm));
    windows.emplace_back(base,
                         [comm = arguments.comm](void* own) { gpucoll_window_release(own, comm); });
  };
  if (window && collective.name == "bcast") {
    add_window(arguments.bcast_buffer(), Blocks::one);
  } else if (window) {
    add_window(arguments.input, collective.input);
    add_window(arguments.output, collective.output);
  }
  return [&collective, &arguments, windows](void* stream) {
    check(call(collective.name, arguments, static_cast<gpucoll_stream>(stream)));
  };
}

std::function<void()> make_batch(const Enqueue& enqueue, int calls, const Options& options) {
  // On the CPU backend a call has ended when it returns.
  const std::shared_ptr<void> stream = options.host ? nullptr : gpu::make_stream();
  std::function<void()> launch = [=] {
    for (int call = 0; call < calls; ++call) enqueue(stream.get());
  };
  if (options.host) return launch;
  if (options.form == Style::graph) {
    launch = [enqueue, stream, graph = gpu::capture(stream.get(), launch)] {
      gpu::launch(graph.get(), stream.get());
    };
  }
  return [=] {
    launch();
    gpu::synchronize(stream.get());
  };
}

}  // namespace gpucoll::perf
