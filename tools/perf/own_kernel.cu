#include "tools/perf/gpu.hpp"

namespace gpucoll::perf::gpu {
namespace {

__global__ void nothing() {}
__global__ void report(volatile int* flag, int value) { *flag = value; }

}  // namespace

void run_own_kernel() {
  nothing<<<1, 1>>>();
  check(cudaGetLastError());
  synchronize(nullptr);
}

std::function<void()> make_empty_launch() {
  void* memory = nullptr;
  check(cudaHostAlloc(&memory, sizeof(int), cudaHostAllocMapped));
  const std::shared_ptr<volatile int> flag(static_cast<int*>(memory), cudaFreeHost);
  *flag = 0;
  return [flag, stream = make_stream()] {
    const int value = *flag + 1;
    report<<<1, 1, 0, static_cast<cudaStream_t>(stream.get())>>>(flag.get(), value);
    check(cudaGetLastError());
    while (*flag != value) {
    }
  };
}

}  // namespace gpucoll::perf::gpu
