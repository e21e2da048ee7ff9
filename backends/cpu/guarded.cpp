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

struct Heap {
  struct Entry {
    uint64_t bytes;
    uint64_t id;
    int segment;
    bool shareable;
  };

  const uintptr_t base =
      round_up(reinterpret_cast<uintptr_t>(reserve(0, 2 * kSpanBytes + kPageBytes)), kPageBytes);
  std::mutex mutex;
  std::map<uintptr_t, Entry> entries;  ///< by the address of the backing
  uint64_t last_id = 0;
};

Heap& the_heap() {
  // Never destroyed: without MPI_Finalize, the progress thread may outlive static objects.
  static Heap* const instance = new Heap;
  return *instance;
}

}  // namespace

void* allocate(uint64_t bytes, bool shareable) {
  Heap& heap = the_heap();
  const uint64_t mapped = round_up(bytes + 1, kPageBytes);
  const Segment segment = Segment::create(mapped);
  const std::lock_guard lock(heap.mutex);

  // First fit, so that a freed address comes back at once, as cudaMalloc's do.
  uintptr_t address = heap.base;
  for (const auto& [used, entry] : heap.entries) {
    if (address + mapped + kPageBytes <= used) break;
    address = used + round_up(entry.bytes + 1, kPageBytes) + kPageBytes;
  }
  void* wanted = reinterpret_cast<void*>(address);
  if (address + mapped > heap.base + kSpanBytes || shmat(segment.id, wanted, SHM_REMAP) != wanted) {
    throw Error(Error::Kind::system, "the CPU heap is full");
  }
  heap.entries[address] = {bytes, ++heap.last_id, segment.id, shareable};
  return reinterpret_cast<void*>(address + kSpanBytes);
}

void release(void* address) {
  const std::lock_guard lock(the_heap().mutex);
  const auto node = the_heap().entries.extract(reinterpret_cast<uintptr_t>(address) - kSpanBytes);
  reserve(node.key(), round_up(node.mapped().bytes + 1, kPageBytes));
}

std::byte* backing(const void* address) {
  return reinterpret_cast<std::byte*>(reinterpret_cast<uintptr_t>(address) - kSpanBytes);
}

Allocation locate(const void* address) {
  Heap& heap = the_heap();
  const auto at = reinterpret_cast<uintptr_t>(address);
  if (at < heap.base || at >= heap.base + 2 * kSpanBytes) return {};
  const intptr_t alias = at >= heap.base + kSpanBytes ? -intptr_t{kSpanBytes} : 0;
  const std::lock_guard lock(heap.mutex);
  const auto after = heap.entries.upper_bound(at + alias);
  if (after == heap.entries.begin()) return {.freed = true};
  const auto& [start, entry] = *std::prev(after);
  if (at + alias >= start + entry.bytes) return {.freed = true};
  return {entry.id, start - alias, entry.bytes, kContext, alias, entry.shareable};
}

int segment_id(const Allocation& allocation) {
  const std::lock_guard lock(the_heap().mutex);
  return the_heap().entries.at(allocation.base + allocation.alias).segment;
}

}  // namespace gpucoll::guarded
