// The tests' kinds of memory, from the stand-in driver.

#include "tests/support/memory.hpp"

#include <cuda.h>

#include <stdexcept>

namespace gpucoll::test {

/// The stand-in cannot run the tests' own kernels.
bool on_gpu() { return false; }

std::shared_ptr<void> allocate(size_t bytes, Memory kind) {
  bytes = std::max<size_t>(bytes, 1);
  if (kind == Memory::host || kind == Memory::pinned) return std::make_shared<std::byte[]>(bytes);
  CUdeviceptr address = 0;
  const CUresult result = kind == Memory::device ? cuMemAlloc(&address, bytes)
                          : kind == Memory::managed
                              ? cuMemAllocManaged(&address, bytes, CU_MEM_ATTACH_GLOBAL)
                              : cuMemAllocAsync(&address, bytes, nullptr);
  if (result != CUDA_SUCCESS) throw std::runtime_error("the stand-in driver has no memory");
  return {reinterpret_cast<void*>(address), [=](void* /*owned*/) { cuMemFree(address); }};
}

void copy_bytes(void* to, const void* from, size_t bytes) {
  cuMemcpyAsync(reinterpret_cast<CUdeviceptr>(to), reinterpret_cast<CUdeviceptr>(from), bytes,
                nullptr);
}

}  // namespace gpucoll::test
