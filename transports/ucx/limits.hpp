// What a route may ask of the links to other nodes. `nic_rate` is zero without an RDMA NIC.
#pragma once

#include "kernels/program/base.hpp"

namespace gpucoll {

inline constexpr int kMaxNetChannels = 32;
/// The most channels that all of a call's links may have together.
inline constexpr int kMaxNetChannelsInAll = 4096;
/// The maximum number of LL links. Each has one channel, with its slots in host memory.
inline constexpr int kMaxLlNetLinks = 16;

/// Returns the memory that a call divides among the Simple slots of its links.
constexpr uint64_t net_arena_bytes(int nic_rate) { return (nic_rate > 0 ? 64 : 16) * kMiB; }

constexpr uint64_t largest_net_chunk_bytes(int nic_rate) {
  return nic_rate > 0 ? kMiB : 256 * kKiB;
}

}  // namespace gpucoll
