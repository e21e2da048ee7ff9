// Guarded memory: the CPU backend's stand-in for device memory.
//
// The address that a user gets faults when touched. The bytes lie at a fixed distance, where only
// kernels look. So a device pointer that leaks into host code crashes here as it would on a GPU.
#pragma once

#include "backends/device.hpp"

namespace gpucoll::guarded {

/// The one context that all of the CPU machine's memory belongs to.
inline constexpr uintptr_t kContext = 1;

/// Returns the address that faults. Memory that is not `shareable` stands in for pool memory.
void* allocate(uint64_t bytes, bool shareable = true);
void release(void* address);

std::byte* backing(const void* address);

/// Takes a guarded address or its backing. Anything else is host memory.
Allocation locate(const void* address);

int segment_id(const Allocation& allocation);

}  // namespace gpucoll::guarded
