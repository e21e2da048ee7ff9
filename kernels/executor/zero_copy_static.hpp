// The static zero-copy schedule: runs a short, aligned plan that waits for no peer.
//
// Every step has the same number of blocks, so a block finds its chunk by division. The executor
// would take longer to walk through the steps than memory takes to answer.
#pragma once

#include "kernels/executor/await.hpp"
#include "kernels/protocol/simple.hpp"

namespace gpucoll {

template <class Machine>
struct StaticZeroCopy {
  using State = NoState;

  GPUCOLL_INLINE void run() {
    const auto* steps = reinterpret_cast<const BoundStep*>(program.body);
    const auto* addresses = reinterpret_cast<std::byte* const*>(steps + program.steps);
    // A block has several chunks only if there are fewer blocks than steps.
    GPUCOLL_NO_UNROLL
    for (uint32_t index = machine.block(); index < program.steps * program.width;
         index += machine.blocks()) {
      const BoundStep step = steps[index / program.width];
      const uint32_t begin = index % program.width * program.chunk_bytes;
      const uint32_t end = begin + program.chunk_bytes;
      Chunk whole{};
      whole.address = addresses + step.first_operand;
      whole.sources = step.sources;
      whole.operands = step.sources + step.destinations;
      whole.bytes = step.bytes;
      whole.formula = {program.reducer};
      Simple::move_packs(machine, whole, begin, end < whole.bytes ? end : whole.bytes);
    }
    exit_block(machine, program, {Cursor::Phase::done, 0, 0});
  }

  Machine& machine;
  const Program& program;
  State& state;
};

}  // namespace gpucoll
