// Kernels that imitate an application's own GPU work.

#include <cuda/std/chrono>

#include "tests/support/gpu.hpp"

namespace gpucoll::test::gpu {
namespace {

__global__ void slow_fill(float* to, float value, int milliseconds) {
#if __CUDA_ARCH__ >= 900
  cudaTriggerProgrammaticLaunchCompletion();
#endif
  using Clock = cuda::std::chrono::system_clock;
  const auto end = Clock::now() + cuda::std::chrono::milliseconds(milliseconds);
  while (Clock::now() < end) {
  }
  *to = value;
}

__global__ void resident(volatile int* flags) {
  using Clock = cuda::std::chrono::system_clock;
  const auto end = Clock::now() + cuda::std::chrono::seconds(3);
  flags[0] = 1;
  while (flags[1] == 0 && Clock::now() < end) __nanosleep(20'000);
  flags[0] = 0;
}

__global__ void unloaded() {}

constexpr int kThreads = 256;

__device__ int place() { return blockIdx.x * kThreads + threadIdx.x; }
__device__ int pattern(const int* round) { return (place() + 7919 * *round) % 100'003; }

__global__ void write_pattern(int* values, int count, int factor, const int* round) {
  if (place() < count) values[place()] = factor * pattern(round);
}

__global__ void check_pattern(const int* values, int count, int factor, const int* round,
                              int* wrong) {
  if (place() < count && values[place()] != factor * pattern(round)) atomicAdd(wrong, 1);
}

__global__ void increment(int* value) { ++*value; }

}  // namespace

void launch_slow_fill(float* to, float value, int milliseconds, cudaStream_t stream) {
  slow_fill<<<1, 1, 0, stream>>>(to, value, milliseconds);
  check(cudaGetLastError());
}

void launch_resident(int* flags, cudaStream_t stream) {
  resident<<<1, 1, 0, stream>>>(flags);
  check(cudaGetLastError());
}

void launch_unloaded_kernel() {
  unloaded<<<1, 1>>>();
  check(cudaGetLastError());
}

void launch_pattern(int* values, int count, int factor, const int* round, cudaStream_t stream) {
  write_pattern<<<count / kThreads + 1, kThreads, 0, stream>>>(values, count, factor, round);
}

void launch_check(const int* values, int count, int factor, const int* round, int* wrong,
                  cudaStream_t stream) {
  check_pattern<<<count / kThreads + 1, kThreads, 0, stream>>>(values, count, factor, round, wrong);
}

void launch_increment(int* value, cudaStream_t stream) { increment<<<1, 1, 0, stream>>>(value); }

}  // namespace gpucoll::test::gpu
