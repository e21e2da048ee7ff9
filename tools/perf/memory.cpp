#include "tools/perf/memory.hpp"

#include "tools/perf/gpu.hpp"

#ifdef GPUCOLL_WITH_CUDA

#include <cuda.h>
#include <dlfcn.h>

#include <algorithm>
#include <map>
#include <vector>

#include "kernels/program/base.hpp"

/// Calls the driver through dlopen, so that the tool also starts where there is no driver.
#define GPUCOLL_PERF_DRIVER(name, ...)                                           \
  check_driver(reinterpret_cast<decltype(&(name))>(                              \
                   dlsym(dlopen("libcuda.so.1", RTLD_NOW), #name))(__VA_ARGS__), \
               #name)

namespace gpucoll::perf {
namespace {

void check_driver(CUresult result, const std::string& function) {
  if (result != CUDA_SUCCESS)
    throw std::runtime_error(function + " failed with error " + std::to_string(result));
}

int current_device() {
  int device = 0;
  gpu::check(cudaGetDevice(&device));
  return device;
}

/// One reserved range, in which buffers lie end to end on many physical allocations of one size. A
/// physical allocation is mapped while some buffer overlaps it, and its address is then reused.
class ExpandableSegment {
 public:
  explicit ExpandableSegment(uint64_t page_bytes) : page_bytes_(page_bytes) {
    size_t free_bytes = 0;
    size_t total_bytes = 0;
    gpu::check(cudaMemGetInfo(&free_bytes, &total_bytes));
    GPUCOLL_PERF_DRIVER(cuMemAddressReserve, &base_, round_up(total_bytes, page_bytes), 0, 0, 0);
  }

  std::shared_ptr<void> allocate(uint64_t bytes) {
    constexpr uint64_t kAlignment = 512;
    bytes = round_up(std::max<uint64_t>(bytes, 1), kAlignment);
    uint64_t offset = 0;
    for (const auto& [begin, end] : buffers_) {
      if (offset + bytes <= begin) break;
      offset = end;
    }
    std::vector<std::shared_ptr<void>> pages;
    for (uint64_t index = offset / page_bytes_; index * page_bytes_ < offset + bytes; ++index)
      pages.push_back(page(index));
    buffers_[offset] = offset + bytes;
    return {reinterpret_cast<void*>(base_ + offset), [this, offset, pages](void* /*buffer*/) {
              cudaDeviceSynchronize();
              buffers_.erase(offset);
            }};
  }

 private:
  std::shared_ptr<void> page(uint64_t index) {
    if (std::shared_ptr mapped = pages_[index].lock()) return mapped;
    CUmemAllocationProp properties{};
    properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    properties.location = {CU_MEM_LOCATION_TYPE_DEVICE, current_device()};
    properties.requestedHandleTypes = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;
    const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    const CUdeviceptr address = base_ + index * page_bytes_;
    CUmemGenericAllocationHandle handle = 0;
    GPUCOLL_PERF_DRIVER(cuMemCreate, &handle, page_bytes_, &properties, 0);
    GPUCOLL_PERF_DRIVER(cuMemMap, address, page_bytes_, 0, handle, 0);
    GPUCOLL_PERF_DRIVER(cuMemRelease, handle);
    GPUCOLL_PERF_DRIVER(cuMemSetAccess, address, page_bytes_, &access, 1);
    std::shared_ptr<void> mapped(reinterpret_cast<void*>(address), [this, address](void* /*page*/) {
      GPUCOLL_PERF_DRIVER(cuMemUnmap, address, page_bytes_);
    });
    pages_[index] = mapped;
    return mapped;
  }

  uint64_t page_bytes_;
  CUdeviceptr base_ = 0;
  std::map<uint64_t, uint64_t> buffers_;  ///< from each buffer's first offset to its end
  std::map<uint64_t, std::weak_ptr<void>> pages_;
};

/// PyTorch keeps buffers of up to 1 MiB on pages of 2 MiB, and the others on pages of 20 MiB.
std::shared_ptr<void> allocate_in_segment(size_t bytes) {
  static ExpandableSegment small(2 * kMiB);
  static ExpandableSegment large(20 * kMiB);
  return (bytes <= kMiB ? small : large).allocate(bytes);
}

cudaMemPool_t make_exportable_pool() {
  cudaMemPoolProps properties{};
  properties.allocType = cudaMemAllocationTypePinned;
  properties.handleTypes = cudaMemHandleTypePosixFileDescriptor;
  properties.location = {cudaMemLocationTypeDevice, current_device()};
  cudaMemPool_t pool = nullptr;
  gpu::check(cudaMemPoolCreate(&pool, &properties));
  return pool;
}

std::shared_ptr<void> allocate_in_pool(bool exportable, size_t bytes) {
  void* memory = nullptr;
  if (exportable) {
    static auto* const pool = make_exportable_pool();
    gpu::check(cudaMallocFromPoolAsync(&memory, bytes, pool, nullptr));
  } else {
    gpu::check(cudaMallocAsync(&memory, bytes, nullptr));
  }
  gpu::synchronize(nullptr);
  return {memory, [](void* owned) { cudaFreeAsync(owned, nullptr); }};
}

}  // namespace

std::shared_ptr<void> allocate_on_device(Allocator allocator, size_t bytes) {
  if (allocator == Allocator::malloc) return gpu::allocate(bytes);
  if (allocator == Allocator::vmm) return allocate_in_segment(bytes);
  return allocate_in_pool(allocator == Allocator::exportable_pool, bytes);
}

}  // namespace gpucoll::perf

#else

std::shared_ptr<void> gpucoll::perf::allocate_on_device(Allocator /*allocator*/, size_t bytes) {
  return gpu::allocate(bytes);
}

#endif
