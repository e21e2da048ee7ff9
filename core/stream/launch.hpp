// One kernel launch for one or more stream ops. Planning it needs the stream resources' mutex.
#pragma once

#include "core/lower/lower.hpp"
#include "core/stream/stream_comm.hpp"
#include "core/stream/stream_op.hpp"

namespace gpucoll {

struct Launch : Executable {
  std::vector<const StreamOp*> ops;
  /// A barrier among the ranks of the node, which one thread block passes before the kernel starts.
  std::unique_ptr<Program> barrier;
  /// Batches of copies that follow the kernel, one batch after another.
  std::vector<std::vector<Transfer>> afterwards{1};
  ProxyThread::Job job{};            ///< This is used only if the launch has flows.
  std::function<double()> estimate;  ///< Returns the launch's time in microseconds.
};

/// Appends the launches for a group's collectives. Small collectives share launches.
void plan_collectives(StreamComm& comm, std::span<const StreamOp* const> ops,
                      std::vector<Launch>& launches);

/// Plans the one launch that all sends and receives of a group share.
Launch plan_messages(const StreamComm& comm, std::span<const StreamOp* const> ops);

}  // namespace gpucoll
