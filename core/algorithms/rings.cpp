// Several rings through all ranks, node after node, each carrying a slice of every block. Ring k
// enters a node at member k and leaves at member k - 1, so each ring has its own NICs. It is
// bandwidth-optimal, but its latency grows with the ranks, so it suits large messages on few nodes.

#include "core/algorithms/algorithms.hpp"

namespace gpucoll {
namespace {

std::vector<int> order_of(const Task& task, int ring_index) {
  std::vector<int> order;
  order.reserve(task.size);
  for (int node = 0; node < task.cluster->nodes(); ++node) {
    const std::span members = task.cluster->members(node);
    std::ranges::rotate_copy(members, members.begin() + ring_index, std::back_inserter(order));
    // Ranks between the entry and the exit may follow this node's fastest links. Other nodes do not
    // know that order, which matters only if each rank has its own share.
    if (node != task.node() || has_shares(task.pattern) || task.ring.size() < 4) continue;
    // An average counts the ranks from the root on, so all nodes must know the root's position.
    if (task.averages && task.pattern == Pattern::reduce &&
        node == task.cluster->node_of(task.root))
      continue;
    const std::span stretch = std::span(order).last(members.size());
    const auto place = [&](int rank) { return std::ranges::find(task.ring, rank); };
    std::ranges::sort(stretch.subspan(1, stretch.size() - 2), {}, [&](int rank) {
      return (place(rank) - place(stretch[0]) + task.ring.size()) % task.ring.size();
    });
  }
  return order;
}

std::vector<Block> slices_of(std::span<const Block> blocks, int ring_count, int ring_index) {
  std::vector<Block> slices;
  slices.reserve(blocks.size());
  for (const Block& block : blocks) {
    const Block part = slice(block.bytes, ring_count, ring_index);
    slices.push_back({block.offset + part.offset, part.bytes, block.peer});
  }
  return slices;
}

}  // namespace

void build_rings(const Task& task, Plan& plan) {
  for (int ring_index = 0; ring_index < task.ring_count; ++ring_index) {
    const std::vector<int> order = order_of(task, ring_index);
    const std::vector<Block> input = slices_of(task.own.input, task.ring_count, ring_index);
    const std::vector<Block> output = slices_of(task.own.output, task.ring_count, ring_index);
    const size_t first = plan.steps.size();
    Task ring = task;
    ring.own = {input, output};
    ring.ring = order;
    build_ring(ring, plan);
    for (Step& step : std::span(plan.steps).subspan(first)) step.channel_group = ring_index;
  }
}

}  // namespace gpucoll
