// Interleaves coroutines at random, from a seed. Its clock often makes a block time out at once.
#pragma once

#include <ucontext.h>

#include <functional>
#include <memory>

#include "tests/support/draw.hpp"

namespace gpucoll::test {

class Adversary {
 public:
  explicit Adversary(uint64_t seed) : draw_({seed}) {}

  /// A coroutine may call this too.
  void spawn(std::function<void()> body);
  /// Returns false if the coroutines have not all ended after `max_switches`. It may be called
  /// again.
  bool run(uint64_t max_switches);

  /// Lets others run.
  void pause();
  void maybe_pause() {
    if (--until_pause_ <= 0) pause();
  }

  uint64_t now_ns() { return clock_ += draw_.bits() % 1000; }

 private:
  struct Coroutine {
    static constexpr size_t kStackBytes = 128 << 10;

    std::function<void()> body;
    std::unique_ptr<std::byte[]> stack = std::make_unique_for_overwrite<std::byte[]>(kStackBytes);
    ucontext_t context{};
    int skip_percent = 0;  ///< how often the scheduler passes it over
    bool ended = false;
  };

  static void enter();

  static inline Coroutine* running_ = nullptr;
  Draw draw_;
  ucontext_t scheduler_{};
  std::vector<std::unique_ptr<Coroutine>> coroutines_;
  int until_pause_ = 0;
  uint64_t clock_ = 0;
};

}  // namespace gpucoll::test
