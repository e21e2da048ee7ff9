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

/// What a GPU's NVLinks, or its lack of them, are known from.
enum class Evidence : uint8_t {
  given,           ///< a topology file or a setting
  nvml,            ///< NVML has shown each link and its other end
  unknown_remote,  ///< NVML has shown links, whose other end is assumed to be an NVSwitch
  multicast,       ///< CUDA offers multicast, which needs an NVSwitch
  atomics,         ///< CUDA has said which of the visible GPUs have native atomics
  pci_switch,      ///< the PCI tree has an NVSwitch, to which the GPU is assumed to be linked
  none,
};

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
  int nvlink_rate = 0;                          ///< of one link, in MB/s; zero if it is not known
  int pcie_rate = 0;                            ///< in MB/s; zero if it is not known
  Evidence evidence = Evidence::given;
  bool certain = false;  ///< the NVLinks are no guess, so LL128 may rely on them
};

Distance distance(const Site& a, const Site& b);

/// Returns the indices of `sites` in the order of a ring along the fastest links, starting with 0.
/// `apart`, if given, tells which two of them must communicate through host memory.
std::vector<int> order_ring(std::span<const Site* const> sites,
                            const std::function<bool(int, int)>& apart = {});

enum class LinkLayer : uint8_t { unknown, infiniband, ethernet, efa, omni_path, slingshot };
inline constexpr std::array kLinkLayerNames = {"unknown", "InfiniBand", "Ethernet",
                                               "EFA",     "Omni-Path",  "Slingshot"};

inline const char* name_of(LinkLayer layer) { return kLinkLayerNames.at(static_cast<int>(layer)); }

/// How a GPU's data reaches other nodes.
struct Uplink {
  int rate = 0;              ///< the GPU's share of the node's NICs, in MB/s; zero over TCP
  uint64_t subnets = 0;      ///< a hash of its NICs' subnets; zero if none is known
  bool through_pml = false;  ///< Open MPI's point-to-point layer carries the data, and not UCX
};

struct Topology {
  struct Part {
    std::string name;  ///< a GPU's PCI address; a NIC as UCX names it, such as "mlx5_0:1"
    int numa = -1;
    std::vector<std::string> bridges{};
    int nvswitch_links = 0;
    std::vector<PciAddress> nvlinks{};
    // These three are zero if they are not known. The rates then follow from the capability.
    int capability = 0;
    int nvlink_rate = 0;
    int pcie_rate = 0;
    Evidence evidence = Evidence::given;
    // These three describe a NIC. Each is zero or empty if it is not known.
    LinkLayer link_layer = LinkLayer::unknown;
    int gbps = 0;
    std::string subnet{};  ///< an InfiniBand subnet prefix, or a RoCE port's IP subnet

    [[nodiscard]] Site site() const;
    friend bool operator==(const Part&, const Part&) = default;
  };

  std::vector<Part> gpus;
  std::vector<Part> nics;     ///< active RDMA ports
  bool has_nvswitch = false;  ///< the PCI tree shows one

  /// Returns null if no GPU has the address.
  [[nodiscard]] const Part* find_gpu(PciAddress address) const;
  /// Returns the NICs of the compute fabric, and leaves out those for storage or management.
  [[nodiscard]] std::vector<const Part*> fabric() const;
  /// Returns a GPU's share of the fabric's nearest NICs. GPUs with the same nearest divide them.
  [[nodiscard]] std::vector<const Part*> nics_for(const Site& gpu) const;
  [[nodiscard]] Uplink uplink_of(const Site& gpu) const;
  /// Takes what is not known about each NIC from the port of the same name.
  void complete_nics(std::span<const Part> ports);

  friend bool operator==(const Topology&, const Topology&) = default;
};

inline constexpr const char* kNvmlLibrary = "libnvidia-ml.so.1";

/// Returns this machine's active RDMA ports, without their positions.
std::vector<Topology::Part> read_ports(const std::string& sysfs = "/sys");
/// Discovers this machine's topology. A build without CUDA finds no NVLinks.
Topology discover_topology(const char* nvml_library = kNvmlLibrary,
                           std::span<const Topology::Part> ports = read_ports());

/// Returns the site of a device that takes the place of `gpu`. What `gpu` leaves open is inferred
/// from the device.
Site place_gpu(const Topology& topology, Topology::Part gpu, const DeviceInfo& device);
/// Returns the site of a device of this machine, even if the topology lacks it.
Site find_site(const Topology& topology, const DeviceInfo& device,
               const char* nvml_library = kNvmlLibrary);
/// Says what was found about a GPU's links, and what was assumed.
std::string describe_evidence(const Site& site);
/// Returns whether a GPU is taken for a PCIe one only because discovery has failed.
bool may_have_unseen_nvlinks(const Site& site, const DeviceInfo& device);

// These two remedies complete a message.
inline constexpr const char* kNvmlRemedy =
    "Provide libnvidia-ml.so.1 (in a container, add utility to NVIDIA_DRIVER_CAPABILITIES), let "
    "each rank see all GPUs, or set coll_gpucoll_topology_file.";
inline constexpr const char* kPciTreeRemedy =
    "Mount /sys in the container, or set coll_gpucoll_topology_file.";

// Placement is best effort: if the NUMA node is unknown or the system refuses, nothing changes.
/// Calls `allocate` with the calling thread's memory bound to a NUMA node.
void allocate_near(int numa, const std::function<void()>& allocate);
/// Binds the calling thread to all the processors of a NUMA node.
void run_near(int numa);

/// These two throw an `Error` that names the file and the cause.
Topology load_topology(const std::string& path);
void save_topology(const Topology& topology, const std::string& path);

}  // namespace gpucoll
