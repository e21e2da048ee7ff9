// Checks that the progress thread runs at intervals, for work that no call waits for.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>

namespace gpucoll {

class PeriodicChecks {
 public:
  /// The check runs until the result is released. Releasing it, on any thread, waits for a run.
  [[nodiscard]] std::shared_ptr<void> add(std::function<void()> check) {
    const std::lock_guard lock(mutex_);
    return {nullptr, [this, place = checks_.insert(checks_.end(), std::move(check))](void*) {
              const std::lock_guard leaving(mutex_);
              checks_.erase(place);
            }};
  }

  void run() {
    const std::lock_guard lock(mutex_);
    for (const auto& check : checks_) check();
  }

 private:
  std::mutex mutex_;
  std::list<std::function<void()>> checks_;
};

}  // namespace gpucoll
