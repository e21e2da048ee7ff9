// The tests' own use of CUDA.
#pragma once

#ifdef GPUCOLL_WITH_CUDA

#include <cuda.h>
#include <cuda_runtime_api.h>

#include <stdexcept>
#include <string>

#include "tests/support/memory.hpp"

/// Calls a CUDA driver function through dlopen, so that the tests also link without a driver.
#define CUDA_DRIVER(name, ...)                                   \
  gpucoll::test::gpu::check(reinterpret_cast<decltype(&(name))>( \
      gpucoll::test::gpu::driver_function(CUDA_NAME_OF(name)))(__VA_ARGS__))
#define CUDA_NAME_OF(name) #name

namespace gpucoll::test::gpu {

/// Throws unless `result`, from the CUDA runtime or driver, is a success.
inline void check(int result) {
  if (result != 0) throw std::runtime_error("CUDA error " + std::to_string(result));
}

void* driver_function(const char* name);

/// Spreads a node's ranks over its GPUs.
void select_device();
std::shared_ptr<void> allocate(size_t bytes, Memory kind);
void copy(void* to, const void* from, size_t bytes);

/// A kernel that lets its dependents start early, waits, and then stores `value`.
void launch_slow_fill(float* to, float value, int milliseconds, cudaStream_t stream = nullptr);
/// Sets `flags[0]`, and stays until `flags[1]` is set or three seconds have passed. Then it clears
/// `flags[0]`.
void launch_resident(int* flags, cudaStream_t stream);
/// Launches a kernel that is used nowhere else, which forces CUDA to load it.
void launch_unloaded_kernel();

/// Writes `factor` times a pattern that depends on `*round`.
void launch_pattern(int* values, int count, int factor, const int* round, cudaStream_t stream);
/// Adds the number of values that differ from `launch_pattern`'s to `*wrong`.
void launch_check(const int* values, int count, int factor, const int* round, int* wrong,
                  cudaStream_t stream);
void launch_increment(int* value, cudaStream_t stream);

using StreamHandle = std::shared_ptr<CUstream_st>;
StreamHandle make_stream(unsigned flags);

/// A kernel of the application's that runs for as long as this object lives.
class ResidentKernel {
 public:
  /// `stream_flags` says whether its stream is a blocking one.
  explicit ResidentKernel(unsigned stream_flags);
  ~ResidentKernel();
  ResidentKernel(const ResidentKernel&) = delete;
  ResidentKernel& operator=(const ResidentKernel&) = delete;

  /// False once the kernel has timed out after three seconds, which shows that something waited for
  /// it.
  [[nodiscard]] bool running() const;

 private:
  StreamHandle stream_;
  int* flags_;
};

}  // namespace gpucoll::test::gpu

#endif
