// The two caches of zero-copy: the allocations that this process exports to its peers, and the
// peers' allocations that it has mapped. Both use allocation ids, since addresses get reused.
//
// Freed memory returns to the GPU only when every peer has closed its mapping, and CUDA does not
// tell libraries about a cudaFree. So each process limits what it exports: see `Exports::bound`.
#pragma once

#include "core/control/shm_segment.hpp"

namespace gpucoll {

class Exports {
 public:
  /// The index of an export in the control segment. The export stays valid while a lease exists,
  /// unless the application frees the memory.
  using Lease = std::shared_ptr<const uint32_t>;

  enum class Claim {
    if_reused,  ///< export only after enough uses to repay the cost of mapping
    at_once,
    unbounded,  ///< at once and exempt from the bound: for gpucoll's own memory and windows
  };

  Exports(const Backend& backend, ShmSegment& shm) : backend_(backend), shm_(shm) {}

  /// The most bytes that a process may export on a GPU that `sharers` processes use. The first term
  /// limits the loss even if the GPU fills up right after a mapping is made.
  static uint64_t bound(const MemoryInfo& memory, int sharers) {
    return std::min(memory.total_bytes / 25, memory.free_bytes / 8 / sharers);
  }

  /// Exports a shareable allocation. Returns null if the claim, the bound or the driver forbids it.
  Lease export_allocation(Device& device, const Allocation& allocation, Claim claim);

  /// Call this while the kernel runs: with cold caches it takes up to half a microsecond.
  void count_use(const Allocation& allocation);

  /// Withdraws the exports whose memory has been freed.
  void sweep();
  /// Withdraws the exports that no call is using, if the GPU has filled up since they were made.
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
    Lease lease;  ///< null until the allocation is exported
  };

  /// The memory that one device exports. A withdrawn export counts until all peers have unmapped
  /// it.
  struct Account {
    std::unordered_map<uint32_t, uint64_t> bytes;  ///< keyed by export index
    uint64_t last_bound = UINT64_MAX;
    int sharers = 1;

    [[nodiscard]] uint64_t total() const;
  };

  bool has_room(Device& device, uint64_t bytes);
  void withdraw(const Entry& entry);
  [[nodiscard]] bool is_vacant(uint32_t index) const;

  const Backend& backend_;
  ShmSegment& shm_;
  /// Keyed by address, so that a buffer that is reallocated for each call reuses one entry.
  std::unordered_map<uintptr_t, Candidate> candidates_;
  std::unordered_map<uint64_t, Entry> entries_;
  std::unordered_map<const Device*, Account> accounts_;
};

class Imports {
 public:
  explicit Imports(Device& device) : device_(device) {}

  /// Maps a peer's allocation and returns its start. Throws if `blocks` do not lie within it.
  const Storage& open(const ShmSegment& owner, const BufferExport& buffer,
                      std::span<const Block> blocks);

  /// Releases the mappings whose exports have been withdrawn.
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
