// Tells what an address is, without making a context.

#include <pthread.h>
#include <sys/auxv.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>

#include "kernels/cuda/cuda.hpp"
#include "kernels/cuda/driver.hpp"

/// What sbrk(0) returns. UCX hooks that function, which makes it slow.
extern "C" void* __curbrk;  // NOLINT(bugprone-reserved-identifier)

namespace gpucoll {
namespace {

std::span<const std::byte> find_stack() {
  pthread_attr_t attributes;
  void* low = nullptr;
  size_t bytes = 0;
  if (pthread_getattr_np(pthread_self(), &attributes) != 0) return {};
  pthread_attr_getstack(&attributes, &low, &bytes);
  pthread_attr_destroy(&attributes);
  // An unlimited stack is reported as reaching down to the next mapping, where others may yet go.
  const std::span stack(static_cast<const std::byte*>(low), bytes);
  return stack.last(std::min<size_t>(bytes, 8 * kMiB));
}

/// Whether an address lies in the program's image, its heap or this thread's stack. Small host
/// buffers do, and for them the driver's answer would cost as much as the collective.
bool is_plain_host_memory(const void* address) {
  static const uintptr_t image = getauxval(AT_PHDR);
  thread_local const std::span<const std::byte> stack = find_stack();
  const auto at = reinterpret_cast<uintptr_t>(address);
  return (at >= image && at < reinterpret_cast<uintptr_t>(__curbrk)) ||
         at - reinterpret_cast<uintptr_t>(stack.data()) < stack.size();
}

/// It takes a system call.
bool faults_on_host(const void* address) {
  char byte = 0;
  const iovec to{&byte, 1};
  const iovec from{const_cast<void*>(address), 1};
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) < 0 && errno == EFAULT;
}

/// Where device buffers have been seen. The driver takes a freed address for host memory.
class Sightings {
 public:
  void note(const void* address) {
    if (!has(address)) place(address).store(region(address), std::memory_order_relaxed);
  }

  bool has(const void* address) {
    return place(address).load(std::memory_order_relaxed) == region(address);
  }

 private:
  static uintptr_t region(const void* address) {
    return reinterpret_cast<uintptr_t>(address) / (2 * kMiB) + 1;
  }

  std::atomic<uintptr_t>& place(const void* address) {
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
    // A driver that is out of order is no reason to refuse host memory.
    const bool answered = result == CUDA_SUCCESS || result == CUDA_ERROR_NOT_INITIALIZED ||
                          result == CUDA_ERROR_INVALID_VALUE;
    if (!answered && faults_on_host(address)) driver_.check(result, "cuPointerGetAttributes");
    if (result != CUDA_SUCCESS || (type != CU_MEMORYTYPE_DEVICE && managed == 0))
      return {.freed = sightings_.has(address) && faults_on_host(address)};

    sightings_.note(address);
    allocation.migrates = managed != 0;
    allocation.shareable = shareable != 0 && managed == 0;
    allocation.context = reinterpret_cast<uintptr_t>(context ? context : context_for(ordinal));
    return allocation;
  }

  [[nodiscard]] std::unique_ptr<Device> open(uintptr_t context) const override {
    return open_cuda_device(driver_, reinterpret_cast<CUcontext>(context));
  }

  /// Otherwise freeing memory here would break a graph capture on another thread.
  void adopt_thread() const override {
    CUstreamCaptureMode mode = CU_STREAM_CAPTURE_MODE_RELAXED;
    driver_.cuThreadExchangeStreamCaptureMode(&mode);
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
    return reinterpret_cast<uintptr_t>(context);
  }

 private:
  /// Pool and VMM memory belongs to a device, not to a context. The application's own context
  /// serves if it is on that device, and the device's primary one otherwise.
  [[nodiscard]] CUcontext context_for(int ordinal) const {
    CUdevice device = 0;
    CUdevice current = 0;
    CUcontext context = nullptr;
    GPUCOLL_CU(driver_, cuDeviceGet, &device, ordinal);
    if (driver_.cuCtxGetDevice(&current) == CUDA_SUCCESS && current == device) {
      GPUCOLL_CU(driver_, cuCtxGetCurrent, &context);
      return context;
    }
    unsigned flags = 0;
    int active = 0;
    GPUCOLL_CU(driver_, cuDevicePrimaryCtxGetState, device, &flags, &active);
    GPUCOLL_CU(driver_, cuDevicePrimaryCtxRetain, &context, device);
    // Keep the reference only if it is the one that made the context.
    if (active != 0) GPUCOLL_CU(driver_, cuDevicePrimaryCtxRelease, device);
    return context;
  }

  const Driver& driver_;
  mutable Sightings sightings_;
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend() {
  const Driver* driver = Driver::load();
  return driver ? std::make_unique<CudaBackend>(*driver) : nullptr;
}

}  // namespace gpucoll
