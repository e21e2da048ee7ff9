// What route selection knows about each algorithm. To add an algorithm, write its builder in a new
// file, list that file in Makefile.am, and add a row to table.hpp.
#pragma once

#include <bit>
#include <optional>

#include "core/algorithms/task.hpp"
#include "util/settings.h"

namespace gpucoll {

enum class Algorithm : uint8_t {
#define GPUCOLL_ALGORITHM(name, ...) name,
#include "core/algorithms/table.hpp"
#undef GPUCOLL_ALGORITHM
};

/// A builder is a pure function that appends one rank's steps to a plan.
using Builder = void(const Task& task, Plan& plan);
#define GPUCOLL_ALGORITHM(name, builder, ...) Builder builder;
#include "core/algorithms/table.hpp"  // NOLINT(readability-duplicate-include)
#undef GPUCOLL_ALGORITHM

inline int ceil_log2(int number) { return static_cast<int>(std::bit_width(number - 1U)); }

/// The terms of the table's formulas.
struct TeamShape {
  Pattern pattern;
  const Cluster& cluster;
  int degree;  ///< the most peers that a rank has in a one-shot plan
  int ranks = cluster.ranks();
  int nodes = cluster.nodes();
  int widest = cluster.widest();
  int rails = cluster.rails();
  int log_nodes = ceil_log2(nodes);
  int passes = pattern == Pattern::allreduce ? 2 : 1;  ///< Allreduce reduces, then distributes
  int to_rail = widest > 1 ? 1 : 0;  ///< local hops from a rank to the member on a rail
  int via_rail = has_shares(pattern) ? to_rail : 2 * to_rail;  ///< local hops at both ends
};

/// The links on a chunk's longest path, within nodes and between them.
struct Hops {
  int local;
  int remote;
};

/// A row of the table. An ordinary algorithm over FIFOs sets only the fields up to `hops`.
struct AlgorithmInfo {
  enum class Scope : uint8_t { one_node, several_nodes, any_nodes };
  /// How a plan reduces in rank order, as coll_gpucoll_reproducible needs.
  enum class Order : uint8_t { none, in_one_step, rank_by_rank };
  /// Which ranks of a node have FIFOs between them. `Mesh` numbers the ports of a mesh.
  enum class Graph : uint8_t { mesh, ring, tree };
  using Patterns = std::initializer_list<Pattern>;
  using Formula = int (*)(const TeamShape&);

  Algorithm id;
  const char* name;
  Builder* build;
  const char* description;
  Patterns patterns;  ///< the collectives that the builder handles
  Scope scope;
  /// The value of coll_gpucoll_algorithm that selects the fastest algorithm of this family.
  gpucoll_algorithm family;
  Hops (*hops)(const TeamShape&);

  /// An upper bound on the ranks of other nodes that one rank's plan names.
  Formula remote_peers = [](const TeamShape& shape) { return shape.degree; };
  gpucoll_algorithm own_value = family;  ///< a parameter value that selects only this algorithm
  const char* label = name;              ///< follows the family in a route's description
  Order order = Order::none;
  bool spans_nodes_only_for_order = false;  ///< across nodes, serves only calls that need `order`
  bool zero_copy = false;                   ///< accesses the peers' buffers, and has no FIFOs
  bool multicasts = false;                  ///< uses NVLS
  bool collnet = false;                     ///< lets another component reduce across nodes
  bool on_rails = false;  ///< the builder plans among nodes, and `build_on_rails` adds the ranks
  bool local_zero_copy = false;  ///< across nodes, the builder can use `Task::mapped`
  /// The plan deals steps of `Task::piece_bytes` to the channels, in an order that lets all peers
  /// on other nodes share one link.
  bool one_link = false;
  Graph graph = Graph::mesh;
  bool slices_allreduce = false;  ///< a step of Allreduce moves one rank's, or node's, slice
  Patterns group_per_rank{};      ///< where the plan has a channel group for each rank
  Patterns lockstep{};            ///< where every step waits for the previous one, for every chunk
  Formula max_rings = [](const TeamShape&) { return 1; };  ///< a limit on `Task::ring_count`
  /// For a plan that assembles messages in scratch memory: the blocks that must fit in one chunk.
  Formula blocks_in_one_chunk = [](const TeamShape&) { return 0; };
  /// On many nodes a long plan or many connections cost more than the model knows. There the model
  /// leaves to algorithm `by` the collectives that `by` has.
  struct {
    std::optional<Algorithm> by{};
    int beyond_nodes = 32;
  } superseded{};

  [[nodiscard]] bool in_lockstep(Pattern pattern) const {
    return std::ranges::count(lockstep, pattern) > 0;
  }
  [[nodiscard]] bool serves(bool spans_nodes) const {
    return scope != (spans_nodes ? Scope::one_node : Scope::several_nodes);
  }
};

std::span<const AlgorithmInfo> all_algorithms();

inline const AlgorithmInfo& info_of(Algorithm algorithm) {
  return all_algorithms()[static_cast<size_t>(algorithm)];
}
inline bool admits(Algorithm algorithm, Pattern pattern) {
  return std::ranges::count(info_of(algorithm).patterns, pattern) > 0;
}

void build_plan(Algorithm algorithm, const Task& task, Plan& plan);
/// Turns the plan that `info` builds among nodes into a plan among ranks. See rails.cpp.
void build_on_rails(const AlgorithmInfo& info, const Task& task, Plan& plan);

/// Whether a team of this size gets the same bits as from every other algorithm that keeps order.
bool keeps_rank_order(Algorithm algorithm, int ranks);
/// The most FIFOs that end at one rank, on one node.
int count_ports(Algorithm algorithm, int ranks);
/// The areas that a plan divides the NVLS buffer into.
int count_nvls_areas(Pattern pattern, const Cluster& cluster);
int count_channel_groups(Algorithm algorithm, Pattern pattern, int ranks);

/// Zero-copy plans slice a block this coarsely, so that a small message is one step on one rank.
inline constexpr uint64_t kZeroCopyGranule = 4 * kKiB;
/// Rails slice a block this coarsely, so that a small message takes one rail.
inline constexpr uint64_t kRailGranule = 16 * kKiB;

}  // namespace gpucoll
