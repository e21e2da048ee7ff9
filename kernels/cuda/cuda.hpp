// The CUDA backend.
#pragma once

#include "kernels/device.hpp"

struct CUctx_st;

namespace gpucoll {

struct Driver;

/// Null on a machine without a driver.
std::unique_ptr<Backend> make_cuda_backend();

std::unique_ptr<Device> open_cuda_device(const Driver& driver, CUctx_st* context);

}  // namespace gpucoll
