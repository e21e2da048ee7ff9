// The policy for ranks that share a GPU. Under MPS their kernels run side by side and divide the
// SMs. Without MPS the GPU is time-sliced: only one process's kernel runs at a time, so a kernel
// that waits for a peer's kernel waits for a context switch.
#pragma once

#include <algorithm>

#include "kernels/program/program.hpp"
#include "util/settings.h"

namespace gpucoll {

class GpuSharing {
 public:
  GpuSharing() = default;
  /// `has_mps` is what the driver reports. `setting`, coll_gpucoll_gpu_sharing, overrides it.
  GpuSharing(int ranks_per_gpu, bool has_mps, int setting = GPUCOLL_SHARING_AUTO)
      : ranks_(ranks_per_gpu),
        time_sliced_(ranks_ > 1 &&
                     (setting == GPUCOLL_SHARING_AUTO ? !has_mps
                                                      : setting == GPUCOLL_SHARING_TIME_SLICED)) {}

  friend bool operator==(const GpuSharing&, const GpuSharing&) = default;

  /// The most ranks of the team on one GPU.
  [[nodiscard]] int ranks_per_gpu() const { return ranks_; }
  [[nodiscard]] bool time_sliced() const { return time_sliced_; }

  /// Kernels that wait for each other must all be resident, so each gets an equal part of the SMs.
  /// `processes` counts the GPU's known users, which may include ranks outside the team.
  [[nodiscard]] int resident_channels(int multiprocessors, int processes) const {
    return std::max(1, multiprocessors / std::max(ranks_, processes));
  }
  /// Thread block clusters cannot fill every SM, so ranks that share a GPU leave half unused.
  [[nodiscard]] int channels_in_clusters(int resident) const {
    return resident / (shared() ? 2 : 1);
  }
  /// The ranks on a GPU divide the bandwidth of its links.
  [[nodiscard]] int rate_per_rank(int link_rate) const { return link_rate / ranks_; }

  /// In the delegated algorithm one rank launches one kernel for all ranks on its GPU. Their hosts
  /// must then wait for that kernel, which a stream call cannot do.
  [[nodiscard]] bool allows_delegation(bool on_stream) const { return shared() && !on_stream; }
  /// Under MPS a rank's own kernel can pack straight into its peers' buffers, which saves a pass.
  [[nodiscard]] bool prefers_delegation(bool packed) const { return time_sliced_ || !packed; }
  /// Under time slicing, a zero-copy kernel for each rank would cost a context switch for each.
  [[nodiscard]] bool allows_zero_copy_per_rank() const { return !time_sliced_; }
  /// If the hosts synchronize, zero-copy kernels wait for no peer, so they need not be co-resident.
  [[nodiscard]] bool zero_copy_fills_gpu(bool on_stream) const { return shared() && !on_stream; }
  /// The kernels that one call starts on the busiest GPU.
  [[nodiscard]] int kernels_per_gpu(bool delegated) const { return delegated ? 1 : ranks_; }
  /// The latency between two kernels, which under time slicing is that of `switches` time slices.
  [[nodiscard]] double hop_microseconds(double over_link, double switches = 1) const {
    return time_sliced_ ? kTimeSliceMicroseconds * switches : over_link;
  }
  /// Under time slicing, a sender stalls each time that it has filled a FIFO.
  [[nodiscard]] double stalls_per_chunk() const { return time_sliced_ ? 1.0 / kFifoSlots : 0; }

  /// Under time slicing only the delegated algorithm is fast, and it needs every rank's buffers. So
  /// a rank exports them at any size and on first use, or else exports a copy.
  [[nodiscard]] bool always_exports() const { return time_sliced_; }
  /// Such a copy is exported even if coll_gpucoll_zero_copy is off or the export bound is reached.
  [[nodiscard]] bool forces_export(bool is_copy) const { return time_sliced_ && is_copy; }
  /// A kernel that is launched before the vote ends would spin through its peers' time slices.
  [[nodiscard]] bool allows_early_launch() const { return !time_sliced_; }
  /// Under time slicing the peer's kernel cannot start until the waiting kernel has yielded.
  [[nodiscard]] uint32_t spin_timeout_ns(uint32_t usual) const {
    return time_sliced_ ? 5'000 : usual;
  }
  /// A team that is all on one GPU fills it, so the application's next kernel waits in any case,
  /// and a nonblocking call of any size may be launched in order with the default stream.
  [[nodiscard]] bool fills_gpu(int team_size) const { return shared() && ranks_ == team_size; }
  /// A persistent kernel must leave room for the kernels of the other ranks on its GPU.
  [[nodiscard]] bool allows_persistent_kernel(bool delegated, int channels, int resident) const {
    return delegated || (!time_sliced_ && channels <= resident);
  }

 private:
  static constexpr double kTimeSliceMicroseconds = 2250;

  [[nodiscard]] bool shared() const { return ranks_ > 1; }

  int ranks_ = 1;
  bool time_sliced_ = false;
};

}  // namespace gpucoll
