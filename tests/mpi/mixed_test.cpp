// Large calls in which some ranks have host buffers, and others device buffers.

#include <numeric>

#include "tests/mpi/fixture.hpp"
#include "tools/forms.hpp"

namespace gpucoll::test {
namespace {

class Mixed : public MpiTest {
 protected:
  static constexpr int kCount = 70'001;

  /// An invitation reaches a node without device buffers in one call, and its other ranks in the
  /// next.
  [[nodiscard]] int calls_until_invited() const { return settings().virtual_nodes > 1 ? ranks : 1; }

  /// Returns the path of a Bcast from rank 0, and checks the result.
  std::string broadcast(Memory kind, int count = kCount) {
    ++value_;
    const Array<int> buffer(count, rank == 0 ? value_ : 0, kind);
    MPI_Bcast(buffer.data(), count, MPI_INT, 0, world);
    EXPECT_TRUE(buffer.read() == std::vector(count, value_));
    const std::string taken = path("bcast");
    MPI_Barrier(world);
    return taken;
  }

  /// Repeats a call until all ranks are invited, and expects the last two calls to run on kernels.
  void expect_kernels(const std::string& name, const std::function<void()>& call) {
    for (int round = 0; round < calls_until_invited() + 2; ++round) {
      call();
      const std::string taken = path(name);
      EXPECT_TRUE(round < calls_until_invited() || taken == "kernels") << name << ": " << taken;
      MPI_Barrier(world);
    }
  }

 private:
  int value_ = 0;
};

TEST_F(Mixed, AHostRootJoinsTheKernelsFromTheSecondCallOn) {
  EXPECT_EQ(broadcast(rank == 0 ? Memory::pinned : Memory::device), rank == 0 ? "stock" : "staged");
  for (const Memory kind : {Memory::pinned, Memory::host, Memory::pinned, Memory::host})
    EXPECT_EQ(broadcast(rank == 0 ? kind : Memory::device), "kernels");
}

TEST_F(Mixed, SmallCallsStayStaged) {
  for (int call = 0; call < 3; ++call)
    EXPECT_EQ(broadcast(rank == 0 ? Memory::host : Memory::device, 100),
              rank == 0 ? "stock" : "staged");
}

TEST_F(Mixed, OnlyTheRootNeedsADeviceBuffer) {
  const Memory kind = rank == 0 ? Memory::device : Memory::host;
  std::vector<int> values(size_t{kCount} * ranks);
  std::iota(values.begin(), values.end(), 0);
  const Array<int> all(values, kind);
  const Array<int> share(kCount, -1, kind);
  expect_kernels("scatter", [&] {
    share.fill(-1);
    MPI_Scatter(all.data(), kCount, MPI_INT, share.data(), kCount, MPI_INT, 0, world);
    EXPECT_TRUE(std::ranges::equal(share.read(), std::span(values).subspan(rank * kCount, kCount)));
  });
  std::vector<int> counts(ranks, kCount);
  std::vector<int> places(ranks);
  std::exclusive_scan(counts.begin(), counts.end(), places.begin(), 0);
  expect_kernels("igatherv", [&] {
    all.fill(-1);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Igatherv(share.data(), kCount, MPI_INT, all.data(), counts.data(), places.data(), MPI_INT,
                 0, world, &request);
    wait(request);
    EXPECT_TRUE(rank != 0 || all.read() == values);
  });
  expect_kernels("allreduce_init", [&] {
    MPI_Request request = MPI_REQUEST_NULL;
    GPUCOLL_PERSISTENT_NAME(Allreduce)
    (MPI_IN_PLACE, share.data(), kCount, MPI_INT, MPI_SUM, world, MPI_INFO_NULL, &request);
    for (int value = 1; value <= 2; ++value) {
      share.fill(value);
      MPI_Start(&request);
      wait(request);
      EXPECT_TRUE(share.read() == std::vector(kCount, value * ranks));
    }
    MPI_Request_free(&request);
  });
}

TEST_F(Mixed, AnAlltoallIsStagedIfMostRanksHavePageableBuffers) {
  std::vector<int> values(size_t{kCount} * ranks);
  std::iota(values.begin(), values.end(), 0);
  const auto exchange = [&](bool on_device) {
    const Array<int> all(values, on_device ? Memory::device : Memory::host);
    const Array<int> other(values.size(), -1, on_device ? Memory::device : Memory::host);
    MPI_Alltoall(all.data(), kCount, MPI_INT, other.data(), kCount, MPI_INT, world);
    MPI_Alltoall(MPI_IN_PLACE, 0, MPI_INT, all.data(), kCount, MPI_INT, world);
    const std::vector result = all.read();
    EXPECT_TRUE(result == other.read());
    for (int peer = 0; peer < ranks; ++peer)
      EXPECT_EQ(result[(peer + 1) * kCount - 1], (rank + 1) * kCount - 1);
  };
  expect_kernels("alltoall", [&] { exchange(rank >= ranks / 2); });
  exchange(rank == 0);
  EXPECT_EQ(path("alltoall"), ranks == 2 ? "kernels" : rank == 0 ? "staged" : "stock");
}

TEST_F(Mixed, CallsOnHostMemoryGoToStockAndSoonStopVoting) {
  const auto votes = [&](int count) { return is_invited_to_bcast(world, count * sizeof(int)); };
  EXPECT_FALSE(votes(kCount));
  broadcast(rank == 0 ? Memory::host : Memory::device);
  EXPECT_TRUE(rank != 0 || votes(kCount));
  EXPECT_FALSE(votes(kCount / 4));
  for (int call = 0; call < calls_until_invited() + 3; ++call)
    EXPECT_EQ(broadcast(Memory::host), "stock");
  EXPECT_FALSE(votes(kCount));
}

TEST_F(Mixed, AnInvitationSurvivesAlternationWithCallsOnHostMemory) {
  for (int round = 0; round < calls_until_invited() + 4; ++round) {
    const std::string taken = broadcast(rank == 0 ? Memory::host : Memory::device);
    EXPECT_TRUE(round == 0 || taken == "kernels") << round;
    EXPECT_EQ(broadcast(Memory::host), "stock");
  }
}

}  // namespace
}  // namespace gpucoll::test
