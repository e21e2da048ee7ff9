// A linear chain: each rank adds its input to the sum of all lower ranks, and the result travels
// back. It is slow, and serves only reductions in rank order on more than `kMaxRanks` ranks.

#include "core/algorithms/algorithms.hpp"

namespace gpucoll {

void build_chain(const Task& task, Plan& plan) {
  if (is_prefix(task.pattern)) return build_ring(task, plan);
  const int rank = task.rank;
  const int last = task.size - 1;
  const Operand previous = Operand::fifo(rank - 1);
  const Operand next = Operand::fifo(rank + 1);
  const bool shares = task.pattern == Pattern::reduce_scatter;
  // Several blocks share the FIFOs, so each block must return before the next one starts.
  const int lag = shares ? 0 : std::min(2 * (last - rank), UINT8_MAX);

  for (int block = 0; block < std::ssize(task.own.input); ++block) {
    const uint64_t bytes = task.own.input[block].bytes;
    const int farthest = shares ? block : task.pattern == Pattern::reduce ? task.root : 0;
    plan.step(bytes);
    if (rank > 0) plan.from(previous.holding(rank));
    plan.from(task.input(block));
    rank < last ? plan.to(next) : plan.completes();
    if (rank < farthest) continue;
    if (rank < last) plan.step(bytes, lag).from(next);
    if (rank > farthest) plan.to(previous);
    if (rank == farthest || task.pattern == Pattern::allreduce) plan.to(task.output());
  }
}

}  // namespace gpucoll
