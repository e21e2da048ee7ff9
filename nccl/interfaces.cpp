#include "nccl/interfaces.hpp"

#include <fmt/ranges.h>
#include <ifaddrs.h>
#include <net/if.h>
#include <netdb.h>

#include <algorithm>
#include <set>

#include "transports/topology/topology.hpp"
#include "util/error.hpp"

namespace gpucoll::nccl {
namespace {

/// Takes the text up to a separator off the front.
std::string_view take_until(char separator, std::string_view& text) {
  const std::string_view front = text.substr(0, text.find(separator));
  text.remove_prefix(std::min(text.size(), front.size() + 1));
  return front;
}

/// Loopback and the bridges of containers lead to no other host, so they come last.
int remoteness_of(const Interface& interface) {
  if (admits("ib", interface.name)) return 0;
  if (admits("=lo", interface.name)) return 3;
  return admits("docker,virbr,veth,br-,cni,podman", interface.name) ? 2 : 1;
}

}  // namespace

std::string text_of(const Endpoint& endpoint) {
  char host[NI_MAXHOST] = "?";
  char port[NI_MAXSERV] = "?";
  getnameinfo(&endpoint.any, sizeof endpoint, host, sizeof host, port, sizeof port,
              NI_NUMERICHOST | NI_NUMERICSERV);
  return fmt::format("{} port {}", host, port);
}

bool admits(std::string_view list, std::string_view name) {
  const bool inverted = list.starts_with('^');
  list.remove_prefix(inverted ? 1 : 0);
  const bool exact = list.starts_with('=');
  list.remove_prefix(exact ? 1 : 0);
  if (list.empty()) return true;
  const std::string_view device = take_until(':', name);
  while (!list.empty()) {
    std::string_view item = take_until(',', list);
    const std::string_view wanted = take_until(':', item);
    const std::string_view port = take_until(':', item);
    if (!wanted.empty() && (exact ? device == wanted : device.starts_with(wanted)) &&
        (port.empty() || port == name))
      return !inverted;
  }
  return inverted;
}

std::vector<Interface> choose_interfaces() {
  const char* given = std::getenv("NCCL_SOCKET_IFNAME");
  const std::string_view list = given != nullptr ? given : "";
  ifaddrs* first = nullptr;
  if (getifaddrs(&first) != 0) throw failure_of("getifaddrs");
  const std::shared_ptr<ifaddrs> owner(first, freeifaddrs);
  std::vector<Interface> found;
  for (const ifaddrs* entry = first; entry != nullptr; entry = entry->ifa_next) {
    if (entry->ifa_addr == nullptr || (entry->ifa_flags & IFF_RUNNING) == 0 ||
        !admits(list, entry->ifa_name))
      continue;
    const auto* address = reinterpret_cast<const Endpoint*>(entry->ifa_addr);
    if (address->any.sa_family == AF_INET) {
      found.emplace_back(Interface{entry->ifa_name, {}}).address.v4 = address->v4;
    } else if (address->any.sa_family == AF_INET6 &&
               !IN6_IS_ADDR_LINKLOCAL(&address->v6.sin6_addr)) {
      found.push_back({entry->ifa_name, {address->v6}});
    }
  }
  if (found.empty())
    throw Error(Error::Kind::usage, "no running interface fits NCCL_SOCKET_IFNAME={}", list);
  std::ranges::stable_sort(found, {}, [](const Interface& interface) {
    return std::pair(remoteness_of(interface), interface.address.any.sa_family);
  });
  const int best = std::max(1, remoteness_of(found[0]));
  std::erase_if(found, [&](const Interface& interface) { return remoteness_of(interface) > best; });
  return found;
}

std::string choose_devices(bool with_rdma) {
  const char* list = std::getenv("NCCL_IB_HCA");
  std::set<std::string> names;
  for (const Interface& interface : choose_interfaces()) names.insert(interface.name);
  for (const Topology::Part& port : read_ports()) {
    if (with_rdma && admits(list != nullptr ? list : "", port.name)) names.insert(port.name);
  }
  return fmt::format("{}", fmt::join(names, ","));
}

}  // namespace gpucoll::nccl
