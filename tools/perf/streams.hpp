// Collectives on a stream: gpucoll's, and the ways to run those of any library.
#pragma once

#include <functional>
#include <memory>

#include "tools/perf/workload.hpp"

namespace gpucoll::perf {

using Enqueue = std::function<void(void* stream)>;

/// NCCL has the same ones.
bool has_stream_call(std::string_view collective);

/// With `window`, the buffers are registered for as long as the result lives.
Enqueue bind_stream_call(const Collective& collective, const Arguments& arguments, bool window);

/// Runs `calls` in a row and waits for them, directly or as one graph.
std::function<void()> make_batch(const Enqueue& enqueue, int calls, const Options& options);

}  // namespace gpucoll::perf
