// The helper thread. It advances nonblocking calls while the application computes, answers
// other nodes' votes, and finds memory that is no longer needed. It never calls MPI, and no
// blocking call depends on it.
//
// Waking a thread costs its waker about as much as a launch. So while calls keep coming, the helper
// looks in by itself, and it is woken only from deep sleep.
#pragma once

#include <atomic>
#include <chrono>
#include <functional>
#include <optional>
#include <thread>

#include "util/descriptor.hpp"

namespace gpucoll {

class ProgressThread {
 public:
  enum class Finding {
    idle,
    attended,  ///< calls are pending, and the application is advancing them
    stuck,
    progressed,
    busy,  ///< it is moving data, and should not sleep
  };

  struct Duties {
    std::function<Finding()> advance;
    std::function<void()> collect_garbage;
    /// Before deep sleep: a descriptor that is to end it, or -1. Empty if it is too late for that.
    std::function<std::optional<int>()> arm;
  };

  explicit ProgressThread(Duties duties);
  ~ProgressThread();
  ProgressThread(const ProgressThread&) = delete;
  ProgressThread& operator=(const ProgressThread&) = delete;

  /// Tells it that a call is pending which the application may leave alone.
  void alert();

 private:
  void run();
  void ring() const;
  /// Returns whether `other` has ended it.
  bool sleep(std::chrono::nanoseconds longest, int other) const;

  Duties duties_;
  Descriptor bell_;  ///< an eventfd
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> alerted_ = false;
  std::atomic<bool> deep_asleep_ = false;
  std::thread thread_;
};

}  // namespace gpucoll
