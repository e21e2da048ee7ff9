// Decides when a device context uses a persistent kernel, which stays on the GPU for the next call.
//
// Staying saves a launch if another call follows in time. If none does, the kernel may delay the
// application, by holding a multiprocessor or in cudaDeviceSynchronize. So the policy keeps a
// credit: in the long run, persistent kernels may cost only what they saved, plus 1% of the time.
#pragma once

#include <chrono>

#include "util/settings.h"

namespace gpucoll {

class PersistentKernelPolicy {
 public:
  using Clock = std::chrono::steady_clock;

  explicit PersistentKernelPolicy(const gpucoll_settings& settings) : settings_(settings) {}

  /// Whether a program that is ready now should run in a persistent kernel.
  bool pays_off(Clock::time_point now);
  /// Records such a run, and whether the persistent kernel was already running.
  void note_persistent_run(bool was_running);
  void note_stop() { resident_ = false; }
  void note_loss(Clock::duration time) { credit_ -= time; }
  void note_end(Clock::time_point now);

  [[nodiscard]] bool is_running() const { return resident_; }
  [[nodiscard]] std::chrono::nanoseconds idle_timeout() const {
    return std::chrono::microseconds(settings_.standby);
  }

 private:
  const gpucoll_settings& settings_;
  Clock::time_point ended_;
  Clock::duration credit_{};
  bool resident_ = false;
};

}  // namespace gpucoll
