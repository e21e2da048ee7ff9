// The far end of a link to a collnet. It hands each chunk to the component that would serve the
// rail's members without gpucoll, which may be one that reduces in the network.
#pragma once

#include "core/context/team.hpp"
#include "core/mpi/wide_average.hpp"

namespace gpucoll {

class Collnet {
 public:
  /// For a rail's member, whose plan sends `bytes` there and back.
  Collnet(const Process& process, DeviceContext& device_context, const Route& route, uint64_t bytes,
          const Reduction& reduction);

  [[nodiscard]] const Link& link() const { return link_; }

  /// Whether the kernel has sent the next chunk, and has room for its sum.
  [[nodiscard]] bool due() const;

  /// Waits for the other nodes. On a thread inside MPI, without the process's mutex. Returns an MPI
  /// error code.
  int serve(const gpucoll_services& services, const Team& team, gpucoll_args args);

  /// Whether this thread is inside `serve`, where the other component may call collectives itself.
  static bool serving();

 private:
  /// Chunks go round the channels.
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
