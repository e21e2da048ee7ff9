// A node's GPUs and NICs, and what joins them.
#pragma once

#include <array>
#include <cstdint>
#include <optional>
#include <span>
#include <string>
#include <string_view>
#include <vector>

#include "backends/device.hpp"

namespace gpucoll {

/// Such as "0000:3b:00.0".
std::string pci_text(PciAddress address);
std::optional<PciAddress> parse_pci(const std::string& text);

/// The farthest that data must go between two devices. The order is `gpucoll_p2p_level`'s.
enum class Distance : uint8_t { none, nvlink, pcie_switch, host_bridge, numa, system };

std::string_view name_of(Distance distance);

/// Where a device sits. It has a fixed size, so that a rank can show its peers its own GPU's: under
/// a batch system it may not see theirs.
struct Site {
  static constexpr int kMaxBridges = 16;
  static constexpr int kMaxNvlinks = 36;

  PciAddress pci;
  int numa;  ///< negative if it is not known
  int nvswitch_links;
  std::array<uint64_t, kMaxBridges>
      bridges;  ///< hashed names from the host bridge down, then zeros
  std::array<PciAddress, kMaxNvlinks> nvlinks;  ///< the GPU at the end of each link, then zeros
};

Distance distance(const Site& a, const Site& b);

/// The indices of `sites` in the order of a ring along the fastest links, starting with 0.
std::vector<int> order_ring(std::span<const Site* const> sites);

struct Topology {
  struct Part {
    std::string name;  ///< a GPU's PCI address; a NIC as UCX names it, such as "mlx5_0:1"
    int numa = -1;
    std::vector<std::string> bridges{};
    int nvswitch_links = 0;
    std::vector<PciAddress> nvlinks{};

    [[nodiscard]] Site site() const;
    friend bool operator==(const Part&, const Part&) = default;
  };

  std::vector<Part> gpus;
  std::vector<Part> nics;  ///< active RDMA ports

  /// The GPU at an address, or null.
  [[nodiscard]] const Part* find_gpu(PciAddress address) const;

  /// The NICs that a GPU is to use: its nearest, shared out among the GPUs that are as near to
  /// them.
  [[nodiscard]] std::vector<const Part*> nics_for(const Site& gpu) const;

  friend bool operator==(const Topology&, const Topology&) = default;
};

/// This machine's, from hwloc and NVML.
Topology discover_topology(const char* nvml_library = "libnvidia-ml.so.1");

/// Both throw an `Error` that names the file, the place in it and the cause.
Topology load_topology(const std::string& path);
void save_topology(const Topology& topology, const std::string& path);

}  // namespace gpucoll
