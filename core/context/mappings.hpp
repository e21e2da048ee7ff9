// Zero-copy's two caches: the allocations that this process lets its peers map, and the peers'
// that it has mapped. Both go by allocation id, since an address may be reused at any moment.
//
// Memory that the application frees comes back only when every peer has closed its mapping, and no
// library is told of a free. So the mapped memory of a process is bounded: see `Exports::bound`.
#pragma once

#include "core/control/shm_segment.hpp"

namespace gpucoll {

class Exports {
 public:
  /// The index of an export in the page. The export stands while a lease lives, unless its memory
  /// is freed.
  using Lease = std::shared_ptr<const uint32_t>;

  enum class Claim {
    if_reused,  ///< only once the allocation has been used enough to earn back its mappings
    at_once,
    unbounded,  ///< at once, and outside the bound: gpucoll's own memory, or a registered window
  };

  Exports(const Backend& backend, ShmSegment& shm) : backend_(backend), shm_(shm) {}

  /// The most that peers may hold of a process's memory on a GPU that `sharers` processes use. The
  /// share of the total holds however quickly the GPU fills up after a mapping is made.
  static uint64_t bound(const MemoryInfo& memory, int sharers) {
    return std::min(memory.total_bytes / 25, memory.free_bytes / 8 / sharers);
  }

  /// Null if the peers may not map this shareable allocation.
  Lease offer(Device& device, const Allocation& allocation, Claim claim);

  /// With cold caches this takes up to half a microsecond, so call it while the kernel runs.
  void count_use(const Allocation& allocation);

  /// Withdraws what has been freed.
  void sweep();
  /// Withdraws what no call is using, if the GPU has filled up since it was offered.
  void keep_within_bound(Device& device, int sharers);
  void forget(const Device& device) { accounts_.erase(&device); }

 private:
  static constexpr int kUsesBeforeMapping = 2;

  struct Candidate {
    uint64_t id;
    int uses;
  };

  struct Entry {
    uintptr_t base;
    Lease lease;  ///< null until its first offer
  };

  /// What one device's exports hold, withdrawn ones included until the peers have closed them.
  struct Account {
    std::unordered_map<uint32_t, uint64_t> bytes;  ///< by export
    uint64_t last_bound = UINT64_MAX;
    int sharers = 1;

    [[nodiscard]] uint64_t total() const;
  };

  bool has_room(Device& device, uint64_t bytes);
  void withdraw(const Entry& entry);
  [[nodiscard]] bool is_vacant(uint32_t index) const;

  const Backend& backend_;
  ShmSegment& shm_;
  /// By address, so that memory which is allocated anew for each call takes no new room.
  std::unordered_map<uintptr_t, Candidate> candidates_;
  std::unordered_map<uint64_t, Entry> entries_;
  std::unordered_map<const Device*, Account> accounts_;
};

class Imports {
 public:
  explicit Imports(Device& device) : device_(device) {}

  /// The start of the allocation behind an offer. Refuses one whose `blocks` do not lie within it.
  const Storage& open(const ShmSegment& owner, const BufferExport& offer,
                      std::span<const Block> blocks);

  /// Gives up the mappings that their owners have withdrawn.
  void sweep();

 private:
  struct Entry {
    uint64_t allocation;
    Storage memory;
  };

  Device& device_;
  std::unordered_map<const Export*, Entry> entries_;
};

}  // namespace gpucoll
