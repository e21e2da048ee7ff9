// A CUDA multicast object. The first member creates it and sends its file descriptor to the others.
// Each member adds its device, binds its own memory, and maps both that memory and the object.

#include "backends/fd_socket.hpp"
#include "transports/nvls/driver.hpp"
#include "util/error.hpp"

namespace gpucoll {
namespace {

constexpr CUmemAllocationHandleType kShared = CU_MEM_HANDLE_TYPE_POSIX_FILE_DESCRIPTOR;

class CudaMulticast final : public MulticastObject {
 public:
  CudaMulticast(const MulticastDriver& driver, CUdevice device, int index, int members,
                uint64_t bytes)
      : cu_(driver), device_(device), index_(index) {
    object_properties_.numDevices = members;
    object_properties_.size = bytes;
    object_properties_.handleTypes = kShared;
    memory_properties_.type = CU_MEM_ALLOCATION_TYPE_PINNED;
    memory_properties_.location = {CU_MEM_LOCATION_TYPE_DEVICE, device};
    // A shareable object can be bound only to shareable memory.
    memory_properties_.requestedHandleTypes = kShared;
  }

  ~CudaMulticast() override {
    for (; !undo_.empty(); undo_.pop_back()) undo_.back()();
  }

  /// The recommended granularity may be 512 MiB, which is too much to take from every GPU.
  IpcHandle open() override {
    size_t of_object = 0;
    size_t of_memory = 0;
    GPUCOLL_CU(cu_, cuMulticastGetGranularity, &of_object, &object_properties_,
               CU_MULTICAST_GRANULARITY_MINIMUM);
    GPUCOLL_CU(cu_, cuMemGetAllocationGranularity, &of_memory, &memory_properties_,
               CU_MEM_ALLOC_GRANULARITY_MINIMUM);
    granule_ = std::max(of_object, of_memory);
    object_properties_.size = round_up(bytes(), granule_);
    return socket_.emplace().address();
  }

  void create(std::span<const IpcHandle> addresses) override {
    GPUCOLL_CU(cu_, cuMulticastCreate, &object_, &object_properties_);
    release_later(object_);
    int number = -1;
    GPUCOLL_CU(cu_, cuMemExportToShareableHandle, &number, object_, kShared, 0);
    const Descriptor descriptor(number);
    for (const IpcHandle& address : addresses.subspan(1)) socket_.value().send(address, descriptor);
  }

  void join(std::span<const IpcHandle> addresses) override {
    if (index_ > 0) {
      const Descriptor descriptor = socket_.value().receive(addresses[0]);
      GPUCOLL_CU(cu_, cuMemImportFromShareableHandle, &object_,
                 reinterpret_cast<void*>(intptr_t{descriptor.get()}), kShared);
      release_later(object_);
    }
    socket_.reset();
    GPUCOLL_CU(cu_, cuMulticastAddDevice, object_, device_);
  }

  NvlsBuffer bind() override {
    CUmemGenericAllocationHandle memory = 0;
    GPUCOLL_CU(cu_, cuMemCreate, &memory, bytes(), &memory_properties_, 0);
    release_later(memory);
    GPUCOLL_CU(cu_, cuMulticastBindMem, object_, 0, memory, 0, bytes(), 0);
    undo_.emplace_back([this] { cu_.cuMulticastUnbind(object_, device_, 0, bytes()); });
    return {map(memory), map(object_), static_cast<int>(object_properties_.numDevices), {}};
  }

 private:
  [[nodiscard]] size_t bytes() const { return object_properties_.size; }

  void release_later(CUmemGenericAllocationHandle handle) {
    undo_.emplace_back([this, handle] { cu_.cuMemRelease(handle); });
  }

  uintptr_t map(CUmemGenericAllocationHandle handle) {
    CUdeviceptr view = 0;
    GPUCOLL_CU(cu_, cuMemAddressReserve, &view, bytes(), granule_, 0, 0);
    undo_.emplace_back([this, view] { cu_.cuMemAddressFree(view, bytes()); });
    GPUCOLL_CU(cu_, cuMemMap, view, bytes(), 0, handle, 0);
    undo_.emplace_back([this, view] { cu_.cuMemUnmap(view, bytes()); });
    const CUmemAccessDesc access{memory_properties_.location, CU_MEM_ACCESS_FLAGS_PROT_READWRITE};
    GPUCOLL_CU(cu_, cuMemSetAccess, view, bytes(), &access, 1);
    return view;
  }

  const MulticastDriver& cu_;
  CUdevice device_;
  int index_;
  CUmulticastObjectProp object_properties_{};
  CUmemAllocationProp memory_properties_{};
  size_t granule_ = 0;
  std::optional<FdSocket> socket_;
  CUmemGenericAllocationHandle object_ = 0;
  std::vector<std::function<void()>> undo_;
};

std::optional<MulticastDriver> open_multicast_driver() {
  if (Driver::load() == nullptr) return std::nullopt;
  MulticastDriver driver{*Driver::load()};
  GPUCOLL_MULTICAST_FUNCTIONS(GPUCOLL_RESOLVE)
  return driver;
}

}  // namespace

std::unique_ptr<MulticastObject> make_cuda_multicast(const MulticastDriver& driver, CUdevice device,
                                                     int index, int members, uint64_t bytes) {
  return std::make_unique<CudaMulticast>(driver, device, index, members, bytes);
}

std::unique_ptr<MulticastObject> make_cuda_multicast(const DeviceInfo& device, int index,
                                                     int members, uint64_t bytes) {
  static const std::optional<MulticastDriver> driver = open_multicast_driver();
  if (!driver) throw Error(Error::Kind::device, "the driver has no multicast functions");
  return make_cuda_multicast(*driver, static_cast<CUdevice>(device.ordinal), index, members, bytes);
}

}  // namespace gpucoll
