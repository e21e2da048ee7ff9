// CollNet: an Allreduce in which another coll component reduces across nodes, which wins if that
// component has in-network reduction. The plan sees it as one extra peer per rail, after the team's
// last rank, which takes a chunk from the rail's member on every node and returns the sum.

#include "core/algorithms/algorithms.hpp"

namespace gpucoll {

void build_collnet_direct(const Task& task, Plan& plan) {
  const Operand collnet = Operand::fifo(task.size);
  plan.step(task.bytes()).from(task.input()).to(collnet);
  plan.step(task.bytes(), 1).from(collnet).to(task.output());
}

/// Reduces along a chain to the node's leader, and passes the result back along the chain.
void build_collnet_chain(const Task& task, Plan& plan) {
  const std::span chain = task.ring.empty() ? task.locals() : task.ring;
  const auto place = static_cast<int>(std::ranges::find(chain, task.rank) - chain.begin());
  const Operand above = Operand::fifo(place > 0 ? chain[place - 1] : task.size);
  const bool last = place + 1 == std::ssize(chain);
  plan.step(task.bytes()).from(task.input());
  if (!last)
    plan.from(Operand::fifo(chain[place + 1]).holding(static_cast<int>(chain.size()) - place - 1));
  plan.to(above).step(task.bytes(), place + 1).from(above).to(task.output());
  if (!last) plan.to(Operand::fifo(chain[place + 1]));
}

}  // namespace gpucoll
