// When an allocation is offered to the peers.

#include <gtest/gtest.h>

#include "engine/board.hpp"
#include "engine/mappings.hpp"
#include "kernels/cpu/cpu.hpp"

namespace gpucoll::test {
namespace {

class Offers : public testing::Test {
 protected:
  /// As a call does. Returns whether it was offered.
  bool use(const Allocation& allocation) {
    const bool offered = exports.offer(*device, allocation, false).has_value();
    exports.count_use(allocation);
    return offered;
  }

  const Board board{"node"};
  const std::unique_ptr<Backend> backend = make_cpu_backend(true, 0);
  const std::unique_ptr<Device> device = backend->open(0);
  Storage memory = device->allocate(1000);
  const Allocation home = backend->locate(memory.get());
  Exports exports{*backend, board.own()};
};

TEST_F(Offers, BeginWithTheThirdUseWhateverIsSweptBetween) {
  for (int call = 1; call <= 6; ++call) {
    EXPECT_EQ(use(home), call >= 3) << call;
    exports.sweep();
  }
}

TEST_F(Offers, UsesOfOneAddressDoNotAddUpOverAllocations) {
  for (Allocation successor = home; successor.id < home.id + 6; ++successor.id) {
    EXPECT_FALSE(use(successor));
  }
}

TEST_F(Offers, AnUrgentOneIsMadeAtOnceAndStandsUntilTheMemoryIsFreed) {
  const std::optional index = exports.offer(*device, home, true);
  ASSERT_TRUE(index);
  const Export& place = board.own().exports[index.value_or(0)];
  for (int call = 0; call < 4; ++call) {
    exports.count_use(home);
    EXPECT_EQ(exports.offer(*device, home, false), index);
  }
  EXPECT_EQ(place.allocation, home.id);
  memory.reset();
  exports.sweep();
  EXPECT_EQ(place.allocation, 0);
}

}  // namespace
}  // namespace gpucoll::test
