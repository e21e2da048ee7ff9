// The CUDA `Backend`: classifies addresses without creating a context, and opens devices.

#include <link.h>
#include <pthread.h>
#include <sys/uio.h>
#include <unistd.h>

#include <atomic>
#include <cerrno>
#include <fstream>
#include <map>
#include <sstream>

#include "backends/cuda/context.hpp"
#include "backends/cuda/cuda.hpp"
#include "backends/cuda/shareable.hpp"
#include "util/error.hpp"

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

/// The last writable segment of the main program, which holds its static variables.
std::span<const std::byte> find_static_data() {
  std::span<const std::byte> data;
  const auto read_program = [](dl_phdr_info* program, size_t /*size*/, void* result) {
    for (const ElfW(Phdr) & segment : std::span(program->dlpi_phdr, program->dlpi_phnum)) {
      if (segment.p_type != PT_LOAD || (segment.p_flags & PF_W) == 0) continue;
      *static_cast<std::span<const std::byte>*>(result) = {
          reinterpret_cast<const std::byte*>(program->dlpi_addr + segment.p_vaddr),
          segment.p_memsz};
    }
    return 1;  // the main program is the first object
  };
  dl_iterate_phdr(read_program, &data);
  return data;
}

/// The heap need not follow the program's data: other mappings, CUDA's too, may lie between them.
uintptr_t find_heap() {
  // In /proc/self/stat it is field 47, and the program's name in brackets is field 2.
  constexpr int kFieldsAfterName = 45;
  std::string status;
  std::getline(std::ifstream("/proc/self/stat"), status, '\0');
  std::istringstream fields(status.substr(status.rfind(')') + 1));
  std::string skipped;
  for (int field = 1; field < kFieldsAfterName; ++field) fields >> skipped;
  uintptr_t start = 0;
  return fields >> start && start != 0 ? start : UINTPTR_MAX;
}

/// Whether an address lies in the program's own data, its heap or this thread's stack. Small host
/// buffers do, and for them the driver's answer would cost as much as the collective.
bool is_plain_host_memory(const void* address) {
  static const uintptr_t heap = find_heap();
  static const std::span<const std::byte> data = find_static_data();
  thread_local const std::span<const std::byte> stack = find_stack();
  const auto at = reinterpret_cast<uintptr_t>(address);
  const auto lies_in = [=](std::span<const std::byte> area) {
    return at - reinterpret_cast<uintptr_t>(area.data()) < area.size();
  };
  return (at >= heap && at < reinterpret_cast<uintptr_t>(__curbrk)) || lies_in(stack) ||
         lies_in(data);
}

/// Whether a read of the address by the CPU would fault. This takes a system call.
bool faults_on_host(const void* address) {
  char byte = 0;
  const iovec to{&byte, 1};
  const iovec from{const_cast<void*>(address), 1};
  return process_vm_readv(getpid(), &to, 1, &from, 1, 0) < 0 && errno == EFAULT;
}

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

    const uintptr_t region = reinterpret_cast<uintptr_t>(address) / kCudaBlockBytes + 1;
    std::atomic<uintptr_t>& entry = seen_regions_[region % seen_regions_.size()];
    const bool seen = entry.load(std::memory_order_relaxed) == region;
    if (result != CUDA_SUCCESS || (type != CU_MEMORYTYPE_DEVICE && managed == 0))
      return {.freed = seen && faults_on_host(address)};

    if (!seen) entry.store(region, std::memory_order_relaxed);
    allocation.migrates = managed != 0;
    allocation.shareable = shareable != 0 && managed == 0;
    allocation.context = reinterpret_cast<uintptr_t>(context ? context : context_for(ordinal));
    return allocation;
  }

  [[nodiscard]] Allocation locate_exportable(uintptr_t begin, uintptr_t end) const override {
    return find_exportable(begin, end);
  }

  [[nodiscard]] bool is_pinned(uintptr_t address) const override {
    CUpointer_attribute name = CU_POINTER_ATTRIBUTE_MEMORY_TYPE;
    unsigned type = 0;
    void* value = &type;
    return driver_.cuPointerGetAttributes(1, &name, &value, address) == CUDA_SUCCESS &&
           type == CU_MEMORYTYPE_HOST;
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

 private:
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
  /// Where device buffers have been, since the driver reports a freed one as host memory.
  mutable std::array<std::atomic<uintptr_t>, 4093> seen_regions_{};
  mutable std::mutex opening_mutex_;
  /// A full GPU is tried again in every call, and must not cost a new `Context` each time.
  mutable std::map<uintptr_t, std::shared_ptr<const Context>> unopened_;
};

}  // namespace

std::unique_ptr<Backend> make_cuda_backend() {
  const Driver* driver = Driver::load();
  return driver ? std::make_unique<CudaBackend>(*driver) : nullptr;
}

uintptr_t cuda_context(std::optional<int> ordinal) {
  const Driver* driver = Driver::load();
  if (driver == nullptr) throw Error(Error::Kind::device, "there is no CUDA driver");
  GPUCOLL_CU(*driver, cuInit, 0);
  const auto backend = std::make_unique<CudaBackend>(*driver);
  const uintptr_t current = ordinal ? 0 : backend->current_context();
  return current != 0 ? current
                      : reinterpret_cast<uintptr_t>(backend->context_for(ordinal.value_or(0)));
}

Storage cuda_allocate(uint64_t bytes) {
  const auto context = reinterpret_cast<CUcontext>(cuda_context(std::nullopt));
  const Driver& driver = *Driver::load();
  const ContextScope scope(driver, context);
  CUdeviceptr memory = 0;
  GPUCOLL_CU(driver, cuMemAlloc, &memory, bytes);
  return {reinterpret_cast<std::byte*>(memory), [&driver, context, memory](std::byte* /*owned*/) {
            const ContextScope freeing(driver, context, std::nothrow);
            driver.cuMemFree(memory);
          }};
}

}  // namespace gpucoll
