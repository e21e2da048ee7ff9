// A machine whose blocks an adversary interleaves at every shared access, and whose every read is
// checked against the memory model. Its LL flags have four bits, and it has a switch.
#pragma once

#include <source_location>
#include <string>

#include "backends/cpu/machine.hpp"
#include "kernels/program/nvls_buffer.hpp"
#include "kernels/reduce/reduce.hpp"
#include "tests/unit/harness/adversary.hpp"
#include "tests/unit/harness/visibility.hpp"

namespace gpucoll::test {

/// Takes one fence or one check of a counter out of the kernels' source.
struct Mutation {
  enum Kind { none, fence, check };

  Kind kind = none;
  std::string file{};
  uint32_t line = 0;

  [[nodiscard]] bool removes(Kind what, const std::source_location& site) const {
    return what == kind && site.line() == line &&
           std::string_view(site.file_name()).ends_with(file);
  }
};

struct Trial {
  Trial(uint64_t seed, Mutation mutation) : adversary(seed), mutation(std::move(mutation)) {}

  Adversary adversary;
  Visibility visibility;
  Mutation mutation;
};

class AdversarialMachine : public CpuMachine {
  using Site = std::source_location;

 public:
  static constexpr uint32_t kFlagMask = 0xf;
  static constexpr bool kHasMultimem = true;
  static constexpr bool kHasSpareWarp = true;

  AdversarialMachine(Trial& trial, uint32_t block, uint32_t blocks, const NvlsBuffer* nvls_buffer)
      : CpuMachine(block, blocks),
        trial_(trial),
        self_(trial.visibility.launch()),
        nvls_buffer_(nvls_buffer) {}

  /// The adversary interleaves the spare warp with its block, as it does the blocks.
  template <class Work, class Spare>
  static void split(AdversarialMachine& machine, bool with_spare, Work work, Spare spare) {
    bool running = with_spare;
    if (with_spare) {
      machine.trial_.adversary.spawn([&] {
        spare();
        running = false;
      });
    }
    work(machine);
    while (running) machine.relax();  // NOLINT(bugprone-infinite-loop): the spare warp ends it
  }

#define PAUSE_BEFORE(access)                 \
  auto access(auto... arguments) {           \
    trial_.adversary.maybe_pause();          \
    return CpuMachine::access(arguments...); \
  }
  PAUSE_BEFORE(load_words)
  PAUSE_BEFORE(load_line)
  PAUSE_BEFORE(store_line)
  PAUSE_BEFORE(store_credit)
  PAUSE_BEFORE(fetch_add)
  PAUSE_BEFORE(post)
  PAUSE_BEFORE(take)
#undef PAUSE_BEFORE

  Pack load(const std::byte* from, bool by_switch = false) {
    trial_.adversary.maybe_pause();
    trial_.visibility.load(self_, from, by_switch);
    return CpuMachine::load(from);
  }

  void store(std::byte* to, Pack pack, bool by_switch = false) {
    trial_.adversary.maybe_pause();
    trial_.visibility.store(self_, to, by_switch);
    CpuMachine::store(to, pack);
  }

  void store_streaming(std::byte* to, Pack pack) { store(to, pack); }

  /// The two words land apart, the later one first.
  void store_words(std::byte* to, Pack pack) {
    std::memcpy(to + sizeof pack.low, &pack.high, sizeof pack.high);
    trial_.adversary.maybe_pause();
    std::memcpy(to, &pack.low, sizeof pack.low);
  }

  template <int kPacks>
  void load_reduced(Reducer reducer, uintptr_t slot, uint32_t at, uint32_t stride, uint32_t end,
                    Pack (&packs)[kPacks]) {
    for (int p = 0; p < kPacks && at < end; ++p, at += stride) {
      packs[p] = load(in_member(0, slot + at), true);
      for (int member = 1; member < nvls_buffer_->members; ++member)
        packs[p] = reduce(reducer, packs[p], load(in_member(member, slot + at), true));
    }
  }

  template <int kPacks>
  void store_to_all(uintptr_t slot, uint32_t at, uint32_t stride, uint32_t end,
                    const Pack (&packs)[kPacks]) {
    for (int p = 0; p < kPacks && at < end; ++p, at += stride) {
      for (int member = 0; member < nvls_buffer_->members; ++member)
        store(in_member(member, slot + at), packs[p], true);
    }
  }

  /// As on the GPU, a credit neither acquires nor releases.
  uint64_t load_credit(const uint64_t* counter, Site site = Site::current()) {
    trial_.adversary.maybe_pause();
    return trial_.mutation.removes(Mutation::check, site) ? UINT32_MAX : *counter;
  }

  uint64_t load_acquire(const uint64_t* counter, Site site = Site::current()) {
    const uint64_t value = load_credit(counter, site);
    if (fences(site)) trial_.visibility.acquire(self_);
    return value;
  }

  void store_release(uint64_t* counter, uint64_t value, Site site = Site::current()) {
    flush(true, site);
    store_credit(counter, value);
  }

  void flush(bool /*system*/, Site site = Site::current()) {
    trial_.adversary.maybe_pause();
    if (fences(site)) trial_.visibility.release(self_);
  }

  void fence_system(Site site = Site::current()) {
    flush(true, site);
    if (fences(site)) trial_.visibility.acquire(self_);
  }

  void fence_aliases(Site site = Site::current()) {
    if (fences(site)) trial_.visibility.fence_aliases(self_);
  }

  uint64_t now_ns() { return trial_.adversary.now_ns(); }
  void relax() { trial_.adversary.pause(); }

 private:
  [[nodiscard]] bool fences(const Site& site) const {
    return !trial_.mutation.removes(Mutation::fence, site);
  }

  [[nodiscard]] std::byte* in_member(int member, uintptr_t multicast) const {
    return nvls_buffer_->emulated[member] + (multicast - nvls_buffer_->all);
  }

  Trial& trial_;
  Visibility::Block& self_;
  const NvlsBuffer* nvls_buffer_;
};

}  // namespace gpucoll::test
