// Ring: each rank receives from its predecessor and sends to its successor. It is bandwidth-optimal
// and needs links only between neighbours, so it wins for large messages without a full mesh.

#include "core/algorithms/algorithms.hpp"

namespace gpucoll {
namespace {

class Ring {
 public:
  /// A prefix sum must follow rank order, so it ignores the order of the fastest links.
  Ring(const Task& task, Plan& plan)
      : task_(task),
        plan_(plan),
        size_(task.size),
        order_(is_prefix(task.pattern) ? std::span<const int>() : task.ring),
        place_(place_of(task.rank)),
        previous_(Operand::fifo(behind(1))),
        next_(Operand::fifo(behind(size_ - 1))) {}

  /// Slice s is reduced on its way from place s + 1 round to place s, then goes round once more.
  void allreduce() {
    const auto part = [&](int hops) { return slice(task_.bytes(), size_, place_behind(hops)); };
    const auto input = [&](int hops) { return task_.input(0, part(hops).offset); };
    const auto output = [&](int hops) { return task_.output(0, part(hops).offset); };

    plan_.step(part(1).bytes).from(input(1)).to(next_);
    int ranks = weight_behind(1);
    for (int hops = 2; hops < size_; ranks += weight_behind(hops++)) {
      plan_.step(part(hops).bytes).from(previous_.holding(ranks)).from(input(hops)).to(next_);
    }
    plan_.step(part(0).bytes).from(previous_.holding(ranks)).from(input(0)).to(next_).to(output(0));
    for (int hops = 1; hops < size_; ++hops) {
      plan_.step(part(hops).bytes).from(previous_);
      if (hops < size_ - 1) plan_.to(next_);
      plan_.to(output(hops));
    }
  }

  void reduce_scatter() {
    for (int hops = 1, ranks = 0; hops <= size_; ranks += weight_behind(hops++)) {
      plan_.step(task_.own.input[behind(hops)].bytes);
      if (hops > 1) plan_.from(previous_.holding(ranks));
      plan_.from(task_.input(behind(hops))).to(hops < size_ ? next_ : task_.output());
    }
  }

  void allgather() {
    for (int hops = 0; hops < size_; ++hops) {
      plan_.step(task_.own.output[behind(hops)].bytes).from(hops == 0 ? task_.input() : previous_);
      if (hops < size_ - 1) plan_.to(next_);
      plan_.to(task_.output(behind(hops)));
    }
  }

  /// A chain that starts at the root. A root that stands for a node has an output too.
  void bcast() {
    plan_.step(task_.bytes()).from(task_.rank == task_.root ? task_.input() : previous_);
    if (next_.rank != task_.root) plan_.to(next_);
    if (!task_.own.output.empty()) plan_.to(task_.output());
  }

  /// A chain that ends at the root.
  void reduce() {
    plan_.step(task_.bytes());
    const int root = place_of(task_.root);
    const int ranks =
        task_.weight((place_ - root - 1 + size_) % size_, [&](int i) { return behind(i + 1); });
    if (previous_.rank != task_.root) plan_.from(previous_.holding(ranks));
    plan_.from(task_.input()).to(task_.rank == task_.root ? task_.output() : next_);
  }

  /// A chain from rank 0 to the last.
  void scan() {
    plan_.step(task_.bytes());
    if (place_ > 0) plan_.from(previous_);
    plan_.from(task_.input());
    if (place_ < size_ - 1) plan_.to(next_);
    plan_.to(task_.output());
  }

  /// The received prefix is both this rank's result and an operand of what it sends on. In place,
  /// the result would overwrite the input too early, so the prefix goes through scratch.
  void exscan() {
    const uint64_t bytes = task_.bytes();
    if (place_ == 0) {
      plan_.step(bytes).from(task_.input()).to(next_);
    } else if (place_ == size_ - 1) {
      plan_.step(bytes).from(previous_).to(task_.output());
    } else {
      const Operand arrived = Operand::scratch(task_.rank, plan_.scratch_bytes);
      plan_.scratch_bytes += bytes;
      plan_.step(bytes).from(previous_).to(arrived);
      plan_.step(bytes).from(arrived).from(task_.input()).to(next_);
      plan_.step(bytes).from(arrived).to(task_.output());
    }
  }

 private:
  [[nodiscard]] int place_of(int rank) const {
    return order_.empty() ? rank
                          : static_cast<int>(std::ranges::find(order_, rank) - order_.begin());
  }

  [[nodiscard]] int place_behind(int hops) const { return (place_ + size_ - hops) % size_; }

  [[nodiscard]] int behind(int hops) const {
    return order_.empty() ? place_behind(hops) : order_[place_behind(hops)];
  }

  [[nodiscard]] int weight_behind(int hops) const { return task_.weight(behind(hops)); }

  const Task& task_;
  Plan& plan_;
  int size_;
  std::span<const int> order_;
  int place_;
  Operand previous_;
  Operand next_;
};

}  // namespace

void build_ring(const Task& task, Plan& plan) {
  Ring ring(task, plan);
  switch (task.pattern) {
    case Pattern::allreduce: return ring.allreduce();
    case Pattern::reduce_scatter: return ring.reduce_scatter();
    case Pattern::allgather: return ring.allgather();
    case Pattern::bcast: return ring.bcast();
    case Pattern::reduce: return ring.reduce();
    case Pattern::exscan: return ring.exscan();
    default: return ring.scan();
  }
}

}  // namespace gpucoll
