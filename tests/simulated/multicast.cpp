// The stand-in driver's virtual memory management and multicast objects. An object is a table of
// its members in a memory file, whose descriptor is the object's shareable handle. The unit tests'
// strict driver checks the order of these calls more closely.

#include "tests/simulated/multicast.hpp"

#include <sys/mman.h>
#include <sys/syscall.h>
#include <unistd.h>

#include <algorithm>
#include <atomic>
#include <cstdio>
#include <map>
#include <memory>
#include <mutex>

#include "tests/simulated/device_memory.hpp"
#include "tests/simulated/entry.hpp"
#include "util/descriptor.hpp"

using namespace gpucoll;
using namespace simulated;
namespace memory = device_memory;

namespace {

struct Table {
  uint64_t bytes;
  unsigned devices;
  std::atomic<unsigned> added;
  memory::Block bound[kMaxGpus];  ///< by GPU, with no bytes until that GPU binds memory
};

/// What a handle stands for: a multicast object if it has a table, and otherwise a GPU's memory.
struct Resource {
  explicit Resource(uintptr_t base) : block(memory::find(base).value()) {}
  explicit Resource(Descriptor given)
      : file(std::move(given)),
        table(reinterpret_cast<Table*>(syscall(SYS_mmap, 0, sizeof(Table), PROT_READ | PROT_WRITE,
                                               MAP_SHARED, file.get(), 0))) {}
  ~Resource() { table != nullptr ? munmap(table, sizeof(Table)) : memory::release(block.base); }
  Resource(const Resource&) = delete;
  Resource& operator=(const Resource&) = delete;

  memory::Block block{};
  Descriptor file{-1};
  Table* table = nullptr;
};

struct Mapping {
  std::shared_ptr<Resource> object;
  MulticastView view;
};

std::mutex mutex;
std::map<uintptr_t, Mapping, std::greater<>> mappings;

}  // namespace

/// The members' memory is mapped at the first access, since they may bind it after cuMemMap.
const MulticastView& simulated::find_multicast(uintptr_t address) {
  const std::lock_guard lock(mutex);
  const auto found = mappings.lower_bound(address);
  if (found != mappings.end() && address - found->first < found->second.view.bytes) {
    auto& [object, view] = found->second;
    if (view.members.empty()) {
      for (const memory::Block& block : object->table->bound) {
        if (const uintptr_t base = block.bytes > 0 ? memory::map(block) : 0)
          view.members.push_back(reinterpret_cast<std::byte*>(base));
      }
    }
    if (view.members.size() == object->table->devices) return view;
  }
  std::fputs("a kernel has accessed an invalid multicast address\n", stderr);
  std::abort();
}

#if CUDA_VERSION >= 12020

namespace {

using Handle = CUmemGenericAllocationHandle;
using Flags = unsigned long long;

constexpr size_t kGranuleBytes = 2 << 20;

std::shared_ptr<Resource>& resource_of(Handle handle) {
  return *reinterpret_cast<std::shared_ptr<Resource>*>(handle);
}

template <class Source>
CUresult issue(Handle* handle, Source source) {
  return answer(handle, reinterpret_cast<Handle>(
                            new std::shared_ptr(std::make_shared<Resource>(std::move(source)))));
}

CUresult create_object(Handle* handle, const CUmulticastObjectProp& properties) {
  if (!machine().multicasts()) return CUDA_ERROR_NOT_SUPPORTED;
  Descriptor file(memfd_create("multicast", MFD_CLOEXEC));
  if (properties.size % kGranuleBytes != 0 || ftruncate(file.get(), sizeof(Table)) != 0)
    return CUDA_ERROR_INVALID_VALUE;
  issue(handle, std::move(file));
  Table& table = *resource_of(*handle)->table;
  table.bytes = properties.size;
  table.devices = properties.numDevices;
  return CUDA_SUCCESS;
}

/// The shareable handle of memory is its `Block`, in a memory file unless it is a fabric handle.
CUresult export_handle(void* to, const Resource& resource, CUmemAllocationHandleType type) {
  if (resource.table != nullptr) return answer(static_cast<int*>(to), dup(resource.file.get()));
  if ((resource.block.handle_types & type) == 0) return CUDA_ERROR_INVALID_VALUE;
  if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR)
    return answer(static_cast<memory::Block*>(to), resource.block);
  const int file = memfd_create("memory", MFD_CLOEXEC);
  return write(file, &resource.block, sizeof resource.block) > 0
             ? answer(static_cast<int*>(to), file)
             : CUDA_ERROR_INVALID_VALUE;
}

/// The stand-in assumes the worst: that the memory of a hidden GPU cannot be imported.
CUresult import_handle(Handle* handle, void* from, CUmemAllocationHandleType type) {
  const int file = static_cast<int>(reinterpret_cast<intptr_t>(from));
  memory::Block block{};
  if (type != CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR) {
    block = *static_cast<memory::Block*>(from);
  } else if (lseek(file, 0, SEEK_END) == sizeof(Table)) {
    return issue(handle, Descriptor(dup(file)));
  } else if (pread(file, &block, sizeof block, 0) != sizeof block) {
    return CUDA_ERROR_INVALID_VALUE;
  }
  if (std::ranges::count(visible_gpus(), block.gpu) == 0) return CUDA_ERROR_INVALID_DEVICE;
  return issue(handle, memory::map(block));
}

/// The real driver would wait until all devices have been added.
CUresult bind(Table& table, const memory::Block& block, size_t bytes) {
  if (table.added != table.devices || bytes != table.bytes || bytes > block.bytes)
    return CUDA_ERROR_INVALID_VALUE;
  return answer(&table.bound[block.gpu], block);
}

CUresult map(CUdeviceptr address, size_t bytes, const std::shared_ptr<Resource>& resource) {
  if (resource->table == nullptr)
    return memory::map(resource->block, address) != 0 ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  // No memory lies at a multicast address, so an ordinary load or store there faults.
  const std::lock_guard lock(mutex);
  return answer(&mappings[address], {resource, {address, bytes, {}}});
}

CUresult unmap(CUdeviceptr address) {
  const std::lock_guard lock(mutex);
  const auto node = mappings.extract(address);
  if (!node) return memory::release(address) ? CUDA_SUCCESS : CUDA_ERROR_INVALID_VALUE;
  for (const std::byte* member : node.mapped().view.members)
    memory::release(reinterpret_cast<uintptr_t>(member));
  return CUDA_SUCCESS;
}

}  // namespace

// NOLINTBEGIN(readability-inconsistent-declaration-parameter-name)

ANYWHERE(cuMemGetAllocationGranularity,
         (size_t * bytes, const CUmemAllocationProp*, CUmemAllocationGranularity_flags),
         return answer(bytes, kGranuleBytes))
ANYWHERE(cuMemCreate, (Handle * handle, size_t bytes, const CUmemAllocationProp* where, Flags),
         return issue(handle, memory::allocate(visible_gpus().at(where->location.id), bytes,
                                               memory::Kind::vmm, where->requestedHandleTypes)))
ANYWHERE(cuMemRetainAllocationHandle, (Handle * handle, void* address),
         return issue(handle,
                      memory::map(memory::find(reinterpret_cast<uintptr_t>(address)).value())))
ANYWHERE(cuMemRelease, (Handle handle), delete &resource_of(handle); return CUDA_SUCCESS)
ANYWHERE(cuMemExportToShareableHandle,
         (void* to, Handle handle, CUmemAllocationHandleType type, Flags),
         return export_handle(to, *resource_of(handle), type))
ANYWHERE(cuMemImportFromShareableHandle,
         (Handle * handle, void* from, CUmemAllocationHandleType type),
         return import_handle(handle, from, type))
IN_CONTEXT(cuMemAddressReserve,
           (CUdeviceptr * address, size_t bytes, size_t alignment, CUdeviceptr, Flags),
           return answer(address, memory::reserve(current_gpu(), bytes, alignment)))
ANYWHERE(cuMemAddressFree, (CUdeviceptr, size_t), return CUDA_SUCCESS)
ANYWHERE(cuMemMap, (CUdeviceptr address, size_t bytes, size_t, Handle handle, Flags),
         return map(address, bytes, resource_of(handle)))
ANYWHERE(cuMemUnmap, (CUdeviceptr address, size_t), return unmap(address))
ANYWHERE(cuMemSetAccess, (CUdeviceptr, size_t, const CUmemAccessDesc*, size_t), return CUDA_SUCCESS)

ANYWHERE(cuMulticastGetGranularity,
         (size_t * bytes, const CUmulticastObjectProp*, CUmulticastGranularity_flags),
         return answer(bytes, kGranuleBytes))
ANYWHERE(cuMulticastCreate, (Handle * handle, const CUmulticastObjectProp* properties),
         return create_object(handle, *properties))
ANYWHERE(cuMulticastAddDevice, (Handle handle, CUdevice), ++resource_of(handle)->table->added;
         return CUDA_SUCCESS)
ANYWHERE(cuMulticastBindMem, (Handle handle, size_t, Handle own, size_t, size_t bytes, Flags),
         return bind(*resource_of(handle)->table, resource_of(own)->block, bytes))
ANYWHERE(cuMulticastUnbind, (Handle handle, CUdevice device, size_t, size_t),
         return answer(&resource_of(handle)->table->bound[visible_gpus().at(device)], {}))

// NOLINTEND(readability-inconsistent-declaration-parameter-name)

#endif
