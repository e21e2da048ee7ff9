// Binds gpucoll's stream calls, and runs batches of stream calls for gpucoll or NCCL.
#pragma once

#include "tools/perf/workload.hpp"

namespace gpucoll::perf {

using Enqueue = std::function<void(void* stream)>;

/// Whether gpucoll.h has this collective. NCCL has the same set.
bool has_stream_call(std::string_view collective);

/// With `window`, the buffers are registered for as long as the result lives.
Enqueue bind_stream_call(const Collective& collective, const Arguments& arguments, bool window);

/// Returns a function that runs `calls` calls, directly or as one graph, and waits for them.
std::function<void()> make_batch(const Enqueue& enqueue, int calls, const Options& options);

}  // namespace gpucoll::perf
