// The driver's multicast functions. They are loaded separately, since older drivers lack them.
#pragma once

#include "backends/cuda/driver.hpp"
#include "transports/nvls/object.hpp"

// CUDA 12.2 is the first with all the multimem instructions that the NVLS kernel needs.
#if CUDA_VERSION >= 12020

#define GPUCOLL_MULTICAST_FUNCTIONS(X) \
  X(cuMemAddressFree)                  \
  X(cuMemAddressReserve)               \
  X(cuMemCreate)                       \
  X(cuMemExportToShareableHandle)      \
  X(cuMemGetAllocationGranularity)     \
  X(cuMemImportFromShareableHandle)    \
  X(cuMemMap)                          \
  X(cuMemRelease)                      \
  X(cuMemSetAccess)                    \
  X(cuMemUnmap)                        \
  X(cuMulticastAddDevice)              \
  X(cuMulticastBindMem)                \
  X(cuMulticastCreate)                 \
  X(cuMulticastGetGranularity)         \
  X(cuMulticastUnbind)

namespace gpucoll {

struct MulticastDriver : Driver {
  GPUCOLL_MULTICAST_FUNCTIONS(GPUCOLL_DECLARE)
};

std::unique_ptr<MulticastObject> make_cuda_multicast(const MulticastDriver& driver, CUdevice device,
                                                     int index, int members, uint64_t bytes);

}  // namespace gpucoll

#endif
