// Communicators from every MPI constructor, and communicators that several threads use at once.

#include <numeric>
#include <thread>

#include "tests/mpi/fixture.hpp"

namespace gpucoll::test {
namespace {

class Communicators : public MpiTest {};

TEST_F(Communicators, EveryConstructorsCommunicatorRunsOnKernels) {
  std::array<MPI_Comm, 5> made{};
  MPI_Comm_split(world, rank % 2, -rank, made.data());
  MPI_Comm_split_type(world, MPI_COMM_TYPE_SHARED, -rank, MPI_INFO_NULL, &made[1]);
  MPI_Comm_dup(made[1], &made[2]);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Comm_idup(world, &made[3], &request);
  expect_allreduce(world);
  wait(request);

  std::vector<int> order(ranks);
  std::iota(order.begin(), order.end(), 0);
  std::rotate(order.begin(), order.begin() + 1, order.end());
  MPI_Group all = MPI_GROUP_NULL;
  MPI_Group rotated = MPI_GROUP_NULL;
  MPI_Comm_group(world, &all);
  MPI_Group_incl(all, ranks, order.data(), &rotated);
  MPI_Comm_create(world, rotated, &made[4]);
  MPI_Group_free(&all);
  MPI_Group_free(&rotated);

  for (MPI_Comm& comm : made) {
    expect_allreduce(comm, 5000);
    MPI_Comm_free(&comm);
  }
  expect_allreduce(MPI_COMM_SELF);
}

TEST_F(Communicators, ThreadsThatNeverCalledCudaMakeConcurrentCalls) {
  constexpr int kThreads = 4;
  constexpr int kCalls = 50;
  std::array<MPI_Comm, kThreads> comms{};
  std::vector<Array<int>> buffers;
  std::vector<std::thread> threads;
  for (int i = 0; i < kThreads; ++i) {
    MPI_Comm_dup(world, &comms.at(i));
    buffers.emplace_back(kCalls << (4 * i), rank + 1 + i);
  }
  for (int i = 0; i < kThreads; ++i) {
    threads.emplace_back([&, i, count = 1 << (4 * i)] {
      for (ptrdiff_t call = 0; call < kCalls; ++call) {
        int* part = buffers[i].data() + call * count;
        MPI_Request request = MPI_REQUEST_NULL;
        call % 2 == 0
            ? MPI_Allreduce(MPI_IN_PLACE, part, count, MPI_INT, MPI_SUM, comms.at(i))
            : MPI_Iallreduce(MPI_IN_PLACE, part, count, MPI_INT, MPI_SUM, comms.at(i), &request);
        wait(request);
      }
    });
  }
  for (std::thread& thread : threads) thread.join();
  const Statistics::Table table = take_statistics();
  EXPECT_EQ(kinds_of(table, "allreduce"), "kernels");
  for (int i = 0; i < kThreads; ++i) {
    EXPECT_TRUE(buffers[i].read() ==
                std::vector(kCalls << (4 * i), static_cast<int>(sum) + i * ranks));
    MPI_Comm_free(&comms.at(i));
  }
}

}  // namespace
}  // namespace gpucoll::test
