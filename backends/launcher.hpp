// The host's side of the mailbox: numbers launches and reads how they ended.
#pragma once

#include <atomic>

#include "backends/device.hpp"

namespace gpucoll {

class Launcher {
 public:
  /// Both are zeroed.
  Launcher(Mailbox* mailbox, Ledger* ledger) : mailbox_(mailbox), ledger_(ledger) {}

  void prepare(Program& program) {
    program.launch = launch_ = (launch_ + 1) % kLaunchLimit;
    program.mailbox = mailbox_;
    program.ledger = ledger_;
  }

  void decide(bool go) {
    std::atomic_ref(mailbox_->gate).store(launch_ * 2 + (go ? 1 : 0), std::memory_order_relaxed);
  }

  void abort() { std::atomic_ref(mailbox_->abort) = 1; }
  [[nodiscard]] bool aborted() const { return std::atomic_ref(mailbox_->abort) != 0; }

  [[nodiscard]] Device::Outcome poll() const {
    // Pairs with the machine's `report`.
    const uint32_t status = std::atomic_ref(mailbox_->status).load(std::memory_order_acquire);
    if (status / 2 != launch_) return Device::Outcome::running;
    return status % 2 == 1 ? Device::Outcome::finished : Device::Outcome::yielded;
  }

 private:
  static constexpr uint32_t kLaunchLimit = 1U << 31;

  Mailbox* mailbox_;
  Ledger* ledger_;
  uint32_t launch_ = 0;
};

}  // namespace gpucoll
