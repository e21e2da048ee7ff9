// Allreduce with the step between nodes left to someone else. A rail's collnet is a peer past the
// team's last rank: it takes a chunk from that rail's member on every node, and gives each the sum.

#include "core/algorithms/algorithms.hpp"
#include "core/algorithms/rails.hpp"

namespace gpucoll {

void build_collnet_direct(const Task& task, Plan& plan) {
  const auto there_and_back = [](const Task& node, Plan& steps) {
    const Operand collnet = Operand::fifo(node.size);
    steps.step(node.bytes()).from(node.input()).to(collnet);
    steps.step(node.bytes(), 1).from(collnet).to(node.output());
  };
  build_on_rails(there_and_back, task, plan);
}

/// Up a chain to the node's leader, and down again.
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
