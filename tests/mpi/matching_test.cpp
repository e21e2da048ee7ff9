// Calls that only some ranks see, or that fail on some, must not shift later calls.

#include <cstring>
#include <thread>

#include "tests/mpi/fixture.hpp"

namespace gpucoll::test {
namespace {

class Matching : public MpiTest {
 protected:
  [[nodiscard]] MPI_Comm make_graph(const std::vector<int>& sources,
                                    const std::vector<int>& destinations) const {
    const std::vector weights(sources.size() + destinations.size() + 1, 1);
    MPI_Comm graph = MPI_COMM_NULL;
    MPI_Dist_graph_create_adjacent(world, static_cast<int>(sources.size()), sources.data(),
                                   weights.data(), static_cast<int>(destinations.size()),
                                   destinations.data(), weights.data(), MPI_INFO_NULL, 0, &graph);
    return graph;
  }

  /// Ranks 0 and 1 are neighbours. The others have none and pass counts of zero, so Open MPI does
  /// not call gpucoll there.
  [[nodiscard]] MPI_Comm exchange_in_first_pair(Memory kind) const {
    const std::vector<int> peers = rank < 2 ? std::vector{1 - rank} : std::vector<int>();
    MPI_Comm graph = make_graph(peers, peers);
    const int count = rank < 2 ? 1 : 0;
    for (int call = 1; call <= 3; ++call) {
      const Array<int> send(1, 10 * call + rank, kind);
      const Array<int> recv(1, -1, kind);
      const auto exchange = call == 2 ? MPI_Neighbor_allgather : MPI_Neighbor_alltoall;
      exchange(send.data(), count, MPI_INT, recv.data(), count, MPI_INT, graph);
      EXPECT_EQ(recv.read()[0], rank < 2 ? 10 * call + 1 - rank : -1);
    }
    return graph;
  }

  /// Each call has a different result, so a call that is matched with the wrong one is detected.
  void expect_sums_in_step(MPI_Comm comm) const {
    for (int call = 1; call <= 4; ++call) {
      const Array<int> send(4, 100 * call);
      const Array<int> recv(4, -1);
      take_statistics();
      EXPECT_EQ(MPI_Reduce(send.data(), recv.data(), 4, MPI_INT, MPI_SUM, 0, comm), MPI_SUCCESS);
      EXPECT_EQ(recv.read()[0], rank == 0 ? 100 * call * ranks : -1);
      EXPECT_EQ(path("reduce"), "kernels");
    }
  }

  /// Replaces the communicator by a new one, which reuses its context id.
  void make_again(MPI_Comm& comm) const {
    MPI_Comm_free(&comm);
    MPI_Comm_dup(world, &comm);
  }
};

TEST_F(Matching, ACallHiddenFromSomeRanksKeepsLaterCallsInStep) {
  for (const Memory kind : {Memory::host, Memory::device}) {
    MPI_Comm graph = exchange_in_first_pair(kind);
    expect_sums_in_step(graph);
    MPI_Comm_free(&graph);
  }
}

TEST_F(Matching, ANewCommunicatorInheritsNothingFromAHiddenCall) {
  MPI_Comm comm = exchange_in_first_pair(Memory::host);
  make_again(comm);
  expect_sums_in_step(comm);
  MPI_Comm_free(&comm);
}

TEST_F(Matching, ANewCommunicatorInheritsNothingFromACallThatTimedOut) {
  MPI_Comm comm = MPI_COMM_NULL;
  MPI_Comm_dup(world, &comm);
  MPI_Comm_set_errhandler(comm, MPI_ERRORS_RETURN);
  expect_sums_in_step(comm);
  if (rank == 0) {
    const Array<int> values(4, 1);
    settings().timeout = 1;
    testing::internal::CaptureStderr();
    EXPECT_EQ(MPI_Reduce(MPI_IN_PLACE, values.data(), 4, MPI_INT, MPI_SUM, 0, comm), MPI_ERR_OTHER);
    testing::internal::GetCapturedStderr();
    settings().timeout = 0;
  }
  MPI_Barrier(world);
  make_again(comm);
  expect_sums_in_step(comm);
  MPI_Comm_free(&comm);
}

// Ranks 0 and 1 are each other's neighbours, and the others are their own. The two groups take
// turns to pass counts of zero.
TEST_F(Matching, ACallMayBeHiddenFromRanksWithNeighbours) {
  const int peer = rank < 2 ? 1 - rank : rank;
  MPI_Comm graph = make_graph({peer}, {peer});
  for (int call = 0; call < 6; ++call) {
    const int count = (rank < 2) == (call % 3 == 0) ? 1 : 0;
    const Array<int> send(1, 10 * call + rank);
    const Array<int> recv(1, -1);
    MPI_Neighbor_alltoall(send.data(), count, MPI_INT, recv.data(), count, MPI_INT, graph);
    EXPECT_EQ(recv.read()[0], count > 0 ? 10 * call + peer : -1);
  }
  expect_sums_in_step(graph);
  MPI_Comm_free(&graph);
}

TEST_F(Matching, AConnectedGraphEventuallyRunsOnKernels) {
  const std::vector peers = {(rank + ranks - 1) % ranks, (rank + 1) % ranks};
  MPI_Comm ring = make_graph(peers, peers);
  int on_kernels = 0;
  for (int call = 0; call < 200 && on_kernels == 0; ++call) {
    const Array<int> send(1, 100 * call + rank);
    const Array<int> recv(2, -1);
    MPI_Neighbor_allgather(send.data(), 1, MPI_INT, recv.data(), 1, MPI_INT, ring);
    EXPECT_EQ(recv.read(), (std::vector{100 * call + peers[0], 100 * call + peers[1]}));
    on_kernels = path("neighbor_allgather") == "kernels" ? 1 : 0;
    MPI_Allreduce(MPI_IN_PLACE, &on_kernels, 1, MPI_INT, MPI_MIN, world);
    std::this_thread::sleep_for(std::chrono::milliseconds(1));
  }
  EXPECT_EQ(on_kernels, 1);
  MPI_Comm_free(&ring);
}

using IdlePeer = Matching;

// This test needs two nodes of three ranks without peer access. Rank 0 expects a block from rank 2,
// which has nothing to send or receive. Open MPI tolerates that up to version 4.1.5.
TEST_F(IdlePeer, ExpectingABlockFromAnIdleRankDoesNotHang) {
  // The library that runs the test may be a later release than the one that it was built with.
  char version[MPI_MAX_LIBRARY_VERSION_STRING];
  int length = 0;
  MPI_Get_library_version(version, &length);
  if (strverscmp(version, "Open MPI v4.1.6") >= 0)
    GTEST_SKIP() << "this Open MPI waits for that block on the host too";
  ASSERT_EQ(ranks, 6);
  expect_allreduce(world);
  std::vector<int> sent(ranks);
  std::vector<int> places(ranks);
  for (int peer = 0; peer < ranks; ++peer) {
    sent[peer] = (rank < 2 && peer == 1 - rank) || (rank > 2 && peer > 2) ? 1 : 0;
    places[peer] = peer;
  }
  std::vector received = sent;
  if (rank == 0) received[2] = 1;
  const Array<int> send(ranks, rank);
  const Array<int> recv(ranks, 0);
  MPI_Alltoallv(send.data(), sent.data(), places.data(), MPI_INT, recv.data(), received.data(),
                places.data(), MPI_INT, world);
  EXPECT_EQ(recv.read()[1], rank == 0 ? 1 : 0);
}

}  // namespace
}  // namespace gpucoll::test
