// A launch: the kernel for one or more orders of a track. Making one needs the rig's mutex.
#pragma once

#include "core/stream/stream_comm.hpp"
#include "core/stream/stream_op.hpp"

namespace gpucoll {

struct Launch {
  std::vector<const Order*> orders;
  Route route{};
  Program program{};
  std::vector<Pack> spilled_body{};
  std::vector<Transfer> afterwards{};
  Ferry::Job job{};                    ///< if it has flows
  std::function<double()> estimate{};  ///< in microseconds
};

/// Small ones share launches.
void plan_collectives(Process& process, Track& track, std::span<const Order* const> orders,
                      std::vector<Launch>& launches);

/// All share one.
Launch plan_messages(const Track& track, std::span<const Order* const> orders);

}  // namespace gpucoll
