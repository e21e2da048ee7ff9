// The stand-in driver's device memory. Host code that touches the start of a block faults, unless
// an `Access` object exists.
#pragma once

#include <cstdint>
#include <optional>

namespace gpucoll::test::device_memory {

struct Block {
  uintptr_t base;
  uint64_t bytes;
  uint64_t id;
  int segment;
  bool imported;
};

uintptr_t allocate(uint64_t bytes);
/// Attaches a System V segment. `imported` marks one that belongs to another process.
uintptr_t map(int segment, uint64_t bytes, bool imported);
/// Returns false if no block begins there.
bool release(uintptr_t base);
std::optional<Block> find(uintptr_t address);

class Access {
 public:
  Access();
  ~Access();
  Access(const Access&) = delete;
  Access& operator=(const Access&) = delete;
};

}  // namespace gpucoll::test::device_memory
