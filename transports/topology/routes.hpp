// Asks the kernel's routing tables whether an IP subnet is joined to others by a router.
#pragma once

#include <cstdint>
#include <span>

namespace gpucoll {

/// Returns whether any table has a route to `address` through a gateway on the interface.
/// `address` has 4 bytes for IPv4, and 16 for IPv6.
bool has_gateway_to(const char* interface, std::span<const uint8_t> address);

}  // namespace gpucoll
