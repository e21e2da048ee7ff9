// Places a rank's own GPU in the topology. Containers and virtual machines hide much from hwloc and
// NVML, so this fills the gaps from what CUDA says, and records what it has assumed.

#include <fmt/format.h>

#include "transports/topology/nvml.hpp"
#include "transports/topology/rates.hpp"

namespace gpucoll {
namespace {

/// Guesses the NVLinks of a GPU for which NVML has shown none.
void assume_nvlinks(const Topology& topology, const DeviceInfo& device, Topology::Part& gpu) {
  std::vector<PciAddress> linked;
  for (const DeviceInfo::Peer& peer : device.visible_peers()) {
    if (peer.native_atomics) linked.push_back(peer.pci);
  }
  std::ranges::sort(linked);
  const int links = std::max(1, generation_of(device.capability).nvlinks);
  // Without a switch, a V100 has links to at most four GPUs, and a later GPU to at most three.
  const size_t max_direct_peers = device.capability < 80 ? 4 : 3;

  if (device.multicasts && (device.peer_count == 0 || !linked.empty())) {
    gpu.evidence = Evidence::multicast;
    gpu.nvswitch_links = links;
  } else if (linked.size() > max_direct_peers || (!linked.empty() && topology.has_nvswitch)) {
    gpu.evidence = Evidence::atomics;
    gpu.nvswitch_links = links;
  } else if (!linked.empty()) {
    gpu.evidence = Evidence::atomics;
    for (const PciAddress peer : linked)
      gpu.nvlinks.insert(gpu.nvlinks.end(), std::max<size_t>(1, links / linked.size()), peer);
  } else if (gpu.evidence == Evidence::none && device.peer_count > 0) {
    gpu.evidence = Evidence::atomics;
  } else if (gpu.evidence == Evidence::none && topology.has_nvswitch) {
    gpu.evidence = Evidence::pci_switch;
    gpu.nvswitch_links = links;
  }
}

/// LL128 corrupts data over PCIe, so a guess is not enough, and CUDA must not contradict the links.
bool has_certain_nvlinks(const Topology& topology, const DeviceInfo& device, const Site& site) {
  for (const DeviceInfo::Peer& peer : device.visible_peers()) {
    if (peer.native_atomics) continue;
    const Topology::Part* known = topology.find_gpu(peer.pci);
    const bool may_be_on_switch =
        known == nullptr || known->evidence == Evidence::none || known->nvswitch_links > 0;
    if (std::ranges::count(site.nvlinks, peer.pci) > 0 ||
        (site.nvswitch_links > 0 && may_be_on_switch))
      return false;
  }
  return site.evidence == Evidence::nvml || site.evidence == Evidence::atomics || device.multicasts;
}

}  // namespace

Site place_gpu(const Topology& topology, Topology::Part gpu, const DeviceInfo& device) {
  // Links with unknown ends lead to no NVSwitch if CUDA has NVLink to none of the GPUs that it
  // sees.
  if (gpu.evidence == Evidence::unknown_remote && device.peer_count > 0 &&
      std::ranges::none_of(device.visible_peers(), &DeviceInfo::Peer::native_atomics)) {
    gpu.nvswitch_links = 0;
    gpu.evidence = Evidence::nvml;
  }
  if (gpu.evidence != Evidence::given && gpu.nvswitch_links == 0 && gpu.nvlinks.empty())
    assume_nvlinks(topology, device, gpu);
  // A file that gives no generation says nothing about PCIe, whatever GPU stands in for its own.
  if (gpu.evidence == Evidence::given && gpu.capability == 0 && gpu.pcie_rate == 0)
    gpu.pcie_rate = kPcieRate;
  if (gpu.capability == 0) gpu.capability = device.capability;
  // Such a GPU's PCIe link is a single lane, which carries no data.
  if (device.c2c) gpu.pcie_rate = 0;
  Site site = gpu.site();
  site.certain = has_certain_nvlinks(topology, device, site);
  return site;
}

Site find_site(const Topology& topology, const DeviceInfo& device, const char* nvml_library) {
  if (const Topology::Part* gpu = topology.find_gpu(device.pci))
    return place_gpu(topology, *gpu, device);
  Topology::Part gpu{.name = pci_text(device.pci), .evidence = Evidence::none};
  read_nvml(nvml_library, {&gpu, 1});
  return place_gpu(topology, gpu, device);
}

std::string describe_evidence(const Site& site) {
  const bool linked = site.nvswitch_links > 0 || site.nvlinks[0] != 0;
  const char* text = "";
  switch (site.evidence) {
    case Evidence::given: return "links as given";
    case Evidence::nvml: text = linked ? "NVLinks found by NVML" : "NVML finds no NVLink"; break;
    case Evidence::unknown_remote:
      text = "NVLinks found by NVML, and an NVSwitch assumed at their hidden ends";
      break;
    case Evidence::multicast:
      text = "NVSwitch inferred from multicast support, and the number of links assumed";
      break;
    case Evidence::atomics:
      text = linked ? "NVLink inferred from native peer atomics, and the number of links assumed"
                    : "PCIe inferred from the lack of native peer atomics";
      break;
    case Evidence::pci_switch: text = "NVLinks assumed, since the PCI tree has an NVSwitch"; break;
    case Evidence::none: text = "PCIe assumed, since NVML does not answer"; break;
  }
  return fmt::format("{}{}", text, site.bridges[0] == 0 ? "; not in hwloc's PCI tree" : "");
}

bool may_have_unseen_nvlinks(const Site& site, const DeviceInfo& device) {
  return site.evidence == Evidence::none && generation_of(device.capability).nvlinks > 0;
}

}  // namespace gpucoll
