// The CUDA backend.
#pragma once

#include <optional>

#include "backends/device.hpp"

namespace gpucoll {

class Context;

/// Null on a machine without a driver.
std::unique_ptr<Backend> make_cuda_backend();

/// Returns the context that the CUDA runtime would use for a device, or else for the calling
/// thread. It initialises CUDA if need be, as these two functions alone do.
uintptr_t cuda_context(std::optional<int> ordinal);
/// Works like `cudaMalloc` and `cudaFree`.
Storage cuda_allocate(uint64_t bytes);

std::unique_ptr<Device> open_cuda_device(std::shared_ptr<const Context> context);

}  // namespace gpucoll
