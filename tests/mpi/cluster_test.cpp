// Behaviour that is specific to communicators on several nodes. The job needs at least two nodes.

#include <numeric>
#include <set>
#include <thread>

#include "tests/mpi/fixture.hpp"

namespace gpucoll::test {
namespace {

class Cluster : public MpiTest {
 protected:
  void SetUp() override {
    std::vector<uint64_t> hosts(ranks);
    const uint64_t host = node_id();
    MPI_Allgather(&host, 1, MPI_UINT64_T, hosts.data(), 1, MPI_UINT64_T, world);
    first_of_node = static_cast<int>(std::ranges::find(hosts, host) - hosts.begin());
    nodes = static_cast<int>(std::set(hosts.begin(), hosts.end()).size());
    ASSERT_GT(nodes, 1);
  }

  /// What this rank's node sends during `work`.
  template <class Work>
  Traffic sent_during(Work work) const {
    const Traffic before = network_traffic();
    work();
    const Traffic after = network_traffic();
    std::array sent = {after.messages - before.messages, after.bytes - before.bytes};
    MPI_Comm node = MPI_COMM_NULL;
    MPI_Comm_split(world, first_of_node, 0, &node);
    MPI_Allreduce(MPI_IN_PLACE, sent.data(), 2, MPI_UINT64_T, MPI_SUM, node);
    MPI_Comm_free(&node);
    return {sent[0], sent[1]};
  }

  int first_of_node = 0;
  int nodes = 0;
};

TEST_F(Cluster, AllreduceIsRightWithEachAlgorithm) {
  constexpr std::array kNames = {"ring",        "tree",           "direct",       "hierarchical",
                                 "logarithmic", "collnet_direct", "collnet_chain"};
  for (settings().algorithm = 1; settings().algorithm <= std::ssize(kNames);
       ++settings().algorithm) {
    for (const int count : {1, 3'000'017}) {
      std::vector<float> values(count);
      for (int i = 0; i < count; ++i) values[i] = own / static_cast<float>(1 + i % 1021);
      const Array<float> buffer(values);
      take_statistics();
      MPI_Allreduce(MPI_IN_PLACE, buffer.data(), count, MPI_FLOAT, MPI_SUM, world);
      const std::string name = kNames.at(settings().algorithm - 1);
      EXPECT_TRUE(paths_of(take_statistics(), "allreduce").starts_with(name + '/')) << name;
      values = buffer.read();
      int wrong = 0;
      for (int i = 0; i < count; ++i)
        wrong += std::abs(values[i] * static_cast<float>(1 + i % 1021) - sum) < 1e-3F ? 0 : 1;
      EXPECT_EQ(wrong, 0) << name;
      MPI_Bcast(values.data(), count, MPI_FLOAT, 0, world);
      EXPECT_TRUE(buffer.read() == values) << name << " gives ranks different bits";
    }
  }
}

TEST_F(Cluster, AHierarchicalAllreduceSendsEachByteOnceEachWay) {
  constexpr int kCount = 1 << 21;
  const double minimum = 2.0 * kCount * sizeof(int) * (nodes - 1) / nodes;
  for (const int algorithm : {GPUCOLL_ALGORITHM_AUTO, GPUCOLL_ALGORITHM_HIERARCHICAL}) {
    settings().algorithm = algorithm;
    const double share =
        static_cast<double>(sent_during([&] { expect_allreduce(world, kCount); }).bytes) / minimum;
    if (rank == 0) std::cout << "# a node sends " << share << " times 2M(N-1)/N\n";
    EXPECT_NEAR(share, 1, 0.05);
  }
}

TEST_F(Cluster, AHierarchicalAlltoallSendsARankOneMessageFromEachNode) {
  settings().algorithm = GPUCOLL_ALGORITHM_HIERARCHICAL;
  std::vector<int> values(ranks);
  std::iota(values.begin(), values.end(), rank * ranks);
  const Array<int> send(values);
  const Array<int> recv(ranks, -1);
  const auto alltoall = [&] {
    MPI_Alltoall(send.data(), 1, MPI_INT, recv.data(), 1, MPI_INT, world);
  };
  alltoall();
  // The votes add one message to each other node for each attempt, and there are at most two.
  EXPECT_LE(sent_during(alltoall).messages, ranks - 1 + 2 * (nodes - 1));
  for (int peer = 0; peer < ranks; ++peer) values[peer] = peer * ranks + rank;
  EXPECT_EQ(recv.read(), values);
}

TEST_F(Cluster, HostBuffersSendNoMessage) {
  expect_allreduce(world);
  const Traffic sent = sent_during([&] {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(MPI_IN_PLACE, &own, 1, MPI_FLOAT, MPI_SUM, world, &request);
    MPI_Bcast(&nodes, 1, MPI_INT, 0, world);
    wait(request);
  });
  EXPECT_EQ(own, sum);
  EXPECT_EQ(sent.messages, 0);
}

TEST_F(Cluster, AnyRankOrNodeMayHaveHostBuffers) {
  for (int chosen = 0; chosen < ranks; ++chosen) {
    for (const bool on_host : {rank == chosen, first_of_node == chosen || rank == chosen}) {
      const Array<float> buffer(5000, own, on_host ? Memory::host : Memory::device);
      take_statistics();
      MPI_Allreduce(MPI_IN_PLACE, buffer.data(), 5000, MPI_FLOAT, MPI_SUM, world);
      EXPECT_EQ(path("allreduce"), on_host ? "stock" : "staged");
      EXPECT_EQ(buffer.read(), std::vector(5000, sum));
    }
    expect_allreduce(world);
  }
}

TEST_F(Cluster, ARankOnHostBuffersAnswersVotesAfterLeavingTheCall) {
  using namespace std::chrono_literals;
  const Array<float> buffer(1, own, rank == 0 ? Memory::host : Memory::device);
  MPI_Bcast(buffer.data(), 1, MPI_FLOAT, 0, world);  // connects the stock component
  MPI_Barrier(world);
  if (rank != 0) std::this_thread::sleep_for(200ms);
  const double start = MPI_Wtime();
  MPI_Bcast(buffer.data(), 1, MPI_FLOAT, 0, world);
  EXPECT_LT(MPI_Wtime() - start, 1.5);
  if (rank == 0) std::this_thread::sleep_for(2s);
  EXPECT_EQ(buffer.read()[0], 1);
}

TEST_F(Cluster, AReceiveMayBeLongerThanItsSend) {
  const Array<float> send(1, own);
  const Array<float> recv(2 * ranks, -1);
  std::vector<int> displacements(ranks);
  std::vector<float> expected(2 * ranks, -1);
  std::vector counts(ranks, 1);
  counts.back() = 2;
  for (int peer = 0; peer < ranks; ++peer) {
    displacements[peer] = 2 * peer;
    if (rank == 0) expected[2 * peer] = static_cast<float>(peer + 1);
  }
  MPI_Gatherv(send.data(), 1, MPI_FLOAT, recv.data(), counts.data(), displacements.data(),
              MPI_FLOAT, 0, world);
  EXPECT_EQ(path("gatherv"), "staged");
  std::vector<float> received = recv.read();
  received.back() = -1;  // what was not sent is undefined
  EXPECT_EQ(received, expected);
}

TEST_F(Cluster, NodesThatMakeDifferentCallsGetAnError) {
  MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
  const Array<float> buffer(2, own);
  EXPECT_EQ(MPI_Allreduce(MPI_IN_PLACE, buffer.data(), first_of_node == 0 ? 1 : 2, MPI_FLOAT,
                          MPI_SUM, world),
            MPI_ERR_ARG);
  EXPECT_EQ(buffer.read(), std::vector(2, own));
  expect_allreduce(world);
}

}  // namespace
}  // namespace gpucoll::test
