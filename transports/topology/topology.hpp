// A node's GPUs and NICs, and the NVLinks and PCIe bridges between them.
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

/// These two convert a PCI address to and from text, such as "0000:3b:00.0".
std::string pci_text(PciAddress address);
std::optional<PciAddress> parse_pci(const std::string& text);

/// The slowest kind of connection on the path between two devices, in `gpucoll_p2p_level`'s order.
enum class Distance : uint8_t { none, nvlink, pcie_switch, host_bridge, numa, system };

std::string_view name_of(Distance distance);

/// A device's position in the topology. The size is fixed so that a rank can publish its GPU's site
/// in shared memory, since a batch system may hide each rank's GPU from the other ranks.
struct Site {
  static constexpr int kMaxBridges = 16;
  static constexpr int kMaxNvlinks = 36;

  PciAddress pci;
  int numa;  ///< negative if it is not known
  int nvswitch_links;
  std::array<uint64_t, kMaxBridges> bridges;    ///< hashed names, host bridge first, then zeros
  std::array<PciAddress, kMaxNvlinks> nvlinks;  ///< the GPU at the end of each link, then zeros
};

Distance distance(const Site& a, const Site& b);

/// Returns the indices of `sites` in the order of a ring along the fastest links, starting with 0.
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

  /// Returns null if no GPU has the address.
  [[nodiscard]] const Part* find_gpu(PciAddress address) const;
  /// Returns a GPU's share of its nearest NICs. GPUs with the same nearest NICs divide them.
  [[nodiscard]] std::vector<const Part*> nics_for(const Site& gpu) const;

  friend bool operator==(const Topology&, const Topology&) = default;
};

/// Discovers this machine's topology. A build without CUDA finds no NVLinks.
Topology discover_topology(const char* nvml_library = "libnvidia-ml.so.1");

// Placement is best effort: if the NUMA node is unknown or the system refuses, nothing changes.
/// Calls `allocate` with the calling thread's memory bound to a NUMA node.
void allocate_near(int numa, const std::function<void()>& allocate);
/// Binds the calling thread to all the processors of a NUMA node.
void run_near(int numa);

/// These two throw an `Error` that names the file and the cause.
Topology load_topology(const std::string& path);
void save_topology(const Topology& topology, const std::string& path);

}  // namespace gpucoll
