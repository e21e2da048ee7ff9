// Zero-copy's two caches: the allocations that this process lets its peers map, and the peers'
// that it has mapped. Both go by allocation id, since an address may be reused at any moment.
#pragma once

#include <future>

#include "engine/page.hpp"

namespace gpucoll {

class Exports {
 public:
  Exports(const Backend& backend, Page& page) : backend_(backend), page_(page) {}

  /// The index in the page of a shareable allocation, if it has been used enough to earn back its
  /// mappings, or if `urgent`.
  std::optional<uint32_t> offer(Device& device, const Allocation& allocation, bool urgent);

  /// With cold caches this takes up to half a microsecond, so call it while the kernel runs.
  void count_use(const Allocation& allocation);

  /// Withdraws what has been freed. Its memory comes back only when the peers have unmapped it.
  void sweep();

 private:
  static constexpr int kUsesBeforeMapping = 2;

  struct Candidate {
    uint64_t id;
    int uses;
  };

  struct Entry {
    uintptr_t base;
    std::optional<uint32_t> index;  ///< none until its first offer
  };

  const Backend& backend_;
  Page& page_;
  /// By address, so that memory which is allocated anew for each call takes no new room.
  std::unordered_map<uintptr_t, Candidate> candidates_;
  std::unordered_map<uint64_t, Entry> entries_;
};

class Imports {
 public:
  explicit Imports(Device& device) : device_(device) {}

  /// The start of the allocation behind an offer. Refuses one whose `blocks` do not lie within it.
  const Storage& open(const Page& owner, const Offer& offer, std::span<const Block> blocks);

  /// Returns when no mapping that its owner has withdrawn is open. Until then the driver may
  /// refuse to map what the owner has at that address now.
  void close_withdrawn();

  /// Leaves the closing to whoever releases `garbage`, which must come before the next sweep.
  void sweep(std::vector<Storage>& garbage);

 private:
  struct Entry {
    uint64_t allocation;
    Storage memory;
  };

  std::vector<Storage> take_withdrawn();

  Device& device_;
  std::unordered_map<const Export*, Entry> entries_;
  std::future<void> closed_;
};

}  // namespace gpucoll
