// The CUDA `Backend`: classifies addresses without creating a context, and opens devices.

#include <atomic>
#include <map>

#include "backends/cuda/context.hpp"
#include "backends/cuda/cuda.hpp"
#include "backends/cuda/host_memory.hpp"

namespace gpucoll {
namespace {

/// Remembers where device buffers have been, since the driver reports a freed one as host memory.
class SeenRegions {
 public:
  void note(const void* address) {
    if (!has(address)) entry(address).store(region(address), std::memory_order_relaxed);
  }

  bool has(const void* address) {
    return entry(address).load(std::memory_order_relaxed) == region(address);
  }

 private:
  static uintptr_t region(const void* address) {
    return reinterpret_cast<uintptr_t>(address) / kCudaBlockBytes + 1;
  }

  std::atomic<uintptr_t>& entry(const void* address) {
    return regions_[region(address) % regions_.size()];
  }

  std::array<std::atomic<uintptr_t>, 4093> regions_{};
};

class CudaBackend final : public Backend {
 public:
  explicit CudaBackend(const Driver& driver) : driver_(driver) {}

  Allocation locate(const void* address) const override {
    if (is_plain_host_memory(address)) return {};
    Allocation allocation;
    unsigned type = 0;
    unsigned managed = 0;
    unsigned shareable = 0;
    int ordinal = 0;
    CUcontext context = nullptr;
    std::array names = {
        CU_POINTER_ATTRIBUTE_MEMORY_TYPE, CU_POINTER_ATTRIBUTE_IS_MANAGED,
        CU_POINTER_ATTRIBUTE_CONTEXT,     CU_POINTER_ATTRIBUTE_DEVICE_ORDINAL,
        CU_POINTER_ATTRIBUTE_BUFFER_ID,   CU_POINTER_ATTRIBUTE_RANGE_START_ADDR,
        CU_POINTER_ATTRIBUTE_RANGE_SIZE,  CU_POINTER_ATTRIBUTE_IS_LEGACY_CUDA_IPC_CAPABLE};
    std::array<void*, names.size()> values = {
        &type,          &managed,         &context,          &ordinal,
        &allocation.id, &allocation.base, &allocation.bytes, &shareable};
    const CUresult result = driver_.cuPointerGetAttributes(
        names.size(), names.data(), values.data(), reinterpret_cast<CUdeviceptr>(address));
    // A failing driver must not make calls on host memory fail.
    const bool answered = result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_INITIALIZED ||
                          result == CUDA_ERROR_INVALID_VALUE;
    if (!answered && faults_on_host(address)) driver_.check(result, "cuPointerGetAttributes");
    if (result != CUDA_SUCCESS || (type != CU_MEMORYTYPE_DEVICE && managed == 0))
      return {.freed = seen_regions_.has(address) && faults_on_host(address)};

    seen_regions_.note(address);
    allocation.migrates = managed != 0;
    allocation.shareable = shareable != 0 && managed == 0;
    allocation.context = reinterpret_cast<uintptr_t>(context ? context : context_for(ordinal));
    return allocation;
  }

  [[nodiscard]] std::unique_ptr<Device> open(uintptr_t context) const override {
    const std::lock_guard lock(opening_mutex_);
    std::shared_ptr<const Context>& kept = unopened_[context];
    if (!kept || !kept->alive())
      kept = std::make_shared<Context>(driver_, reinterpret_cast<CUcontext>(context));
    std::unique_ptr device = open_cuda_device(kept);
    unopened_.erase(context);
    return device;
  }

  void copy_unopened(uintptr_t context, std::span<const Copy2d> copies) const override {
    if (driver_.green_device()) GPUCOLL_CU(driver_, cuStreamSynchronize, CU_STREAM_LEGACY);
    const ContextScope scope(driver_, reinterpret_cast<CUcontext>(context));
    driver_.copy_and_wait(copies, CU_STREAM_LEGACY);
  }

  [[nodiscard]] bool in_use() const override {
    CUcontext context = nullptr;
    return driver_.cuCtxGetCurrent(&context) != CUDA_ERROR_NOT_INITIALIZED;
  }

  void outside_capture(const std::function<void()>& work) const override {
    const RelaxedCapture relaxed(driver_);
    work();
  }

  [[nodiscard]] bool captures(UserStream stream) const override {
    return driver_.capture_of(static_cast<CUstream>(stream)) != 0;
  }

  [[nodiscard]] uintptr_t current_context() const override {
    CUcontext context = nullptr;
    driver_.cuCtxGetCurrent(&context);
    if (const std::optional device = driver_.green_device()) context = primary_context(*device);
    return reinterpret_cast<uintptr_t>(context);
  }

 private:
  /// Pool and VMM memory belongs to a device, not to a context. The application's own context
  /// serves if it is on that device, and the device's primary one otherwise. A green context does
  /// not serve, since it has only some of the multiprocessors and its memory outlives it.
  [[nodiscard]] CUcontext context_for(int ordinal) const {
    CUdevice device = 0;
    CUdevice current = 0;
    CUcontext context = nullptr;
    GPUCOLL_CU(driver_, cuDeviceGet, &device, ordinal);
    if (driver_.cuCtxGetDevice(&current) != CUDA_SUCCESS || current != device ||
        driver_.green_device())
      return primary_context(device);
    GPUCOLL_CU(driver_, cuCtxGetCurrent, &context);
    return context;
  }

  [[nodiscard]] CUcontext primary_context(CUdevice device) const {
    CUcontext context = nullptr;
    unsigned flags = 0;
    int active = 0;
    GPUCOLL_CU(driver_, cuDevicePrimaryCtxGetState, device, &flags, &active);
    GPUCOLL_CU(driver_, cuDevicePrimaryCtxRetain, &context, device);
    // Keep the reference only if it is the one that made the context.
    if (active != 0) GPUCOLL_CU(driver_, cuDevicePrimaryCtxRelease, device);
    return context;
  }

  const Driver& driver_;
  mutable SeenRegions seen_regions_;
  mutable std::mutex opening_mutex_;
  /// A full GPU is tried again in every call, and must not cost a new `Context` each time.
  mutable std::map<uintptr_t, std::shared_ptr<const Context>> unopened_;
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend() {
  const Driver* driver = Driver::load();
  return driver ? std::make_unique<CudaBackend>(*driver) : nullptr;
}

}  // namespace gpucoll
