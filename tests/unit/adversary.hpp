// A machine whose blocks are coroutines, which a seeded adversary interleaves at every shared
// access. Its LL flags have four bits, and its clock often makes a block give up at the first poll.
#pragma once

#include <ucontext.h>

#include <functional>
#include <memory>

#include "kernels/cpu/machine.hpp"
#include "tests/support/draw.hpp"

namespace gpucoll::test {

class Adversary {
 public:
  explicit Adversary(uint64_t seed) : draw_({seed}) {}

  /// Also from within a coroutine.
  void spawn(std::function<void()> body);
  /// Returns false if the coroutines have not all ended after `most_switches`.
  bool run(uint64_t most_switches);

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
    int sloth = 0;  ///< the percentage of its turns that it misses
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

class AdversarialMachine : public CpuMachine {
 public:
  static constexpr uint32_t kFlagMask = 0xf;

  AdversarialMachine(Adversary& adversary, uint32_t block, uint32_t blocks)
      : CpuMachine(block, blocks), adversary_(adversary) {}

#define PAUSE_BEFORE(access)                 \
  auto access(auto... arguments) {           \
    adversary_.maybe_pause();                \
    return CpuMachine::access(arguments...); \
  }
  PAUSE_BEFORE(load)
  PAUSE_BEFORE(store)
  PAUSE_BEFORE(store_streaming)
  PAUSE_BEFORE(load_words)
  PAUSE_BEFORE(load_line)
  PAUSE_BEFORE(store_line)
  PAUSE_BEFORE(load_acquire)
  PAUSE_BEFORE(store_release)
  PAUSE_BEFORE(load_credit)
  PAUSE_BEFORE(store_credit)
  PAUSE_BEFORE(fetch_add)
#undef PAUSE_BEFORE

  /// The two words land apart, the later one first.
  void store_words(std::byte* to, Pack pack) {
    std::memcpy(to + sizeof pack.low, &pack.high, sizeof pack.high);
    adversary_.maybe_pause();
    std::memcpy(to, &pack.low, sizeof pack.low);
  }

  uint64_t now_ns() { return adversary_.now_ns(); }
  void relax() { adversary_.pause(); }

 private:
  Adversary& adversary_;
};

}  // namespace gpucoll::test
