// The double binary tree of Sanders, Speck and Träff: two trees with a common root each carry half
// of the data. An inner node of one tree is a leaf of the other, so a node sends about as little as
// in a ring, while data crosses only O(log N) links. It wins on many nodes.

#include "core/algorithms/algorithms.hpp"

namespace gpucoll {
namespace {

/// A binary tree whose places 1 to `last` are numbered in order, so the odd ones are leaves.
/// Place 0 is the root above it.
class InOrder {
 public:
  explicit InOrder(int last) : last_(last) {}

  [[nodiscard]] int parent(int place) const {
    const int below = place - width(place);
    const int above = below | 2 * width(place);
    return above <= last_ ? above : below;
  }

  [[nodiscard]] std::vector<int> children(int place) const {
    std::vector<int> result;
    if (place % 2 == 1) return result;
    if (place > 0) result.push_back(place - width(place) / 2);
    const int room = place > 0 ? std::min(width(place) / 2, last_ - place) : last_;
    if (room > 0) result.push_back(place + std::bit_floor<unsigned>(room));
    return result;
  }

  [[nodiscard]] int depth(int place) const {
    int hops = 0;
    for (; place != 0; place = parent(place)) ++hops;
    return hops;
  }

  /// A subtree has consecutive places. Returns the first place and their number.
  [[nodiscard]] std::pair<int, int> subtree(int place) const {
    const int first = place - width(place) + 1;
    return {first, std::min(place + width(place) - 1, last_) - first + 1};
  }

  [[nodiscard]] int height() const { return ceil_log2(last_ + 1); }

 private:
  static int width(int place) { return place & -place; }

  int last_;
};

/// Every hop runs one chunk behind the one before it.
void build_one(const Task& task, int ring_index, Plan& plan) {
  const int last = task.size - 1;
  const InOrder tree(last);
  // The second tree is the first with every rank but the root shifted by one place.
  const auto shift = [&](int place, int by) {
    return place == 0 ? 0 : (place - 1 + by) % last + 1;
  };
  const auto rank_at = [&](int place) {
    return (shift(place, last - ring_index) + task.root) % task.size;
  };
  const auto fifo = [&](int place) { return Operand::fifo(rank_at(place)); };
  const auto from_below = [&](int child) {
    const std::pair below = tree.subtree(child);
    return fifo(child).holding(
        task.weight(below.second, [&](int i) { return rank_at(below.first + i); }));
  };
  const int place = shift((task.rank - task.root + task.size) % task.size, ring_index);
  const int depth = tree.depth(place);
  const Block part = slice(task.bytes(), task.ring_count, ring_index);
  const auto step = [&](int lag) -> Plan& {
    return plan.step(part.bytes, lag).channel_group(ring_index);
  };

  if (task.pattern != Pattern::bcast) {
    step(tree.height() - depth).from(task.input(0, part.offset));
    for (const int child : tree.children(place)) plan.from(from_below(child));
    if (place > 0) plan.to(fifo(tree.parent(place)));
  } else if (place == 0) {
    step(tree.height()).from(task.input(0, part.offset));
  }
  if (task.pattern != Pattern::reduce) {
    if (place > 0) step(tree.height() + depth).from(fifo(tree.parent(place)));
    for (const int child : tree.children(place)) plan.to(fifo(child));
  }
  if (task.pattern != Pattern::reduce || place == 0) plan.to(task.output(0, part.offset));
}

}  // namespace

void build_double_tree(const Task& task, Plan& plan) {
  for (int ring_index = 0; ring_index < task.ring_count; ++ring_index)
    build_one(task, ring_index, plan);
}

}  // namespace gpucoll
