// Device memory from each of the allocators that applications use.
#pragma once

#include <array>
#include <memory>

namespace gpucoll::perf {

enum class Allocator {
  malloc,           ///< cudaMalloc
  pool,             ///< cudaMallocAsync, whose default pool cannot be exported
  exportable_pool,  ///< cudaMallocFromPoolAsync, from a pool with POSIX file descriptors
  vmm,              ///< virtual memory management, as in PyTorch's expandable segments
};

inline constexpr std::array kAllocatorNames = {"malloc", "pool", "exportable-pool", "vmm"};

/// Allocates on the current device. Any stream may use the memory at once.
std::shared_ptr<void> allocate_on_device(Allocator allocator, size_t bytes);

}  // namespace gpucoll::perf
