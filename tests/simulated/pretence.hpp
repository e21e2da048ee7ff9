// The state of the stand-in driver's GPU, which a test program may change at any time.
#pragma once

#include <atomic>

namespace gpucoll::simulated {

struct Pretence {
  std::atomic<bool> loses_mappings;  ///< a peer's handle opens, but leads to other memory
  std::atomic<bool> loses_writes;    ///< kernels' writes to any peer's memory vanish
  std::atomic<bool> lacks_code;
  std::atomic<bool> full;
  /// The kernel of a collective ends at once, so that a call of any size shows its route for free.
  std::atomic<bool> skips_programs;
  /// Events do not complete, although no kernel is running, as between two kernels of a stream.
  std::atomic<bool> queues_kernels;
  // In these two states, the driver reports each call that would wait, or invalidate the capture.
  std::atomic<bool> runs_kernel;
  std::atomic<bool> captures;

  std::atomic<int> open_mappings;
};

extern Pretence pretence;

}  // namespace gpucoll::simulated
