// The CPU backend: the same kernels, run by the calling thread.
#pragma once

#include "backends/device.hpp"

namespace gpucoll {

/// With `guarded_only`, guarded memory is device memory and the rest is host memory. Without, all
/// memory is device memory. Ranks with the same `device` count as sharing one.
std::unique_ptr<Backend> make_cpu_backend(bool guarded_only, int device);

/// The copy kernel, on host memory.
void copy_on_host(const Transfer& transfer);

}  // namespace gpucoll
