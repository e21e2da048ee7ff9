#include "engine/helper.hpp"

#include <pthread.h>

namespace gpucoll {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr Clock::duration kShortestNap = 25us;
constexpr Clock::duration kLongestNap = 1ms;
/// How long after the last alert it goes on looking in.
constexpr Clock::duration kVigil = 20ms;
constexpr Clock::duration kTidyInterval = 100ms;

}  // namespace

Helper::Helper(Duties duties) : duties_(std::move(duties)), thread_([this] { run(); }) {
  pthread_setname_np(thread_.native_handle(), "gpucoll");
}

Helper::~Helper() {
  {
    const std::lock_guard lock(mutex_);
    stopping_ = true;
  }
  wake_.notify_one();
  thread_.join();
}

void Helper::alert() {
  // Both flags are sequentially consistent, so either this sees the sleeper or it sees the alert.
  alerted_ = true;
  if (!deep_asleep_) return;
  const std::lock_guard lock(mutex_);
  wake_.notify_one();
}

void Helper::run() {
  duties_.begin();
  Clock::time_point last_busy;
  Clock::time_point next_tidy = Clock::now() + kTidyInterval;
  Clock::duration nap = kLongestNap;
  for (;;) {
    const bool alerted = alerted_.exchange(false);
    const Finding finding = duties_.advance();
    const Clock::time_point now = Clock::now();
    if (alerted || finding != Finding::idle) last_busy = now;
    nap = finding == Finding::progressed ? kShortestNap : std::min(2 * nap, kLongestNap);
    if (now >= next_tidy) {
      duties_.tidy();
      next_tidy = now + kTidyInterval;
    }

    std::unique_lock lock(mutex_);
    if (now - last_busy < kVigil) {
      wake_.wait_for(lock, nap, [&] { return stopping_; });
    } else {
      deep_asleep_ = true;
      wake_.wait_until(lock, next_tidy, [&] { return stopping_ || alerted_; });
      deep_asleep_ = false;
      nap = kShortestNap;
    }
    if (stopping_) return;
  }
}

}  // namespace gpucoll
