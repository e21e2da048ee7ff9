#include "transports/topology/routes.hpp"

#include <linux/rtnetlink.h>
#include <net/if.h>
#include <sys/socket.h>

#include <vector>

#include "util/descriptor.hpp"

namespace gpucoll {
namespace {

bool share_prefix(const uint8_t* a, const uint8_t* b, int bits) {
  for (int bit = 0; bit < bits; ++bit) {
    if (((a[bit / 8] ^ b[bit / 8]) & 0x80 >> bit % 8) != 0) return false;
  }
  return true;
}

bool leads_through_gateway(nlmsghdr* header, int interface, const uint8_t* address) {
  auto* route = static_cast<rtmsg*>(NLMSG_DATA(header));
  bool covers = true;
  bool has_gateway = false;
  bool uses_interface = false;
  auto left = static_cast<int>(RTM_PAYLOAD(header));
  for (rtattr* item = RTM_RTA(route); RTA_OK(item, left); item = RTA_NEXT(item, left)) {
    void* data = RTA_DATA(item);
    if (item->rta_type == RTA_DST)
      covers = share_prefix(static_cast<uint8_t*>(data), address, route->rtm_dst_len);
    if (item->rta_type == RTA_OIF) uses_interface = *static_cast<int*>(data) == interface;
    has_gateway = has_gateway || item->rta_type == RTA_GATEWAY || item->rta_type == RTA_VIA ||
                  item->rta_type == RTA_MULTIPATH;
    if (item->rta_type != RTA_MULTIPATH) continue;
    auto* hop = static_cast<rtnexthop*>(data);
    for (size_t rest = RTA_PAYLOAD(item); rest >= sizeof *hop && hop->rtnh_len <= rest;
         rest -= hop->rtnh_len, hop = RTNH_NEXT(hop))
      uses_interface = uses_interface || hop->rtnh_ifindex == interface;
  }
  return covers && has_gateway && uses_interface;
}

bool find_gateway(int netlink, int interface, std::span<const uint8_t> address) {
  struct {
    nlmsghdr header;
    rtmsg route;
  } request{{sizeof request, RTM_GETROUTE, NLM_F_REQUEST | NLM_F_DUMP, 0, 0}, {}};
  request.route.rtm_family = address.size() == 4 ? AF_INET : AF_INET6;
  if (send(netlink, &request, sizeof request, 0) < 0) return false;
  std::vector<nlmsghdr> reply(2048);  // the kernel sends at most 32 KiB at a time
  for (ssize_t left = 0;
       (left = recv(netlink, reply.data(), reply.size() * sizeof reply[0], 0)) > 0;) {
    for (nlmsghdr* header = reply.data(); NLMSG_OK(header, left);
         header = NLMSG_NEXT(header, left)) {
      if (header->nlmsg_type != RTM_NEWROUTE) return false;
      if (leads_through_gateway(header, interface, address.data())) return true;
    }
  }
  return false;
}

}  // namespace

bool has_gateway_to(const char* interface, std::span<const uint8_t> address) {
  const Descriptor netlink(socket(AF_NETLINK, SOCK_RAW | SOCK_CLOEXEC, NETLINK_ROUTE));
  return netlink.get() >= 0 &&
         find_gateway(netlink.get(), static_cast<int>(if_nametoindex(interface)), address);
}

}  // namespace gpucoll
