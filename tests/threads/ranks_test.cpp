// Agreement, fallback and failure among eight ranks that are threads of one process.

#include <gtest/gtest.h>

#include <numeric>

#include "backends/cpu/guarded.hpp"
#include "tests/threads/fake_mpi.hpp"

namespace gpucoll::test {
namespace {

constexpr std::array kForms = {GPUCOLL_BLOCKING, GPUCOLL_NONBLOCKING, GPUCOLL_PERSISTENT};
constexpr size_t kLarge = 40'000;  // Enough elements for zero-copy.

/// One rank's side of an Allreduce. Host code that touches its device buffer crashes.
class Allreduce {
 public:
  Allreduce(Rank& rank, gpucoll_form form, size_t count, bool on_device = true)
      : rank_(rank),
        memory_(guarded::allocate(2 * count * sizeof(int32_t)), guarded::release),
        host_(2 * count) {
    auto* const buffer = on_device ? static_cast<int32_t*>(memory_.get()) : host_.data();
    auto* const data = on_device ? reinterpret_cast<int32_t*>(guarded::backing(buffer)) : buffer;
    input_ = {data, count};
    output_ = {data + count, count};
    args = Rank::allreduce_args(form, buffer, buffer + count, count);
  }
  ~Allreduce() {
    if (request_ != nullptr) rank_.free(request_);
  }
  Allreduce(const Allreduce&) = delete;
  Allreduce& operator=(const Allreduce&) = delete;

  /// Each start has other values. Only a persistent call is made once for all its starts.
  void start() {
    std::iota(input_.begin(), input_.end(), ++starts_ * rank_.rank());
    if (args.form == GPUCOLL_NONBLOCKING && request_ != nullptr)
      rank_.free(std::exchange(request_, nullptr));
    if (request_ == nullptr) error_ = rank_.call(args, &request_);
    if (args.form == GPUCOLL_PERSISTENT && request_ != nullptr) rank_.start(request_);
  }

  /// Returns the call's error code. Without an error, the sum must be right.
  int finish() {
    if (request_ != nullptr) error_ = rank_.wait(request_);
    constexpr int kSumOfRanks = Job::kRanks * (Job::kRanks - 1) / 2;
    int wrong = 0;
    for (int i = 0; error_ == 0 && i < std::ssize(output_); ++i)
      wrong += output_[i] != starts_ * kSumOfRanks + i * Job::kRanks ? 1 : 0;
    EXPECT_EQ(wrong, 0) << "on rank " << rank_.rank();
    return error_;
  }

  int run() {
    start();
    return finish();
  }

  gpucoll_args args;

 private:
  Rank& rank_;
  std::shared_ptr<void> memory_;
  std::vector<int32_t> host_;
  std::span<int32_t> input_;
  std::span<int32_t> output_;
  FakeRequest* request_ = nullptr;
  int starts_ = 0;
  int error_ = 0;
};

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
