// What standby gains and loses in programs of several kinds, in simulated time.

#include "core/context/persistent_kernel_policy.hpp"

#include <gtest/gtest.h>

namespace gpucoll::test {
namespace {

using namespace std::chrono_literals;

class Paces : public testing::Test {
 protected:
  /// Calls that are 5 us apart. The kernel is there if it has run the last one, on as many blocks.
  void call(int times, int blocks = 1) {
    for (int i = 0; i < times; ++i, ++calls) {
      now += 5us;
      if (policy.pays_off(now)) {
        const bool there = std::exchange(standing_blocks, blocks) == blocks;
        policy.note_persistent_run(there);
        served += there ? 1 : 0;
        now += there ? 5us : 14us;
      } else {
        standing_blocks = 0;
        policy.note_stop();
        now += 10us;
      }
      policy.note_end(now);
    }
  }

  void synchronize_device() {
    if (std::exchange(standing_blocks, 0) > 0) now += policy.idle_timeout();
  }

  /// Over the time that the same calls take without standby.
  [[nodiscard]] double slowdown() const { return 1.0 * (now - start) / (calls * 15us); }

  gpucoll_settings settings = [] {
    gpucoll_settings made{};
    made.standby = 50;
    return made;
  }();
  PersistentKernelPolicy policy{settings};
  PersistentKernelPolicy::Clock::time_point start{1h};
  PersistentKernelPolicy::Clock::time_point now = start;
  int standing_blocks = 0;
  int calls = 0;
  int served = 0;
};

TEST_F(Paces, CallsInARowAreServedFromTheThirdOn) {
  call(1000);
  EXPECT_EQ(served, 998);
}

TEST_F(Paces, NoKernelStaysAfterCallsThatAreFarApart) {
  for (int i = 0; i < 1000; ++i, now += 100us) {
    call(1);
    ASSERT_EQ(standing_blocks, 0);
  }
}

TEST_F(Paces, NorIfStandbyIsOff) {
  settings.standby = 0;
  call(1000);
  EXPECT_EQ(served, 0);
}

TEST_F(Paces, AProgramThatKeepsSynchronizingLosesAHundredth) {
  for (const int in_a_row : {1, 2, 3, 5, 10, 20}) {
    start = now;
    calls = 0;
    for (; calls < 200'000; synchronize_device()) call(in_a_row);
    EXPECT_LT(slowdown(), 1.011) << in_a_row << " in a row";
  }
}

TEST_F(Paces, SoDoesOneWhoseCallsNeverFitTheLastKernel) {
  while (calls < 200'000) call(1, 1 + calls % 2);
  EXPECT_LT(slowdown(), 1.011);
}

TEST_F(Paces, StandbyComesBackWhenItPaysAgain) {
  for (; calls < 10'000; synchronize_device()) call(2);
  served = 0;
  call(1000);
  EXPECT_GT(served, 500);
}

}  // namespace
}  // namespace gpucoll::test
