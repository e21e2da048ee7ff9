// The host's side of `HostFlags`: numbers launches and reads how they ended.
#pragma once

#include <atomic>

#include "backends/device.hpp"

namespace gpucoll {

class Launcher {
 public:
  /// Both structures must be zeroed.
  Launcher(HostFlags* host_flags, LaunchState* launch_state)
      : host_flags_(host_flags), launch_state_(launch_state) {}

  void prepare(Program& program) {
    program.launch = launch_ = (launch_ + 1) % kLaunchLimit;
    program.host_flags = host_flags_;
    program.launch_state = launch_state_;
  }

  void decide(bool go) {
    std::atomic_ref(host_flags_->gate).store(launch_ * 2 + (go ? 1 : 0), std::memory_order_relaxed);
  }

  void abort() { std::atomic_ref(host_flags_->abort) = 1; }
  [[nodiscard]] bool aborted() const { return std::atomic_ref(host_flags_->abort) != 0; }

  [[nodiscard]] Device::Outcome poll() const {
    // Pairs with the machine's `report`.
    const uint32_t status = std::atomic_ref(host_flags_->status).load(std::memory_order_acquire);
    if (status / 2 != launch_) return Device::Outcome::running;
    return status % 2 == 1 ? Device::Outcome::finished : Device::Outcome::yielded;
  }

 private:
  static constexpr uint32_t kLaunchLimit = 1U << 31;

  HostFlags* host_flags_;
  LaunchState* launch_state_;
  uint32_t launch_ = 0;
};

}  // namespace gpucoll
