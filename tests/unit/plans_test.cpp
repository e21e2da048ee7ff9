// Every algorithm's plans are right for every pattern that it admits, and the checker can tell.

#include <gtest/gtest.h>

#include "core/algorithms/algorithms.hpp"
#include "kernels/program/program.hpp"
#include "tests/unit/harness/checker.hpp"

namespace gpucoll::test {
namespace {

std::vector<Plan> build(Algorithm algorithm, const Problem& problem) {
  std::vector<Plan> plans(problem.task().size);
  for (int rank = 0; rank < std::ssize(plans); ++rank) {
    build_plan(algorithm, problem.task().of(rank), plans[rank]);
  }
  return plans;
}

void check(Algorithm algorithm, int ranks, uint64_t bytes) {
  for (const Pattern pattern : kPatterns) {
    for (const bool in_place : {false, true}) {
      // The engine copies the input of such a call.
      const bool copied =
          in_place && algorithm == Algorithm::zero_copy && pattern == Pattern::exchange;
      if (!admits(algorithm, pattern) || copied) continue;
      Draw draw({static_cast<uint64_t>(ranks), bytes, static_cast<uint64_t>(pattern)});
      Problem problem(draw, pattern, ranks, bytes, 1, in_place);
      const Cluster node = Cluster::even(1, ranks);
      problem.spread_over(node, 1);
      problem.average();
      const std::vector<Plan> plans = build(algorithm, problem);
      uint64_t longest = 1;
      for (const Plan& plan : plans) {
        for (const Step& step : plan.steps) longest = std::max(longest, step.bytes);
        for (const Operand& operand : plan.operands) {
          ASSERT_LT(operand.is_fifo() ? operand.port : 0, count_ports(algorithm, ranks));
        }
      }
      const bool paired = info_of(algorithm).in_lockstep(pattern) && draw.percent(75);
      // More chunks than a FIFO has slots.
      ASSERT_EQ(find_fault(problem, plans, ceil_div(longest, 6), 1, paired), "")
          << "pattern " << static_cast<int>(pattern) << ", " << ranks << " ranks, " << bytes
          << " bytes, in place: " << in_place;
    }
  }
}

class Plans : public testing::TestWithParam<Algorithm> {};

TEST_P(Plans, AreRightFor1To64Ranks) {
  for (int ranks = 1; ranks <= kMaxRanks && !HasFailure(); ++ranks) {
    check(GetParam(), ranks, 1'000'003);
    check(GetParam(), ranks, 1 + ranks * 37 % 300);
  }
}

TEST_P(Plans, AreRightBeyond4GiB) {
  for (const int ranks : {2, 7, 64}) check(GetParam(), ranks, (uint64_t{37} << 32) + 5);
}

/// The delegated algorithm has the zero-copy plans, and the checker has no bound buffers.
bool is_checked_on_one_node(const AlgorithmInfo& info) {
  return info.serves(false) && info.id != Algorithm::delegated &&
         info.id != Algorithm::nvls_zero_copy;
}

INSTANTIATE_TEST_SUITE_P(Every, Plans, testing::ValuesIn(algorithms_where(is_checked_on_one_node)),
                         [](const auto& test) { return info_of(test.param).name; });

TEST(LargeTeams, RingAndTreeAreRight) {
  for (const int ranks : {100, 257}) check(Algorithm::ring, ranks, 1'000'003);
  for (const int ranks : {100, 257, 1023, 4096}) check(Algorithm::tree, ranks, 1'000'003);
}

template <class Damage>
std::string fault_after(Algorithm algorithm, Damage damage) {
  Draw draw({1});
  const Cluster node = Cluster::even(1, 3);
  Problem problem(draw, Pattern::allreduce, 3, 60'000, 1, true);
  problem.spread_over(node, 1);
  std::vector<Plan> plans = build(algorithm, problem);
  damage(plans[1]);
  return find_fault(problem, plans, 1000);
}

TEST(Checker, FindsADeadlock) {
  EXPECT_EQ(fault_after(Algorithm::one_shot, [](Plan& plan) { plan.steps[1].lag = 9; }),
            "rank 0 waits forever");
}

TEST(Checker, FindsAContributionCountedTwice) {
  EXPECT_EQ(
      fault_after(Algorithm::zero_copy, [](Plan& plan) { plan.operands[0] = plan.operands[1]; }),
      "byte 20480 of block 0 is wrong on rank 0");
}

TEST(Checker, FindsAMissingContribution) {
  const auto drop_first_source = [](Plan& plan) {
    ++plan.steps[0].first_operand;
    --plan.steps[0].sources;
  };
  EXPECT_EQ(fault_after(Algorithm::zero_copy, drop_first_source),
            "byte 20480 of block 0 is wrong on rank 0");
}

TEST(Checker, FindsARace) {
  EXPECT_TRUE(fault_after(Algorithm::zero_copy, [](Plan& plan) {
                ++plan.steps[0].bytes;
              }).ends_with("race"));
}

TEST(Checker, FindsAnOwnerThatReducesItsShareUnfenced) {
  const auto skip_own_signal = [](Plan& plan) {
    --plan.steps[2].destinations;
    plan.operands[plan.steps[3].first_operand + 1] = plan.operands[plan.steps[3].first_operand];
    ++plan.steps[3].first_operand;
    --plan.steps[3].sources;
  };
  EXPECT_EQ(fault_after(Algorithm::nvls, skip_own_signal),
            "a slot of rank 1's NVLS buffer is not safe to read");
}

TEST(Checker, FindsAReductionThatDoesNotWait) {
  const auto drop_first_signal = [](Plan& plan) {
    ++plan.steps[3].first_operand;
    --plan.steps[3].sources;
  };
  EXPECT_EQ(fault_after(Algorithm::nvls, drop_first_signal),
            "a slot of rank 0's NVLS buffer is not safe to read");
}

TEST(Checker, FindsRanksThatRoundDifferently) {
  const auto reverse_sources = [](Plan& plan) { std::swap(plan.operands[3], plan.operands[5]); };
  EXPECT_EQ(fault_after(Algorithm::one_shot, reverse_sources), "ranks reduce in different orders");
}

}  // namespace
}  // namespace gpucoll::test
