#include "transports/topology/topology.hpp"

#include <fmt/format.h>

#include <algorithm>
#include <cstdio>
#include <set>

#include "transports/topology/rates.hpp"
#include "util/hash.hpp"

namespace gpucoll {

std::string pci_text(PciAddress address) {
  return fmt::format("{:04x}:{:02x}:{:02x}.{:x}", address >> 16, address >> 8 & 0xff,
                     address >> 3 & 0x1f, address & 7);
}

std::optional<PciAddress> parse_pci(const std::string& text) {
  unsigned domain = 0;
  unsigned bus = 0;
  unsigned device = 0;
  unsigned function = 0;
  char more = 0;
  const int read =
      std::sscanf(text.c_str(), "%8x:%2x:%2x.%1x %c", &domain, &bus, &device, &function, &more);
  if (read != 4 || bus > 0xff || device > 0x1f || function > 7) return std::nullopt;
  return pci_address(domain, bus, device, function);
}

std::string_view name_of(Distance distance) {
  constexpr std::array kNames = {"none", "nvlink", "pcie_switch", "host_bridge", "numa", "system"};
  return kNames.at(static_cast<size_t>(distance));
}

Distance distance(const Site& a, const Site& b) {
  const bool gpus = a.pci != 0 && b.pci != 0;
  if (gpus && a.pci == b.pci) return Distance::none;
  if (std::min(a.nvswitch_links, b.nvswitch_links) > 0 ||
      (gpus && std::ranges::count(a.nvlinks, b.pci) + std::ranges::count(b.nvlinks, a.pci) > 0)) {
    return Distance::nvlink;
  }
  if (a.bridges[0] != 0 && a.bridges[0] == b.bridges[0]) {
    // A root port has one device below it, so two devices that share a port are below a switch.
    const bool one_port = a.bridges[1] != 0 && a.bridges[1] == b.bridges[1];
    return one_port ? Distance::pcie_switch : Distance::host_bridge;
  }
  return a.numa >= 0 && a.numa == b.numa ? Distance::numa : Distance::system;
}

Site Topology::Part::site() const {
  Site result{parse_pci(name).value_or(0), numa, nvswitch_links, {}, {}};
  for (size_t i = 0; i < std::min(bridges.size(), result.bridges.size()); ++i) {
    result.bridges[i] = std::hash<std::string>{}(bridges[i]) | 1;
  }
  std::copy_n(nvlinks.begin(), std::min(nvlinks.size(), result.nvlinks.size()),
              result.nvlinks.begin());
  if (capability > 0) {
    result.nvlink_rate = generation_of(capability).nvlink_rate;
    result.pcie_rate = pcie_rate_of(generation_of(capability).pcie);
  }
  if (nvlink_rate > 0) result.nvlink_rate = nvlink_rate;
  if (pcie_rate > 0) result.pcie_rate = pcie_rate;
  result.evidence = evidence;
  return result;
}

const Topology::Part* Topology::find_gpu(PciAddress address) const {
  const auto found = std::ranges::find(gpus, pci_text(address), &Part::name);
  return found == gpus.end() ? nullptr : &*found;
}

/// The fabric is the set of ports of one link layer and speed that has the most bandwidth. Ethernet
/// counts half, since its ports offer RDMA even if their network has not been set up for it.
std::vector<const Topology::Part*> Topology::fabric() const {
  const auto like = [&](const Part& nic) {
    std::vector<const Part*> found;
    for (const Part& other : nics) {
      if (other.link_layer == nic.link_layer && gbps_of(other) == gbps_of(nic))
        found.push_back(&other);
    }
    return found;
  };
  const auto best = std::ranges::max_element(nics, {}, [&](const Part& nic) {
    const int weight = nic.link_layer == LinkLayer::ethernet ? 1 : 2;
    return std::tuple(like(nic).size() * gbps_of(nic) * weight, weight, gbps_of(nic));
  });
  return best == nics.end() ? std::vector<const Part*>() : like(*best);
}

std::vector<const Topology::Part*> Topology::nics_for(const Site& gpu) const {
  const std::vector candidates = fabric();
  const auto nearest_to = [&](const Site& site) {
    std::vector<const Part*> nearest;
    Distance minimum = Distance::system;
    for (const Part* nic : candidates) {
      const Distance way = distance(site, nic->site());
      if (way < minimum) nearest.clear();
      if (way <= minimum) nearest.push_back(nic);
      minimum = std::min(minimum, way);
    }
    return nearest;
  };
  const std::vector<const Part*> nearest = nearest_to(gpu);
  size_t place = 0;
  size_t sharers = 1;
  for (const Part& other : gpus) {
    const Site site = other.site();
    if (site.pci == gpu.pci || nearest_to(site) != nearest) continue;
    ++sharers;
    place += site.pci < gpu.pci ? 1 : 0;
  }
  std::vector<const Part*> share;
  for (size_t i = 0; i < nearest.size(); ++i) {
    if (i % sharers == place % nearest.size()) share.push_back(nearest[i]);
  }
  return share;
}

Uplink Topology::uplink_of(const Site& gpu) const {
  std::set<std::string> subnets;
  for (const Part* nic : nics_for(gpu)) {
    if (!nic->subnet.empty()) subnets.insert(nic->subnet);
  }
  Uplink uplink{nic_rate(*this)};
  for (const std::string& subnet : subnets)
    uplink.subnets = mix(uplink.subnets, std::as_bytes(std::span(subnet)));
  return uplink;
}

}  // namespace gpucoll
