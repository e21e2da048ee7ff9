// NVLS on one node: the switch reduces and copies, so each byte crosses a rank's link once in each
// direction. Every owner has a band of channels. Ordinary buffers cannot be bound to a multicast
// object, so their chunks pass through the window.

#include "core/algorithms/algorithms.hpp"
#include "core/algorithms/switch.hpp"

namespace gpucoll {
namespace {

/// The part of a collective that one rank owns.
struct Part {
  int owner;
  uint64_t bytes;
  Operand input;
  Operand output;
};

Part part_of(const Task& task, int ring_index) {
  const Buffers& own = task.own;
  switch (task.pattern) {
    case Pattern::allreduce: {
      const Block part = slice(task.bytes(), task.size, ring_index);
      return {ring_index, part.bytes, task.input(0, part.offset), task.output(0, part.offset)};
    }
    case Pattern::reduce_scatter:
      return {ring_index, own.input[ring_index].bytes, task.input(ring_index), task.output()};
    case Pattern::allgather:
      return {ring_index, own.output[ring_index].bytes, task.input(), task.output(ring_index)};
    default:
      return {task.root, task.bytes(), own.input.empty() ? Operand{} : task.input(),
              own.output.empty() ? Operand{} : task.output()};
  }
}

}  // namespace

void build_nvls(const Task& task, Plan& plan) {
  const Switch nvls(task, plan);
  const bool reduces = task.pattern != Pattern::bcast && task.pattern != Pattern::allgather;
  const bool spreads = !reduces || task.pattern == Pattern::allreduce;
  for (int ring_index = 0; ring_index < task.ring_count; ++ring_index) {
    const Part part = part_of(task, ring_index);
    if (reduces) {
      plan.step(part.bytes).channel_group(ring_index).from(part.input);
      nvls.stage_for(part.owner);
    }
    if (part.owner == task.rank) {
      plan.step(part.bytes, 1).channel_group(ring_index);
      reduces ? nvls.gather() : static_cast<void>(plan.from(part.input));
      if (task.pattern != Pattern::bcast) plan.to(part.output);
      if (spreads) nvls.spread([](int /*peer*/) { return true; });
    } else if (spreads) {
      plan.step(part.bytes, Switch::kLag).channel_group(ring_index);
      nvls.take_from(part.owner);
      plan.to(part.output);
    }
  }
}

void build_nvls_zero_copy(const Task& task, Plan& plan) {
  std::ranges::remove_copy(task.locals(), std::back_inserter(plan.partners), task.rank);
  const auto everywhere = [&](const Block& block, uint64_t offset = 0) {
    return Operand::everywhere(task.rank, block.offset + offset);
  };
  const auto& [input, output] = task.everywhere;
  if (task.pattern == Pattern::allgather) {
    plan.step(task.bytes()).from(task.input()).to(everywhere(output[task.rank]));
  } else if (task.pattern == Pattern::reduce_scatter) {
    plan.step(task.bytes()).from(everywhere(input[task.rank])).to(task.output());
  } else {
    const Block part = slice(task.bytes(), task.size, task.rank, kZeroCopyGranule);
    plan.step(part.bytes)
        .from(everywhere(input[0], part.offset))
        .to(everywhere(output[0], part.offset));
  }
}

}  // namespace gpucoll
