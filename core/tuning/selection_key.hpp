// All that the choice of a route depends on. Every rank of a call has the same, so all choose
// alike.
#pragma once

#include <climits>

#include "backends/device.hpp"
#include "core/algorithms/algorithms.hpp"
#include "core/tuning/gpu_sharing.hpp"

namespace gpucoll {

/// What the links of one node allow, or those of all. Rates are in MB/s, for one rank.
struct Links {
  static constexpr int kNoLink = INT_MAX;

  int channels = kMaxChannels;  ///< blocks per rank that are sure to be resident together
  int ring_rate = kNoLink;      ///< to the next in a ring
  int mesh_rate = kNoLink;      ///< to all of the node's other GPUs at once
  int nic_rate = kNoLink;       ///< zero without RDMA
  bool full_mesh = true;        ///< every pair has a fast link of its own
  bool multicast = true;

  friend bool operator==(const Links&, const Links&) = default;

  void include(const Links& other) {
    channels = std::min(channels, other.channels);
    ring_rate = std::min(ring_rate, other.ring_rate);
    mesh_rate = std::min(mesh_rate, other.mesh_rate);
    nic_rate = std::min(nic_rate, other.nic_rate);
    full_mesh = full_mesh && other.full_mesh;
    multicast = multicast && other.multicast;
  }
};

struct Hardware {
  Links links;
  uint64_t bulk_bytes;         ///< a rank's room for Simple slots
  uint64_t nvls_buffer_bytes;  ///< for the slots of a multicast window
  uint64_t arena_bytes;        ///< for those of its links to other nodes
  int flagged_links;           ///< how many of those can have LL slots

  // Nodes may differ in these, so they count only on one.
  int gpu_channels = 1;               ///< blocks that fill a GPU
  int flagged_channels = 1;           ///< channels that have LL and LL128 slots
  int sharers = 1;                    ///< the most ranks on one GPU
  bool time_sliced = false;           ///< those cannot run kernels at the same time
  bool whole_lines = false;           ///< no link tears a 128-byte line
  int memory_rate = kH100MemoryRate;  ///< the peak of the slowest GPU, in MB/s
  GpuSharing sharing{};

  friend bool operator==(const Hardware&, const Hardware&) = default;

  /// Zero is no limit.
  void limit_channels(int limit) {
    if (limit == 0) return;
    links.channels = std::min(links.channels, limit);
    gpu_channels = std::min(gpu_channels, limit);
  }
};

/// What the settings ask of a launch. Zero asks nothing.
struct Limits {
  int min_channels = 0;
  int max_channels = 0;
  int max_nvls_channels = 0;
  int cluster_size = 0;

  friend bool operator==(const Limits&, const Limits&) = default;
};

struct SelectionKey {
  /// Across nodes a rank of an irregular exchange knows nothing of the others' sizes, so all take
  /// them to be this.
  static constexpr uint64_t kUnknownBytes = 256 * kKiB;

  gpucoll_collective collective;
  Pattern pattern;
  const Cluster* cluster;
  Hardware hardware;
  uint64_t largest_block_bytes;
  /// The most peers that a rank has in a direct plan.
  int degree = 0;
  /// In an exchange on one node: the most that a rank sends, in multiples of the largest block.
  int like_blocks = 1;
  /// Every rank offers its buffers to its peers.
  bool mappable = false;
  bool ordered = true;  ///< some rank has not waited for its default stream
  bool packed = false;  ///< some rank works on a copy of its input
  bool blocking = true;
  /// It has no reduction, or one that a switch can do.
  bool suits_switch = true;
  bool bound = false;            ///< its buffers are bound to the switch
  bool in_rank_order = false;    ///< it must take an algorithm that `keeps_rank_order`
  bool wide_accumulate = false;  ///< it scales or widens
  bool on_stream = false;  ///< no host watches its kernels, so each must meet its peers' itself
  bool suits_pipeline = true;
  bool suits_collnet = true;
  Limits limits{};

  friend bool operator==(const SelectionKey&, const SelectionKey&) = default;

  /// Takes in the settings and the reduction, once the hardware and `mappable` are known.
  void obey(const gpucoll_settings& settings, Reducer reducer, Scaling scaling);

  [[nodiscard]] bool may_use_entry_barrier() const { return ordered && !packed; }
  [[nodiscard]] int ranks() const { return cluster->ranks(); }
  [[nodiscard]] bool spans_nodes() const { return cluster->nodes() > 1; }
};

Pattern pattern_of(gpucoll_collective collective);

/// Whether each rank can tell from its own arguments how much all of them move.
bool is_regular(gpucoll_collective collective);

/// That of a blocking call on buffers that peers may map, with blocks of one size. A neighbourhood
/// is a ring.
SelectionKey plain_key(gpucoll_collective collective, const Cluster& cluster,
                       const Hardware& hardware, uint64_t block_bytes);

/// Whether a rank whose largest block has this size may gain from offering its buffers to its
/// peers.
inline bool worth_mapping(uint64_t block_bytes, int ranks) {
  return block_bytes * ranks >= 64 * kKiB;
}

}  // namespace gpucoll
