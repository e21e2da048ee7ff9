// A cluster: how a team's ranks lie on nodes. Nodes, and the ranks in one, go in order of rank.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace gpucoll {

class Cluster {
 public:
  /// Ranks with the same host are on one node.
  explicit Cluster(std::span<const uint64_t> hosts);
  /// Nodes of one size, each with ranks in a row.
  static Cluster even(int nodes, int each);

  [[nodiscard]] int ranks() const { return static_cast<int>(seats_.size()); }
  [[nodiscard]] int nodes() const { return static_cast<int>(members_.size()); }
  [[nodiscard]] int node_of(int rank) const { return seats_[rank].node; }
  /// Its place among its node's members.
  [[nodiscard]] int index_of(int rank) const { return seats_[rank].index; }
  [[nodiscard]] std::span<const int> members(int node) const { return members_[node]; }
  [[nodiscard]] int leader(int node) const { return members_[node][0]; }

  /// The most ranks on a node.
  [[nodiscard]] int widest() const { return widest_; }
  /// The fewest. Rail j joins member j of every node.
  [[nodiscard]] int rails() const { return rails_; }

 private:
  struct Seat {
    int node;
    int index;
  };

  std::vector<Seat> seats_;
  std::vector<std::vector<int>> members_;
  int widest_;
  int rails_;
};

}  // namespace gpucoll
