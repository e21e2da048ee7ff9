// NVLS, with the switch emulated. These need a job of their own, whose GPUs are in no group yet.

#include "tests/mpi/fixture.hpp"
#include "tests/mpi/usage.hpp"
#include "transports/nvls/group.hpp"

namespace gpucoll::test {
namespace {

class Nvls : public MpiTest {
 protected:
  void SetUp() override {
    settings().nvls = GPUCOLL_NVLS_EMULATE;
    settings().algorithm = GPUCOLL_ALGORITHM_NVLS;
  }

  /// Sums, checks the result, and returns whether the switch did it.
  static bool sum_in_switch(MPI_Comm comm, int count) {
    int place = 0;
    int size = 0;
    MPI_Comm_rank(comm, &place);
    MPI_Comm_size(comm, &size);
    const Array<int> buffer(count, place + 1);
    take_statistics();
    MPI_Allreduce(MPI_IN_PLACE, buffer.data(), count, MPI_INT, MPI_SUM, comm);
    const Statistics::Table table = take_statistics();
    EXPECT_EQ(kinds_of(table, "allreduce"), "kernels");
    EXPECT_EQ(buffer.read(), std::vector(count, size * (size + 1) / 2));
    return paths_of(table, "allreduce").starts_with("nvls");
  }
};

TEST_F(Nvls, SetsUpBehindNonblockingCallsThatStartInAnyOrder) {
  std::array<MPI_Comm, 3> comms{};
  std::array<MPI_Request, 3> requests{};
  std::vector<Array<float>> buffers;
  for (MPI_Comm& comm : comms) {
    MPI_Comm_dup(world, &comm);
    buffers.emplace_back(100'000, own);
  }
  take_statistics();
  for (int turn = 0; turn < 3; ++turn) {
    const int i = (rank + turn) % 3;
    MPI_Iallreduce(MPI_IN_PLACE, buffers[i].data(), 100'000, MPI_FLOAT, MPI_SUM, comms.at(i),
                   &requests.at(i));
  }
  MPI_Waitall(3, requests.data(), MPI_STATUSES_IGNORE);
  EXPECT_TRUE(paths_of(take_statistics(), "iallreduce").starts_with("nvls"));
  for (const Array<float>& buffer : buffers) EXPECT_EQ(buffer.read(), std::vector(100'000, sum));
  for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
}

TEST_F(Nvls, LeavesAProductToOtherAlgorithms) {
  const Array<double> buffer(1000, 2);
  MPI_Allreduce(MPI_IN_PLACE, buffer.data(), 1000, MPI_DOUBLE, MPI_PROD, world);
  EXPECT_FALSE(paths_of(take_statistics(), "allreduce").starts_with("nvls"));
  EXPECT_EQ(buffer.read(), std::vector<double>(1000, 1 << ranks));
}

TEST_F(Nvls, TwoHundredCommunicatorsOnTheSameGpusShareOneGroup) {
  std::vector<MPI_Comm> comms(200);
  EXPECT_TRUE(sum_in_switch(world, 3'000'017));
  const int64_t before = settled_device_bytes(world);
  for (int i = 0; i < std::ssize(comms); ++i) {
    MPI_Comm_split(world, 0, (rank + i) % ranks, &comms[i]);
    EXPECT_TRUE(sum_in_switch(comms[i], 1000));
  }
  EXPECT_LE(settled_device_bytes(world), before);
  for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
}

TEST_F(Nvls, TwoHundredCommunicatorsAreRightThoughGroupsRunOut) {
  ASSERT_GT(1 << (ranks - 1), MulticastTable::kCapacity + 1);
  std::vector<MPI_Comm> comms(200);
  std::array<int, 2> calls{};
  for (int i = 0; i < std::ssize(comms); ++i) {
    MPI_Comm_split(world, (i >> rank) & 1, rank, &comms[i]);
    int size = 0;
    MPI_Comm_size(comms[i], &size);
    if (size > 1) ++calls.at(sum_in_switch(comms[i], 5000) ? 1 : 0);
  }
  EXPECT_GT(calls[0], 0);
  EXPECT_GT(calls[1], 0);
  for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
}

}  // namespace
}  // namespace gpucoll::test
