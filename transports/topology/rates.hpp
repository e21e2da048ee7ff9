// Link bandwidths in MB/s each way, net of overheads. docs/internals/cost-model.md gives the
// sources.
#pragma once

#include <algorithm>

#include "transports/topology/topology.hpp"

namespace gpucoll {

/// The links of the GPUs that have one compute capability.
struct Generation {
  int capability;   ///< the lowest that the row applies to, such as 90 for 9.0
  int nvlinks;      ///< the number that a GPU has, if it has any
  int nvlink_rate;  ///< for each link
  int pcie;         ///< the generation of PCIe
};

inline constexpr Generation kGenerations[] = {{0, 6, 20'000, 3},      // V100
                                              {75, 2, 20'000, 3},     // T4, Quadro RTX
                                              {80, 12, 20'000, 4},    // A100
                                              {86, 4, 12'000, 4},     // A40
                                              {87, 0, 20'000, 4},     // L4, L40
                                              {90, 18, 20'560, 5},    // H100, H200, GH200
                                              {100, 18, 40'100, 5},   // B200, B300
                                              {110, 0, 40'100, 5},    // RTX PRO 6000
                                              {130, 18, 40'100, 5}};  // Later GPUs count as B200s.

constexpr const Generation& generation_of(int capability) {
  return *(std::ranges::upper_bound(kGenerations, capability, {}, &Generation::capability) - 1);
}

/// Sixteen lanes of PCIe 3 carry 12 GB/s, and each generation doubles that.
constexpr int pcie_rate_of(int generation, int lanes = 16) {
  return (12'000 << std::clamp(generation, 1, 7)) / 8 * std::clamp(lanes, 1, 16) / 16;
}

/// The bandwidth between sockets, or through host memory, of GPUs with this PCIe bandwidth.
constexpr int host_rate_of(int pcie_rate) { return std::clamp(pcie_rate / 2, 1, 22'000); }

/// These two apply where the GPUs' PCIe links are not known.
inline constexpr int kPcieRate = pcie_rate_of(4);
inline constexpr int kHostRate = host_rate_of(kPcieRate);

/// This is the bandwidth of a NIC of 400 Gb/s. A NIC whose speed is not known counts as one.
inline constexpr int kNicRate = 47'000;
inline constexpr int kNicGbps = 400;

inline int gbps_of(const Topology::Part& nic) { return nic.gbps > 0 ? nic.gbps : kNicGbps; }

inline int pcie_rate_between(const Site& a, const Site& b) {
  const auto of = [](const Site& site) { return site.pcie_rate > 0 ? site.pcie_rate : kPcieRate; };
  return std::min(of(a), of(b));
}

inline int host_rate_between(const Site& a, const Site& b) {
  return host_rate_of(pcie_rate_between(a, b));
}

/// Returns the number of NVLinks that join two GPUs, directly or through a switch.
inline int nvlinks_between(const Site& a, const Site& b) {
  return std::max<int>({std::min(a.nvswitch_links, b.nvswitch_links),
                        static_cast<int>(std::ranges::count(a.nvlinks, b.pci)),
                        static_cast<int>(std::ranges::count(b.nvlinks, a.pci))});
}

/// Returns the bandwidth between two GPUs that have peer access.
inline int rate_between(const Site& a, const Site& b) {
  const auto of_link = [](const Site& site) {
    return site.nvlink_rate > 0 ? site.nvlink_rate : generation_of(kH100Capability).nvlink_rate;
  };
  const Distance way = distance(a, b);
  return way == Distance::nvlink   ? nvlinks_between(a, b) * std::min(of_link(a), of_link(b))
         : way == Distance::system ? host_rate_between(a, b)
                                   : pcie_rate_between(a, b);
}

/// Returns one GPU's share of the bandwidth of its node's compute fabric.
inline int nic_rate(const Topology& topology) {
  const size_t gpus = std::max<size_t>(1, topology.gpus.size());
  const std::vector nics = topology.fabric();
  if (nics.empty()) return 0;
  const size_t total = std::min(gpus, nics.size()) * gbps_of(*nics[0]) * kNicRate / kNicGbps;
  return std::max(1, static_cast<int>(total / gpus));
}

}  // namespace gpucoll
