#include "tests/unit/harness/strict_driver.hpp"

#if CUDA_VERSION >= 12020

#include <gtest/gtest.h>
#include <sys/mman.h>
#include <sys/stat.h>

#define OBEY(rule)                                   \
  if (!(rule)) {                                     \
    ADD_FAILURE() << __func__ << " needs " << #rule; \
    return CUDA_ERROR_INVALID_VALUE;                 \
  }
#define MAY_FAIL() \
  if (fails(__func__)) return CUDA_ERROR_UNKNOWN

namespace gpucoll::test {

/// A multicast object, or a device's own memory.
struct StrictDriver::Memory {
  size_t bytes;
  bool shareable;
  size_t devices = 0;  ///< of an object, once all are added
  std::map<CUdevice, std::unique_ptr<std::byte[]>> added{};
  std::map<CUdevice, std::shared_ptr<Memory>> bound{};

  [[nodiscard]] bool complete() const { return added.size() == devices; }
};

struct StrictDriver::Range {
  CUdevice device;
  size_t bytes;
  std::shared_ptr<Memory> zero_copy{};
  bool accessible = false;
};

// NOLINTBEGIN(readability-identifier-naming): they are the driver's names
struct StrictDriver::Calls {
  using Handle = CUmemGenericAllocationHandle;
  using Flags = unsigned long long;
  static constexpr size_t kPageBytes = 2 * kMiB;
  static constexpr auto kDescriptor = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

  static bool fails(const char* name) {
    const CUdevice device = instance->current;
    if (instance->calls_[device]++ != instance->failing_call) return false;
    if (instance->failing_device != kEveryDevice && instance->failing_device != device)
      return false;
    instance->failures[device] = name;
    return true;
  }

  /// A handle means nothing to another device's process.
  static std::shared_ptr<Memory> find(Handle handle) {
    const auto found = instance->handles_.find({instance->current, handle});
    return found == instance->handles_.end() ? nullptr : found->second;
  }

  static Range* find(CUdeviceptr address, size_t bytes) {
    const auto found = instance->ranges_.find(address);
    if (found == instance->ranges_.end()) return nullptr;
    Range* range = found->second.get();
    return range->device == instance->current && range->bytes == bytes ? range : nullptr;
  }

  static CUresult issue(Handle* handle, std::shared_ptr<Memory> memory) {
    *handle = ++instance->issued_;
    instance->handles_[{instance->current, *handle}] = std::move(memory);
    return CUDA_SUCCESS;
  }

  static ino_t inode_of(int descriptor) {
    struct stat status {};
    return fstat(descriptor, &status) == 0 ? status.st_ino : 0;
  }

  static bool is_current(const CUmemLocation& location) {
    return location.type == CU_MEM_LOCATION_TYPE_DEVICE && location.id == instance->current;
  }

  static CUresult cuGetErrorName(CUresult error, const char** name) {
    *name = error == CUDA_ERROR_OUT_OF_MEMORY ? "CUDA_ERROR_OUT_OF_MEMORY" : "CUDA_ERROR_UNKNOWN";
    return CUDA_SUCCESS;
  }

  static CUresult cuMulticastGetGranularity(size_t* granule, const CUmulticastObjectProp* object,
                                            CUmulticastGranularity_flags kind) {
    MAY_FAIL();
    OBEY(object->numDevices > 1 && object->flags == 0);
    *granule = kind == CU_MULTICAST_GRANULARITY_MINIMUM ? instance->object_granule : 512 * kMiB;
    return CUDA_SUCCESS;
  }

  static CUresult cuMemGetAllocationGranularity(size_t* granule, const CUmemAllocationProp* memory,
                                                CUmemAllocationGranularity_flags /*kind*/) {
    MAY_FAIL();
    OBEY(is_current(memory->location));
    *granule = kPageBytes;
    return CUDA_SUCCESS;
  }

  static CUresult cuMulticastCreate(Handle* handle, const CUmulticastObjectProp* object) {
    MAY_FAIL();
    OBEY(object->numDevices > 1 && object->flags == 0);
    OBEY(object->size > 0 && object->size % instance->object_granule == 0);
    return issue(handle,
                 std::make_shared<Memory>(
                     Memory{object->size, object->handleTypes == kDescriptor, object->numDevices}));
  }

  static CUresult cuMemCreate(Handle* handle, size_t bytes, const CUmemAllocationProp* memory,
                              Flags flags) {
    MAY_FAIL();
    OBEY(memory->type == CU_MEM_ALLOCATION_TYPE_PINNED && is_current(memory->location));
    OBEY(bytes % kPageBytes == 0 && flags == 0);
    return issue(handle, std::make_shared<Memory>(
                             Memory{bytes, memory->requestedHandleTypes == kDescriptor}));
  }

  static CUresult cuMemExportToShareableHandle(void* out, Handle handle,
                                               CUmemAllocationHandleType type, Flags flags) {
    MAY_FAIL();
    OBEY(find(handle) && find(handle)->shareable && type == kDescriptor && flags == 0);
    const int descriptor = memfd_create("multicast", MFD_CLOEXEC);
    instance->exports_[inode_of(descriptor)] = find(handle);
    *static_cast<int*>(out) = descriptor;
    return CUDA_SUCCESS;
  }

  static CUresult cuMemImportFromShareableHandle(Handle* handle, void* descriptor,
                                                 CUmemAllocationHandleType type) {
    MAY_FAIL();
    const auto exported =
        instance->exports_[inode_of(static_cast<int>(reinterpret_cast<intptr_t>(descriptor)))]
            .lock();
    OBEY(exported && type == kDescriptor);
    return issue(handle, exported);
  }

  static CUresult cuMulticastAddDevice(Handle handle, CUdevice device) {
    MAY_FAIL();
    const auto object = find(handle);
    OBEY(object && !object->complete());
    OBEY(device == instance->current && !object->added.contains(device));
    object->added[device] = std::make_unique_for_overwrite<std::byte[]>(object->bytes);
    return CUDA_SUCCESS;
  }

  static CUresult cuMulticastBindMem(Handle handle, size_t offset, Handle own, size_t own_offset,
                                     size_t bytes, Flags flags) {
    MAY_FAIL();
    const auto object = find(handle);
    const auto memory = find(own);
    OBEY(object && object->devices > 0 && memory && memory->devices == 0);
    OBEY(object->complete());
    OBEY(memory->shareable || !object->shareable);
    OBEY(offset == 0 && own_offset == 0 && flags == 0 && bytes % instance->object_granule == 0);
    OBEY(bytes <= object->bytes && bytes <= memory->bytes);
    OBEY(!object->bound.contains(instance->current));
    if (object->bound.empty()) {
      if (instance->slots == 0) return CUDA_ERROR_OUT_OF_MEMORY;
      --instance->slots;
    }
    object->bound[instance->current] = memory;
    return CUDA_SUCCESS;
  }

  static CUresult cuMemAddressReserve(CUdeviceptr* address, size_t bytes, size_t alignment,
                                      CUdeviceptr /*hint*/, Flags flags) {
    MAY_FAIL();
    OBEY(bytes % kPageBytes == 0 && (alignment & (alignment - 1)) == 0 && flags == 0);
    // No more aligned than was asked for.
    *address = (++instance->issued_ << 32) + std::max(alignment, kPageBytes);
    instance->ranges_[*address] = std::make_unique<Range>(Range{instance->current, bytes});
    return CUDA_SUCCESS;
  }

  static CUresult cuMemMap(CUdeviceptr address, size_t bytes, size_t offset, Handle handle,
                           Flags flags) {
    MAY_FAIL();
    Range* range = find(address, bytes);
    const auto memory = find(handle);
    OBEY(range && !range->zero_copy && memory && bytes <= memory->bytes && offset == 0 &&
         flags == 0);
    OBEY(memory->complete());
    OBEY(memory->devices == 0 || address % instance->object_granule == 0);
    range->zero_copy = memory;
    return CUDA_SUCCESS;
  }

  static CUresult cuMemSetAccess(CUdeviceptr address, size_t bytes, const CUmemAccessDesc* access,
                                 size_t count) {
    MAY_FAIL();
    Range* range = find(address, bytes);
    OBEY(range && range->zero_copy && count == 1 && is_current(access->location));
    range->accessible = access->flags == CU_MEM_ACCESS_FLAGS_PROT_READWRITE;
    return CUDA_SUCCESS;
  }

  static CUresult cuMemUnmap(CUdeviceptr address, size_t bytes) {
    Range* range = find(address, bytes);
    OBEY(range && range->zero_copy);
    range->zero_copy.reset();
    return CUDA_SUCCESS;
  }

  static CUresult cuMemAddressFree(CUdeviceptr address, size_t bytes) {
    OBEY(find(address, bytes) && !find(address, bytes)->zero_copy);
    instance->ranges_.erase(address);
    return CUDA_SUCCESS;
  }

  static CUresult cuMulticastUnbind(Handle handle, CUdevice device, size_t offset, size_t bytes) {
    const auto object = find(handle);
    OBEY(object && object->bound.contains(device) && device == instance->current);
    OBEY(offset == 0 && bytes == object->bound[device]->bytes);
    object->bound.erase(device);
    if (object->bound.empty()) ++instance->slots;
    return CUDA_SUCCESS;
  }

  static CUresult cuMemRelease(Handle handle) {
    OBEY(find(handle) && !find(handle)->bound.contains(instance->current));
    instance->handles_.erase({instance->current, handle});
    return CUDA_SUCCESS;
  }
};
// NOLINTEND(readability-identifier-naming)

StrictDriver* StrictDriver::instance = nullptr;

StrictDriver::StrictDriver() {
  instance = this;
#define STAND_IN(name) functions.name = Calls::name;
  GPUCOLL_MULTICAST_FUNCTIONS(STAND_IN)
  STAND_IN(cuGetErrorName)
}

StrictDriver::~StrictDriver() { EXPECT_TRUE(holds_nothing()); }

NvlsBuffer StrictDriver::emulate(const NvlsBuffer& nvls_buffer) const {
  const Range& own = *ranges_.at(nvls_buffer.own);
  const Range& all = *ranges_.at(nvls_buffer.all);
  const Memory& object = *all.zero_copy;
  EXPECT_TRUE(own.accessible && all.accessible);
  EXPECT_GE(std::min(own.bytes, all.bytes), MulticastObject::kNvlsBufferBytes);
  EXPECT_EQ(own.zero_copy, object.bound.at(current));
  EXPECT_EQ(nvls_buffer.members, object.devices);
  NvlsBuffer emulated{reinterpret_cast<uintptr_t>(object.added.at(current).get()), 0, 0, {}};
  for (const auto& [device, memory] : object.added)
    emulated.emulated[emulated.members++] = memory.get();
  return emulated;
}

}  // namespace gpucoll::test

#endif
