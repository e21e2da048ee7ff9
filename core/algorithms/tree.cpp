// A binary tree in heap order, with the root on top. Data crosses about log2 P links where a ring
// needs P, and a rank has at most three peers, so it suits small messages without a full mesh.

#include "core/algorithms/algorithms.hpp"

namespace gpucoll {
namespace {

class Tree {
 public:
  Tree(const Task& task, Plan& plan)
      : task_(task), plan_(plan), node_((task.rank - task.root + size()) % size()) {}

  void reduce() {
    gather_subtree();
    plan_.to(is_root() ? task_.output() : to_parent());
  }

  void bcast() {
    plan_.step(task_.bytes());
    plan_.from(is_root() ? task_.input() : from_parent());
    to_children();
    if (!is_root()) plan_.to(task_.output());
  }

  /// The deeper a rank lies, the later a chunk's result returns. Meanwhile later chunks go up.
  void allreduce() {
    gather_subtree();
    if (!is_root()) {
      const int depth = ceil_log2(node_ + 2) - 1;
      plan_.to(to_parent()).step(task_.bytes(), 2 * depth).from(from_parent());
    }
    to_children();
    plan_.to(task_.output());
  }

 private:
  static constexpr int kParentPort = 2;  // children take ports 0 and 1

  void gather_subtree() {
    plan_.step(task_.bytes()).from(task_.input());
    for (int i = 0; i < children(); ++i)
      plan_.from(Operand::fifo(child(i), i).holding(subtree(2 * node_ + 1 + i)));
  }

  /// How many nodes the heap has at `top` and below it.
  [[nodiscard]] int subtree(int top) const {
    int count = 0;
    for (int first = top, width = 1; first < size(); first = 2 * first + 1, width *= 2)
      count += std::min(width, size() - first);
    return count;
  }

  void to_children() {
    for (int i = 0; i < children(); ++i) plan_.to(Operand::fifo(child(i), kParentPort));
  }

  [[nodiscard]] int size() const { return task_.size; }
  [[nodiscard]] bool is_root() const { return node_ == 0; }
  [[nodiscard]] int rank_at(int node) const { return (node + task_.root) % size(); }
  [[nodiscard]] int children() const { return std::clamp(size() - 2 * node_ - 1, 0, 2); }
  [[nodiscard]] int child(int index) const { return rank_at(2 * node_ + 1 + index); }
  [[nodiscard]] int parent() const { return rank_at((node_ - 1) / 2); }
  [[nodiscard]] Operand to_parent() const { return Operand::fifo(parent(), (node_ - 1) % 2); }
  [[nodiscard]] Operand from_parent() const { return Operand::fifo(parent(), kParentPort); }

  const Task& task_;
  Plan& plan_;
  int node_;
};

}  // namespace

void build_tree(const Task& task, Plan& plan) {
  Tree tree(task, plan);
  switch (task.pattern) {
    case Pattern::reduce: return tree.reduce();
    case Pattern::bcast: return tree.bcast();
    default: return tree.allreduce();
  }
}

}  // namespace gpucoll
