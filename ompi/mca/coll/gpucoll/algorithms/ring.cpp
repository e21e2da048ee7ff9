// Ring: each rank receives from the one before it and sends to the one after.
// Every link carries the least possible data, and only neighbours need a link.

#include "algorithms/algorithms.hpp"

namespace gpucoll {
namespace {

class Ring {
 public:
  Ring(const Task& task, int rank, Plan& plan)
      : task_(task),
        plan_(plan),
        rank_(rank),
        size_(task.size()),
        previous_(Operand::fifo(behind(1), 0)),
        next_(Operand::fifo(behind(size_ - 1), 0)) {}

  /// Slice s is reduced on its way from rank s + 1 round to rank s, then goes round once more.
  void allreduce() {
    const auto part = [&](int hops) { return slice(message_bytes(task_), size_, behind(hops)); };
    const auto input = [&](int hops) { return input_block(task_, rank_, 0, part(hops).offset); };
    const auto output = [&](int hops) { return output_block(task_, rank_, 0, part(hops).offset); };

    plan_.step(part(1).bytes).from(input(1)).to(next_);
    for (int hops = 2; hops < size_; ++hops) {
      plan_.step(part(hops).bytes).from(previous_).from(input(hops)).to(next_);
    }
    plan_.step(part(0).bytes).from(previous_).from(input(0)).to(next_).to(output(0));
    for (int hops = 1; hops < size_; ++hops) {
      plan_.step(part(hops).bytes).from(previous_).to(output(hops));
      if (hops < size_ - 1) plan_.to(next_);
    }
  }

  void reduce_scatter() {
    for (int hops = 1; hops <= size_; ++hops) {
      plan_.step(task_.ranks[rank_].input[behind(hops)].bytes);
      if (hops > 1) plan_.from(previous_);
      plan_.from(input_block(task_, rank_, behind(hops)));
      plan_.to(hops < size_ ? next_ : output_block(task_, rank_));
    }
  }

  void allgather() {
    for (int hops = 0; hops < size_; ++hops) {
      plan_.step(task_.ranks[rank_].output[behind(hops)].bytes);
      plan_.from(hops == 0 ? input_block(task_, rank_) : previous_);
      if (hops < size_ - 1) plan_.to(next_);
      plan_.to(output_block(task_, rank_, behind(hops)));
    }
  }

  /// A chain that starts at the root.
  void bcast() {
    plan_.step(message_bytes(task_));
    plan_.from(rank_ == task_.root ? input_block(task_, rank_) : previous_);
    if (next_.rank != task_.root) plan_.to(next_);
    if (rank_ != task_.root) plan_.to(output_block(task_, rank_));
  }

  /// A chain that ends at the root.
  void reduce() {
    plan_.step(message_bytes(task_));
    if (previous_.rank != task_.root) plan_.from(previous_);
    plan_.from(input_block(task_, rank_));
    plan_.to(rank_ == task_.root ? output_block(task_, rank_) : next_);
  }

  /// A chain from rank 0 to the last.
  void scan() {
    plan_.step(message_bytes(task_));
    if (rank_ > 0) plan_.from(previous_);
    plan_.from(input_block(task_, rank_));
    if (rank_ < size_ - 1) plan_.to(next_);
    plan_.to(output_block(task_, rank_));
  }

 private:
  [[nodiscard]] int behind(int hops) const { return (rank_ + size_ - hops) % size_; }

  const Task& task_;
  Plan& plan_;
  int rank_;
  int size_;
  Operand previous_;
  Operand next_;
};

}  // namespace

void build_ring(const Task& task, int rank, Plan& plan) {
  Ring ring(task, rank, plan);
  switch (task.pattern) {
    case Pattern::allreduce: return ring.allreduce();
    case Pattern::reduce_scatter: return ring.reduce_scatter();
    case Pattern::allgather: return ring.allgather();
    case Pattern::bcast: return ring.bcast();
    case Pattern::reduce: return ring.reduce();
    default: return ring.scan();
  }
}

}  // namespace gpucoll
