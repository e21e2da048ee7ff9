// Endpoints run the calls that they share in one order, however the votes are delayed.

#include <gtest/gtest.h>

#include "core/context/run_queue.hpp"
#include "tests/support/draw.hpp"

namespace gpucoll::test {
namespace {

constexpr int kEndpoints = 4;
constexpr int kCalls = 12;

enum class Stage { absent, posted, proposed, settled, done };

/// Returns each endpoint's calls, in the order in which it ran them.
std::vector<std::vector<int>> run_calls(Draw& draw) {
  std::array<std::array<Stage, kEndpoints>, kCalls> stages{};
  std::array<uint64_t, kCalls> times{};
  std::array<RunQueue, kEndpoints> queues;
  std::vector<std::vector<int>> orders(kEndpoints);
  for (auto& members : stages) {
    for (Stage& stage : members) stage = draw.among({Stage::absent, Stage::posted, Stage::posted});
  }
  for (int event = 0; event < 20'000; ++event) {
    const int call = draw.between(0, kCalls - 1);
    const int device_context = draw.between(0, kEndpoints - 1);
    Stage& stage = stages.at(call).at(device_context);
    RunQueue& queue = queues.at(device_context);
    if (stage == Stage::posted) {
      times.at(call) = std::max(times.at(call), queue.propose(call, 0).value());
      stage = Stage::proposed;
    } else if (stage == Stage::proposed &&
               std::ranges::count(stages.at(call), Stage::posted) == 0) {
      queue.settle(call, times.at(call));
      stage = Stage::settled;
    } else if (stage == Stage::settled && queue.is_next(call)) {
      queue.leave(call);
      orders[device_context].push_back(call);
      stage = Stage::done;
    }
  }
  EXPECT_TRUE(std::ranges::all_of(queues, &RunQueue::empty));
  return orders;
}

TEST(RunQueue, GivesAllEndpointsOneOrder) {
  for (uint64_t seed = 0; seed < 200; ++seed) {
    Draw draw({seed});
    const std::vector<std::vector<int>> orders = run_calls(draw);
    const auto shared = [](std::vector<int> calls, const std::vector<int>& others) {
      std::erase_if(calls, [&](int call) { return std::ranges::count(others, call) == 0; });
      return calls;
    };
    for (const std::vector<int>& one : orders) {
      for (const std::vector<int>& other : orders) {
        ASSERT_EQ(shared(one, other), shared(other, one)) << "seed " << seed;
      }
    }
  }
}

TEST(RunQueue, KeepsAReservedCallFirstHoweverLateItsTime) {
  RunQueue queue;
  queue.propose(1, 0);
  ASSERT_TRUE(queue.try_to_reserve());
  EXPECT_EQ(queue.waiter_for(1), RunQueue::Waiter::nobody);
  EXPECT_EQ(queue.propose(2, 0), std::nullopt);
  EXPECT_EQ(queue.waiter_for(1), RunQueue::Waiter::same_team);
  EXPECT_EQ(queue.propose(3, 1), std::nullopt);
  EXPECT_EQ(queue.waiter_for(1), RunQueue::Waiter::other_team);

  queue.settle(1, 100);
  EXPECT_EQ(queue.propose(2, 0), 101);
  EXPECT_FALSE(queue.try_to_reserve());
  EXPECT_TRUE(queue.is_next(1));
}

}  // namespace
}  // namespace gpucoll::test
