// Zero-copy plans give the same sums with the static schedule as with the executor.

#include <gtest/gtest.h>

#include "backends/cpu/grid.hpp"
#include "backends/launcher.hpp"
#include "core/lower/binder.hpp"
#include "tests/support/draw.hpp"

namespace gpucoll::test {
namespace {

constexpr int kPackWords = sizeof(Pack) / sizeof(uint32_t);

/// Steps on parts of one array.
class ZeroCopyStatic : public testing::Test, Addresses {
 protected:
  void add_step(Draw& draw, int words, int shift = 0) {
    plan_.step(words * sizeof(uint32_t));
    std::vector<uint32_t> sums(words);
    for (int sources = draw.between(1, 5); sources > 0; --sources) {
      const size_t at = take(words, shift);
      for (int i = 0; i < words; ++i) sums[i] += memory_[at + i] = expected_[at + i] = draw.bits();
      plan_.from(Operand::input(0, at * sizeof(uint32_t)));
    }
    for (int destinations = draw.between(1, 3); destinations > 0; --destinations) {
      const size_t at = take(words, 0);
      std::ranges::copy(sums, &expected_[at]);
      plan_.to(Operand::output(0, at * sizeof(uint32_t)));
    }
  }

  void add_copy_onto_itself(int words) {
    const size_t at = take(words, 0) * sizeof(uint32_t);
    plan_.step(words * sizeof(uint32_t));
    plan_.from(Operand::input(0, at));
    plan_.to(Operand::output(0, at));
  }

  /// Runs and forgets the steps. Returns their program.
  Program run(int channels) {
    Program program{};
    const Route route{.algorithm = Algorithm::delegated,
                      .protocol = Protocol::simple,
                      .channels = channels,
                      .chunk_bytes = 4 * kKiB,
                      .kernel = KernelKind::zero_copy_static};
    const std::vector<Pack> spilled =
        bind(plan_, route, {}, *this, {{GPUCOLL_U32, GPUCOLL_SUM}}, program);
    program.spilled_body = spilled.empty() ? nullptr : spilled.data();
    launcher_.prepare(program);
    run_grid(program);
    EXPECT_EQ(launcher_.poll(), Device::Outcome::finished);
    EXPECT_TRUE(memory_ == expected_);
    plan_.clear();
    memory_.clear();
    expected_.clear();
    return program;
  }

 private:
  /// With a guard after it.
  size_t take(int words, int shift) {
    const size_t at = memory_.size() + shift;
    memory_.resize(round_up(at + words + 1, kPackWords));
    expected_.resize(memory_.size());
    return at;
  }

  uintptr_t base(const Operand& /*operand*/) override {
    return reinterpret_cast<uintptr_t>(memory_.data());
  }
  Link link(int /*peer*/, Protocol /*protocol*/) override { throw std::logic_error("a link"); }

  Plan plan_;
  std::vector<uint32_t> memory_;
  std::vector<uint32_t> expected_;
  HostFlags host_flags_{};
  LaunchState launch_state_{};
  Launcher launcher_{&host_flags_, &launch_state_};
};

TEST_F(ZeroCopyStatic, TakesShortStepsOnAnyNumberOfBlocks) {
  for (uint64_t seed = 1; seed <= 200; ++seed) {
    SCOPED_TRACE(seed);
    Draw draw({seed});
    for (int steps = draw.between(1, 8); steps > 0; --steps)
      add_step(draw, draw.between(1, 128) * kPackWords);
    EXPECT_EQ(run(draw.between(1, draw.percent(50) ? 4 : 132)).kernel,
              KernelKind::zero_copy_static);
  }
}

TEST_F(ZeroCopyStatic, TakesLongStepsOnlyIfTheyAreAlike) {
  Draw draw({1});
  for (const int last_words : {50'000, kPackWords}) {
    add_step(draw, 50'000);
    add_step(draw, last_words);
    EXPECT_EQ(run(4).kernel == KernelKind::zero_copy_static, last_words == 50'000);
  }
}

TEST_F(ZeroCopyStatic, LeavesRaggedStepsAndLongPlansToTheExecutor) {
  Draw draw({1});
  add_step(draw, 1001);
  EXPECT_EQ(run(2).kernel, KernelKind::executor);
  add_step(draw, 1000, 1);
  EXPECT_EQ(run(2).kernel, KernelKind::executor);
  for (int step = 0; step < 40; ++step) add_step(draw, 1000);
  EXPECT_EQ(run(40).kernel, KernelKind::executor);
}

TEST_F(ZeroCopyStatic, CopiesNothingOntoItself) {
  Draw draw({1});
  add_copy_onto_itself(1000);
  add_step(draw, 1000);
  const Program program = run(2);
  EXPECT_EQ(program.kernel, KernelKind::zero_copy_static);
  EXPECT_EQ(program.steps, 1);
}

}  // namespace
}  // namespace gpucoll::test
