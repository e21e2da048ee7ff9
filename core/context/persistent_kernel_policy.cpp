#include "core/context/persistent_kernel_policy.hpp"

#include <algorithm>
#include <utility>

namespace gpucoll {
namespace {

/// What a hand-over gains on a launch, and what it adds to one. Both err against standby.
constexpr std::chrono::microseconds kSaved(3);
constexpr std::chrono::microseconds kAdded(4);
constexpr int kTimePerLoss = 100;
/// The most that can be saved up, and so lost in a row.
constexpr int kMaxStays = 16;

}  // namespace

bool PersistentKernelPolicy::pays_off(Clock::time_point now) {
  // The kernel has been idle for a little longer than the host knows.
  if (now - ended_ < stay() * 3 / 4)
    return credit_ > (standing_ ? Clock::duration() : stay() + kAdded);
  if (std::exchange(standing_, false)) credit_ -= stay();
  return false;
}

void PersistentKernelPolicy::note_hand_over(bool there) {
  credit_ += there ? kSaved : -kAdded;
  standing_ = true;
}

void PersistentKernelPolicy::note_end(Clock::time_point now) {
  credit_ += (now - std::exchange(ended_, now)) / kTimePerLoss;
  credit_ = std::min<Clock::duration>(credit_, kMaxStays * stay());
}

}  // namespace gpucoll
