#include "core/algorithms/algorithms.hpp"

#include <bit>

#include "core/algorithms/doubling.hpp"
#include "core/algorithms/rails.hpp"

namespace gpucoll {

void build_plan(Algorithm algorithm, const Task& task, Plan& plan) {
  // With no peers there is only one thing to do, and one-shot's plan does it.
  switch (task.size == 1 ? Algorithm::one_shot : algorithm) {
    case Algorithm::ring: return build_ring(task, plan);
    case Algorithm::tree: return build_tree(task, plan);
    case Algorithm::one_shot: return build_one_shot(task, plan);
    case Algorithm::two_shot: return build_two_shot(task, plan);
    case Algorithm::zero_copy:
    case Algorithm::delegated: return build_zero_copy(task, plan);
    case Algorithm::nvls: return build_nvls(task, plan);
    case Algorithm::nvls_zero_copy: return build_nvls_zero_copy(task, plan);
    case Algorithm::chain: return build_chain(task, plan);
    case Algorithm::rings: return build_rings(task, plan);
    case Algorithm::hierarchical: return build_on_rails(build_ring, task, plan);
    case Algorithm::double_tree: return build_on_rails(build_double_tree, task, plan);
    case Algorithm::doubling: return build_on_rails(build_doubling, task, plan);
    case Algorithm::bruck: return build_bruck(task, plan);
    case Algorithm::gathered: return build_gathered(task, plan);
    case Algorithm::nvls_tree:
      return build_on_switched_rails(has_shares(task.pattern) ? build_ring : build_double_tree,
                                     task, plan);
    case Algorithm::collnet_direct: return build_collnet_direct(task, plan);
    case Algorithm::collnet_chain: return build_collnet_chain(task, plan);
  }
}

bool admits(Algorithm algorithm, Pattern pattern) {
  const bool one_sum =
      pattern == Pattern::allreduce || pattern == Pattern::reduce || pattern == Pattern::bcast;
  switch (algorithm) {
    case Algorithm::one_shot: return true;
    case Algorithm::zero_copy:
    case Algorithm::delegated: return pattern != Pattern::accumulate;
    case Algorithm::ring:
      return !is_exchange(pattern) && pattern != Pattern::exscan && pattern != Pattern::accumulate;
    case Algorithm::rings: return !is_exchange(pattern) && pattern != Pattern::accumulate;
    case Algorithm::nvls:
    case Algorithm::nvls_tree:
    case Algorithm::hierarchical: return one_sum || has_shares(pattern);
    case Algorithm::tree:
    case Algorithm::double_tree: return one_sum;
    case Algorithm::nvls_zero_copy: return pattern == Pattern::allreduce || has_shares(pattern);
    case Algorithm::chain: return reduces_across_ranks(pattern);
    case Algorithm::bruck: return has_shares(pattern);
    case Algorithm::gathered: return pattern == Pattern::exchange;
    default: return pattern == Pattern::allreduce;
  }
}

int count_ports(Algorithm algorithm, int ranks) {
  if (algorithm == Algorithm::ring) return 1;
  return algorithm == Algorithm::tree ? 3 : std::max(1, ranks - 1);
}

int count_channel_groups(Algorithm algorithm, Pattern pattern, int ranks) {
  const bool per_peer = is_exchange(pattern) || has_shares(pattern);
  return algorithm == Algorithm::two_shot || (algorithm == Algorithm::one_shot && per_peer) ? ranks
                                                                                            : 1;
}

Hops count_hops(Algorithm algorithm, Pattern pattern, const Cluster& cluster) {
  const int ways = pattern == Pattern::allreduce ? 2 : 1;
  const int nodes = cluster.nodes();
  const int ranks = cluster.ranks();
  const auto rounds = static_cast<int>(std::bit_width(nodes - 1U));
  const int to_rail = cluster.widest() > 1 ? 1 : 0;
  const int via_rail = has_shares(pattern) ? to_rail : 2 * to_rail;
  switch (algorithm) {
    case Algorithm::ring: return {ways * (ranks - 1), 0};
    case Algorithm::tree:
      return {ways * (static_cast<int>(std::bit_width<unsigned>(ranks)) - 1), 0};
    case Algorithm::one_shot: return nodes > 1 ? Hops{0, 1} : Hops{to_rail, 0};
    case Algorithm::two_shot: return nodes > 1 ? Hops{0, ways} : Hops{ways, 0};
    case Algorithm::nvls: return {ways, 0};
    case Algorithm::chain: return {2 * (ranks - nodes), 2 * (nodes - 1)};
    case Algorithm::nvls_zero_copy:
    case Algorithm::zero_copy:
    case Algorithm::delegated: return {0, 0};
    case Algorithm::rings: return {ways * (ranks - nodes), ways * (nodes - 1)};
    case Algorithm::hierarchical: return {via_rail, ways * (nodes - 1)};
    case Algorithm::nvls_tree:
    case Algorithm::double_tree: return {via_rail, has_shares(pattern) ? nodes - 1 : ways * rounds};
    case Algorithm::doubling: return {via_rail, Doubling::count_hops(nodes)};
    case Algorithm::bruck: return {2 * to_rail, rounds};
    case Algorithm::gathered: return {to_rail, 1};
    case Algorithm::collnet_direct: return {via_rail, 2 * rounds};
    case Algorithm::collnet_chain: return {2 * (cluster.widest() - 1), 2 * rounds};
  }
  return {};
}

int count_remote_peers(Algorithm algorithm, const Cluster& cluster, int degree) {
  const int others = cluster.nodes() - 1;
  const auto rounds = static_cast<int>(std::bit_width<unsigned>(others));
  switch (algorithm) {
    case Algorithm::chain:
    case Algorithm::rings: return 2;
    case Algorithm::hierarchical: return std::min(2, others);
    case Algorithm::nvls_tree:
    case Algorithm::double_tree: return std::min(4, others);
    case Algorithm::doubling: return std::min(std::max(3, rounds), others);
    case Algorithm::bruck: return std::min(2 * rounds, others);
    case Algorithm::gathered:
      return others * static_cast<int>(1 + ceil_div(cluster.widest(), cluster.rails()));
    case Algorithm::collnet_direct:
    case Algorithm::collnet_chain: return 1;
    default: return degree;
  }
}

}  // namespace gpucoll
