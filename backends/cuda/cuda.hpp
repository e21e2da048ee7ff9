// The CUDA backend.
#pragma once

#include "backends/device.hpp"

namespace gpucoll {

class Context;
struct Driver;

/// Null on a machine without a driver.
std::unique_ptr<Backend> make_cuda_backend();

DeviceInfo describe_device(const Driver& cu, int device);
std::unique_ptr<Device> open_cuda_device(std::shared_ptr<const Context> context);

}  // namespace gpucoll
