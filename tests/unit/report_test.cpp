// The report and the last calls stay short in a job of 4,096 ranks, and still name the cause.

#include <fmt/ranges.h>
#include <gtest/gtest.h>

#include <numeric>

#include "core/agree/last_calls.hpp"
#include "core/report/summary.hpp"

namespace gpucoll {
namespace {

constexpr int kJobRanks = 4096;
constexpr int kLateRank = 1234;
constexpr uint64_t kSecondNs = 1'000'000'000;

/// Each node has a communicator of its own. The late rank holds up its node there, and that node
/// then holds up all others. Every eighth rank stages its calls on the node.
std::vector<RankProfile> large_job() {
  std::vector<RankProfile> profiles;
  for (int rank = 0; rank < kJobRanks; ++rank) {
    const bool on_late_node = rank / 8 == kLateRank / 8;
    CallTotals node{};
    CallTotals world{};
    node.communicator = 2 + rank / 8;
    node.ranks = 8;
    std::strcpy(node.name, "node");
    world.ranks = kJobRanks;
    node.wait_ns = on_late_node && rank != kLateRank ? 3 * kSecondNs : 0;
    world.wait_ns = on_late_node ? 0 : 3 * kSecondNs;
    node.slow_calls[static_cast<int>(SlowPath::shortage)] = rank % 8 == 0 ? 7 : 0;
    for (CallTotals* totals : {&node, &world}) {
      totals->kind = {coll_allreduce};
      totals->has_waits = true;
      totals->calls = 100;
      totals->bytes = 2'000'000'000;
      totals->ns = totals->wait_ns + kSecondNs;
    }
    profiles.push_back({rank, {"host", 0, 0, 0, 0}, {node, world}, {}});
  }
  return profiles;
}

void expect_text(const std::vector<std::string>& lines, std::span<const char* const> parts) {
  const std::string text = fmt::format("{}\n", fmt::join(lines, "\n"));
  EXPECT_LE(lines.size(), 10U) << text;
  for (const char* part : parts) EXPECT_NE(text.find(part), std::string::npos) << part << text;
}

TEST(Report, StaysShortAndNamesTheFirstCause) {
  expect_text(report_as_text(summarize(large_job(), kJobRanks, 0)),
              std::array{"rank 1234 on host kept others waiting for 3.00 s.\n",
                         "2.00 GB/s  ranks 1232-1239\n", "512 x 8 ranks [node]",
                         "2.00 GB/s  rank 1234\n", "7 calls of 512 ranks (0,8,16,24,...), in"});
}

TEST(Report, BlamesNobodyIfAllRanksWaitAlike) {
  std::vector profiles = large_job();
  for (RankProfile& profile : profiles) {
    profile.totals.erase(profile.totals.begin());
    profile.totals[0].wait_ns = 3 * kSecondNs;
    profile.totals[0].ns = 4 * kSecondNs;
  }
  const JobSummary summary = summarize(profiles, kJobRanks, 0);
  EXPECT_TRUE(summary.stragglers.empty());
  expect_text(report_as_text(summary), std::array{"4.00 s   3.00 s  2.00 GB/s  ranks in turn\n"});
}

TEST(LastCalls, KeepTheRanksThatDifferFromMost) {
  std::vector<int> ranks(kJobRanks);
  std::iota(ranks.begin(), ranks.end(), 0);
  std::vector<Bytes> answers;
  for (const int rank : ranks) {
    // The first 40 ranks are in twenty different calls.
    RecordedCall call{1, rank < 40 ? 1U + rank / 2 : 50, {}, {coll_barrier}};
    if (rank == kLateRank) call = {2, 9, {}, {coll_bcast}};
    answers.push_back(Writer().field(std::as_bytes(std::span(&call, 1))).bytes);
  }
  answers.back().clear();
  expect_text(describe_last_calls(ranks, answers, 1),
              std::array{"ranks 40-1233,1235-4094: started barrier (call 50)\n",
                         "rank 1234: started bcast (call 9 of another communicator)\n",
                         "rank 4095: no answer\n", "ranks 10-39: in various other calls\n"});
}

}  // namespace
}  // namespace gpucoll
