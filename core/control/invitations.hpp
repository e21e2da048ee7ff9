// Tells a rank with host buffers which calls to vote on, because its peers have device buffers.
//
// Such a rank cannot ask its peers without slowing down the calls in which all buffers are in host
// memory. So the first call of its kind is staged, and the ranks that have voted on that call leave
// an *invitation* to the next. An invitation is only a hint: if some ranks vote on a call and
// others do not, the call is staged as before. So all accesses are relaxed, and any process may
// write.
#pragma once

#include <atomic>
#include <bit>

#include "core/call/call.hpp"
#include "util/hash.hpp"

namespace gpucoll {

class Invitations {
 public:
  /// Calls are of one kind if they differ only in their form, and in a size within a power of two.
  struct Kind {
    /// `incarnation` names the communicator, and `bytes` is as in a `Signature`.
    Kind(uint64_t incarnation, gpucoll_collective collective, int root, uint64_t bytes)
        : bit(1U << collective),
          key(mix(incarnation + root, uint64_t{bit} << 8 | std::bit_width(bytes)) << kCountBits) {}
    Kind(uint64_t incarnation, const Signature& call)
        : Kind(incarnation, call.collective, call.root, call.bytes) {}

    uint32_t bit;
    uint64_t key;
  };

  /// If this is false, the caller need not work out the call's kind.
  [[nodiscard]] bool may_include(gpucoll_collective collective) const {
    return (collectives_.load(std::memory_order_relaxed) >> collective & 1) != 0;
  }

  [[nodiscard]] bool include(const Kind& kind) const {
    const uint64_t calls_left = entries_[index_of(kind)].load(std::memory_order_relaxed) - kind.key;
    return calls_left > 0 && calls_left <= kCallsWithoutDevice;
  }

  void add(const Kind& kind) {
    entries_[index_of(kind)].store(kind.key + kCallsWithoutDevice, std::memory_order_relaxed);
    if ((collectives_.load(std::memory_order_relaxed) & kind.bit) == 0) collectives_ |= kind.bit;
  }

  /// Records a call in which all ranks have voted, and none had a device buffer.
  void use_up(const Kind& kind) {
    if (include(kind)) entries_[index_of(kind)].fetch_sub(1, std::memory_order_relaxed);
  }

 private:
  /// An invitation outlasts a few such calls, so that it serves a program which alternates.
  static constexpr uint64_t kCallsWithoutDevice = 3;
  static constexpr int kCountBits = 2;
  static constexpr int kIndexBits = 12;

  static uint64_t index_of(const Kind& kind) { return kind.key >> (64 - kIndexBits); }

  std::atomic<uint32_t> collectives_;
  std::atomic<uint64_t> entries_[1U << kIndexBits];  ///< a key plus the calls that are left
};

}  // namespace gpucoll
