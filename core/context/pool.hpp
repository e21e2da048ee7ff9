// Temporary buffers, kept for a short while after use because allocating them is slow.
#pragma once

#include "backends/device.hpp"

namespace gpucoll {

class Pool {
 public:
  enum class Kind { device, pinned };

  explicit Pool(Device& device) : device_(device) {}

  /// The buffer returns to the pool when the last copy of the returned pointer is destroyed.
  Storage take(Kind kind, uint64_t bytes);

  /// Releases the buffers that were idle at `calls` consecutive calls of this function.
  void trim(int calls);

 private:
  struct Entry {
    Storage memory;
    uint64_t bytes;
    Kind kind;
    int idle_trims;

    [[nodiscard]] bool idle() const { return memory.use_count() == 1; }
  };

  Device& device_;
  std::vector<Entry> entries_;
};

}  // namespace gpucoll
