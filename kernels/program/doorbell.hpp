// How a program reaches a kernel that is on standby.
#pragma once

#include "kernels/program/program.hpp"

namespace gpucoll {

/// Each program has a ticket, one more than the last. It starts out zero.
struct Doorbell {
  static constexpr uint32_t kFrames = sizeof(Program) / sizeof(Pack);
  /// Those before the body.
  static constexpr uint32_t kHeadFrames = kFrames - Program::kInlinePacks;

  alignas(128) std::byte slot[kLlSlotBytes];  ///< a program, as an LL chunk
  alignas(128) uint32_t closed;               ///< a ticket that will never come
  alignas(128) uint32_t missed;               ///< one that the kernel has stopped waiting for
};

/// The standby kernel's parameter.
struct PersistentArgs {
  Doorbell* from_host;
  Doorbell* from_first_block;
  uint32_t first_ticket;
  uint32_t stay_ns;  ///< how long it waits for a program
  uint32_t life_ns;  ///< and after how long it waits for none
};

}  // namespace gpucoll
