// Reads the node's active RDMA ports from sysfs. hwloc knows where most of them sit, but not their
// link layer or speed, and it omits those without a PCI device.

#include <arpa/inet.h>
#include <fmt/format.h>
#include <ifaddrs.h>
#include <net/if.h>

#include <algorithm>
#include <bit>
#include <filesystem>
#include <fstream>
#include <set>

#include "transports/topology/routes.hpp"
#include "transports/topology/topology.hpp"

namespace gpucoll {
namespace {

using Path = std::filesystem::path;

/// Returns a folder's entries in order, or none if it cannot be read.
std::set<Path> entries_of(const Path& folder) {
  std::error_code ignored;
  return {std::filesystem::directory_iterator(folder, ignored), {}};
}

std::string first_line_of(const Path& file) {
  std::string line;
  std::getline(std::ifstream(file), line);
  return line;
}

int leading_number_in(const Path& file) {
  int number = 0;
  std::ifstream(file) >> number;
  return number;
}

/// Returns an interface's address or netmask as bytes, or none if it is not of the `family`.
std::span<const uint8_t> bytes_of(const sockaddr* address, int family) {
  if (address == nullptr || address->sa_family != family) return {};
  if (family == AF_INET6) return reinterpret_cast<const sockaddr_in6*>(address)->sin6_addr.s6_addr;
  return {
      reinterpret_cast<const uint8_t*>(&reinterpret_cast<const sockaddr_in*>(address)->sin_addr),
      sizeof(in_addr)};
}

/// Returns whether an interface's gateway also leads to the network of another interface.
bool is_routed(const ifaddrs& own, const ifaddrs* all, int family) {
  for (const ifaddrs* other = all; other != nullptr; other = other->ifa_next) {
    const std::span address = bytes_of(other->ifa_addr, family);
    if (!address.empty() && (other->ifa_flags & IFF_LOOPBACK) == 0 &&
        std::string_view(other->ifa_name) != own.ifa_name && has_gateway_to(own.ifa_name, address))
      return true;
  }
  return false;
}

/// Returns the subnet, such as "10.1.0.0/24", of the interface that has a RoCE GID as its address.
/// A routed subnet is no rail, and gets no name.
std::string ip_subnet_of(const in6_addr& gid) {
  const int family = IN6_IS_ADDR_V4MAPPED(&gid) ? AF_INET : AF_INET6;
  const std::span address = std::span(gid.s6_addr).last(family == AF_INET ? 4 : 16);
  ifaddrs* interfaces = nullptr;
  if (getifaddrs(&interfaces) != 0) return "";
  const std::shared_ptr<ifaddrs> owner(interfaces, freeifaddrs);
  for (const ifaddrs* each = interfaces; each != nullptr; each = each->ifa_next) {
    if (!std::ranges::equal(bytes_of(each->ifa_addr, family), address)) continue;
    if (is_routed(*each, interfaces, family)) return "";
    const std::span mask = bytes_of(each->ifa_netmask, family);
    in6_addr network{};
    int bits = 0;
    for (size_t i = 0; i < mask.size(); ++i) {
      network.s6_addr[i] = address[i] & mask[i];
      bits += std::popcount(mask[i]);
    }
    char text[INET6_ADDRSTRLEN];
    return fmt::format("{}/{}", inet_ntop(family, &network, text, sizeof text), bits);
  }
  return "";
}

/// Every port has a link-local GID, which says nothing. Like UCX, this prefers IPv4.
std::string roce_subnet_of(const Path& port) {
  std::string subnet;
  for (const Path& file : entries_of(port / "gids")) {
    in6_addr gid{};
    if (inet_pton(AF_INET6, first_line_of(file).c_str(), &gid) != 1 ||
        IN6_IS_ADDR_UNSPECIFIED(&gid) || IN6_IS_ADDR_LINKLOCAL(&gid))
      continue;
    if (IN6_IS_ADDR_V4MAPPED(&gid)) return ip_subnet_of(gid);
    if (subnet.empty()) subnet = ip_subnet_of(gid);
  }
  return subnet;
}

Topology::Part read_port(const Path& device, const Path& port) {
  constexpr size_t kPrefixLetters = std::string_view("fe80:0000:0000:0000").size();
  Topology::Part nic{fmt::format("{}:{}", device.filename().native(), port.filename().native())};
  nic.gbps = leading_number_in(port / "rate");
  // The file link_layer calls EFA unknown, and Omni-Path InfiniBand.
  std::error_code ignored;
  const Path driver = std::filesystem::read_symlink(device / "device/driver", ignored).filename();
  const std::string link_layer = first_line_of(port / "link_layer");
  if (driver == "efa") {
    nic.link_layer = LinkLayer::efa;
  } else if (link_layer == "Ethernet") {
    nic.link_layer = LinkLayer::ethernet;
    nic.subnet = roce_subnet_of(port);
  } else if (link_layer == "InfiniBand") {
    nic.link_layer = driver == "hfi1" ? LinkLayer::omni_path : LinkLayer::infiniband;
    nic.subnet = first_line_of(port / "gids/0").substr(0, kPrefixLetters);
  }
  return nic;
}

}  // namespace

std::vector<Topology::Part> read_ports(const std::string& sysfs) {
  constexpr int kActiveState = 4;
  constexpr int kSlingshot11Gbps = 200;
  std::vector<Topology::Part> nics;
  for (const Path& device : entries_of(Path(sysfs) / "class/infiniband")) {
    for (const Path& port : entries_of(device / "ports")) {
      if (leading_number_in(port / "state") == kActiveState)
        nics.push_back(read_port(device, port));
    }
  }
  // A Slingshot NIC is no verbs device. Its Ethernet interface, if it has one, gives its speed.
  for (const Path& device : entries_of(Path(sysfs) / "class/cxi")) {
    const std::set interfaces = entries_of(device / "device/net");
    const int mbps = interfaces.empty() ? 0 : leading_number_in(*interfaces.begin() / "speed");
    nics.push_back({.name = device.filename(),
                    .link_layer = LinkLayer::slingshot,
                    .gbps = mbps > 0 ? mbps / 1000 : kSlingshot11Gbps});
  }
  return nics;
}

void Topology::complete_nics(std::span<const Part> ports) {
  for (Part& nic : nics) {
    const auto port = std::ranges::find(ports, nic.name, &Part::name);
    if (port == ports.end()) continue;
    if (nic.link_layer == LinkLayer::unknown) nic.link_layer = port->link_layer;
    if (nic.gbps == 0) nic.gbps = port->gbps;
    if (nic.subnet.empty()) nic.subnet = port->subnet;
  }
}

}  // namespace gpucoll
