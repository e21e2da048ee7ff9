// Chooses network interfaces and RDMA ports as NCCL's variables ask.
#pragma once

#include <netinet/in.h>

#include <string>
#include <vector>

namespace gpucoll::nccl {

/// An IPv4 or IPv6 address, and a TCP port.
union Endpoint {
  sockaddr_in6 v6;
  sockaddr_in v4;
  sockaddr any;
};

std::string text_of(const Endpoint& endpoint);

struct Interface {
  std::string name;
  Endpoint address;
};

/// Returns the interfaces that NCCL_SOCKET_IFNAME allows, the best first. Throws if there is none.
std::vector<Interface> choose_interfaces();

/// Returns whether a list such as "^=mlx5_0:1,mlx5_1" admits a name. Its items are prefixes, unless
/// it has a `=`. A `^` inverts it.
bool admits(std::string_view list, std::string_view name);

/// Returns, as a value for UCX_NET_DEVICES, the interfaces and the ports that NCCL_IB_HCA allows.
std::string choose_devices(bool with_rdma);

}  // namespace gpucoll::nccl
