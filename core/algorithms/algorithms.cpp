#include "core/algorithms/algorithms.hpp"

#include "core/algorithms/doubling.hpp"

namespace gpucoll {

std::span<const AlgorithmInfo> all_algorithms() {
  using enum Pattern;
  using enum AlgorithmInfo::Scope;
  using Order = AlgorithmInfo::Order;
  using Graph = AlgorithmInfo::Graph;
  static constexpr AlgorithmInfo kTable[] = {
#define GPUCOLL_ALGORITHM(ID, BUILDER, TEXT, ...) \
  {.id = Algorithm::ID, .name = #ID, .build = BUILDER, .description = TEXT, __VA_ARGS__},
#include "core/algorithms/table.hpp"
#undef GPUCOLL_ALGORITHM
  };
  return kTable;
}

void build_plan(Algorithm algorithm, const Task& task, Plan& plan) {
  // A lone rank only copies or accumulates, and the one-shot plan does that for every pattern.
  const AlgorithmInfo& info = info_of(task.size == 1 ? Algorithm::one_shot : algorithm);
  info.on_rails ? build_on_rails(info, task, plan) : info.build(task, plan);
}

bool keeps_rank_order(Algorithm algorithm, int ranks) {
  // A step has at most `kMaxRanks` sources.
  using enum AlgorithmInfo::Order;
  return info_of(algorithm).order == (ranks > kMaxRanks ? rank_by_rank : in_one_step);
}

int count_ports(Algorithm algorithm, int ranks) {
  using enum AlgorithmInfo::Graph;
  const auto graph = info_of(algorithm).graph;
  return graph == ring ? 1 : graph == tree ? 3 : std::max(1, ranks - 1);
}

int count_nvls_areas(Pattern pattern, const Cluster& cluster) {
  if (pattern == Pattern::allreduce) return 2 * cluster.widest();
  return has_shares(pattern) || cluster.nodes() > 1 ? cluster.widest() : 1;
}

int count_channel_groups(Algorithm algorithm, Pattern pattern, int ranks) {
  return std::ranges::count(info_of(algorithm).group_per_rank, pattern) > 0 ? ranks : 1;
}

}  // namespace gpucoll
