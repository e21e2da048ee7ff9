#include "backends/cpu/guarded.hpp"

#include <sys/mman.h>
#include <sys/shm.h>

#include <map>
#include <mutex>

#include "backends/cpu/segment.hpp"
#include "util/error.hpp"

namespace gpucoll::guarded {
namespace {

/// Address space for the backing, and as much again above it that is never mapped.
constexpr uint64_t kSpanBytes = 64 * kKiB * kMiB;
/// The largest page size. One such page stays unmapped between allocations.
constexpr uint64_t kPageBytes = 64 * kKiB;

void* reserve(uintptr_t address, uint64_t bytes) {
  const int flags = MAP_PRIVATE | MAP_ANONYMOUS | MAP_NORESERVE | (address ? MAP_FIXED : 0);
  void* reserved = mmap(reinterpret_cast<void*>(address), bytes, PROT_NONE, flags, -1, 0);
  if (reserved == MAP_FAILED) throw Error(Error::Kind::system, "no address space for the CPU heap");
  return reserved;
}

class Heap {
 public:
  uintptr_t allocate(uint64_t bytes, bool shareable) {
    const uint64_t mapped = round_up(bytes + 1, kPageBytes);
    const Segment segment = Segment::create(mapped);
    const std::lock_guard lock(mutex_);

    // First fit, so that a freed address comes back at once, as cudaMalloc's do.
    uintptr_t address = base_;
    for (const auto& [used, entry] : entries_) {
      if (address + mapped + kPageBytes <= used) break;
      address = used + round_up(entry.bytes + 1, kPageBytes) + kPageBytes;
    }
    void* wanted = reinterpret_cast<void*>(address);
    if (address + mapped > base_ + kSpanBytes || shmat(segment.id, wanted, SHM_REMAP) != wanted) {
      throw Error(Error::Kind::system, "the CPU heap is full");
    }
    entries_[address] = {bytes, ++last_id_, segment.id, shareable};
    return address + kSpanBytes;
  }

  void release(uintptr_t guarded) {
    const std::lock_guard lock(mutex_);
    const auto node = entries_.extract(guarded - kSpanBytes);
    reserve(node.key(), round_up(node.mapped().bytes + 1, kPageBytes));
  }

  Allocation locate(uintptr_t address) {
    if (address < base_ || address >= base_ + 2 * kSpanBytes) return {};
    const uint64_t distance = address >= base_ + kSpanBytes ? kSpanBytes : 0;
    const std::lock_guard lock(mutex_);
    const auto after = entries_.upper_bound(address - distance);
    if (after == entries_.begin()) return {.freed = true};
    const auto& [start, entry] = *std::prev(after);
    if (address - distance >= start + entry.bytes) return {.freed = true};
    return {entry.id,
            start + distance,
            entry.bytes,
            kContext,
            -static_cast<intptr_t>(distance),
            entry.shareable,
            false};
  }

  int segment_id(uintptr_t start) {
    const std::lock_guard lock(mutex_);
    return entries_.at(start).segment;
  }

 private:
  struct Entry {
    uint64_t bytes;
    uint64_t id;
    int segment;
    bool shareable;
  };

  const uintptr_t base_ =
      round_up(reinterpret_cast<uintptr_t>(reserve(0, 2 * kSpanBytes + kPageBytes)), kPageBytes);
  std::mutex mutex_;
  std::map<uintptr_t, Entry> entries_;
  uint64_t last_id_ = 0;
};

Heap& heap() {
  // Never destroyed: without MPI_Finalize, the progress thread may outlive static objects.
  static Heap* const instance = new Heap;
  return *instance;
}

}  // namespace

void* allocate(uint64_t bytes, bool shareable) {
  return reinterpret_cast<void*>(heap().allocate(bytes, shareable));
}

void release(void* address) { heap().release(reinterpret_cast<uintptr_t>(address)); }

std::byte* backing(const void* address) {
  return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(address) - kSpanBytes);
}

Allocation locate(const void* address) {
  return heap().locate(reinterpret_cast<uintptr_t>(address));
}

int segment_id(const Allocation& allocation) {
  return heap().segment_id(allocation.base + allocation.alias);
}

}  // namespace gpucoll::guarded
