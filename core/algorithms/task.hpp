// A task describes one collective as one rank sees it. It is a plan builder's only input.
#pragma once

#include <algorithm>
#include <array>

#include "core/algorithms/cluster.hpp"
#include "core/algorithms/plan.hpp"

namespace gpucoll {

/// Where a rank's input and its output begin.
struct Origins {
  uint64_t input;
  uint64_t output;
};

struct Task {
  Pattern pattern;
  int root;
  int size;
  int rank;
  Buffers own;
  /// Every rank's buffers, on one node. Only zero-copy plans need them.
  std::span<const Buffers> all{};
  /// The ranks of this node, in the order of a ring along its fastest links. Empty for rank order.
  std::span<const int> ring{};
  const Cluster* cluster = nullptr;
  /// How many rings or trees run side by side, each on channels of its own.
  int ring_count = 1;
  /// The blocks of `own` at their multicast addresses, if the buffers are bound to NVLS.
  Buffers bound_multicast{};
  /// Set in a plan among nodes, where each "rank" stands for a node of this cluster.
  const Cluster* nodes = nullptr;
  /// The reduction `takes_means`, so each source of a step must set `Operand::ranks`.
  bool averages = false;
  /// The most that a step moves, in a plan that deals its steps to the channels.
  uint64_t piece_bytes = 0;
  /// Across nodes, the buffers of this node's ranks, if the plan is to access them directly. In
  /// each buffer the blocks follow each other in rank order.
  std::span<const Origins> mapped{};

  /// How many ranks' inputs `member` contributes: more than one if it stands for a node.
  [[nodiscard]] int weight(int member) const {
    return nodes != nullptr ? static_cast<int>(nodes->members(member).size()) : 1;
  }

  /// The total weight of `member(0)` to `member(count - 1)`.
  template <class Member>
  [[nodiscard]] int weight(int count, Member member) const {
    if (nodes == nullptr || nodes->rails() == nodes->widest()) return count * weight(0);
    int total = 0;
    for (int i = 0; i < count; ++i) total += weight(member(i));
    return total;
  }

  /// The size of a collective that has one block.
  [[nodiscard]] uint64_t bytes() const {
    return (own.input.empty() ? own.output : own.input)[0].bytes;
  }

  [[nodiscard]] Operand input(int block = 0, uint64_t offset = 0) const {
    return Operand::input(rank, own.input[block].offset + offset);
  }

  [[nodiscard]] Operand output(int block = 0, uint64_t offset = 0) const {
    return Operand::output(rank, own.output[block].offset + offset);
  }

  [[nodiscard]] int node() const { return cluster->node_of(rank); }
  [[nodiscard]] std::span<const int> locals() const { return cluster->members(node()); }
  [[nodiscard]] int index() const { return cluster->index_of(rank); }

  [[nodiscard]] Operand mapped_input(int index, uint64_t offset) const {
    return Operand::input(locals()[index], mapped[index].input + offset);
  }

  [[nodiscard]] Operand mapped_output(int index, uint64_t offset) const {
    return Operand::output(locals()[index], mapped[index].output + offset);
  }

  void add_mapped_partners(Plan& plan) const {
    for (const int peer : locals().first(mapped.size())) {
      if (peer != rank) plan.partners.push_back(peer);
    }
  }

  /// This task as another rank of the node sees it.
  [[nodiscard]] Task of(int other) const {
    Task task = *this;
    task.rank = other;
    task.own = all[other];
    return task;
  }
};

/// `Task::mapped` where the offsets in each buffer count from its beginning.
inline std::span<const Origins> at_own_origins(size_t ranks) {
  static constexpr std::array<Origins, kMaxRanks> kZeros{};
  return std::span(kZeros).first(ranks);
}

inline bool is_exchange(Pattern pattern) {
  return pattern == Pattern::exchange || pattern == Pattern::scatter;
}

inline bool is_prefix(Pattern pattern) {
  return pattern == Pattern::scan || pattern == Pattern::exscan;
}

inline bool reduces_across_ranks(Pattern pattern) {
  return !is_exchange(pattern) && pattern != Pattern::bcast && pattern != Pattern::allgather &&
         pattern != Pattern::accumulate;
}

/// Whether a pattern has a share for every rank on one side, and only the own share on the other.
inline bool has_shares(Pattern pattern) {
  return pattern == Pattern::allgather || pattern == Pattern::reduce_scatter;
}

/// Part `index` of a block cut into `parts`, at multiples of `granule`. Late parts may be empty.
inline Block slice(uint64_t bytes, int parts, int index, uint64_t granule = 128) {
  const uint64_t each = round_up(ceil_div(bytes, parts), granule);
  const uint64_t offset = std::min(bytes, each * index);
  return {offset, std::min(each, bytes - offset), 0};
}

/// How many earlier blocks of `blocks` have the same peer as block `index`.
inline int occurrence(std::span<const Block> blocks, int index) {
  const auto earlier = blocks.first(index);
  return static_cast<int>(std::ranges::count(earlier, blocks[index].peer, &Block::peer));
}

/// The index of the block that is `peer`'s `nth`, or -1.
inline int find_block(std::span<const Block> blocks, int peer, int nth) {
  for (size_t i = 0; i < blocks.size(); ++i) {
    if (blocks[i].peer == peer && nth-- == 0) return static_cast<int>(i);
  }
  return -1;
}

}  // namespace gpucoll
