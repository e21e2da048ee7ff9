// Temporary buffers, kept for a short while after use because allocating them is slow.
#pragma once

#include "kernels/device.hpp"

namespace gpucoll {

class Pool {
 public:
  enum class Kind { device, pinned };

  static constexpr uint64_t kReserveBytes = 64 * kKiB;

  explicit Pool(Device& device)
      : device_(device), reserve_(device.allocate_pinned(kReserveBytes)) {}

  /// The buffer is free again when the last copy of the result is gone.
  Storage take(Kind kind, uint64_t bytes);

  /// A small pinned buffer that is there when `take` finds no memory. Null while it is in use.
  [[nodiscard]] Storage reserve() const { return reserve_.use_count() == 1 ? reserve_ : nullptr; }

  /// Gives up the buffers that were idle at this many calls in a row.
  void trim(int calls, std::vector<Storage>& garbage);

 private:
  struct Entry {
    Storage memory;
    uint64_t bytes;
    Kind kind;
    int idle_trims;

    [[nodiscard]] bool idle() const { return memory.use_count() == 1; }
  };

  Device& device_;
  Storage reserve_;
  std::vector<Entry> entries_;
};

}  // namespace gpucoll
