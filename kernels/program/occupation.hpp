// The parameter of the kernel that tries to fill the whole GPU. See `IdleCheck`.
#pragma once

#include <cstdint>

namespace gpucoll {

struct Occupation {
  /// It divides the thread slots of every GPU's multiprocessors.
  static constexpr int kThreads = 512;
  /// How long a block waits for the others.
  static constexpr uint32_t kTimeoutNs = 30'000;

  uint32_t* arrivals;  ///< counts the blocks of all launches
  uint32_t goal;       ///< that count once all blocks of this launch have started
  uint32_t* missed;    ///< set by a block that has waited in vain
};

}  // namespace gpucoll
