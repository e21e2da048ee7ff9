// The host's end of the link through which a collnet algorithm reduces across nodes. It passes each
// chunk to the stock component's Allreduce on the rail, which may reduce in the network (SHARP).
#pragma once

#include "core/context/team.hpp"
#include "core/mpi/staging/wide_average.hpp"

namespace gpucoll {

class Collnet {
 public:
  /// The rank's plan sends `bytes` over the link, and receives as many.
  Collnet(const Process& process, DeviceContext& device_context, const Route& route, uint64_t bytes,
          const Reduction& reduction);

  [[nodiscard]] const Link& link() const { return link_; }

  /// Returns whether the kernel has sent the next chunk, and has room for its sum.
  [[nodiscard]] bool due() const;

  /// Reduces the next chunk with the other nodes, and returns an MPI error code. It needs a thread
  /// inside MPI, without the process's mutex.
  int serve(const Team& team, gpucoll_args args);

  /// Returns whether this thread is in `serve`, where the stock component may call collectives.
  static bool serving();

 private:
  /// Chunks take the channels in turn.
  [[nodiscard]] uint64_t channel() const { return served_ % channels_; }
  [[nodiscard]] uint64_t ticket() const { return served_ / channels_ + 1; }

  const int channels_;
  const uint32_t chunk_bytes_;
  const uint64_t bytes_;
  const Reduction reduction_;
  std::optional<WideAverage> average_;
  Storage memory_;
  Link link_{};
  uint64_t served_ = 0;
};

}  // namespace gpucoll
