// The parameter of the kernel that tries to fill the whole GPU. See `IdleCheck`.
#pragma once

#include <cstdint>

namespace gpucoll {

struct OccupyArgs {
  /// A divisor of the number of threads that a multiprocessor holds, on every GPU.
  static constexpr int kThreads = 512;
  /// How long a block waits for the others.
  static constexpr uint32_t kTimeoutNs = 30'000;

  uint32_t* arrivals;  ///< counts the blocks of all launches
  uint32_t goal;       ///< the value of `arrivals` once all blocks of this launch have started
  uint32_t* missed;    ///< set by a block whose wait has timed out
};

}  // namespace gpucoll
