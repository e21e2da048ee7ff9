// The stand-in driver's device memory. Each GPU has a range of addresses, in which a process sees
// its own allocations on that GPU and its mappings of other processes' memory there. Host code that
// touches the start of a block faults, unless an `Access` object exists.
#pragma once

#include <cstdint>
#include <optional>

#include "tests/simulated/machines.hpp"

namespace gpucoll::simulated::device_memory {

/// Only `plain` memory has legacy IPC handles.
enum class Kind { plain, pool, vmm, managed };

struct Block {
  uintptr_t base;
  uint64_t bytes;
  uint64_t id;
  int segment;  ///< the System V segment that holds the bytes
  int gpu;
  Kind kind;
  unsigned handle_types;
};

inline constexpr int kRangeBits = 38;
/// Where the first GPU's range begins.
extern const uintptr_t origin;

/// Returns the GPU that has the address, or `kMaxGpus` for host memory.
inline int owner_of(const void* address) {
  const uintptr_t range = (reinterpret_cast<uintptr_t>(address) - origin) >> kRangeBits;
  return range < kMaxGpus ? static_cast<int>(range) : kMaxGpus;
}

/// Returns addresses that have never been used, with no memory behind them.
uintptr_t reserve(int gpu, uint64_t bytes, uint64_t alignment = 0);

// These two return the block's address, or zero.
uintptr_t allocate(int gpu, uint64_t bytes, Kind kind = Kind::plain, unsigned handle_types = 0);
/// Maps a block of any process at `base`, or else at new addresses.
uintptr_t map(Block block, uintptr_t base = 0);

/// Returns false if no block begins there.
bool release(uintptr_t base);
std::optional<Block> find(uintptr_t address);
void fill(uintptr_t address, unsigned char value, uint64_t bytes);

class Access {
 public:
  Access();
  ~Access();
  Access(const Access&) = delete;
  Access& operator=(const Access&) = delete;
};

}  // namespace gpucoll::simulated::device_memory
