#include "core/context/pool.hpp"

#include <bit>
#include <random>

#include "util/error.hpp"

namespace gpucoll {
namespace {

/// Thousands of pending calls may each hold a buffer. A larger pool than this is searched only at
/// random places, so that taking a buffer costs constant time.
constexpr size_t kMostPoolProbes = 128;

/// With four size classes for each power of two, at most a fifth of a large buffer is wasted.
uint64_t size_class(uint64_t bytes) {
  const uint64_t minimum = std::max(bytes, 64 * kKiB);
  return round_up(minimum, std::bit_floor(minimum) / 4);
}

}  // namespace

Storage Pool::take(Kind kind, uint64_t bytes) {
  const uint64_t size = size_class(bytes);
  thread_local std::minstd_rand random;
  const size_t count = entries_.size();
  for (size_t probe = 0; probe < std::min(count, kMostPoolProbes); ++probe) {
    Entry& entry = entries_[count <= kMostPoolProbes ? probe : random() % count];
    if (entry.bytes != size || entry.kind != kind || !entry.idle()) continue;
    entry.idle_trims = 0;
    return entry.memory;
  }
  const auto allocate = [&] {
    return kind == Kind::device ? device_.allocate(size) : device_.allocate_pinned(size);
  };
  Storage memory;
  try {
    memory = allocate();
  } catch (const Error&) {
    std::erase_if(entries_, [](const Entry& entry) { return entry.idle(); });
    device_.reclaim();
    memory = allocate();
  }
  entries_.push_back({memory, size, kind, 0});
  return memory;
}

void Pool::trim(int calls) {
  // Pinned memory can be freed only while the GPU is idle. While some is waiting for that, the pool
  // keeps the rest for reuse. Otherwise each new buffer would add to the backlog.
  const bool keeps_pinned = device_.has_unreclaimed();
  for (Entry& entry : entries_) entry.idle_trims = entry.idle() ? entry.idle_trims + 1 : 0;
  std::erase_if(entries_, [&](const Entry& entry) {
    return entry.idle_trims >= calls && !(keeps_pinned && entry.kind == Kind::pinned);
  });
}

}  // namespace gpucoll
