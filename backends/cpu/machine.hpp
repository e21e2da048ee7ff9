// The CPU machine: a block of one thread, over C++ atomics. A machine is the template parameter
// through which kernels access memory and synchronize. This one specifies what all must guarantee.
#pragma once

#include <atomic>
#include <bit>
#include <chrono>
#include <cstring>
#include <thread>
#include <utility>

#include "kernels/program/base.hpp"

namespace gpucoll {

class CpuMachine {
 public:
  /// One lane's part of a 128-byte line, and what the machine needs to tell the line's age.
  struct LinePart {
    Pack pack;
    uint64_t flag;
  };

  /// The bits of a ticket that an LL flag keeps.
  static constexpr uint32_t kFlagMask = UINT32_MAX;
  /// `threads()` in the copy kernel.
  static constexpr uint32_t kCopyThreads = 1;
  /// The maximum of `threads()` in the other kernels.
  static constexpr uint32_t kMaxBlockThreads = 1;
  /// A wait reads the clock once in this many polls, since reading it delays the next poll.
  static constexpr uint32_t kPollsPerClock = 1;
  /// The threads of a warp.
  static constexpr uint32_t kLanes = 1;
  /// Whether `split` can run a warp beside the rest of a block.
  static constexpr bool kHasSpareWarp = false;
  /// A machine without multimem instructions emulates the switch on the members' own memory.
  static constexpr bool kHasMultimem = false;
  /// Whether the machine runs `wide_accumulate` programs, whose code would slow others on a GPU.
  static constexpr bool kWideAccumulates = true;
  /// Whether the machine averages floats, which is separate for the same reason.
  static constexpr bool kAverages = true;

  CpuMachine(uint32_t block, uint32_t blocks) : block_(block), blocks_(blocks) {}

  static uint32_t thread() { return 0; }
  static uint32_t threads() { return 1; }
  [[nodiscard]] uint32_t block() const { return block_; }
  [[nodiscard]] uint32_t blocks() const { return blocks_; }

  static void barrier() {}
  /// A barrier that also returns whether all of the block's threads voted true.
  static bool all(bool vote) { return vote; }
  static int warp_count(bool vote) { return vote ? 1 : 0; }
  static void warp_barrier() {}
  static bool warp_all(bool vote) { return vote; }

  /// With `with_spare`, a machine that has a spare warp runs `spare` on it, and `work` on the other
  /// threads. `work` gets a machine whose barriers count only those threads.
  template <class Machine, class Work, class Spare>
  static void split(Machine& machine, bool /*with_spare*/, Work work, Spare /*spare*/) {
    work(machine);
  }

  /// Returns a machine for the threads of `work` from `first` on, with barriers of their own.
  template <class Machine>
  static Machine& from_thread(Machine& machine, uint32_t /*first*/) {
    return machine;
  }

  // These pass a word between the warps of a block. `post` releases, and `take` acquires and
  // clears.
  static void post(uint64_t* word, uint64_t value) { *word = value; }
  static uint64_t take(uint64_t* word) { return std::exchange(*word, 0); }

  /// A hint, which is no access.
  static void prefetch(const std::byte* /*address*/) {}

  // Plain accesses, aligned to their size.
  static Pack load(const std::byte* from) { return read<Pack>(from); }
  static void store(std::byte* to, Pack pack) { std::memcpy(to, &pack, sizeof pack); }
  /// A store with the hint that the data will not be read again soon.
  static void store_streaming(std::byte* to, Pack pack) { store(to, pack); }
  static uint32_t load_word(const std::byte* from) { return read<uint32_t>(from); }
  static void store_word(std::byte* to, uint32_t word) { std::memcpy(to, &word, sizeof word); }

  // Two 8-byte words, each atomic, in no order.
  static Pack load_words(const std::byte* from) {
    return {word(from).load(std::memory_order_relaxed),
            word(from + 8).load(std::memory_order_relaxed)};
  }

  static void store_words(std::byte* to, Pack pack) {
    word(to).store(pack.low, std::memory_order_relaxed);
    word(to + 8).store(pack.high, std::memory_order_relaxed);
  }

  // Whoever sees a line's last word must see the rest. A CPU has no 128-byte store, so the lanes
  // run in order, the last word is stored with release, and every lane first loads it with acquire.
  static LinePart load_line(const std::byte* line, uint32_t lane) {
    const uint64_t flag = word(line + kFlagOffset).load(std::memory_order_acquire);
    return {load_words(line + lane * sizeof(Pack)), flag};
  }

  static void store_line(std::byte* line, uint32_t lane, Pack pack) {
    std::byte* to = line + lane * sizeof(Pack);
    word(to).store(pack.low, std::memory_order_relaxed);
    word(to + 8).store(pack.high, std::memory_order_release);
  }

  /// False if this lane knows that its line does not carry `flag`. At least one lane knows.
  static bool line_may_hold(const LinePart& part, uint32_t /*lane*/, uint64_t flag) {
    return part.flag == flag;
  }

  static uint64_t load_acquire(const uint64_t* counter) {
    return shared(counter).load(std::memory_order_acquire);
  }

  static void store_release(uint64_t* counter, uint64_t value) {
    shared(counter).store(value, std::memory_order_release);
  }

  // The receiver of a credit accesses memory only after the sender's reads, and after all that
  // ended before the sender's kernel began.
  static uint64_t load_credit(const uint64_t* counter) { return load_acquire(counter); }
  static void store_credit(uint64_t* counter, uint64_t value) { store_release(counter, value); }

  /// Makes the block's results visible to whoever sees a report that follows its next `fetch_add`.
  static void flush(bool /*system*/) {}
  /// Does what a launch would: makes all that was written before the host's last signal visible.
  static void refresh(bool /*system*/) { std::atomic_thread_fence(std::memory_order_acquire); }

  /// Orders the block's accesses before a barrier, and this thread's after it, for all observers.
  static void fence_system() { std::atomic_thread_fence(std::memory_order_acq_rel); }
  /// Orders accesses to the same memory at different addresses.
  static void fence_aliases() {}

  /// A loop, since g++ 12 may compile `x += atomic.fetch_add(x)` to twice the old value.
  static uint32_t fetch_add(uint32_t* word, uint32_t value) {
    uint32_t old = shared(word).load(std::memory_order_relaxed);
    while (!shared(word).compare_exchange_weak(old, old + value, std::memory_order_acq_rel)) {
    }
    return old;
  }

  static void report(uint32_t* status, uint32_t value) {
    shared(status).store(value, std::memory_order_release);
  }

  /// Reads a word that the host sets.
  static uint32_t load_signal(const uint32_t* word) {
    return shared(word).load(std::memory_order_acquire);
  }

  static uint32_t log2(uint32_t power) { return std::countr_zero(power); }

  static uint64_t now_ns() {
    return std::chrono::steady_clock::now().time_since_epoch() / std::chrono::nanoseconds(1);
  }

  /// Called between polls. The peer may need this very core.
  static void relax() { std::this_thread::yield(); }

 private:
  static constexpr size_t kFlagOffset = 120;

  template <class T>
  static T read(const std::byte* from) {
    T value;
    std::memcpy(&value, from, sizeof value);
    return value;
  }

  template <class T>
  static std::atomic_ref<T> shared(const T* word) {
    return std::atomic_ref<T>(*const_cast<T*>(word));
  }

  static std::atomic_ref<uint64_t> word(const std::byte* address) {
    return shared(reinterpret_cast<const uint64_t*>(address));
  }

  uint32_t block_;
  uint32_t blocks_;
};

}  // namespace gpucoll
