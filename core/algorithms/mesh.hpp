// A full mesh of FIFOs. `to` and `from` give each sender a port of its own at each receiver, which
// any plan on one node needs.
#pragma once

#include "core/algorithms/algorithms.hpp"

namespace gpucoll {

class Mesh {
 public:
  Mesh(const Task& task, Plan& plan) : plan_(plan), rank_(task.rank), size_(task.size) {}

  /// Ranks that visit their peers in order of distance use different links at any moment.
  [[nodiscard]] int ahead(int distance) const { return (rank_ + distance) % size_; }
  [[nodiscard]] int behind(int distance) const { return ahead(size_ - distance); }

  [[nodiscard]] Operand to(int peer) const { return Operand::fifo(peer, port(rank_, peer)); }
  [[nodiscard]] Operand from(int peer) const { return Operand::fifo(peer, port(peer, rank_)); }

  /// Adds ranks [0, end) as sources in rank order, so that the result's bits do not depend on which
  /// rank computes it. This rank's contribution is `own`.
  void from_ranks(int end, const Operand& own) const {
    for (int peer = 0; peer < end; ++peer) plan_.from(peer == rank_ ? own : from(peer));
    plan_.completes();
  }

  void to_all_peers() const {
    for (int distance = 1; distance < size_; ++distance) plan_.to(to(ahead(distance)));
  }

 private:
  static int port(int sender, int receiver) { return sender < receiver ? sender : sender - 1; }

  Plan& plan_;
  int rank_;
  int size_;
};

}  // namespace gpucoll
