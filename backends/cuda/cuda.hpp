// The CUDA backend.
#pragma once

#include "backends/device.hpp"

namespace gpucoll {

class Context;

/// Null on a machine without a driver.
std::unique_ptr<Backend> make_cuda_backend();

std::unique_ptr<Device> open_cuda_device(std::shared_ptr<const Context> context);

}  // namespace gpucoll
