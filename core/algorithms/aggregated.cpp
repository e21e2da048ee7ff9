// Alltoall with message aggregation. All blocks that a node has for one remote rank travel in one
// message, sent by the member on that rank's rail. This wins for small blocks, where the number of
// messages decides. The blocks must be equal, and a message must fit in one chunk of scratch.

#include "core/algorithms/algorithms.hpp"

namespace gpucoll {

void build_aggregated(const Task& task, Plan& plan) {
  const Cluster& cluster = *task.cluster;
  const std::span locals = task.locals();
  const uint64_t block = task.bytes();
  const auto scratch = [&](size_t index) { return Operand::scratch(task.rank, index * block); };
  const auto aggregator = [&](std::span<const int> senders, int receiver) {
    return senders[cluster.index_of(receiver) % senders.size()];
  };
  const auto node_at = [&](int distance) {
    return cluster.members((task.node() + distance) % cluster.nodes());
  };
  plan.scratch_bytes = block * cluster.widest();

  for (int distance = 1; distance < cluster.nodes(); ++distance) {
    for (const int receiver : node_at(distance)) {
      if (const int sender = aggregator(locals, receiver); sender != task.rank) {
        plan.step(block).from(task.input(receiver)).to(Operand::fifo(sender));
        continue;
      }
      for (size_t i = 0; i < locals.size(); ++i) {
        plan.step(block).from(locals[i] == task.rank ? task.input(receiver)
                                                     : Operand::fifo(locals[i]));
        plan.to(scratch(i));
      }
      plan.step(block * locals.size()).from(scratch(0)).to(Operand::fifo(receiver));
    }
  }

  // Blocks within the node are exchanged while the remote messages are in flight.
  for (const int peer : locals) {
    plan.step(block).from(task.input(peer));
    plan.to(peer == task.rank ? task.output(peer) : Operand::fifo(peer));
  }
  for (const int peer : locals) {
    if (peer != task.rank) plan.step(block).from(Operand::fifo(peer)).to(task.output(peer));
  }

  for (int distance = cluster.nodes() - 1; distance > 0; --distance) {
    const std::span senders = node_at(distance);
    plan.step(block * senders.size())
        .from(Operand::fifo(aggregator(senders, task.rank)))
        .to(scratch(0));
    for (size_t i = 0; i < senders.size(); ++i)
      plan.copy(block, scratch(i), task.output(senders[i]));
  }
}

}  // namespace gpucoll
