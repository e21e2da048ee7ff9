// NVLink SHARP (NVLS): the NVSwitch reduces and multicasts, so each byte crosses a rank's link only
// once in each direction, which wins for large messages. Each part of the data has an owner rank.
// Ordinary buffers cannot be bound to a multicast object, so their chunks pass through the NVLS
// buffer. The zero-copy variant works on windows that are bound.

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

Part part_of(const Task& task, int index) {
  const Buffers& own = task.own;
  switch (task.pattern) {
    case Pattern::allreduce: {
      const Block part = slice(task.bytes(), task.size, index);
      return {index, part.bytes, task.input(0, part.offset), task.output(0, part.offset)};
    }
    case Pattern::reduce_scatter:
      return {index, own.input[index].bytes, task.input(index), task.output()};
    case Pattern::allgather:
      return {index, own.output[index].bytes, task.input(), task.output(index)};
    default:
      return {task.root, task.bytes(), own.input.empty() ? Operand{} : task.input(),
              own.output.empty() ? Operand{} : task.output()};
  }
}

}  // namespace

/// In each iteration a block copies chunk i of every part in, has the switch reduce chunk i - 1 of
/// its rank's part, and copies chunk i - 2 of the others out, so no stage waits for the one before.
/// The ranks reach their own parts at different times, which spreads the load on the links.
void build_nvls(const Task& task, Plan& plan) {
  const NvlsSteps nvls(task, plan);
  const bool reduces = task.pattern != Pattern::bcast && task.pattern != Pattern::allgather;
  const bool distributes = !reduces || task.pattern == Pattern::allreduce;
  const bool rooted = task.pattern == Pattern::bcast || task.pattern == Pattern::reduce;
  for (int index = 0; index < (rooted ? 1 : task.size); ++index) {
    const Part part = part_of(task, index);
    if (reduces) {
      plan.step(part.bytes).channel_group(index).from(part.input);
      nvls.stage_for(part.owner);
    }
    if (part.owner == task.rank) {
      plan.step(part.bytes, reduces ? 1 : 0).channel_group(index);
      reduces ? nvls.reduce() : static_cast<void>(plan.from(part.input));
      if (task.pattern != Pattern::bcast) plan.to(part.output);
      if (distributes) nvls.multicast([](int /*peer*/) { return true; });
    } else if (distributes) {
      plan.step(part.bytes, reduces ? 2 : 1).channel_group(index);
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
