// One-shot: every rank sends each peer what that peer needs, then receives and reduces. A single
// hop gives the lowest latency, so it wins for small messages, and it handles every pattern.
// Receiving runs one chunk behind sending, which hides the hop when there are many chunks.

#include "core/algorithms/mesh.hpp"

namespace gpucoll {
namespace {

class OneShot {
 public:
  OneShot(const Task& task, Plan& plan)
      : task_(task), plan_(plan), mesh_(task, plan), rank_(task.rank), size_(task.size) {}

  void allreduce() {
    plan_.step(task_.bytes()).from(input());
    mesh_.to_all_peers();
    reduce_ranks(size_);
  }

  void reduce() {
    if (rank_ == task_.root) return reduce_ranks(size_);
    plan_.step(task_.bytes()).from(input()).to(mesh_.to(task_.root));
  }

  void scan(bool inclusive) {
    plan_.step(task_.bytes()).from(input());
    for (int peer = rank_ + 1; peer < size_; ++peer) plan_.to(mesh_.to(peer));
    if (inclusive || rank_ > 0) reduce_ranks(inclusive ? rank_ + 1 : rank_);
  }

  void reduce_scatter() {
    for (int distance = 1; distance < size_; ++distance) {
      const int peer = mesh_.ahead(distance);
      plan_.step(task_.own.input[peer].bytes)
          .channel_group(peer)
          .from(input(peer))
          .to(mesh_.to(peer));
    }
    reduce_ranks(size_, rank_);
  }

  void bcast() {
    plan_.step(task_.bytes());
    if (rank_ == task_.root) {
      plan_.from(input());
      mesh_.to_all_peers();
    } else {
      plan_.from(mesh_.from(task_.root)).to(output());
    }
  }

  void allgather() {
    plan_.step(task_.own.input[0].bytes).channel_group(rank_).from(input());
    mesh_.to_all_peers();
    plan_.to(output(rank_));
    for (int distance = 1; distance < size_; ++distance) {
      const int peer = mesh_.behind(distance);
      plan_.step(task_.own.output[peer].bytes, 1)
          .channel_group(peer)
          .from(mesh_.from(peer))
          .to(output(peer));
    }
  }

  /// A graph topology may join two ranks by more edges than a FIFO has slots. To avoid deadlock, a
  /// rank sends its n-th block to each peer, then receives the n-th from each, layer by layer.
  void exchange() {
    const int layers = std::max(count_layers(task_.own.input), count_layers(task_.own.output));
    for (int layer = 0; layer < layers; ++layer) exchange_layer(layer, layers > 1 ? 0 : 1);
  }

  void accumulate() {
    plan_.step(task_.own.input[0].bytes).from(input()).from(output()).to(output());
  }

 private:
  void reduce_ranks(int end, int block = 0) {
    plan_.step(task_.own.input[block].bytes, 1).channel_group(block);
    mesh_.from_ranks(end, input(block));
    plan_.to(output());
  }

  void exchange_layer(int layer, int lag) {
    for (int distance = 1; distance <= size_; ++distance) {
      const int peer = mesh_.ahead(distance);
      const int block = find_block(task_.own.input, peer, layer);
      if (block < 0) continue;
      plan_.step(task_.own.input[block].bytes).channel_group(pair_with(peer)).from(input(block));
      if (peer != rank_) {
        plan_.to(mesh_.to(peer));
      } else if (const int own = find_block(task_.own.output, rank_, layer); own >= 0) {
        plan_.to(output(own));
      }
    }
    for (int distance = 1; distance < size_; ++distance) {
      const int peer = mesh_.behind(distance);
      const int block = find_block(task_.own.output, peer, layer);
      if (block < 0) continue;
      plan_.step(task_.own.output[block].bytes, lag).channel_group(pair_with(peer));
      plan_.from(mesh_.from(peer)).to(output(block));
    }
  }

  /// Both directions share a channel group, so an in-place block is sent before it is overwritten.
  [[nodiscard]] int pair_with(int peer) const { return (rank_ + peer) % size_; }

  static int count_layers(std::span<const Block> blocks) {
    int layers = 0;
    for (int i = 0; i < std::ssize(blocks); ++i)
      layers = std::max(layers, occurrence(blocks, i) + 1);
    return layers;
  }

  [[nodiscard]] Operand input(int block = 0) const { return task_.input(block); }
  [[nodiscard]] Operand output(int block = 0) const { return task_.output(block); }

  const Task& task_;
  Plan& plan_;
  Mesh mesh_;
  int rank_;
  int size_;
};

}  // namespace

void build_one_shot(const Task& task, Plan& plan) {
  OneShot one_shot(task, plan);
  switch (task.pattern) {
    case Pattern::allreduce: return one_shot.allreduce();
    case Pattern::reduce: return one_shot.reduce();
    case Pattern::bcast: return one_shot.bcast();
    case Pattern::allgather: return one_shot.allgather();
    case Pattern::reduce_scatter: return one_shot.reduce_scatter();
    case Pattern::scan: return one_shot.scan(true);
    case Pattern::exscan: return one_shot.scan(false);
    case Pattern::exchange:
    case Pattern::scatter: return one_shot.exchange();
    case Pattern::accumulate: return one_shot.accumulate();
  }
}

}  // namespace gpucoll
