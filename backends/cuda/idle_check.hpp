// Finds out whether any kernel is running in a context, without waiting for it.
//
// The driver's own answer, cuCtxRecordEvent, invalidates every graph capture in the context. So
// this check launches a grid that needs every thread slot of the GPU. All of its blocks can be
// resident together only if no other kernel is running.
#pragma once

#include "backends/cuda/module.hpp"

namespace gpucoll {

class IdleCheck {
 public:
  /// `stream` is a non-blocking stream that carries no kernel of a collective.
  IdleCheck(Device& device, const std::shared_ptr<const Context>& context, const Module& module,
            StreamHandle stream);

  /// False if in doubt. It takes about a millisecond at most. Calls must not overlap.
  bool passes();

 private:
  bool fills_gpu_within(std::chrono::microseconds limit);
  [[nodiscard]] bool stream_idle() const;

  const std::shared_ptr<const Context> context_;
  const Module& module_;
  const StreamHandle stream_;
  const Storage arrivals_;  ///< a counter in device memory
  const Storage missed_;    ///< a flag in pinned memory
  uint32_t blocks_ = 0;
  uint32_t launched_blocks_ = 0;
};

}  // namespace gpucoll
