// The cost model against times that were measured, on one GPU under MPS.

#include <gtest/gtest.h>

#include "core/context/node_map.hpp"
#include "core/tuning/choice.hpp"

namespace gpucoll::test {
namespace {

constexpr int kH200MemoryRate = 4'814'000;

Candidate choose_for(int ranks, uint64_t bytes, int memory_rate, bool blocking = true,
                     gpucoll_collective collective = coll_allreduce, const Override& forced = {}) {
  const auto peer_info = std::make_unique<PeerInfo>();
  peer_info->device.multiprocessors = 132;
  peer_info->device.concurrent = true;
  peer_info->device.memory_rate = memory_rate;
  const Cluster node = Cluster::even(1, ranks);
  gpucoll_settings settings{};
  settings.p2p_level = static_cast<int>(Distance::nvlink);
  const NodeMap node_map(std::vector<const PeerInfo*>(ranks, peer_info.get()), node.members(0),
                         ranks, ranks, settings);
  SelectionKey selection =
      plain_key(collective, node, node_map.hardware(TransportKind::p2p), bytes);
  selection.blocking = blocking;
  return choose(selection, forced);
}

TEST(Cost, EstimatesAreWithinAQuarterOnAnH200) {
  struct Time {
    int ranks;
    uint64_t bytes;
    double microseconds;
  };
  for (const auto& [ranks, bytes, microseconds] : {Time{2, 8, 12.2},
                                                   {2, 512 * kKiB, 14.1},
                                                   {2, 4 * kMiB, 17.6},
                                                   {2, 256 * kMiB, 270},
                                                   {4, 8, 15.7},
                                                   {4, kMiB, 19.1},
                                                   {4, 256 * kMiB, 528},
                                                   {8, 8, 21.1},
                                                   {8, 4 * kMiB, 46.9}}) {
    EXPECT_NEAR(choose_for(ranks, bytes, kH200MemoryRate).microseconds, microseconds,
                microseconds / 4)
        << bytes << " bytes on " << ranks << " ranks";
  }
}

TEST(Cost, ALargeCallIsPipelinedAtTheSpeedOfItsGpusMemory) {
  const Candidate slow = choose_for(4, 256 * kMiB, kH100MemoryRate);
  const Candidate fast = choose_for(4, 256 * kMiB, kH200MemoryRate);
  EXPECT_TRUE(slow.route.pipelined() && fast.route.pipelined());
  EXPECT_NEAR(slow.microseconds / fast.microseconds, 1.0 * kH200MemoryRate / kH100MemoryRate, 0.05);
}

/// On 8 ranks the delegated route takes 40 to 53 us, and the quickest route 26 to 35 us.
TEST(Cost, AShortAlltoallIsDelegatedOnlyIfItsStepsFitInAProgram) {
  for (const uint64_t block_bytes : {16 * kKiB, 48 * kKiB, 192 * kKiB}) {
    for (const int ranks : {4, 8, 12}) {
      const Route route =
          choose_for(ranks, block_bytes, kH200MemoryRate, true, coll_alltoall).route;
      EXPECT_EQ(route.delegated(), ranks == 4) << block_bytes << " bytes on " << ranks << " ranks";
    }
  }
}

TEST(Cost, ADelegateRunsTheStepsOfAnAlltoallSideBySide) {
  constexpr uint64_t kBlockBytes = kMiB;
  for (const int ranks : {2, 4, 8}) {
    const Route route = choose_for(ranks, kBlockBytes, kH200MemoryRate, true, coll_alltoall,
                                   {GPUCOLL_ALGORITHM_DELEGATED, GPUCOLL_PROTOCOL_AUTO,
                                    kMaxChannels, Method::kAnyChunkBytes})
                            .route;
    ASSERT_TRUE(route.delegated());
    EXPECT_GE(route.channels, ranks * ranks * ceil_div(kBlockBytes, route.chunk_bytes))
        << ranks << " ranks";
  }
}

}  // namespace
}  // namespace gpucoll::test
