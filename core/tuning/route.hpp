// A route says how a call runs: its algorithm, protocol, kernel, channels and chunk size.
#pragma once

#include <optional>
#include <string>

#include "core/tuning/selection_key.hpp"
#include "kernels/program/program.hpp"

namespace gpucoll {

/// The choices that do not depend on the exact message size. `lay_out` turns them into a route.
struct Method {
  static constexpr uint32_t kAnyChunkBytes = 64 * kMiB;

  Algorithm algorithm;
  Protocol protocol;
  int max_channels;
  uint32_t max_chunk_bytes = kAnyChunkBytes;
};

struct Route {
  Algorithm algorithm;
  Protocol protocol;
  int channels = 1;
  uint32_t chunk_bytes = 0;
  /// Each kernel waits until its partners' kernels have started. Without this barrier, a zero-copy
  /// rank must have its buffers ready before it votes.
  bool entry_barrier = false;
  /// The binder falls back to the executor if a rank's plan does not suit this kernel.
  KernelKind kernel = KernelKind::executor;
  int channel_groups = 1;
  int ring_count = 1;  ///< if above 1, each channel group has channels of its own
  bool spans_nodes = false;
  bool exit_barrier = false;  ///< each kernel also waits until its partners have finished
  int cluster_size = 1;
  bool prefetches = false;  ///< blocks fetch their input while they wait for a FIFO
  /// Each step moves two chunks in a row, so that in a ring one is in flight while the other is
  /// copied.
  bool paired = false;
  int iterations = 1;        ///< of the ll_direct or ll_ring kernel
  uint64_t piece_bytes = 0;  ///< see `Task::piece_bytes`
  /// Across nodes, a rank accesses the buffers of its own node's ranks instead of using FIFOs.
  bool local_zero_copy = false;
  /// Across nodes, the kernel may run while the ranks vote. Its chunks travel as control messages.
  bool speculative = false;

  friend bool operator==(const Route&, const Route&) = default;

  [[nodiscard]] bool delegated() const { return algorithm == Algorithm::delegated; }
  [[nodiscard]] bool zero_copy() const { return info_of(algorithm).zero_copy; }
  [[nodiscard]] bool maps_peers() const { return zero_copy() || local_zero_copy; }
  [[nodiscard]] bool multicasts() const { return info_of(algorithm).multicasts; }
  [[nodiscard]] bool pipelined() const { return kernel == KernelKind::zero_copy_pipelined; }
  [[nodiscard]] uint32_t slot_bytes() const;
  /// Such as "ring/ll128".
  [[nodiscard]] std::string name() const;
  /// The name, followed by all other choices.
  [[nodiscard]] std::string describe() const;
};

/// A multiple of every element size, and of a cache line.
inline constexpr uint64_t kChunkGranule = 512;

/// The scratch memory of stream calls across nodes, which cannot allocate any more.
inline constexpr uint64_t kStreamScratchBytes = 16 * kMiB;
/// The most that a rank sends or receives on a speculative route.
inline constexpr uint64_t kMaxSpeculativeBytes = 64 * kKiB;

/// Why NVLS cannot serve a call that it has a plan for, for a message. Null if it can.
const char* nvls_obstacle(const SelectionKey& selection);

/// Cuts a call's steps into chunks, and distributes them over channels. Empty if the method cannot
/// serve the call. A method that can serve a call can also serve any shorter one.
std::optional<Route> lay_out(Method method, const SelectionKey& selection);
std::optional<Route> lay_out_on_node(const Method& method, const SelectionKey& selection);
std::optional<Route> lay_out_on_cluster(const Method& method, const SelectionKey& selection);

}  // namespace gpucoll
