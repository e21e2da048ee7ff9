// The inputs of route selection. All ranks of a call have equal keys, so they choose one route.
#pragma once

#include <climits>

#include "backends/device.hpp"
#include "core/algorithms/algorithms.hpp"
#include "core/tuning/gpu_sharing.hpp"

namespace gpucoll {

/// The limits of one node's links, or the minimum over all nodes. Rates are in MB/s per rank.
struct Links {
  static constexpr int kNoLink = INT_MAX;

  int channels = kMaxChannels;  ///< the most thread blocks per rank, unless a setting asks for more
  int ring_rate = kNoLink;      ///< to the next rank in a ring
  int mesh_rate = kNoLink;      ///< to all of the node's other GPUs at once
  int nic_rate = kNoLink;       ///< zero without RDMA
  bool full_mesh = true;        ///< every pair of GPUs has a fast link of its own
  bool multicast = true;
  /// The node's GPUs use NICs on different subnets, so traffic should stay on its rail.
  bool separate_rails = false;
  bool through_pml =
      true;  ///< every rank with data would hand it to Open MPI's PML, and not to UCX

  friend bool operator==(const Links&, const Links&) = default;

  void include(const Links& other) {
    channels = std::min(channels, other.channels);
    ring_rate = std::min(ring_rate, other.ring_rate);
    mesh_rate = std::min(mesh_rate, other.mesh_rate);
    nic_rate = std::min(nic_rate, other.nic_rate);
    full_mesh = full_mesh && other.full_mesh;
    multicast = multicast && other.multicast;
    through_pml = through_pml && other.through_pml;
    separate_rails = separate_rails || other.separate_rails;
  }
};

struct Hardware {
  Links links;
  uint64_t bulk_bytes;         ///< a rank's memory for Simple slots within the node
  uint64_t nvls_buffer_bytes;  ///< its memory for NVLS slots
  uint64_t arena_bytes;        ///< its memory for the slots of links to other nodes
  int ll_links;                ///< how many links to other nodes can have LL slots

  // Nodes may differ in the following fields, so only a team on one node sets them.
  int gpu_channels = 1;  ///< thread blocks that fill a GPU
  int ll_channels = 1;   ///< channels that have LL and LL128 slots
  GpuSharing sharing{};
  bool whole_lines = false;           ///< no link tears a 128-byte line
  int memory_rate = kH100MemoryRate;  ///< the peak of the slowest GPU, in MB/s
  int resident_channels = 0;  ///< thread blocks per rank that are sure to be resident together

  friend bool operator==(const Hardware&, const Hardware&) = default;

  /// Applies the settings for the number of channels, which may raise it up to `resident_channels`.
  void apply_channels(const gpucoll_settings& settings) {
    const int wanted = std::max(settings.channels, settings.min_channels);
    links.channels = std::max(links.channels, std::min(wanted, resident_channels));
    limit_channels(settings.channels);
  }

  /// Zero means no limit.
  void limit_channels(int limit) {
    if (limit == 0) return;
    links.channels = std::min(links.channels, limit);
    gpu_channels = std::min(gpu_channels, limit);
  }
};

/// The settings that bound a launch. Zero means no bound.
struct Limits {
  int min_channels = 0;
  int max_nvls_channels = 0;
  int cluster_size = 0;

  friend bool operator==(const Limits&, const Limits&) = default;
};

struct SelectionKey {
  /// Across nodes, the ranks of an irregular exchange do not know each other's block sizes, so all
  /// assume this size.
  static constexpr uint64_t kUnknownBytes = 256 * kKiB;

  gpucoll_collective collective;
  Pattern pattern;
  const Cluster* cluster;
  Hardware hardware;
  uint64_t largest_block_bytes;
  int degree = 0;  ///< the most peers that a rank has in a one-shot plan
  /// In an exchange on one node: the most that a rank sends, in multiples of the largest block.
  int like_blocks = 1;
  bool mappable = false;  ///< every rank has exported its buffers to its peers
  bool ordered = true;    ///< some rank has not waited for its default stream
  bool packed = false;    ///< some rank works on a copy of its input
  bool blocking = true;
  bool suits_switch = true;      ///< the call has no reduction, or one that NVLS can do
  bool bound = false;            ///< the buffers are bound to a multicast object
  bool in_rank_order = false;    ///< the call needs an algorithm that `keeps_rank_order`
  bool wide_accumulate = false;  ///< the reduction scales, or accumulates in a wider type
  bool on_stream = false;        ///< a stream call, whose kernels synchronize without the hosts
  bool suits_pipeline = true;    ///< the pipelined zero-copy kernel has the reduction
  bool suits_collnet = true;     ///< another component's reduction gives the same result
  Limits limits{};

  friend bool operator==(const SelectionKey&, const SelectionKey&) = default;

  /// Applies the settings and the reduction. `hardware` and `mappable` must be set first.
  void apply_settings(const gpucoll_settings& settings, Reducer reducer, Scaling scaling);

  [[nodiscard]] bool may_use_entry_barrier() const { return ordered && !packed; }
  [[nodiscard]] TeamShape shape() const { return {pattern, *cluster, degree}; }
  [[nodiscard]] int ranks() const { return cluster->ranks(); }
  [[nodiscard]] bool spans_nodes() const { return cluster->nodes() > 1; }
};

Pattern pattern_of(gpucoll_collective collective);

/// Whether each rank can tell from its own arguments how much every rank moves.
bool is_regular(gpucoll_collective collective);

/// The key of a blocking call with equal blocks, on buffers that can be exported. A neighbourhood
/// collective is assumed to run on a ring.
SelectionKey plain_key(gpucoll_collective collective, const Cluster& cluster,
                       const Hardware& hardware, uint64_t block_bytes);

/// Whether zero-copy may pay at this size, so that a rank should export its buffers.
inline bool worth_mapping(uint64_t block_bytes, int ranks) {
  return block_bytes * ranks >= 64 * kKiB;
}

/// The same for a call across nodes.
bool worth_mapping(gpucoll_collective collective, const Cluster& cluster, uint64_t block_bytes);

}  // namespace gpucoll
