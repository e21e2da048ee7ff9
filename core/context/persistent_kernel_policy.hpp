// Decides when an endpoint's kernel stays on standby for the next call.
//
// That saves a launch if the call comes. If it does not, the application may have been kept
// waiting, for a multiprocessor or in cudaDeviceSynchronize. So the pace keeps an account: in the
// long run, standby may lose only what it has saved, and a hundredth of the time.
#pragma once

#include <chrono>

#include "util/settings.h"

namespace gpucoll {

class PersistentKernelPolicy {
 public:
  using Clock = std::chrono::steady_clock;

  explicit PersistentKernelPolicy(const gpucoll_settings& settings) : settings_(settings) {}

  /// Whether a program that is ready now should go to a kernel on standby.
  bool pays_off(Clock::time_point now);
  /// It did. If the kernel was not `there`, it had to be launched.
  void note_hand_over(bool there);
  void note_dismissal() { standing_ = false; }
  void note_loss(Clock::duration time) { credit_ -= time; }
  void note_end(Clock::time_point now);

  [[nodiscard]] bool standing() const { return standing_; }
  [[nodiscard]] std::chrono::nanoseconds stay() const {
    return std::chrono::microseconds(settings_.standby);
  }

 private:
  const gpucoll_settings& settings_;
  Clock::time_point ended_;
  Clock::duration credit_{};
  bool standing_ = false;
};

}  // namespace gpucoll
