// Where the slots of network links lie: in the GPU, for GPUDirect RDMA, or in pinned host memory.
// Each rank chooses for its own ends of its links, and its peers need not know.
#pragma once

#include <string>

#include "backends/device.hpp"
#include "transports/topology/topology.hpp"
#include "transports/ucx/worker.hpp"
#include "util/settings.h"

namespace gpucoll {

struct SlotFacts {
  bool ucx_has_cuda;
  std::string nics;  ///< empty if there is no RDMA NIC
  bool nics_reach_gpu;
  Distance distance;  ///< from the GPU to them
  RdmaWrites writes;
};

struct NicChoice {
  SlotFacts facts;
  int numa;
};

/// The nearest to a GPU of those that UCX has. If a list is `named`, of those in it.
NicChoice choose_nics(const Worker& ucx, const Topology& topology, const Site& gpu,
                      const DeviceInfo& device, const std::string& named = "");

struct SlotChoice {
  bool in_device;
  std::string reason;
  const char* remedy = "";

  [[nodiscard]] std::string describe() const {
    return (in_device ? "slots in device memory, since " : "slots in pinned host memory, since ") +
           reason;
  }
};

/// Throws an `Error` if `on` cannot work.
SlotChoice choose_slots(gpucoll_gdr setting, const SlotFacts& facts);

}  // namespace gpucoll
