#include "core/context/persistent_kernel_policy.hpp"

#include <algorithm>
#include <utility>

namespace gpucoll {
namespace {

/// The time saved when a persistent kernel takes a call, and the time added when that kernel must
/// be launched first. Both estimates are pessimistic.
constexpr std::chrono::microseconds kSaved(3);
constexpr std::chrono::microseconds kAdded(4);
constexpr int kTimePerLoss = 100;
/// The cap on the credit, in idle timeouts. It limits how much time can be lost in a row.
constexpr int kMaxCreditTimeouts = 16;

}  // namespace

bool PersistentKernelPolicy::pays_off(Clock::time_point now) {
  // The margin allows for the kernel having become idle a little before the host noticed.
  if (now - ended_ < idle_timeout() * 3 / 4)
    return credit_ > (resident_ ? Clock::duration() : idle_timeout() + kAdded);
  if (std::exchange(resident_, false)) credit_ -= idle_timeout();
  return false;
}

void PersistentKernelPolicy::note_persistent_run(bool was_running) {
  credit_ += was_running ? kSaved : -kAdded;
  resident_ = true;
}

void PersistentKernelPolicy::note_end(Clock::time_point now) {
  credit_ += (now - std::exchange(ended_, now)) / kTimePerLoss;
  credit_ = std::min<Clock::duration>(credit_, kMaxCreditTimeouts * idle_timeout());
}

}  // namespace gpucoll
