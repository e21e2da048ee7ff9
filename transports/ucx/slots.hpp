// Chooses a GPU's NICs, and whether network links have their slots on the GPU (GPUDirect RDMA) or
// in pinned host memory. Each rank chooses for its own end of a link, and its peers need not know.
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
  Distance distance;  ///< from the GPU to the NICs
  RdmaWrites writes;
  bool c2c = false;       ///< see `DeviceInfo`
  bool zero_copy = true;  ///< see `Worker::Abilities`
};

struct NicChoice {
  SlotFacts facts;
  int numa;
};

/// Returns whether the node has a compute fabric that UCX cannot use, or only by a slow detour.
bool ucx_lacks_fabric(const Topology& topology, bool ucx_has_rdma, bool ucx_has_srd);

/// Leaves out the NICs that UCX cannot use. `named`, unless empty, lists the only candidates.
Topology with_usable_nics(const Worker& ucx, Topology topology, const std::string& named);

/// Chooses the nearest NICs among the usable ones.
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

/// Throws an `Error` if the setting is `on` and the slots cannot be on the GPU.
SlotChoice choose_slots(gpucoll_gdr setting, const SlotFacts& facts);

}  // namespace gpucoll
