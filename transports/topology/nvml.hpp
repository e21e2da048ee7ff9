// Asks NVML about the NVLinks and PCIe links of GPUs.
#pragma once

#include "transports/topology/topology.hpp"

namespace gpucoll {

/// Fills in the links of those `gpus` that NVML knows. It changes nothing if `library` cannot be
/// loaded, or in a build without CUDA.
void read_nvml(const char* library, std::span<Topology::Part> gpus);

}  // namespace gpucoll
