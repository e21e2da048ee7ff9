#include "tools/perf/gpu.hpp"

namespace gpucoll::perf::gpu {
namespace {

__global__ void nothing() {}

}  // namespace

void run_own_kernel() {
  nothing<<<1, 1>>>();
  check(cudaGetLastError());
  synchronize(nullptr);
}

}  // namespace gpucoll::perf::gpu
