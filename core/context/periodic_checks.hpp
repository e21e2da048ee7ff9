// Checks that the helper thread makes now and then, for work that no call waits for.
#pragma once

#include <functional>
#include <list>
#include <memory>
#include <mutex>

namespace gpucoll {

class PeriodicChecks {
 public:
  /// It stands until the result is released, which any thread may do, and which waits for it.
  [[nodiscard]] std::shared_ptr<void> descriptor(std::function<void()> check) {
    const std::lock_guard lock(mutex_);
    return {nullptr, [this, place = checks_.insert(checks_.end(), std::move(check))](void*) {
              const std::lock_guard leaving(mutex_);
              checks_.erase(place);
            }};
  }

  void look() {
    const std::lock_guard lock(mutex_);
    for (const auto& check : checks_) check();
  }

 private:
  std::mutex mutex_;
  std::list<std::function<void()>> checks_;
};

}  // namespace gpucoll
