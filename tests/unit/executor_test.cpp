// The real routes, binder and kernels under adversarial schedules. Calls of all kinds follow each
// other on the same links with no barrier between them, so one rank may be far ahead.

#include <gtest/gtest.h>

#include <deque>
#include <map>

#include "engine/binder.hpp"
#include "kernels/cpu/run_block.hpp"
#include "kernels/launcher.hpp"
#include "tests/unit/adversary.hpp"
#include "tests/unit/problem.hpp"
#include "tuning/choice.hpp"

namespace gpucoll::test {
namespace {

using Words = std::vector<uint16_t>;

constexpr int kChannels = 8;
constexpr uint64_t kBulkBytes = 256 * kKiB;
constexpr uint64_t kWindowBytes = 64 * kKiB;

/// What one rank writes to another.
struct Mailslot {
  std::array<ChannelEnd, kChannels> ends{};
  std::array<Pack, kChannels * kFifoSlots * kLlSlotBytes / sizeof(Pack)> ll{};
  std::array<Pack, kChannels * kFifoSlots * kLl128SlotBytes / sizeof(Pack)> ll128{};
};

/// One call, with every rank's buffers.
struct Call {
  Call(Draw& draw, const Cluster& node, const std::function<bool(const Route&)>& wanted)
      : problem(draw, draw.among(kPatterns), node.ranks(), 2 + draw.scaled(60'000), 2,
                draw.percent(30)) {
    const int ranks = node.ranks();
    const Pattern pattern = problem.task().pattern;
    const bool mappable =
        draw.percent(40) && !(pattern == Pattern::exchange && problem.shares_buffer(0));
    const int channels = draw.between(1, kChannels);
    const Hardware hardware{{channels}, kBulkBytes, kWindowBytes, 0,   0, kChannels,
                            kChannels,  2,          false,        true};
    std::vector<Candidate> candidates =
        list_candidates({collective_of(pattern), pattern, &node, hardware,
                         std::max<uint64_t>(1, problem.largest_block_bytes()), ranks, 1, mappable});
    draw.shuffle(candidates);
    const auto found = std::ranges::find_if(candidates, wanted, &Candidate::route);
    route = (found != candidates.end() ? *found : candidates[0]).route;
    // Without a greeting, a rank's vote would have said that its buffers are ready.
    route.greets = route.greets || route.zero_copy();
    if (route.zero_copy() && pattern != Pattern::scan && pattern != Pattern::exscan &&
        draw.percent(30)) {
      route.streams = true;
      route.chunk_bytes = kKiB;
    }
    problem.spread_over(node, route.bands);
    for (int i = 0; i < 3 * ranks; ++i) {
      shifts.push_back(draw.percent(60) ? 0 : draw.between(0, 7));
      Words& buffer = buffers.emplace_back(shifts.back() + problem.buffer_bytes(i / 3) / 2 + 8);
      // Small numbers, like stale flags.
      std::ranges::generate(buffer, [&] { return draw.bits() % 16; });
    }
    finished.resize(ranks);
  }

  uint16_t* at(std::vector<Words>& all, const Operand& operand) const {
    const int index = problem.buffer_index(operand);
    return &all[index][shifts[index] + operand.offset / 2];
  }

  std::vector<Words> solve() {
    std::vector<Words> solved = buffers;
    for (int rank = 0; rank < problem.task().size; ++rank) {
      const std::span blocks = problem.task().all[rank].output;
      for (int block = 0; block < std::ssize(blocks); ++block) {
        const std::span sum(at(solved, Operand::output(rank, blocks[block].offset)),
                            blocks[block].bytes / 2);
        std::ranges::fill(sum, 0);
        const Origin origin = problem.origin(rank, block);
        for (int source = origin.first; source < origin.end; ++source) {
          std::transform(sum.begin(), sum.end(), at(buffers, Operand::input(source, origin.offset)),
                         sum.begin(), std::plus());
        }
      }
    }
    return solved;
  }

  Problem problem;
  Route route{};
  std::vector<int> shifts;
  std::vector<Words> buffers;
  std::vector<bool> finished;
};

/// What the ranks share.
struct Node {
  Node(uint64_t seed, int ranks) : adversary(seed), multicast(ranks) {}

  Adversary adversary;
  std::map<std::pair<int, int>, Mailslot> windows;  ///< by owner and writer
  std::map<int, std::array<Pack, kBulkBytes / sizeof(Pack)>> bulk;
  std::vector<std::array<Pack, kWindowBytes / sizeof(Pack)>> multicast;
  int resumptions = 0;
};

/// Plays the engine's part for one rank.
class Rank final : Addresses {
 public:
  Rank(Node& node, int rank) : node_(node), rank_(rank) {
    for (auto& member : node.multicast)
      window_.emulated[window_.members++] = reinterpret_cast<std::byte*>(member.data());
    window_.own = reinterpret_cast<uintptr_t>(window_.emulated[rank]);
  }

  void run(Call& call, bool allow_burst) {
    call_ = &call;
    Plan plan;
    build_plan(call.route.algorithm, call.problem.task().of(rank_), plan);
    Route route = call.route;
    if (!allow_burst) route.legs = 0;
    Program program{};
    // Sums stay far below 2^16, so a wider element gives the same bits.
    const Reducer reducer{static_cast<uint8_t>(route.multicasts() ? GPUCOLL_U32 : GPUCOLL_U16),
                          GPUCOLL_SUM};
    const std::vector<Pack> spilled =
        bind(plan, route, call.problem.task().of(rank_), *this, {reducer}, program);
    program.spilled_body = spilled.empty() ? nullptr : spilled.data();
    program.window = route.multicasts() ? &window_ : nullptr;
    program.patience_ns = 700;
    while (launch(program) == Device::Outcome::yielded) {
      program.resume = true;
      ++node_.resumptions;
    }
    call.finished[rank_] = true;
    for (const int visitor : plan.partners) {
      while (route.zero_copy() && !call.finished[visitor]) node_.adversary.pause();
    }
  }

 private:
  Device::Outcome launch(Program& program) {
    launcher_.prepare(program);
    for (uint32_t block = 0; block < program.channels; ++block) {
      node_.adversary.spawn([this, program, block] {
        AdversarialMachine machine(node_.adversary, block, program.channels);
        SharedMemory shared;
        run_block(machine, program, shared);
      });
    }
    while (launcher_.poll() == Device::Outcome::running) node_.adversary.pause();
    return launcher_.poll();
  }

  uintptr_t base(const Operand& operand) override {
    return reinterpret_cast<uintptr_t>(
        call_->at(call_->buffers, {operand.kind, operand.rank, 0, 0}));
  }

  Link link(int peer, Protocol protocol) override {
    const auto slots = [&](int owner, int writer) {
      Mailslot& window = node_.windows[{owner, writer}];
      const std::array all = {node_.bulk[owner].data(), window.ll.data(), window.ll128.data()};
      return reinterpret_cast<std::byte*>(all.at(static_cast<int>(protocol)));
    };
    return {node_.windows[{rank_, peer}].ends.data(), node_.windows[{peer, rank_}].ends.data(),
            slots(rank_, peer), slots(peer, rank_)};
  }

  Node& node_;
  int rank_;
  Call* call_ = nullptr;
  Window window_{};
  Mailbox mailbox_{};
  Ledger ledger_{};
  Launcher launcher_{&mailbox_, &ledger_};
};

/// A run keeps to one protocol where it can, so that flags wrap.
bool is_of_kind(const Route& route, int kind) {
  return kind == 0 ||
         (kind == 4 ? route.multicasts() : route.protocol == static_cast<Protocol>(kind - 1));
}

void run_schedule(uint64_t seed, int kind) {
  constexpr int kCalls = 60;
  Draw draw({seed});
  const int ranks = draw.between(2, 7);
  const Cluster cluster = Cluster::even(1, ranks);
  std::deque<Call> calls;
  std::vector<std::vector<Words>> solutions;
  for (int i = 0; i < kCalls; ++i) {
    calls.emplace_back(draw, cluster, [&](const Route& route) { return is_of_kind(route, kind); });
    solutions.push_back(calls.back().solve());
  }
  EXPECT_TRUE(
      std::ranges::any_of(calls, [&](const Call& call) { return is_of_kind(call.route, kind); }));

  Node node(seed, ranks);
  std::deque<Rank> hosts;
  for (int rank = 0; rank < ranks; ++rank) {
    node.adversary.spawn([&, &host = hosts.emplace_back(node, rank)] {
      for (Call& call : calls) host.run(call, draw.percent(75));
    });
  }
  ASSERT_TRUE(node.adversary.run(20'000'000)) << "seed " << seed << " does not end";
  EXPECT_GT(node.resumptions, 0);
  for (int i = 0; i < kCalls; ++i) {
    ASSERT_TRUE(calls[i].buffers == solutions[i])
        << "seed " << seed << ", call " << i << ": " << calls[i].route.describe();
  }
}

class Executor : public testing::TestWithParam<int> {};

TEST_P(Executor, IsRightUnderAdversarialSchedules) {
  for (uint64_t seed = 1; seed <= 25 && !HasFailure(); ++seed) run_schedule(seed, GetParam());
}

INSTANTIATE_TEST_SUITE_P(Every, Executor, testing::Range(0, 5), [](const auto& info) {
  return std::to_array<const char*>({"Mixed", "Simple", "Ll", "Ll128", "Nvls"}).at(info.index);
});

}  // namespace
}  // namespace gpucoll::test
