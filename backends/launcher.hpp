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
    launches_ = (launches_ + 1) % kLaunchLimit;
    number(program, kReplay + 1 + launches_);
  }

  /// A recorded program has the same number in every launch, so the flags must forget the last one.
  void prepare_replay(Program& program) {
    std::atomic_ref(host_flags_->status).store(0, std::memory_order_relaxed);
    if (program.gated) std::atomic_ref(host_flags_->gate).store(0, std::memory_order_relaxed);
    number(program, kReplay);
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
  static constexpr uint32_t kReplay = 1;
  static constexpr uint32_t kLaunchLimit = 1U << 30;

  void number(Program& program, uint32_t launch) {
    program.launch = launch_ = launch;
    program.host_flags = host_flags_;
    program.launch_state = launch_state_;
  }

  HostFlags* host_flags_;
  LaunchState* launch_state_;
  uint32_t launches_ = 0;
  uint32_t launch_ = 0;
};

}  // namespace gpucoll
