// Zero-copy: a rank reads and writes its peers' buffers directly. Each byte is read once, and
// written once for each rank that needs it. No algorithm moves less, so it wins for large messages.
//
// No rank writes bytes that another rank's steps access, so ranks need only a barrier before and
// after. In the delegated algorithm, one rank runs the steps of all ranks on its GPU in one kernel.

#include "core/algorithms/algorithms.hpp"

namespace gpucoll {
namespace {

class ZeroCopy {
 public:
  ZeroCopy(const Task& task, Plan& plan)
      : task_(task), plan_(plan), rank_(task.rank), size_(task.size) {}

  void allreduce() {
    const Block part = share();
    reduce_ranks(size_, part);
    for (int i = 0; i < size_; ++i) plan_.to(output(ahead(i), 0, part.offset));
  }

  void reduce() {
    const Block part = share_beside_root();
    reduce_ranks(size_, part);
    plan_.to(output(task_.root, 0, part.offset));
  }

  void bcast() {
    const Block part = share_beside_root();
    plan_.step(part.bytes).from(input(task_.root, 0, part.offset));
    for (int i = 0; i < size_; ++i) {
      if (ahead(i) != task_.root) plan_.to(output(ahead(i), 0, part.offset));
    }
  }

  void allgather() {
    plan_.step(task_.own.input[0].bytes).from(input(rank_));
    for (int i = 0; i < size_; ++i) plan_.to(output(ahead(i), rank_));
  }

  void reduce_scatter() {
    plan_.step(task_.own.output[0].bytes).completes();
    for (int peer = 0; peer < size_; ++peer) plan_.from(input(peer, rank_));
    plan_.to(output(rank_));
  }

  /// Goes from the last rank down, so that an in-place result overwrites no input still needed.
  void scan(bool inclusive) {
    const Block part = share();
    for (int peer = size_ - 1; peer >= (inclusive ? 0 : 1); --peer) {
      reduce_ranks(inclusive ? peer + 1 : peer, part);
      plan_.to(output(peer, 0, part.offset));
      if (peer < size_ - 1) plan_.chained();
    }
  }

  /// Senders push, since a write across a link costs less than a read.
  void exchange() {
    const int blocks = static_cast<int>(task_.own.input.size());
    for (int i = 0; i < blocks; ++i) {
      const int block = (rank_ + i) % blocks;
      const int peer = task_.own.input[block].peer;
      const int match =
          find_block(task_.all[peer].output, rank_, occurrence(task_.own.input, block));
      if (match >= 0) copy(rank_, block, peer, match);
    }
  }

  /// Receivers pull, so that all ranks share the work.
  void scatter() {
    if (task_.own.output.empty()) return;
    const int match = find_block(task_.all[task_.root].input, rank_, 0);
    if (match >= 0) copy(task_.root, match, rank_, 0);
  }

  void add_partners() {
    for (int peer = 0; peer < size_; ++peer) {
      const bool joined = !is_exchange(task_.pattern) ||
                          find_block(task_.own.input, peer, 0) >= 0 ||
                          find_block(task_.own.output, peer, 0) >= 0;
      if (joined && peer != rank_) plan_.partners.push_back(peer);
    }
  }

 private:
  [[nodiscard]] Operand input(int rank, int block = 0, uint64_t offset = 0) const {
    return Operand::input(rank, task_.all[rank].input[block].offset + offset);
  }

  [[nodiscard]] Operand output(int rank, int block = 0, uint64_t offset = 0) const {
    return Operand::output(rank, task_.all[rank].output[block].offset + offset);
  }

  [[nodiscard]] int ahead(int distance) const { return (rank_ + distance) % size_; }

  [[nodiscard]] Block share() const { return slice(task_.bytes(), size_, rank_, kZeroCopyGranule); }

  /// The root's link is the busiest. If the root takes no slice, each byte crosses that link once.
  [[nodiscard]] Block share_beside_root() const {
    if (size_ == 2) return share();
    if (rank_ == task_.root) return {};
    return slice(task_.bytes(), size_ - 1, rank_ - (rank_ > task_.root ? 1 : 0), kZeroCopyGranule);
  }

  void reduce_ranks(int end, const Block& part) {
    plan_.step(part.bytes).completes();
    for (int peer = 0; peer < end; ++peer) plan_.from(input(peer, 0, part.offset));
  }

  void copy(int sender, int sent, int receiver, int received) {
    const Block& block = task_.all[sender].input[sent];
    // A neighbourhood allgather sends one block to all, and need read it only once.
    const bool again = last_copied_ != nullptr && last_copied_->offset == block.offset &&
                       last_copied_->bytes == block.bytes &&
                       plan_.steps.back().destinations < kMaxRanks;
    if (!again) plan_.step(block.bytes).from(input(sender, sent));
    plan_.to(output(receiver, received));
    last_copied_ = &block;
  }

  const Task& task_;
  Plan& plan_;
  int rank_;
  int size_;
  const Block* last_copied_ = nullptr;
};

}  // namespace

void build_zero_copy(const Task& task, Plan& plan) {
  ZeroCopy zero_copy(task, plan);
  zero_copy.add_partners();
  switch (task.pattern) {
    case Pattern::allreduce: return zero_copy.allreduce();
    case Pattern::reduce: return zero_copy.reduce();
    case Pattern::bcast: return zero_copy.bcast();
    case Pattern::allgather: return zero_copy.allgather();
    case Pattern::reduce_scatter: return zero_copy.reduce_scatter();
    case Pattern::scan: return zero_copy.scan(true);
    case Pattern::exscan: return zero_copy.scan(false);
    case Pattern::scatter: return zero_copy.scatter();
    default: return zero_copy.exchange();
  }
}

}  // namespace gpucoll
