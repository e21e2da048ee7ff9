// Bruck's Allgather in log2 N rounds among N nodes, and Reduce_scatter as its mirror image. It wins
// for small messages on many nodes. A node's leader keeps all shares in scratch, ordered by node
// and starting with its own, so that what it sends in a round is contiguous. Steps depend on each
// other through the scratch buffer, so all shares together must fit in one chunk.

#include "core/algorithms/algorithms.hpp"

namespace gpucoll {
namespace {

class Bruck {
 public:
  Bruck(const Task& task, Plan& plan)
      : task_(task),
        plan_(plan),
        shares_(task.pattern == Pattern::allgather ? task.own.output : task.own.input),
        nodes_(task.cluster->nodes()),
        starts_(1, 0) {
    for (int distance = 0; distance < nodes_; ++distance) {
      starts_.push_back(starts_.back());
      for (const int rank : members(distance)) starts_.back() += shares_[rank].bytes;
    }
    plan.scratch_bytes = total();
  }

  void allgather() {
    if (task_.index() > 0) {
      plan_.step(shares_[task_.rank].bytes).from(task_.input()).to(leader(0));
      plan_.step(total()).from(leader(0)).to(scratch(0));
    } else {
      each_share(1, [&](int rank, uint64_t offset) {
        plan_.step(shares_[rank].bytes).from(rank == task_.rank ? task_.input() : fifo(rank));
        plan_.to(scratch(offset));
      });
      for (int distance = 1; distance < nodes_; distance *= 2) {
        plan_.step(near_bytes(distance)).from(scratch(0)).to(leader(nodes_ - distance));
        plan_.step(far_bytes(distance)).from(leader(distance)).to(scratch(starts_[distance]));
      }
      plan_.step(total()).from(scratch(0));
      for (const int rank : members(0).subspan(1)) plan_.to(fifo(rank));
    }
    each_share(nodes_, [&](int rank, uint64_t offset) {
      plan_.copy(shares_[rank].bytes, scratch(offset), task_.output(rank));
    });
  }

  void reduce_scatter() {
    each_share(nodes_, [&](int rank, uint64_t offset) {
      plan_.copy(shares_[rank].bytes, task_.input(rank), scratch(offset));
    });
    plan_.step(total()).from(scratch(0));
    if (task_.index() > 0) {
      plan_.to(leader(0)).step(shares_[task_.rank].bytes).from(leader(0)).to(task_.output());
      return;
    }
    for (const int rank : members(0).subspan(1)) plan_.from(fifo(rank));
    plan_.to(scratch(0));
    for (auto distance = static_cast<int>(std::bit_floor(nodes_ - 1U)); distance > 0;
         distance /= 2) {
      // The shares of the first `nodes_ % distance` nodes have summed one node more than the
      // others, so an average handles them in a separate step.
      const int split = task_.averages ? nodes_ % distance : 0;
      const int end = std::min(distance, nodes_ - distance);
      for (const auto& [first, last] : {std::pair(0, split), {split, end}}) {
        if (first == last) continue;
        plan_.step(starts_[distance + last] - starts_[distance + first]);
        plan_.from(scratch(starts_[distance + first])).to(leader(distance));
      }
      for (const auto& [first, last] : {std::pair(0, split), {split, end}}) {
        if (first == last) continue;
        plan_.step(starts_[last] - starts_[first]);
        plan_.from(scratch(starts_[first]).holding(weight(first, 0, 2 * distance)));
        plan_.from(leader(nodes_ - distance).holding(weight(first, distance, 2 * distance)));
        plan_.to(scratch(starts_[first]));
      }
    }
    each_share(1, [&](int rank, uint64_t offset) {
      plan_.step(shares_[rank].bytes).from(scratch(offset));
      plan_.to(rank == task_.rank ? task_.output() : fifo(rank));
    });
  }

 private:
  /// Calls `visit(rank, offset in scratch)` for the members of the first `nodes` nodes.
  template <class Visit>
  void each_share(int nodes, Visit visit) const {
    uint64_t offset = 0;
    for (int distance = 0; distance < nodes; ++distance) {
      for (const int rank : members(distance)) {
        visit(rank, offset);
        offset += shares_[rank].bytes;
      }
    }
  }

  /// A round moves the shares of `distance` nodes, or fewer in the last round. They lie at the
  /// start of the sender's scratch (near), and from node `distance` on in the receiver's (far).
  [[nodiscard]] uint64_t near_bytes(int distance) const {
    return starts_[std::min(distance, nodes_ - distance)];
  }

  [[nodiscard]] uint64_t far_bytes(int distance) const {
    return starts_[std::min(2 * distance, nodes_)] - starts_[distance];
  }

  /// The ranks summed in the shares at `distance`: those of every `stride`-th node, starting `back`
  /// nodes behind this node.
  [[nodiscard]] int weight(int distance, int back, int stride) const {
    int ranks = 0;
    for (; task_.averages && distance + back < nodes_; back += stride)
      ranks += static_cast<int>(members(nodes_ - back).size());
    return ranks;
  }

  [[nodiscard]] std::span<const int> members(int distance) const {
    return task_.cluster->members((task_.node() + distance) % nodes_);
  }

  [[nodiscard]] uint64_t total() const { return starts_.back(); }
  static Operand fifo(int rank) { return Operand::fifo(rank); }
  [[nodiscard]] Operand leader(int distance) const { return fifo(members(distance)[0]); }
  [[nodiscard]] Operand scratch(uint64_t at) const { return Operand::scratch(task_.rank, at); }

  const Task& task_;
  Plan& plan_;
  std::span<const Block> shares_;
  int nodes_;
  std::vector<uint64_t> starts_;  ///< the offset of each node's shares in scratch, by distance
};

}  // namespace

void build_bruck(const Task& task, Plan& plan) {
  Bruck bruck(task, plan);
  task.pattern == Pattern::allgather ? bruck.allgather() : bruck.reduce_scatter();
}

}  // namespace gpucoll
