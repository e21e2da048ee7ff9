#include "core/context/progress_thread.hpp"

#include <poll.h>
#include <sys/eventfd.h>

#include <array>

#include "util/thread.hpp"

namespace gpucoll {
namespace {

using namespace std::chrono_literals;
using Clock = std::chrono::steady_clock;

constexpr Clock::duration kShortestNap = 25us;
constexpr Clock::duration kLongestNap = 1ms;
/// The thread goes on polling for this long after the last alert.
constexpr Clock::duration kPollAfterAlert = 20ms;
constexpr Clock::duration kCollectionInterval = 100ms;

}  // namespace

ProgressThread::ProgressThread(Duties duties)
    : duties_(std::move(duties)), eventfd_(eventfd(0, EFD_CLOEXEC)) {
  if (eventfd_.get() < 0) throw failure_of("eventfd");
  thread_ = start_thread("gpucoll", [this] { run(); });
}

ProgressThread::~ProgressThread() {
  stopping_ = true;
  wake();
  thread_.join();
}

void ProgressThread::wake() const { eventfd_write(eventfd_.get(), 1); }

bool ProgressThread::sleep(std::chrono::nanoseconds longest, int other) const {
  std::array<pollfd, 2> watched = {{{eventfd_.get(), POLLIN, 0}, {other, POLLIN, 0}}};
  const timespec timeout{0, std::max(longest, 0ns).count()};
  ppoll(watched.data(), watched.size(), &timeout, nullptr);
  eventfd_t count = 0;
  if (watched[0].revents != 0) eventfd_read(eventfd_.get(), &count);
  return watched[1].revents != 0;
}

void ProgressThread::alert() {
  // Both flags are sequentially consistent. So either this call sees that the thread sleeps, or the
  // thread sees the alert.
  alerted_ = true;
  if (deep_asleep_) wake();
}

void ProgressThread::run() {
  Clock::time_point last_busy;
  Clock::time_point next_collection = Clock::now() + kCollectionInterval;
  Clock::duration nap = kLongestNap;
  while (!stopping_) {
    const bool alerted = alerted_.exchange(false);
    const Finding finding = duties_.advance();
    const Clock::time_point now = Clock::now();
    if (alerted || finding != Finding::idle) last_busy = now;
    nap = finding >= Finding::progressed ? kShortestNap : std::min(2 * nap, kLongestNap);
    if (now >= next_collection) {
      duties_.collect_garbage();
      next_collection = now + kCollectionInterval;
    }

    if (finding == Finding::busy) continue;
    const std::optional<int> network =
        now - last_busy < kPollAfterAlert ? std::nullopt : duties_.arm();
    if (!network) {
      sleep(nap, -1);
      continue;
    }
    deep_asleep_ = true;
    if (!alerted_ && sleep(next_collection - now, *network)) last_busy = Clock::now();
    deep_asleep_ = false;
    nap = kShortestNap;
  }
}

}  // namespace gpucoll
