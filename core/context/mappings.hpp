// The two caches of zero-copy: the allocations that this process exports to its peers, and the
// peers' allocations that it has mapped. Both use allocation ids, since addresses get reused.
// All the physical allocations behind a VMM buffer count as one, so two exports may overlap.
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

  /// `percent`, unless it is zero, replaces `bound` by that share of the GPU's memory.
  Exports(const Backend& backend, ShmSegment& shm, int percent = 0)
      : backend_(backend), shm_(shm), percent_(percent) {}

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
    Allocation allocation;
    int uses;
  };

  struct Entry {
    Allocation allocation;
    Lease lease;  ///< null until the allocation is exported
    bool unmappable = false;
  };

  /// The memory that one device exports. A withdrawn export counts until all peers have unmapped
  /// it.
  struct Account {
    std::unordered_map<uint32_t, Range> ranges;  ///< keyed by export index
    uint64_t last_bound = UINT64_MAX;
    int sharers = 1;
  };

  /// Returns the memory that an account's exports hold, together with `added`.
  uint64_t held_by(Account& account, const Range& added = {}) const;
  [[nodiscard]] uint64_t bound_for(const Device& device, int sharers) const;
  bool has_room(Device& device, const Range& range);
  [[nodiscard]] bool is_freed(const Allocation& allocation) const;
  void withdraw(const Entry& entry);
  [[nodiscard]] bool is_vacant(uint32_t index) const;

  const Backend& backend_;
  ShmSegment& shm_;
  int percent_;
  /// Keyed by address and size, so that a buffer that is reallocated for each call reuses one
  /// entry.
  std::unordered_map<uint64_t, Candidate> candidates_;
  std::unordered_map<uint64_t, Entry> entries_;
  std::unordered_map<const Device*, Account> accounts_;
};

class Imports {
 public:
  explicit Imports(Device& device) : device_(device) {}

  /// Maps a peer's allocation and returns its start. Throws if `blocks` do not lie within it.
  const Storage& open(const ShmSegment& owner, const BufferExport& buffer,
                      std::span<const Block> blocks);

  /// Returns what to vote if `open` fails. Trouble with shareable handles says nothing about other
  /// buffers, so it only makes the owner withdraw this one.
  static Status fallback_for(const ShmSegment& owner, const BufferExport& buffer) {
    const bool alone =
        owner.exports[buffer.export_index % ShmSegment::kExports].has_shareable_handles;
    return alone ? Status::no_mapping_now : Status::no_zero_copy;
  }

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
