// The memory behind the stand-in driver's multicast addresses.
#pragma once

#include <cstddef>
#include <cstdint>
#include <vector>

namespace gpucoll::simulated {

struct MulticastView {
  uintptr_t base = 0;
  uint64_t bytes = 0;
  std::vector<std::byte*> members;  ///< the memory that each GPU has bound
};

/// Returns the mapping that has a multicast address. The process ends if there is none, or if a
/// member has bound no memory.
const MulticastView& find_multicast(uintptr_t address);

}  // namespace gpucoll::simulated
