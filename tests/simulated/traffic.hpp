// What a process's kernels have moved over the simulated machine's links.
#pragma once

#include <array>
#include <cstdint>

#include "tests/simulated/machines.hpp"

namespace gpucoll::simulated {

struct Traffic {
  /// The places that a kernel can access are the machine's GPUs, and then these.
  enum Place { host = kMaxGpus, nvswitch, places };

  struct Counts {
    uint64_t read;
    uint64_t written;
    uint64_t fences;  ///< system-scope fences that had to wait for a write to the place
  };

  std::array<Counts, places> to{};
};

/// Returns what has been counted, and starts afresh.
Traffic take_traffic();

}  // namespace gpucoll::simulated
