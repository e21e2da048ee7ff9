// Kernels that play the application's part.

#include <cuda/std/chrono>

#include "tests/support/gpu.hpp"

namespace gpucoll::test::gpu {
namespace {

__global__ void slow_fill(float* to, float value, int milliseconds) {
  using Clock = cuda::std::chrono::system_clock;
  const auto end = Clock::now() + cuda::std::chrono::milliseconds(milliseconds);
  while (Clock::now() < end) {
  }
  *to = value;
}

__global__ void unloaded() {}

}  // namespace

void launch_slow_fill(float* to, float value, int milliseconds) {
  slow_fill<<<1, 1>>>(to, value, milliseconds);
  check(cudaGetLastError());
}

void launch_unloaded_kernel() {
  unloaded<<<1, 1>>>();
  check(cudaGetLastError());
}

}  // namespace gpucoll::test::gpu
