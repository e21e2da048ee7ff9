#include "algorithms/algorithms.hpp"

namespace gpucoll {

bool admits(Algorithm algorithm, Pattern pattern) {
  switch (algorithm) {
    case Algorithm::ring:
      return !is_exchange(pattern) && pattern != Pattern::exscan && pattern != Pattern::accumulate;
    case Algorithm::tree:
      return pattern == Pattern::allreduce || pattern == Pattern::reduce ||
             pattern == Pattern::bcast;
    case Algorithm::two_shot: return pattern == Pattern::allreduce;
    case Algorithm::mapped: return pattern != Pattern::accumulate;
    case Algorithm::one_shot: break;
  }
  return true;
}

int count_ports(Algorithm algorithm, int ranks) {
  if (algorithm == Algorithm::ring) return 1;
  return algorithm == Algorithm::tree ? 3 : std::max(1, ranks - 1);
}

int count_stripes(Algorithm algorithm, Pattern pattern, int ranks) {
  const bool per_peer =
      is_exchange(pattern) || pattern == Pattern::allgather || pattern == Pattern::reduce_scatter;
  return algorithm == Algorithm::two_shot || (algorithm == Algorithm::one_shot && per_peer) ? ranks
                                                                                            : 1;
}

void build_plan(Algorithm algorithm, const Task& task, int rank, Plan& plan) {
  // With no peers there is only one thing to do, and one-shot's plan does it.
  switch (task.size() == 1 ? Algorithm::one_shot : algorithm) {
    case Algorithm::ring: return build_ring(task, rank, plan);
    case Algorithm::tree: return build_tree(task, rank, plan);
    case Algorithm::one_shot: return build_one_shot(task, rank, plan);
    case Algorithm::two_shot: return build_two_shot(task, rank, plan);
    case Algorithm::mapped: return build_mapped(task, rank, plan);
  }
}

}  // namespace gpucoll
