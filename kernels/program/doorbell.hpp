// How the host passes a program to the persistent kernel.
#pragma once

#include "kernels/program/program.hpp"

namespace gpucoll {

/// Starts out zeroed. Programs are numbered by consecutive tickets, which serve as LL flags.
struct Doorbell {
  static constexpr uint32_t kFrames = sizeof(Program) / sizeof(Pack);
  /// The frames that come before the program's body.
  static constexpr uint32_t kHeadFrames = kFrames - Program::kInlinePacks;

  alignas(128) std::byte slot[kLlSlotBytes];  ///< a program, as an LL chunk
  alignas(128) uint32_t closed;  ///< the kernel must exit instead of waiting for this ticket
  alignas(128) uint32_t missed;  ///< the kernel has exited without running this ticket
};

struct PersistentArgs {
  Doorbell* from_host;
  Doorbell* from_first_block;
  uint32_t first_ticket;
  uint32_t idle_ns;  ///< how long the kernel waits for each program
  uint32_t life_ns;  ///< the age at which the kernel stops waiting for programs
};

}  // namespace gpucoll
