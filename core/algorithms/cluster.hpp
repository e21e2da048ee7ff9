// A `Cluster` says which node each of a team's ranks is on. It has nothing to do with CUDA's thread
// block clusters. Nodes are ordered by their lowest rank, and a node's members by rank.
#pragma once

#include <cstdint>
#include <span>
#include <vector>

namespace gpucoll {

class Cluster {
 public:
  /// Ranks with the same host are on one node.
  explicit Cluster(std::span<const uint64_t> hosts);
  /// Nodes that each have `each` consecutive ranks.
  static Cluster even(int nodes, int each);

  [[nodiscard]] int ranks() const { return static_cast<int>(positions_.size()); }
  [[nodiscard]] int nodes() const { return static_cast<int>(members_.size()); }
  [[nodiscard]] int node_of(int rank) const { return positions_[rank].node; }
  /// The rank's index among its node's members.
  [[nodiscard]] int index_of(int rank) const { return positions_[rank].index; }
  [[nodiscard]] std::span<const int> members(int node) const { return members_[node]; }
  [[nodiscard]] int leader(int node) const { return members_[node][0]; }

  /// The most ranks on a node.
  [[nodiscard]] int widest() const { return widest_; }
  /// The fewest ranks on a node, which is the number of rails. Rail j joins every node's member j.
  [[nodiscard]] int rails() const { return rails_; }

 private:
  struct Position {
    int node;
    int index;
  };

  std::vector<Position> positions_;
  std::vector<std::vector<int>> members_;
  int widest_;
  int rails_;
};

}  // namespace gpucoll
