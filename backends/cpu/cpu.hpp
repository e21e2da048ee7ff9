// The CPU backend: the same kernels, run by the calling thread.
#pragma once

#include "backends/device.hpp"

namespace gpucoll {

/// If `guarded_only` is set, only guarded memory is device memory. Otherwise all memory is. Ranks
/// with the same `device` count as sharing a GPU.
std::unique_ptr<Backend> make_cpu_backend(bool guarded_only, int device);

/// The copy kernel, on host memory.
void copy_on_host(const Transfer& transfer);

}  // namespace gpucoll
