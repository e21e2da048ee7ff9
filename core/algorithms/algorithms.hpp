// The plan builders. Each is a pure function that appends one rank's steps to a plan.
#pragma once

#include "core/algorithms/task.hpp"

namespace gpucoll {

enum class Algorithm : uint8_t {
  ring,
  tree,
  one_shot,        ///< direct: every piece of data makes one hop
  two_shot,        ///< direct: reduce-scatter, then allgather
  zero_copy,       ///< direct, on the peers' own buffers: zero-copy
  delegated,       ///< `zero_copy`, but on each GPU one rank runs the steps of all
  nvls,            ///< through a multicast window
  nvls_zero_copy,  ///< through the switch, on buffers that are bound to it
  // These need a cluster.
  rings,         ///< through all ranks, each leaving a node at another rank
  hierarchical,  ///< on each rail, a ring of nodes
  double_tree,   ///< on each rail, two trees of nodes
  doubling,      ///< on each rail, recursive doubling
  bruck,         ///< Allgather and Reduce_scatter in log N messages
  gathered,      ///< Alltoall with one message to a rank from each node
  nvls_tree,     ///< `double_tree` or `hierarchical`, with a multicast window in each node
  chain,         ///< from rank 0 to the last, and back
  collnet_direct,
  collnet_chain,
};

inline bool is_nvls(Algorithm algorithm) {
  return algorithm == Algorithm::nvls || algorithm == Algorithm::nvls_zero_copy ||
         algorithm == Algorithm::nvls_tree;
}

inline bool is_zero_copy(Algorithm algorithm) {
  return algorithm == Algorithm::zero_copy || algorithm == Algorithm::delegated ||
         algorithm == Algorithm::nvls_zero_copy;
}

/// Whether a team of this size gets the same bits from it as from any other of which this holds.
/// A step has at most `kMaxRanks` sources, so beyond that a chain takes the direct ones' place.
inline bool keeps_rank_order(Algorithm algorithm, int ranks) {
  if (ranks > kMaxRanks) return algorithm == Algorithm::chain;
  return algorithm >= Algorithm::one_shot && algorithm <= Algorithm::delegated;
}

void build_ring(const Task& task, Plan& plan);
void build_tree(const Task& task, Plan& plan);
void build_one_shot(const Task& task, Plan& plan);
void build_two_shot(const Task& task, Plan& plan);
void build_zero_copy(const Task& task, Plan& plan);
void build_nvls(const Task& task, Plan& plan);
void build_nvls_zero_copy(const Task& task, Plan& plan);
void build_chain(const Task& task, Plan& plan);
void build_rings(const Task& task, Plan& plan);
void build_double_tree(const Task& task, Plan& plan);
void build_doubling(const Task& task, Plan& plan);
void build_bruck(const Task& task, Plan& plan);
void build_gathered(const Task& task, Plan& plan);
void build_collnet_direct(const Task& task, Plan& plan);
void build_collnet_chain(const Task& task, Plan& plan);

void build_plan(Algorithm algorithm, const Task& task, Plan& plan);

/// Whether an algorithm has a plan for a pattern.
bool admits(Algorithm algorithm, Pattern pattern);

/// The most FIFOs that end at one rank, on one node.
int count_ports(Algorithm algorithm, int ranks);

/// How many channel groups the steps of a plan over FIFOs fall into.
int count_channel_groups(Algorithm algorithm, Pattern pattern, int ranks);

/// The links that a chunk crosses one after another, on its longest way.
struct Hops {
  int local;
  int remote;
};
Hops count_hops(Algorithm algorithm, Pattern pattern, const Cluster& cluster);

/// The most ranks of other nodes that any rank's plan names. `degree` is that of the pattern
/// itself.
int count_remote_peers(Algorithm algorithm, const Cluster& cluster, int degree);

/// Of a zero-copy plan's slices. Coarse, so that a small message is one rank's single step.
inline constexpr uint64_t kZeroCopyGranule = 4 * kKiB;

/// The same for the slices that rails take, so that a small message is one rail's.
inline constexpr uint64_t kRailGranule = 16 * kKiB;

}  // namespace gpucoll
