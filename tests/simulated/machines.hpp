// The machines that the stand-ins for the CUDA driver, NVML and hwloc can simulate.
#pragma once

#include <string>
#include <string_view>
#include <vector>

namespace gpucoll::simulated {

inline constexpr int kMaxGpus = 8;

/// A kind of GPU, as CUDA and NVML report it.
struct Model {
  const char* name;
  unsigned pci_device;
  int capability;  ///< ten times the compute capability
  int multiprocessors;
  int memory_khz;
  int memory_bits;
  unsigned pcie_generation;
  unsigned pcie_lanes;
  unsigned nvlinks = 0;
  unsigned nvlink_version = 0;  ///< an `nvmlNvlinkVersion_t`
  unsigned nvlink_rate = 0;     ///< in MB/s, for each link
  /// The links to a Grace CPU. The memory of such a GPU is a NUMA node.
  unsigned c2c_links = 0;
};

struct Gpu {
  unsigned domain;
  unsigned root_bus;  ///< GPUs with the same host bridge also share a PCIe switch
  unsigned bus;
  int numa;

  [[nodiscard]] bool shares_switch(const Gpu& other) const {
    return domain == other.domain && root_bus == other.root_bus;
  }
};

/// What becomes of a GPU's mapping of another GPU's memory.
enum class PeerAccess { works, refused, loses_writes };

struct Machine {
  std::string_view name;
  Model model;
  std::vector<Gpu> gpus;
  /// Whether all NVLinks lead to an NVSwitch, which multicasts from Hopper on.
  bool nvswitch = false;
  /// Without an NVSwitch, each run of this many GPUs is a full mesh of NVLinks.
  int mesh = 1;
  /// This applies to the pairs that share neither NVLink nor a PCIe switch.
  PeerAccess beyond_switch = PeerAccess::works;
  bool has_nvml = true;
  /// Whether a device cgroup keeps a process, and its NVML, from all but its visible GPUs.
  bool confined = false;

  [[nodiscard]] int size() const { return static_cast<int>(gpus.size()); }
  [[nodiscard]] bool multicasts() const { return nvswitch && model.capability >= 90; }
  [[nodiscard]] bool on_nvlink(int gpu, int peer) const {
    return nvswitch || gpu / mesh == peer / mesh;
  }
  /// The GPU at the other end of one of a mesh's links.
  [[nodiscard]] int nvlink_peer(int gpu, int link) const {
    return gpu - gpu % mesh + (gpu + 1 + link % (mesh - 1)) % mesh;
  }
  [[nodiscard]] PeerAccess access(int gpu, int peer) const;
  /// Whether this process may use the GPU at all.
  [[nodiscard]] bool permits(int gpu) const;
  /// Such as "0000:3b:00.0".
  [[nodiscard]] std::string address(int gpu) const;
  /// Returns the GPU that has an address, or -1.
  [[nodiscard]] int find(const char* address) const;
};

/// The machine that GPUCOLL_MACHINE names. A process ends if the name is unknown.
const Machine& machine();

/// The GPU of each CUDA ordinal, by the indices in CUDA_VISIBLE_DEVICES.
const std::vector<int>& visible_gpus();

}  // namespace gpucoll::simulated
