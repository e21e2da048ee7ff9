// Reads a GPU's properties from the driver.

#include <bit>

#include "backends/cuda/cuda.hpp"
#include "backends/cuda/driver.hpp"

namespace gpucoll {
namespace {

// Device attributes that the first headers of CUDA 12 lack.
constexpr int kMulticastSupported = 132;
constexpr int kMpsEnabled = 133;

/// Whether this GPU sees others, and has NVLink to them all. Only NVLink has native atomics.
bool on_nvlink(const Driver& cu, CUdevice device) {
  int count = 0;
  GPUCOLL_CU(cu, cuDeviceGetCount, &count);
  for (int ordinal = 0; ordinal < count; ++ordinal) {
    CUdevice other = 0;
    int native = 0;
    GPUCOLL_CU(cu, cuDeviceGet, &other, ordinal);
    if (other == device) continue;
    GPUCOLL_CU(cu, cuDeviceGetP2PAttribute, &native,
               CU_DEVICE_P2P_ATTRIBUTE_NATIVE_ATOMIC_SUPPORTED, device, other);
    if (native == 0) return false;
  }
  return count > 1;
}

}  // namespace

DeviceInfo describe_device(const Driver& cu, CUdevice device) {
  DeviceInfo info{};
  CUuuid uuid;
  GPUCOLL_CU(cu, cuDeviceGetUuid_v2, &uuid, device);
  const auto attribute = [&](CUdevice_attribute name) {
    int value = 0;
    GPUCOLL_CU(cu, cuDeviceGetAttribute, &value, name, device);
    return value;
  };
  info.multiprocessors = attribute(CU_DEVICE_ATTRIBUTE_MULTIPROCESSOR_COUNT);
  // Two transfers a cycle, from kHz and bits.
  const int megahertz = attribute(CU_DEVICE_ATTRIBUTE_MEMORY_CLOCK_RATE) / 1000;
  info.memory_rate =
      std::max(1, 2 * megahertz * attribute(CU_DEVICE_ATTRIBUTE_GLOBAL_MEMORY_BUS_WIDTH) / 8);
  info.exports_dmabuf = attribute(CU_DEVICE_ATTRIBUTE_DMA_BUF_SUPPORTED) != 0;
  info.ordinal = device;
  info.pci = pci_address(attribute(CU_DEVICE_ATTRIBUTE_PCI_DOMAIN_ID),
                         attribute(CU_DEVICE_ATTRIBUTE_PCI_BUS_ID),
                         attribute(CU_DEVICE_ATTRIBUTE_PCI_DEVICE_ID), 0);
  const bool ordered = attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_WRITES_ORDERING) >=
                       CU_GPU_DIRECT_RDMA_WRITES_ORDERING_OWNER;
  const bool flushes = (attribute(CU_DEVICE_ATTRIBUTE_GPU_DIRECT_RDMA_FLUSH_WRITES_OPTIONS) &
                        CU_FLUSH_GPU_DIRECT_RDMA_WRITES_OPTION_HOST) != 0;
  info.rdma_writes = ordered   ? RdmaWrites::ordered
                     : flushes ? RdmaWrites::need_flush
                               : RdmaWrites::unordered;
  // An older driver refuses these queries, and no is the safe answer to both.
  const auto has = [&](int name) {
    int value = 0;
    cu.cuDeviceGetAttribute(&value, static_cast<CUdevice_attribute>(name), device);
    return value != 0;
  };
  info.uuid = std::bit_cast<decltype(info.uuid)>(uuid);
  info.concurrent = has(kMpsEnabled);
  info.multicasts = has(kMulticastSupported);
  info.whole_lines = on_nvlink(cu, device);
  return info;
}

}  // namespace gpucoll
