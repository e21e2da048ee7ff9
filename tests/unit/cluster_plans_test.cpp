// The plans for several nodes are right, however ranks lie on them, and scale as they should.

#include <gtest/gtest.h>

#include <chrono>
#include <set>

#include "core/context/node_map.hpp"
#include "core/tuning/choice.hpp"
#include "tests/unit/harness/checker.hpp"
#include "transports/ucx/limits.hpp"

namespace gpucoll::test {
namespace {

/// Nodes of different sizes, with ranks in any order.
Cluster draw_cluster(Draw& draw, int nodes, int minimum, int limit) {
  std::vector<uint64_t> hosts;
  for (int node = 0; node < nodes; ++node)
    hosts.insert(hosts.end(), draw.between(minimum, limit), node);
  draw.shuffle(hosts);
  return Cluster(hosts);
}

/// Returns a plan without its empty steps, which the binder drops too.
Plan plan_of(Algorithm algorithm, Task task) {
  // A node's own ring is one that the others do not know.
  std::vector<int> ring(task.locals().begin(), task.locals().end());
  std::reverse(ring.begin() + 1, ring.end());
  task.ring = ring;
  Plan whole;
  build_plan(algorithm, task, whole);
  Plan plan;
  plan.partners = whole.partners;
  plan.scratch_bytes = whole.scratch_bytes;
  for (const Step& step : whole.steps) {
    if (step.bytes == 0) continue;
    plan.step(step.bytes, step.lag).channel_group(step.channel_group);
    for (const Operand& source : whole.sources(step)) plan.from(source);
    for (const Operand& destination : whole.destinations(step)) plan.to(destination);
  }
  return plan;
}

std::set<int> remote_peers(const Plan& plan, const Task& task) {
  std::set<int> peers;
  for (const Operand& operand : plan.operands) {
    if (operand.rank >= task.size || task.cluster->node_of(operand.rank) != task.node())
      peers.insert(operand.rank);
  }
  return peers;
}

/// Counts a peer on another node once for each ring or tree that it is in.
uint64_t count_ring_peers(const Plan& plan, const Task& task) {
  std::set<std::pair<int, int>> pairs;
  for (const Step& step : plan.steps) {
    for (int i = 0; i < step.sources + step.destinations; ++i) {
      const int peer = plan.operands[step.first_operand + i].rank;
      if (task.cluster->node_of(peer) != task.node()) pairs.emplace(peer, step.channel_group);
    }
  }
  return pairs.size();
}

/// What a collnet does, for each rail that uses one.
void add_collnets(std::vector<Plan>& plans, const Cluster& cluster) {
  const int ranks = static_cast<int>(plans.size());
  plans.resize(ranks + cluster.rails());
  for (int rail = 0; rail < cluster.rails(); ++rail) {
    const Plan& member = plans[cluster.members(0)[rail]];
    for (const Step& step : member.steps) {
      if (member.destinations(step).empty() || member.destinations(step)[0].rank != ranks + rail)
        continue;
      Plan& collnet = plans[ranks + rail].step(step.bytes);
      for (int node = 0; node < cluster.nodes(); ++node)
        collnet.from(Operand::fifo(cluster.members(node)[rail])
                         .holding(static_cast<int>(cluster.members(node).size())));
      for (int node = 0; node < cluster.nodes(); ++node)
        collnet.to(Operand::fifo(cluster.members(node)[rail]));
    }
  }
}

/// Returns whether the engine could let the plans access the buffers of their node's ranks.
bool can_map(const AlgorithmInfo& info, const Problem& problem, Problem::Blocks blocks) {
  const Task& task = problem.task();
  if (task.pattern == Pattern::exchange)
    return info.local_zero_copy && blocks == Problem::Blocks::alltoall && !problem.shares_buffer(0);
  return info.local_zero_copy &&
         (!has_shares(task.pattern) || task.cluster->rails() == task.cluster->widest());
}

int draw_ring_count(Draw& draw, const AlgorithmInfo& info, const TeamShape& shape) {
  if (info.one_link) return draw.between(1, 5);
  const int most = std::min(info.max_rings(shape), 4);
  return std::max(draw.between(1, most), draw.between(1, most));
}

void check(Algorithm algorithm, const Cluster& cluster, Pattern pattern, uint64_t bytes, Draw& draw,
           int chunks, Problem::Blocks blocks = Problem::Blocks::any) {
  const AlgorithmInfo& info = info_of(algorithm);
  const int ranks = cluster.ranks();
  const TeamShape shape{pattern, cluster, ranks};
  const int ring_count = draw_ring_count(draw, info, shape);
  const bool in_place = draw.percent(50);
  if (algorithm == Algorithm::forwarded && cluster.rails() != cluster.widest()) return;
  if (algorithm == Algorithm::aggregated || algorithm == Algorithm::forwarded ||
      (pattern == Pattern::exchange && blocks == Problem::Blocks::any && draw.percent(40)))
    blocks = Problem::Blocks::alltoall;
  Problem problem(draw, pattern, ranks, bytes, 1, in_place, blocks);
  const uint64_t whole = algorithm != Algorithm::bruck       ? bytes
                         : blocks == Problem::Blocks::sparse ? 16 * bytes
                                                             : ranks * bytes;
  const int pieces =
      algorithm == Algorithm::bruck ? draw.among({1, 3, 40}) : std::min(chunks, draw.between(1, 3));
  problem.spread_over(cluster, ring_count, ceil_div(whole, pieces));
  const bool mapped = can_map(info, problem, blocks) && draw.percent(50);
  // These algorithms build different plans for an average and for a sum.
  const bool differs = algorithm == Algorithm::bruck ||
                       (algorithm == Algorithm::rings && pattern == Pattern::reduce);
  if (!differs || draw.percent(50)) problem.average();
  std::vector<Plan> plans;
  uint64_t longest = 1;
  for (int rank = 0; rank < ranks; ++rank) {
    Task task = problem.task().of(rank);
    if (mapped) task.mapped = at_own_origins(task.locals().size());
    const Plan& plan = plans.emplace_back(plan_of(algorithm, task));
    ASSERT_LE(std::ssize(remote_peers(plan, task)), info.remote_peers(shape));
    ASSERT_TRUE(!info.on_rails || ring_count == 1 || count_ring_peers(plan, task) <= 4);
    for (const Step& step : plan.steps) {
      longest = std::max(longest, step.bytes);
      ASSERT_LE(step.sources + step.destinations, kMaxStepOperands);
    }
    ASSERT_TRUE(!info.one_link || longest <= task.piece_bytes);
  }
  add_collnets(plans, cluster);
  const bool one_chunk = algorithm == Algorithm::bruck || info.blocks_in_one_chunk(shape) > 0;
  ASSERT_EQ(find_fault(problem, plans, one_chunk ? longest : ceil_div(longest, chunks), ring_count,
                       false, info.one_link),
            "")
      << "pattern " << static_cast<int>(pattern) << ", " << ranks << " ranks on " << cluster.nodes()
      << " nodes, " << bytes << " bytes, " << ring_count << " groups, in place: " << in_place
      << ", mapped: " << mapped;
}

TEST(RankOrder, PlansAreRightAcrossNodes) {
  Draw draw({1});
  for (const int nodes : {2, 13, 50}) {
    const Cluster cluster = draw_cluster(draw, nodes, 2, 6);
    for (const Pattern pattern : kPatterns) {
      if (admits(Algorithm::chain, pattern))
        check(Algorithm::chain, cluster, pattern, 100'003, draw, 12);
    }
    if (cluster.ranks() <= kMaxRanks)
      check(Algorithm::two_shot, cluster, Pattern::allreduce, 100'003, draw, 6);
  }
}

class ClusterPlans : public testing::TestWithParam<Algorithm> {};

TEST_P(ClusterPlans, AreRightOn2To20Nodes) {
  Draw draw({static_cast<uint64_t>(GetParam())});
  for (int nodes = 2; nodes <= 20 && !HasFailure(); ++nodes) {
    for (const Cluster& cluster :
         {Cluster::even(nodes, 1), Cluster::even(nodes, 4), draw_cluster(draw, nodes, 1, 3),
          draw_cluster(draw, nodes, 2, 7)}) {
      for (const Pattern pattern : kPatterns) {
        if (!admits(GetParam(), pattern)) continue;
        check(GetParam(), cluster, pattern, 1'000'003, draw, is_exchange(pattern) ? 3 : 11);
        check(GetParam(), cluster, pattern, 1 + draw.scaled(40'000), draw, 1);
      }
    }
  }
}

TEST_P(ClusterPlans, AreRightOnTheWidestNodes) {
  Draw draw({1});
  for (const Pattern pattern : kPatterns) {
    if (admits(GetParam(), pattern))
      check(GetParam(), Cluster::even(3, kMaxRanks), pattern, 2'000'003, draw, 2);
  }
}

TEST(NvlsTreePlans, AreRightOn2To20EvenNodes) {
  Draw draw({6});
  for (int nodes = 2; nodes <= 20 && !HasFailure(); ++nodes) {
    for (const int each : {2, 3, 8}) {
      const Cluster cluster = draw_cluster(draw, nodes, each, each);
      for (const Pattern pattern : kPatterns) {
        if (!admits(Algorithm::nvls_tree, pattern)) continue;
        check(Algorithm::nvls_tree, cluster, pattern, 1'000'003, draw, 11);
        check(Algorithm::nvls_tree, cluster, pattern, 1 + draw.scaled(40'000), draw, 1);
      }
    }
  }
}

TEST(NvlsTreePlans, AreRightFor4096Ranks) {
  Draw draw({7});
  for (const Pattern pattern : {Pattern::allreduce, Pattern::reduce, Pattern::bcast}) {
    check(Algorithm::nvls_tree, Cluster::even(512, 8), pattern, 200'003, draw, 6);
  }
}

std::string name_of(const testing::TestParamInfo<Algorithm>& info) {
  return info_of(info.param).name;
}

/// NVLS and the algorithms that keep rank order have their own tests above.
bool is_checked_on_any_cluster(const AlgorithmInfo& info) {
  return info.serves(true) && !info.multicasts && info.order == AlgorithmInfo::Order::none;
}

INSTANTIATE_TEST_SUITE_P(Every, ClusterPlans,
                         testing::ValuesIn(algorithms_where(is_checked_on_any_cluster)), name_of);

class LargeClusterPlans : public ClusterPlans {};

/// Where work grows with the square of the ranks, most slices and shares are empty.
TEST_P(LargeClusterPlans, AreRightFor4096Ranks) {
  const bool linear = GetParam() == Algorithm::rings || GetParam() == Algorithm::hierarchical;
  Draw draw({2});
  for (const Cluster& cluster : {Cluster::even(512, 8), draw_cluster(draw, 293, 2, 5)}) {
    for (const Pattern pattern : kPatterns) {
      if (!admits(GetParam(), pattern)) continue;
      const uint64_t bytes = linear && pattern == Pattern::allreduce ? 2'000 : 200'003;
      check(GetParam(), cluster, pattern, bytes, draw, linear ? 2 : 6, Problem::Blocks::sparse);
    }
  }
}

INSTANTIATE_TEST_SUITE_P(Every, LargeClusterPlans,
                         testing::Values(Algorithm::rings, Algorithm::hierarchical,
                                         Algorithm::double_tree, Algorithm::doubling,
                                         Algorithm::bruck, Algorithm::pairwise),
                         name_of);

void check_alltoall(int nodes) {
  Draw draw({8});
  for (const Algorithm algorithm : {Algorithm::pairwise, Algorithm::forwarded})
    check(algorithm, Cluster::even(nodes, 8), Pattern::exchange, 100, draw, 1,
          Problem::Blocks::alltoall);
}

TEST(Alltoall, IsRightFor320Ranks) { check_alltoall(40); }

TEST(Alltoall, IsRightFor4096Ranks) {
  if (std::getenv("GPUCOLL_LONG_TESTS") == nullptr)
    GTEST_SKIP() << "this takes minutes and 9 GB. Set GPUCOLL_LONG_TESTS=1";
  check_alltoall(512);
}

/// On nodes with NVSwitch and a NIC for each GPU, but no multicast.
Route route_for(const Cluster& cluster, Pattern pattern, uint64_t bytes,
                bool separate_rails = false) {
  const Links links{32, 370'000, 370'000, 47'000, true, false, separate_rails};
  return RouteCache().route(plain_key(collective_of(pattern), cluster,
                                      NodeMap::across_nodes(links, TransportKind::p2p), bytes),
                            {});
}

TEST(Scale, PlanningForOneRankOf4096TakesUnder50Ms) {
  using Clock = std::chrono::steady_clock;
  Clock::duration slowest{};
  for (const Pattern pattern : kPatterns) {
    if (is_exchange(pattern)) continue;
    for (const uint64_t bytes : {uint64_t{8}, 16 * kMiB}) {
      Draw draw({3});
      Problem problem(draw, pattern, 4096, bytes, 1, false);
      Clock::duration quickest = Clock::duration::max();
      for (int attempt = 0; attempt < 3; ++attempt) {
        const Clock::time_point start = Clock::now();
        const Cluster cluster = Cluster::even(512, 8);
        const Route route = route_for(cluster, pattern, bytes);
        problem.spread_over(cluster, route.ring_count, route.piece_bytes);
        Plan plan;
        build_plan(route.algorithm, problem.task().of(2049), plan);
        quickest = std::min(quickest, Clock::now() - start);
      }
      slowest = std::max(slowest, quickest);
    }
  }
  std::cout << "# planning takes at most " << slowest / std::chrono::microseconds(1) << " us\n";
  EXPECT_LT(slowest, std::chrono::milliseconds(50));
}

TEST(Scale, AllreduceNeedsLogNPeersAndSteps) {
  for (int rounds = 6; rounds <= 9; ++rounds) {
    const Cluster cluster = Cluster::even(1 << rounds, 8);
    for (uint64_t bytes = 8; bytes <= 1024 * kMiB; bytes *= 8) {
      Draw draw({4});
      Problem problem(draw, Pattern::allreduce, 8 << rounds, bytes, 1, false);
      const Route route = route_for(cluster, Pattern::allreduce, bytes);
      problem.spread_over(cluster, route.ring_count, route.piece_bytes);
      for (int rank = 0; rank < 8 << rounds; rank += 7) {
        const Task task = problem.task().of(rank);
        const Plan plan = plan_of(route.algorithm, task);
        const uint64_t peers = remote_peers(plan, task).size();
        ASSERT_LE(peers, rounds);
        ASSERT_LE(plan.steps.size(), 40 + rounds);
        ASSERT_EQ(plan.scratch_bytes, 0);
        ASSERT_LE(count_ring_peers(plan, task) * 2 *
                      fifo_bytes(route.channels / route.ring_count, route.slot_bytes()),
                  net_arena_bytes(1));
      }
    }
  }
}

TEST(Scale, AnAlltoallHasTheSameChunksOnAnyNumberOfNodes) {
  const Route route = route_for(Cluster::even(16, 8), Pattern::exchange, kMiB);
  EXPECT_GE(route.chunk_bytes, 256 * kKiB);
  for (const int nodes : {33, 512})
    EXPECT_EQ(route_for(Cluster::even(nodes, 8), Pattern::exchange, kMiB), route) << nodes;
}

TEST(Scale, OnSeparateRailsAnAlltoallSendsOnlyOnItsRail) {
  const Cluster cluster = Cluster::even(5, 4);
  Draw draw({9});
  for (uint64_t bytes = 8; bytes <= 64 * kMiB; bytes *= 8) {
    Problem problem(draw, Pattern::exchange, 20, bytes, 1, false, Problem::Blocks::alltoall);
    const Route route = route_for(cluster, Pattern::exchange, bytes, true);
    problem.spread_over(cluster, route.ring_count, route.piece_bytes);
    const Task task = problem.task().of(6);
    EXPECT_EQ(remote_peers(plan_of(route.algorithm, task), task), std::set({2, 10, 14, 18}))
        << bytes;
  }
}

TEST(Scale, AllgatherTakesLogarithmicStepsAtMiddleSizes) {
  const Cluster cluster = Cluster::even(512, 8);
  for (const Pattern pattern : {Pattern::allgather, Pattern::reduce_scatter}) {
    for (const uint64_t bytes : {512 * kKiB, 16 * kMiB, 256 * kMiB})
      EXPECT_EQ(route_for(cluster, pattern, bytes / 4096).algorithm, Algorithm::bruck) << bytes;
  }
}

TEST(Scale, ALargeAllreduceSendsLittleMoreThanItMustFromAnyNode) {
  constexpr uint64_t kBytes = 64 * kMiB;
  Draw draw({5});
  for (const int nodes : {2, 3, 5, 16, 32, 33, 100}) {
    const Cluster cluster = draw_cluster(draw, nodes, 2, 4);
    Problem problem(draw, Pattern::allreduce, cluster.ranks(), kBytes, 1, false);
    const Route route = route_for(cluster, Pattern::allreduce, kBytes);
    problem.spread_over(cluster, route.ring_count, route.piece_bytes);
    std::vector<uint64_t> sent(nodes);
    for (int rank = 0; rank < problem.task().size; ++rank) {
      const Plan plan = plan_of(route.algorithm, problem.task().of(rank));
      for (const Step& step : plan.steps) {
        for (const Operand& to : plan.destinations(step)) {
          if (cluster.node_of(to.rank) != cluster.node_of(rank))
            sent[cluster.node_of(rank)] += step.bytes;
        }
      }
    }
    EXPECT_LE(std::ranges::max(sent), 2.1 * kBytes * (nodes - 1) / nodes) << nodes << " nodes";
  }
}

}  // namespace
}  // namespace gpucoll::test
