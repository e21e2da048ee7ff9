// The CPU's side of the LL protocol. The flags do not cross the network: the sender strips them,
// and the receiver adds them again.
#pragma once

#include <span>

#include "backends/cpu/machine.hpp"
#include "kernels/protocol/ll.hpp"

namespace gpucoll {

/// Copies a chunk's data out of its slot. Returns false if the kernel has not written all of it.
inline bool strip_ll_flags(const std::byte* slot, uint64_t ticket, std::span<Pack> data) {
  CpuMachine machine(0, 1);
  for (uint32_t frame = 0; frame < data.size(); ++frame) {
    if (!LlFormat::poll(machine, slot, frame, ticket, data[frame])) return false;
  }
  return true;
}

inline void add_ll_flags(std::span<const Pack> data, uint64_t ticket, std::byte* slot) {
  CpuMachine machine(0, 1);
  for (uint32_t frame = 0; frame < data.size(); ++frame)
    LlFormat::send(machine, slot, frame, ticket, {data[frame]});
}

/// Tickets restart with each call, so an earlier call's flags would match unless cleared.
inline void clear_ll_flags(std::byte* slot, uint32_t chunk_bytes) {
  CpuMachine machine(0, 1);
  for (uint32_t frame = 0; frame < LlFormat::frames(chunk_bytes); ++frame)
    LlFormat::send(machine, slot, frame, 0, {Pack{}});
}

}  // namespace gpucoll
