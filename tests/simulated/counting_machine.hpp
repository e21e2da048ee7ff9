// The machine that runs a simulated GPU's kernels. It counts accesses and system-scope fences by
// the place that they reach, drops the writes that a bad link would lose, and plays the NVSwitch.
// It does not see `load_bytes` and `store_bytes`, which serve buffers that are not aligned to
// words.
#pragma once

#include "backends/cpu/machine.hpp"
#include "kernels/reduce/accumulator.hpp"
#include "tests/simulated/device_memory.hpp"
#include "tests/simulated/multicast.hpp"
#include "tests/simulated/traffic.hpp"

namespace gpucoll::simulated {

class CountingMachine : public CpuMachine {
 public:
  static constexpr bool kHasMultimem = true;

  /// The block runs on the calling thread's GPU, and adds its counts to the process's as it ends.
  CountingMachine(uint32_t block, uint32_t blocks);
  ~CountingMachine();
  CountingMachine(const CountingMachine&) = delete;
  CountingMachine& operator=(const CountingMachine&) = delete;

  void count_read(const void* from, uint64_t bytes) {
    traffic_.to[device_memory::owner_of(from)].read += bytes;
  }

  /// Returns whether the write arrives.
  bool count_write(const void* to, uint64_t bytes) {
    const int place = device_memory::owner_of(to);
    traffic_.to[place].written += bytes;
    return (loses_writes_ >> place & 1) == 0;
  }

#define GPUCOLL_LOAD(name, bytes)               \
  auto name(const auto* from, auto... others) { \
    count_read(from, bytes);                    \
    return CpuMachine::name(from, others...);   \
  }
#define GPUCOLL_STORE(name, Value)                                  \
  void name(auto* to, Value value) {                                \
    if (count_write(to, sizeof value)) CpuMachine::name(to, value); \
  }
  GPUCOLL_LOAD(load, sizeof(Pack))
  GPUCOLL_LOAD(load_word, sizeof(uint32_t))
  GPUCOLL_LOAD(load_words, sizeof(Pack))
  GPUCOLL_LOAD(load_line, sizeof(Pack))
  GPUCOLL_LOAD(load_acquire, sizeof(uint64_t))
  GPUCOLL_LOAD(load_credit, sizeof(uint64_t))
  GPUCOLL_STORE(store, Pack)
  GPUCOLL_STORE(store_streaming, Pack)
  GPUCOLL_STORE(store_word, uint32_t)
  GPUCOLL_STORE(store_words, Pack)
  GPUCOLL_STORE(store_credit, uint64_t)
#undef GPUCOLL_LOAD
#undef GPUCOLL_STORE

  void store_line(std::byte* line, uint32_t lane, Pack pack) {
    if (count_write(line, sizeof pack)) CpuMachine::store_line(line, lane, pack);
  }

  void store_release(uint64_t* counter, uint64_t value) {
    fence_system();
    store_credit(counter, value);
  }

  void flush(bool system) {
    if (system) fence_system();
  }

  void fence_system();

  template <int kPacks>
  void load_reduced(Reducer reducer, uintptr_t slot, uint32_t at, uint32_t stride, uint32_t end,
                    Pack (&packs)[kPacks]) {
    for (int p = 0; p < kPacks && at < end; ++p, at += stride)
      packs[p] = reduce_members(reducer, slot + at);
  }

  template <int kPacks>
  void store_to_all(uintptr_t slot, uint32_t at, uint32_t stride, uint32_t end,
                    const Pack (&packs)[kPacks]) {
    for (int p = 0; p < kPacks && at < end; ++p, at += stride)
      store_to_members(slot + at, packs[p]);
  }

 private:
  const MulticastView& view_of(uintptr_t address);
  Pack reduce_members(Reducer reducer, uintptr_t address) noexcept;
  void store_to_members(uintptr_t address, Pack pack) noexcept;

  Traffic traffic_;
  std::array<uint64_t, Traffic::places> fenced_{};  ///< the bytes written before the last fence
  unsigned loses_writes_ = 0;                       ///< one bit for each place
  const MulticastView* view_ = nullptr;
};

}  // namespace gpucoll::simulated
