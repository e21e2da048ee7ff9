// The progress thread's loop. The thread advances requests while the application computes, answers
// other nodes' votes, and collects garbage. It never calls MPI, and no blocking call depends on it.
//
// Waking a thread costs about as much as a kernel launch. So while calls keep coming, the thread
// polls between short sleeps, and needs to be woken only from a deep sleep.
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
    attended,  ///< Calls are pending, and the application is advancing them.
    stuck,
    progressed,
    busy,  ///< The thread is moving data, and should not sleep.
  };

  struct Duties {
    std::function<Finding()> advance;
    std::function<void()> collect_garbage;
    /// Returns a file descriptor that ends a deep sleep, or -1. Empty if there is work already.
    std::function<std::optional<int>()> arm;
  };

  explicit ProgressThread(Duties duties);
  ~ProgressThread();

  /// Tells the thread that a call is pending which the application may leave alone.
  void alert();

 private:
  void run();
  void wake() const;
  /// Returns whether the file descriptor `other` has ended the sleep.
  bool sleep(std::chrono::nanoseconds longest, int other) const;

  Duties duties_;
  Descriptor eventfd_;
  std::atomic<bool> stopping_ = false;
  std::atomic<bool> alerted_ = false;
  std::atomic<bool> deep_asleep_ = false;
  std::thread thread_;
};

}  // namespace gpucoll
