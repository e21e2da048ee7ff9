// The persistent kernel, with a thread for each block, against a host that races with its exit.

#include <gtest/gtest.h>

#include "backends/cpu/grid.hpp"
#include "backends/doorbell_writer.hpp"
#include "core/lower/binder.hpp"
#include "tests/support/draw.hpp"

namespace gpucoll::test {
namespace {

using namespace std::chrono_literals;

constexpr uint32_t kChunkElements = 16;
constexpr uint32_t kMaxBlocks = 3;
constexpr uint32_t kForeverNs = 4'000'000'000;

/// Stands in for the `Device`. Every program increments counters, so a program that runs twice
/// shows.
class Host {
 public:
  explicit Host(uint32_t last_ticket = 0)
      : doorbell_writer_(&host_bell_, &device_bell_, last_ticket) {
    ones_.fill(1);
  }

  ~Host() { doorbell_writer_.stop_persistent(); }
  Host(const Host&) = delete;
  Host& operator=(const Host&) = delete;

  /// Each step lengthens the program.
  void add(uint32_t blocks, uint32_t steps, uint32_t idle_ns, uint32_t life_ns = kForeverNs) {
    Program program = make_program(blocks, steps);
    launcher_.prepare(program);
    if (std::optional args = doorbell_writer_.post(program, idle_ns)) {
      args->life_ns = life_ns;
      await_exit();
      for (uint32_t block = 0; block < blocks; ++block)
        blocks_.emplace_back(run_persistent_block, *args, block, blocks);
      ++starts;
    }
    for (; launcher_.poll() == Device::Outcome::running; std::this_thread::yield()) {
      if (!doorbell_writer_.missed()) continue;
      run_grid(program);
      ++misses;
    }
    for (uint32_t& count : std::span(expected).first(blocks * kChunkElements)) count += steps;
  }

  void stop_persistent() { doorbell_writer_.stop_persistent(); }
  void await_exit() { blocks_.clear(); }

  alignas(16) std::array<uint32_t, kMaxBlocks * kChunkElements> counts{};
  decltype(counts) expected{};
  int starts = 0;
  int misses = 0;

 private:
  Program make_program(uint32_t blocks, uint32_t steps) {
    Program program{};
    program.channels = program.width = blocks;
    program.chunk_bytes = kChunkElements * sizeof(uint32_t);
    program.steps = steps;
    program.rounds = 1;
    program.reducer = {GPUCOLL_U32, GPUCOLL_SUM};
    const std::vector all(
        steps, BoundStep{uint64_t{blocks} * program.chunk_bytes, 0, kScalesNothing, 2, 1, 0, 0});
    const std::array operands = {ones_.data(), counts.data(), counts.data()};
    write_body({std::as_bytes(std::span(all)), std::as_bytes(std::span(operands))}, program);
    return program;
  }

  alignas(16) decltype(counts) ones_{};
  HostFlags host_flags_{};
  LaunchState launch_state_{};
  Launcher launcher_{&host_flags_, &launch_state_};
  Doorbell host_bell_{};
  Doorbell device_bell_{};
  DoorbellWriter doorbell_writer_;
  std::vector<std::jthread> blocks_;
};

TEST(Doorbell, OneKernelRunsProgramsOfAnyLength) {
  Host host;
  for (const uint32_t steps : {1, 72, 2, 30, 30, 1}) host.add(kMaxBlocks, steps, kForeverNs);
  EXPECT_EQ(host.counts, host.expected);
  EXPECT_EQ(host.starts, 1);
  EXPECT_EQ(host.misses, 0);
}

TEST(Doorbell, TheKernelExitsWhenDismissedOrIdleOrOld) {
  Host host;
  const auto begun = std::chrono::steady_clock::now();
  host.add(2, 1, kForeverNs);
  host.stop_persistent();
  host.await_exit();
  host.add(2, 1, 1000);
  host.await_exit();
  host.add(2, 1, kForeverNs, 1000);
  host.await_exit();
  EXPECT_LT(std::chrono::steady_clock::now() - begun, 3s);
  EXPECT_EQ(host.counts, host.expected);
  EXPECT_EQ(host.starts, 3);
}

TEST(Doorbell, EachProgramRunsOnceWhateverTheTimingAndWhenTicketsWrap) {
  Draw draw({1});
  Host host(UINT32_MAX - 500);
  uint32_t blocks = 1;
  for (int call = 0; call < 3000; ++call) {
    if (draw.percent(5)) blocks = draw.between(1, kMaxBlocks);
    if (draw.percent(5)) host.stop_persistent();
    host.add(blocks, 1 + draw.scaled(71), draw.scaled(100'000));
    ASSERT_EQ(host.counts, host.expected) << "call " << call;
  }
  std::cout << host.starts << " starts, " << host.misses << " misses\n";
}

/// The kernel decides to exit, but reports that only after the host has checked.
TEST(Doorbell, TheHostLearnsOnceOfAProgramThatCameTooLate) {
  Doorbell host_bell{};
  Doorbell device_bell{};
  DoorbellWriter writer(&host_bell, &device_bell);
  Program program{};
  program.channels = 1;
  const uint32_t ticket = writer.post(program, 0).value().first_ticket;
  EXPECT_FALSE(writer.post(program, 0));
  EXPECT_FALSE(writer.missed());
  host_bell.missed = ticket + 1;
  EXPECT_TRUE(writer.missed());
  EXPECT_FALSE(writer.missed());
  EXPECT_EQ(writer.post(program, 0).value().first_ticket, ticket + 2);
}

}  // namespace
}  // namespace gpucoll::test
