// Nonblocking and persistent calls.

#include <thread>

#include "tests/mpi/fixture.hpp"
#include "tests/support/draw.hpp"
#include "tools/forms.hpp"

namespace gpucoll::test {
namespace {

class Requests : public MpiTest {
 protected:
  MPI_Request start_sum(const Array<float>& buffer, int count, MPI_Comm comm) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(MPI_IN_PLACE, buffer.data(), count, MPI_FLOAT, MPI_SUM, comm, &request);
    return request;  // NOLINT(*MPI-Checker): the caller waits
  }

  static void wait_all(std::vector<MPI_Request>& requests) {
    MPI_Waitall(static_cast<int>(requests.size()), requests.data(), MPI_STATUSES_IGNORE);
  }
};

TEST_F(Requests, ReductionsOfOneElementRunOnKernels) {
  for (const bool in_place : {false, true}) {
    const Array<float> send(1, own);
    const Array<float> all(1, own);
    const Array<float> one(1, own);
    std::vector<MPI_Request> requests(2);
    MPI_Iallreduce(in_place ? MPI_IN_PLACE : send.data(), all.data(), 1, MPI_FLOAT, MPI_SUM, world,
                   requests.data());
    MPI_Ireduce(in_place && rank == 0 ? MPI_IN_PLACE : send.data(), one.data(), 1, MPI_FLOAT,
                MPI_SUM, 0, world, &requests[1]);
    wait_all(requests);
    EXPECT_EQ(all.read()[0], sum);
    EXPECT_EQ(one.read()[0], rank == 0 ? sum : own);
    const Statistics::Table table = take_statistics();
    EXPECT_EQ(kinds_of(table, "iallreduce") + kinds_of(table, "ireduce"), "kernelskernels");
  }
}

TEST_F(Requests, TheFirstStartWaitsForNobody) {
  const Array<float> buffer(1, own);
  if (rank > 0) MPI_Recv(nullptr, 0, MPI_INT, rank - 1, 0, world, MPI_STATUS_IGNORE);
  MPI_Request request = start_sum(buffer, 1, world);
  if (rank < ranks - 1) MPI_Ssend(nullptr, 0, MPI_INT, rank + 1, 0, world);
  wait(request);
  EXPECT_EQ(buffer.read()[0], sum);
  EXPECT_EQ(path("iallreduce"), "kernels");
}

/// The ranks start far apart, so that none can finish inside its start.
TEST_F(Requests, CallsProgressWhileTheApplicationComputes) {
  for (const int count : {8, 1 << 18}) {
    const Array<float> send(count, own);
    const Array<float> recv(static_cast<size_t>(count) * ranks, 0);
    std::this_thread::sleep_for(std::chrono::milliseconds(10) * rank);
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallgather(send.data(), count, MPI_FLOAT, recv.data(), count, MPI_FLOAT, world, &request);
    std::this_thread::sleep_for(std::chrono::seconds(1));
    const std::vector<float> before_waiting = recv.read();
    wait(request);
    for (size_t peer = 1; peer <= static_cast<size_t>(ranks); ++peer) {
      EXPECT_EQ(before_waiting[peer * count - 1], peer);
    }
    EXPECT_EQ(path("iallgather"), "kernels");
  }
}

TEST_F(Requests, CallsOn64AllocationsMayBePendingAtOnce) {
  constexpr int kCount = 100'000;
  std::vector<Array<int>> buffers;
  std::vector<MPI_Request> requests(64);
  for (int i = 0; i < 64; ++i) buffers.emplace_back(kCount, -1);
  for (int run = 0; run < 4; ++run) {
    for (int i = 0; i < 64; ++i) {
      if (rank == i % ranks) buffers[i].fill(100 * run + i);
      MPI_Ibcast(buffers[i].data(), kCount, MPI_INT, i % ranks, world, &requests[i]);
    }
    wait_all(requests);
    for (int i = 0; i < 64; ++i)
      EXPECT_TRUE(buffers[i].read() == std::vector(kCount, 100 * run + i));
  }
  EXPECT_EQ(path("ibcast"), "kernels");
}

TEST_F(Requests, RanksMayStartCallsOnCommunicatorsInDifferentOrders) {
  std::vector<MPI_Comm> comms(6);
  std::vector<int> order;
  for (MPI_Comm& comm : comms) {
    order.push_back(static_cast<int>(order.size()));
    MPI_Comm_split(world, 0, (rank + order.back()) % ranks, &comm);
  }
  Draw draw({static_cast<uint64_t>(rank)});
  take_statistics();
  for (int run = 0; run < 10; ++run) {
    std::vector<Array<float>> buffers;
    for (int i = 0; i < 6; ++i)
      buffers.emplace_back(1 << (3 * i + 1), own * static_cast<float>(i + 1));
    draw.shuffle(order);
    std::vector<MPI_Request> requests;
    for (const int i : order) requests.push_back(start_sum(buffers[i], 1 << (3 * i + 1), comms[i]));
    draw.shuffle(requests);
    for (MPI_Request& request : requests) wait(request);
    for (int i = 0; i < 6; ++i) {
      EXPECT_TRUE(buffers[i].read() ==
                  std::vector(1 << (3 * i + 1), sum * static_cast<float>(i + 1)));
    }
  }
  EXPECT_EQ(path("iallreduce"), "kernels");
  for (MPI_Comm& comm : comms) MPI_Comm_free(&comm);
}

TEST_F(Requests, KernelStagedAndHostCallsKeepTheirOrder) {
  std::vector<Array<float>> buffers;
  std::vector<MPI_Request> requests;
  for (int i = 0; i < 30; ++i) {
    const bool on_host = i % 3 == 0 || (i % 3 == 1 && rank == i / 3 % ranks);
    buffers.emplace_back(100, own * static_cast<float>(i), on_host ? Memory::host : Memory::device);
    requests.push_back(start_sum(buffers.back(), 100, world));
    if (i % 7 == 0) MPI_Barrier(world);
  }
  wait_all(requests);
  for (int i = 0; i < 30; ++i)
    EXPECT_EQ(buffers[i].read(), std::vector(100, sum * static_cast<float>(i)));
  EXPECT_EQ(path("iallreduce"), "kernels+staged+stock");
}

TEST_F(Requests, PersistentRequestsStartInAnyOrder) {
  std::vector<Array<float>> buffers;
  std::vector<MPI_Request> requests(4);
  for (int i = 0; i < 4; ++i) {
    buffers.emplace_back(1 << (6 * i), 0);
    GPUCOLL_PERSISTENT_NAME(Allreduce)
    (MPI_IN_PLACE, buffers[i].data(), 1 << (6 * i), MPI_FLOAT, MPI_SUM, world, MPI_INFO_NULL,
     &requests[i]);
  }
  Draw draw({static_cast<uint64_t>(rank)});
  for (int run = 1; run <= 5; ++run) {
    for (const Array<float>& buffer : buffers) buffer.fill(own * static_cast<float>(run));
    draw.shuffle(requests);
    MPI_Startall(4, requests.data());
    wait_all(requests);
    for (int i = 0; i < 4; ++i) {
      EXPECT_TRUE(buffers[i].read() == std::vector(1 << (6 * i), sum * static_cast<float>(run)));
    }
  }
  EXPECT_EQ(path("allreduce_init"), "kernels");
  for (MPI_Request& request : requests) MPI_Request_free(&request);
}

TEST_F(Requests, ARequestOutlivesItsCommunicatorDatatypeAndOperation) {
  MPI_Datatype spaced = MPI_DATATYPE_NULL;
  MPI_Type_vector(2, 1, 2, MPI_FLOAT, &spaced);
  MPI_Type_commit(&spaced);
  const auto add = [](void* first, void* second, int* /*count*/, MPI_Datatype* /*type*/) {
    for (const int i : {0, 2}) static_cast<float*>(second)[i] += static_cast<float*>(first)[i];
  };
  MPI_Op op = MPI_OP_NULL;
  MPI_Op_create(add, 1, &op);
  const Array<float> sent(3, own);
  const Array<float> summed(3, own);
  std::this_thread::sleep_for(std::chrono::milliseconds(10) * rank);
  std::vector<MPI_Request> requests(2);
  MPI_Ibcast(sent.data(), 1, spaced, 0, world, requests.data());
  MPI_Iallreduce(MPI_IN_PLACE, summed.data(), 1, spaced, op, world, &requests[1]);
  MPI_Type_free(&spaced);
  MPI_Op_free(&op);
  MPI_Comm_free(&world);
  wait_all(requests);
  EXPECT_EQ(sent.read(), (std::vector{1.F, own, 1.F}));
  EXPECT_EQ(summed.read(), (std::vector{sum, own, sum}));
  const Statistics::Table table = take_statistics();
  EXPECT_EQ(kinds_of(table, "ibcast"), "kernels");
  EXPECT_EQ(kinds_of(table, "iallreduce"), "staged");
}

}  // namespace
}  // namespace gpucoll::test
