// Runs a short plan on mapped buffers, in whole packs, that waits for no peer.
//
// Every step has the same number of blocks, so a block finds its one chunk by division. The
// executor would take longer to walk through the steps than memory takes to answer.
#pragma once

#include "kernels/executor/await.hpp"
#include "kernels/protocol/simple.hpp"

namespace gpucoll {

template <class Machine>
GPUCOLL_INLINE void zero_copy_static(Machine& machine, const Program& program) {
  const auto* steps = reinterpret_cast<const BoundStep*>(program.body);
  const auto* addresses = reinterpret_cast<std::byte* const*>(steps + program.steps);
  // With fewer blocks than steps, it has several.
  GPUCOLL_NO_UNROLL
  for (uint32_t turn = machine.block(); turn < program.steps * program.width;
       turn += machine.blocks()) {
    const BoundStep step = steps[turn / program.width];
    const uint32_t begin = turn % program.width * program.chunk_bytes;
    const uint32_t end = begin + program.chunk_bytes;
    const Chunk whole{addresses + step.first_operand,
                      nullptr,
                      step.sources,
                      step.sources + step.destinations,
                      static_cast<uint32_t>(step.bytes),
                      {program.reducer},
                      nullptr,
                      nullptr,
                      nullptr};
    Simple::move_packs(machine, whole, begin, end < whole.bytes ? end : whole.bytes);
  }
  leave(machine, program, {Cursor::Phase::done, 0, 0});
}

}  // namespace gpucoll
