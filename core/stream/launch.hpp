// A launch: the kernel for one or more orders of a track. Making one needs the rig's mutex.
#pragma once

#include "core/stream/stream_comm.hpp"
#include "core/stream/stream_op.hpp"

namespace gpucoll {

struct Launch {
  std::vector<const StreamOp*> stream_ops;
  Route route{};
  Program program{};
  std::vector<Pack> spilled_body{};
  std::vector<Transfer> afterwards{};
  ProxyThread::Job job{};              ///< if it has flows
  std::function<double()> estimate{};  ///< in microseconds
};

/// Small ones share launches.
void plan_collectives(Process& process, StreamComm& stream_comm,
                      std::span<const StreamOp* const> stream_ops, std::vector<Launch>& launches);

/// All share one.
Launch plan_messages(const StreamComm& stream_comm, std::span<const StreamOp* const> stream_ops);

}  // namespace gpucoll
