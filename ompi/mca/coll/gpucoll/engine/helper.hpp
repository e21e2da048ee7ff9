// The helper thread. It advances nonblocking calls while the application computes, and returns
// memory that is no longer needed. It never calls MPI, and no blocking call depends on it.
//
// Waking a thread costs its waker about as much as a launch. So while calls keep coming, the helper
// looks in by itself, and it is woken only from deep sleep.
#pragma once

#include <atomic>
#include <condition_variable>
#include <functional>
#include <mutex>
#include <thread>

namespace gpucoll {

class Helper {
 public:
  enum class Finding {
    idle,
    attended,  ///< calls are pending, and the application is advancing them
    stuck,
    progressed,
  };

  struct Duties {
    std::function<void()> begin;
    std::function<Finding()> advance;
    std::function<void()> tidy;
  };

  explicit Helper(Duties duties);
  ~Helper();
  Helper(const Helper&) = delete;
  Helper& operator=(const Helper&) = delete;

  /// Tells it that a call is pending which the application may leave alone.
  void alert();

 private:
  void run();

  Duties duties_;
  std::mutex mutex_;
  std::condition_variable wake_;
  bool stopping_ = false;
  std::atomic<bool> alerted_ = false;
  std::atomic<bool> deep_asleep_ = false;
  std::thread thread_;
};

}  // namespace gpucoll
