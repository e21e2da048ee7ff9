// NVLink SHARP (NVLS): the NVSwitch reduces and multicasts, so each byte crosses a rank's link only
// once in each direction, which wins for large messages. Each part of the data has an owner rank
// and its own channels. Ordinary buffers cannot be bound to a multicast object, so their chunks
// pass through the NVLS buffer. The zero-copy variant works on windows that are bound.

#include "core/algorithms/algorithms.hpp"
#include "core/algorithms/nvls_steps.hpp"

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
  const NvlsSteps nvls(task, plan);
  const bool reduces = task.pattern != Pattern::bcast && task.pattern != Pattern::allgather;
  const bool distributes = !reduces || task.pattern == Pattern::allreduce;
  for (int ring_index = 0; ring_index < task.ring_count; ++ring_index) {
    const Part part = part_of(task, ring_index);
    if (reduces) {
      plan.step(part.bytes).channel_group(ring_index).from(part.input);
      nvls.stage_for(part.owner);
    }
    if (part.owner == task.rank) {
      plan.step(part.bytes, 1).channel_group(ring_index);
      reduces ? nvls.reduce() : static_cast<void>(plan.from(part.input));
      if (task.pattern != Pattern::bcast) plan.to(part.output);
      if (distributes) nvls.multicast([](int /*peer*/) { return true; });
    } else if (distributes) {
      plan.step(part.bytes, NvlsSteps::kLag).channel_group(ring_index);
      nvls.receive_from(part.owner);
      plan.to(part.output);
    }
  }
}

/// The plan among nodes. `build_on_rails` adds NVLS within each node.
void build_nvls_tree(const Task& task, Plan& plan) {
  has_shares(task.pattern) ? build_ring(task, plan) : build_double_tree(task, plan);
}

void build_nvls_zero_copy(const Task& task, Plan& plan) {
  std::ranges::remove_copy(task.locals(), std::back_inserter(plan.partners), task.rank);
  const auto bound_multicast = [&](const Block& block, uint64_t offset = 0) {
    return Operand::bound_multicast(task.rank, block.offset + offset);
  };
  const auto& [input, output] = task.bound_multicast;
  if (task.pattern == Pattern::allgather) {
    plan.step(task.bytes()).from(task.input()).to(bound_multicast(output[task.rank]));
  } else if (task.pattern == Pattern::reduce_scatter) {
    plan.step(task.bytes()).from(bound_multicast(input[task.rank])).to(task.output());
  } else {
    const Block part = slice(task.bytes(), task.size, task.rank, kZeroCopyGranule);
    plan.step(part.bytes)
        .from(bound_multicast(input[0], part.offset))
        .to(bound_multicast(output[0], part.offset));
  }
}

}  // namespace gpucoll
