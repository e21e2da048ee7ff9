#include "tests/support/gpu.hpp"

#ifdef GPUCOLL_WITH_CUDA

#include <dlfcn.h>

#include <atomic>

#include "kernels/program/base.hpp"

namespace gpucoll::test::gpu {
namespace {

/// Maps two adjacent allocations, and returns a buffer that spans the boundary between them.
std::shared_ptr<void> allocate_vmm(size_t bytes) {
  CUmemAllocationProp properties{};
  properties.type = CU_MEM_ALLOCATION_TYPE_PINNED;
  properties.location.type = CU_MEM_LOCATION_TYPE_DEVICE;
  check(cudaGetDevice(&properties.location.id));
  size_t granule = 0;
  CUDA_DRIVER(cuMemGetAllocationGranularity, &granule, &properties,
              CU_MEM_ALLOC_GRANULARITY_MINIMUM);
  const size_t before_seam = round_up(bytes / 2 + 1, 256);
  const size_t half = round_up(before_seam, granule);

  CUdeviceptr base = 0;
  CUDA_DRIVER(cuMemAddressReserve, &base, 2 * half, 0, 0, 0);
  for (const CUdeviceptr part : {base, base + half}) {
    CUmemGenericAllocationHandle handle = 0;
    CUDA_DRIVER(cuMemCreate, &handle, half, &properties, 0);
    CUDA_DRIVER(cuMemMap, part, half, 0, handle, 0);
    CUDA_DRIVER(cuMemRelease, handle);
  }
  const CUmemAccessDesc access{properties.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
  CUDA_DRIVER(cuMemSetAccess, base, 2 * half, &access, 1);
  return {reinterpret_cast<void*>(base + half - before_seam), [=](void* /*buffer*/) {
            CUDA_DRIVER(cuMemUnmap, base, half);
            CUDA_DRIVER(cuMemUnmap, base + half, half);
            CUDA_DRIVER(cuMemAddressFree, base, 2 * half);
          }};
}

}  // namespace

void* driver_function(const char* name) { return dlsym(dlopen("libcuda.so.1", RTLD_NOW), name); }

void select_device() {
  int count = 0;
  check(cudaGetDeviceCount(&count));
  const char* rank = std::getenv("OMPI_COMM_WORLD_LOCAL_RANK");
  check(cudaSetDevice(rank != nullptr ? std::stoi(rank) % count : 0));
}

std::shared_ptr<void> allocate(size_t bytes, Memory kind) {
  void* memory = nullptr;
  switch (kind) {
    case Memory::vmm: return allocate_vmm(bytes);
    case Memory::pinned: check(cudaMallocHost(&memory, bytes)); return {memory, cudaFreeHost};
    case Memory::managed: check(cudaMallocManaged(&memory, bytes)); return {memory, cudaFree};
    case Memory::pool:
      check(cudaMallocAsync(&memory, bytes, nullptr));
      return {memory, [](void* owned) { cudaFreeAsync(owned, nullptr); }};
    default: check(cudaMalloc(&memory, bytes)); return {memory, cudaFree};
  }
}

void copy(void* to, const void* from, size_t bytes) {
  check(cudaMemcpy(to, from, bytes, cudaMemcpyDefault));
  check(cudaStreamSynchronize(nullptr));
}

StreamHandle make_stream(unsigned flags) {
  cudaStream_t stream = nullptr;
  check(cudaStreamCreateWithFlags(&stream, flags));
  return {stream, cudaStreamDestroy};
}

ResidentKernel::ResidentKernel(unsigned stream_flags) : stream_(make_stream(stream_flags)) {
  // Never freed, since freeing pinned memory would wait for kernels too.
  static int* const flags = [] {
    void* memory = nullptr;
    check(cudaMallocHost(&memory, 2 * sizeof(int)));
    return static_cast<int*>(memory);
  }();
  flags_ = flags;
  flags[0] = flags[1] = 0;
  launch_resident(flags, stream_.get());
  while (!running() && cudaStreamQuery(stream_.get()) == cudaErrorNotReady) {
  }
}

ResidentKernel::~ResidentKernel() {
  std::atomic_ref(flags_[1]).store(1);
  cudaStreamSynchronize(stream_.get());
}

bool ResidentKernel::running() const { return std::atomic_ref(flags_[0]) != 0; }

}  // namespace gpucoll::test::gpu

#endif
