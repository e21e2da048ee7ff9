// Runs a program's flooded steps: the longest of those that the conveyor could take, where the
// whole GPU is at hand and no peer has to be greeted.
//
// It is a launch of its own, ahead of the program's, with a block for each chunk and a thread for
// each pack. The GPU starts blocks in order, so all accesses stay closer together than claims can
// keep them, and memory is quickest then.
#pragma once

#include "kernels/reduce/accumulator.hpp"

namespace gpucoll {

template <class Machine>
GPUCOLL_INLINE void flood_chunk(Machine& machine, const Program& program, const Pack* body,
                                uint32_t index, uint32_t chunk) {
  const BoundStep* steps = reinterpret_cast<const BoundStep*>(body) + program.steps;
  const BoundStep step = steps[index];
  const BoundOperand* operands =
      reinterpret_cast<const BoundOperand*>(steps + program.flooded) + step.first_operand;
  const Formula formula{program.reducer};

  GPUCOLL_NO_UNROLL
  for (uint32_t pack = machine.thread(); pack < kFloodPacks; pack += machine.threads()) {
    const uint64_t offset = (uint64_t{chunk} * kFloodPacks + pack) * sizeof(Pack);
    if (offset >= step.bytes) return;
    const auto address = [&](int at) {
      return reinterpret_cast<std::byte*>(operands[at] + offset);
    };
    Pairwise sum;
    sum.take(formula, 0, machine.load(address(0)));
    GPUCOLL_NO_UNROLL
    for (int source = 1; source < step.sources; ++source)
      sum.take(formula, source, machine.load(address(source)));
    GPUCOLL_NO_UNROLL
    for (int to = step.sources; to < step.sources + step.destinations; ++to)
      machine.store_streaming(address(to), sum.result(formula));
  }
}

/// With a call for each, a GPU reads a body that is in the parameter through its constant cache.
template <class Machine>
GPUCOLL_INLINE void flood(Machine& machine, const Program& program, uint32_t index,
                          uint32_t chunk) {
  program.spilled_body == nullptr
      ? flood_chunk(machine, program, program.body, index, chunk)
      : flood_chunk(machine, program, program.spilled_body, index, chunk);
}

}  // namespace gpucoll
