// Agreement, fallback and failure among eight ranks that are threads of one process.

#include "tests/threads/allreduce.hpp"

namespace gpucoll::test {
namespace {

class ThreadedRanks : public testing::TestWithParam<int> {
 protected:
  static void expect_counts(Rank& rank, uint64_t on_kernels, uint64_t staged) {
    EXPECT_EQ(rank.team().counted(counter_kernel_calls), on_kernels);
    EXPECT_EQ(rank.team().counted(counter_staged_calls), staged);
  }

  /// After a failure the ranks must still be in step, in both of their sequences.
  static void expect_recovery(Rank& rank) {
    for (const gpucoll_form form : kForms) EXPECT_EQ(Allreduce(rank, form, 100).run(), 0);
    expect_counts(rank, kForms.size(), 0);
  }

  Job job{static_cast<uint64_t>(GetParam())};
  const int odd_rank = GetParam() * 3 % Job::kRanks;
};

TEST_P(ThreadedRanks, AgreeOnOverlappingCallsOfEveryForm) {
  constexpr int kCalls = 6;
  constexpr int kStarts = 3;
  const std::string printed = job.run([&](Rank& rank) {
    std::mt19937 common(GetParam());
    std::deque<Allreduce> calls;
    for (int i = 0; i < kCalls; ++i)
      calls.emplace_back(rank, kForms[common() % 3], i == 0 ? kLarge : 1 + common() % 3000);
    for (int start = 0; start < kStarts; ++start) {
      for (Allreduce& call : calls) call.start();
      for (int i = 0; i < kCalls; ++i) EXPECT_EQ(calls[(i + rank.rank()) % kCalls].finish(), 0);
    }
    expect_counts(rank, kCalls * kStarts, 0);
  });
  EXPECT_EQ(printed, "");
}

TEST_P(ThreadedRanks, RepeatACallOnlyIfAllDo) {
  const std::string printed = job.run([&](Rank& rank) {
    for (const size_t count : {size_t{100}, kLarge}) {
      Allreduce usual(rank, GPUCOLL_BLOCKING, count);
      for (int run = 0; run < 8; ++run) EXPECT_EQ(usual.run(), 0);
      Allreduce other(rank, GPUCOLL_BLOCKING, count);
      other.follow(usual);
      EXPECT_EQ((rank.rank() == odd_rank ? other : usual).run(), 0);
    }
  });
  EXPECT_EQ(printed, "");
}

TEST_P(ThreadedRanks, StageACallInWhichOneHasHostBuffers) {
  job.run([&](Rank& rank) {
    for (const gpucoll_form form : kForms) {
      EXPECT_EQ(Allreduce(rank, form, 1000, rank.rank() != odd_rank).run(), 0);
      EXPECT_EQ(Allreduce(rank, form, 1000).run(), 0);
    }
    expect_counts(rank, 3, rank.rank() != odd_rank ? 3 : 0);
  });
}

TEST_P(ThreadedRanks, FallBackToPinnedMemoryWhenOneCannotMapItsPeers) {
  job.ranks()[odd_rank].settings.fault = GPUCOLL_FAULT_MAP;
  const std::string printed = job.run([&](Rank& rank) {
    for (const gpucoll_form form : kForms) EXPECT_EQ(Allreduce(rank, form, kLarge).run(), 0);
    expect_counts(rank, 3, 0);
    EXPECT_EQ(rank.team().known().fallback, Status::ready) << "other pairs keep peer access";
  });
  EXPECT_TRUE(printed.starts_with(fmt::format("rank {} cannot share GPU memory", odd_rank)))
      << printed;
  EXPECT_EQ(std::ranges::count(printed, '\n'), 1) << printed;
}

TEST_P(ThreadedRanks, FallBackToStagingWhenOneCannotShareAnyMemory) {
  job.ranks()[odd_rank].settings.fault = GPUCOLL_FAULT_MAP_AND_PIN;
  job.run([&](Rank& rank) {
    for (const gpucoll_form form : kForms) EXPECT_EQ(Allreduce(rank, form, 1000).run(), 0);
    expect_counts(rank, 0, 3);
  });
}

TEST_P(ThreadedRanks, AllFailWhenOneHasAnotherCount) {
  const std::string printed = job.run([&](Rank& rank) {
    for (const gpucoll_form form : kForms)
      EXPECT_EQ(Allreduce(rank, form, rank.rank() == odd_rank ? 99 : 100).run(), kUsageError);
    expect_recovery(rank);
  });
  EXPECT_NE(printed.find("calls do not match"), std::string::npos) << printed;
}

TEST_P(ThreadedRanks, AllFailWhenOneFailsBeforeItsCallHasANumber) {
  void* const freed = static_cast<std::byte*>(guarded::allocate(1)) + 32 * kKiB;
  job.run([&](Rank& rank) {
    for (const gpucoll_form form : kForms) {
      Allreduce call(rank, form, 100);
      if (rank.rank() == odd_rank) call.args.send.buffer = freed;
      EXPECT_EQ(call.run(), kUsageError);
    }
    expect_recovery(rank);
  });
}

TEST_P(ThreadedRanks, AllFailWhenOneComesAfterTheTimeout) {
  job.run([&](Rank& rank) {
    EXPECT_EQ(Allreduce(rank, GPUCOLL_BLOCKING, 1, false).run(), 0);
    rank.settings.timeout = 0.2;
    if (rank.rank() == odd_rank) rank.barrier();
    EXPECT_EQ(Allreduce(rank, GPUCOLL_BLOCKING, 100).run(), kOtherError);
    if (rank.rank() != odd_rank) rank.barrier();
    rank.settings.timeout = 0;
    expect_recovery(rank);
  });
}

TEST_P(ThreadedRanks, AllRefuseACorruptDescriptor) {
  const std::string printed = job.run([&](Rank& rank) {
    Allreduce call(rank, GPUCOLL_NONBLOCKING, 100);
    if (rank.rank() == odd_rank) {
      call.start();
      const std::lock_guard lock(rank.engine().process().mutex);
      rank.engine().process().control().own().descriptors[0].blocks[0].peer = Job::kRanks;
    }
    rank.barrier();
    if (rank.rank() != odd_rank) call.start();
    EXPECT_EQ(call.finish(), kOtherError);
    expect_recovery(rank);
  });
  EXPECT_NE(printed.find("is corrupt"), std::string::npos) << printed;
}

INSTANTIATE_TEST_SUITE_P(Seed, ThreadedRanks, testing::Range(0, 4));

}  // namespace
}  // namespace gpucoll::test
