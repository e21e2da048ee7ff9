// Link bandwidths in MB/s each way, net of overheads. docs/internals/cost-model.md gives the
// sources.
#pragma once

#include <algorithm>

#include "transports/topology/topology.hpp"

namespace gpucoll {

inline constexpr int kNvlinkRate = 20'560;  ///< for each link
inline constexpr int kPcieRate = 24'000;
inline constexpr int kHostRate = kPcieRate / 2;  ///< between sockets, or through host memory
inline constexpr int kNicRate = 47'000;

/// Returns the bandwidth between two GPUs that have peer access.
inline int rate_between(const Site& a, const Site& b) {
  const int links = std::max<int>({std::min(a.nvswitch_links, b.nvswitch_links),
                                   static_cast<int>(std::ranges::count(a.nvlinks, b.pci)),
                                   static_cast<int>(std::ranges::count(b.nvlinks, a.pci))});
  const Distance way = distance(a, b);
  return way == Distance::nvlink   ? links * kNvlinkRate
         : way == Distance::system ? kHostRate
                                   : kPcieRate;
}

/// Returns one GPU's share of the bandwidth of its node's RDMA NICs.
inline int nic_rate(const Topology& topology) {
  const size_t gpus = std::max<size_t>(1, topology.gpus.size());
  return static_cast<int>(kNicRate * std::min(gpus, topology.nics.size()) / gpus);
}

}  // namespace gpucoll
