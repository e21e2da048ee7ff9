// Stream calls: groups, results and the life cycle.

#include <future>
#include <set>
#include <thread>

#include "tests/mpi/stream_fixture.hpp"

namespace gpucoll::test {
namespace {

using namespace std::chrono_literals;

class Streams : public StreamTest {
 protected:
  [[nodiscard]] gpucoll_result sum_up(const Array<float>& buffer, size_t count,
                                      MPI_Comm comm) const {
    return gpucoll_allreduce(MPI_IN_PLACE, buffer.data(), count, MPI_FLOAT, MPI_SUM, comm, stream);
  }

  static void expect_error(gpucoll_result result, gpucoll_result expected,
                           const std::string& words) {
    EXPECT_EQ(result, expected) << words;
    EXPECT_NE(std::string(gpucoll_last_error()).find(words), std::string::npos)
        << gpucoll_last_error();
  }
};

TEST_F(Streams, StreamCallsMixWithMpiCallsOnOneCommunicator) {
  const Array<float> on_stream(100'000, own);
  const Array<float> pending(100'000, own);
  const Array<float> blocking(100'000, own);
  MPI_Request request = MPI_REQUEST_NULL;
  MPI_Iallreduce(MPI_IN_PLACE, pending.data(), 100'000, MPI_FLOAT, MPI_SUM, world, &request);
  EXPECT_OK(sum_up(on_stream, 100'000, world));
  MPI_Allreduce(MPI_IN_PLACE, blocking.data(), 100'000, MPI_FLOAT, MPI_SUM, world);
  wait(request);
  for (const Array<float>* buffer : {&on_stream, &pending, &blocking})
    EXPECT_EQ(stream.read(*buffer), std::vector(100'000, sum));
}

TEST_F(Streams, AGroupOfLongMessagesRunsInAnyOrder) {
  constexpr size_t kCount = 700'001;
  const Array<int> sent(kCount * ranks, rank);
  const Array<int> received(kCount * ranks, -1);
  EXPECT_OK(gpucoll_comm_prepare(world));
  gpucoll_group_start();
  for (int peer = 0; peer < ranks; ++peer)
    gpucoll_send(sent.data() + peer * kCount, kCount, MPI_INT, peer, world, stream);
  gpucoll_group_start();
  for (int peer = ranks - 1; peer >= 0; --peer)
    gpucoll_recv(received.data() + peer * kCount, kCount, MPI_INT, peer, world, stream);
  EXPECT_OK(gpucoll_group_end());
  EXPECT_EQ(counted(counter_stream_launches), 0);
  EXPECT_OK(gpucoll_group_end());
  EXPECT_EQ(counted(counter_stream_launches), 1);
  std::vector<int> expected;
  for (int peer = 0; peer < ranks; ++peer) expected.insert(expected.end(), kCount, peer);
  EXPECT_TRUE(stream.read(received) == expected);
}

// Rank 0 sends to all in one group, and they receive one after another, from the last down.
TEST_F(Streams, NoMessageOfAGroupHoldsUpAnother) {
  constexpr size_t kCount = 3'000'000;
  const Array<int> buffer(kCount, rank == 0 ? 7 : -1);
  const Array<int> token(1, 0);
  EXPECT_OK(gpucoll_comm_prepare(world));
  if (rank == 0) {
    gpucoll_group_start();
    for (int peer = 1; peer < ranks; ++peer)
      gpucoll_send(buffer.data(), kCount, MPI_INT, peer, world, stream);
    EXPECT_OK(gpucoll_group_end());
  } else {
    EXPECT_OK(gpucoll_recv(token.data(), 1, MPI_INT, rank + 1 < ranks ? rank + 1 : MPI_PROC_NULL,
                           world, stream));
    EXPECT_OK(gpucoll_recv(buffer.data(), kCount, MPI_INT, 0, world, stream));
    EXPECT_OK(
        gpucoll_send(token.data(), 1, MPI_INT, rank > 1 ? rank - 1 : MPI_PROC_NULL, world, stream));
  }
  EXPECT_TRUE(stream.read(buffer) == std::vector(kCount, 7));
}

TEST_F(Streams, AGroupMayNameCommunicatorsInAnyOrder) {
  std::array<MPI_Comm, 2> comms = {world};
  MPI_Comm_dup(world, &comms[1]);
  const std::array buffers = {Array<float>(50'000, own), Array<float>(50'000, 2 * own)};
  gpucoll_group_start();
  for (const int i : {rank % 2, 1 - rank % 2})
    EXPECT_OK(sum_up(buffers.at(i), 50'000, comms.at(i)));
  EXPECT_OK(gpucoll_group_end());
  EXPECT_EQ(stream.read(buffers[0]), std::vector(50'000, sum));
  EXPECT_EQ(stream.read(buffers[1]), std::vector(50'000, 2 * sum));
  MPI_Comm_free(&comms[1]);
}

TEST_F(Streams, SmallCallsOfAGroupShareALaunch) {
  const Array<float> buffer(100 * 3, own);
  gpucoll_group_start();
  for (int i = 0; i < 100; ++i)
    gpucoll_allreduce(MPI_IN_PLACE, buffer.data() + 3 * i, 3, MPI_FLOAT, MPI_SUM, world, stream);
  EXPECT_OK(gpucoll_group_end());
  EXPECT_EQ(stream.read(buffer), std::vector(300, sum));
  EXPECT_EQ(counted(counter_stream_calls), 100);
  EXPECT_EQ(counted(counter_stream_launches), 1);
}

TEST_F(Streams, AnEstimateRunsNothingAndGrowsWithTheWork) {
  const Array<float> buffer(4'000'000, own);
  EXPECT_OK(gpucoll_comm_prepare(world));
  const auto estimate = [&](size_t count, bool sends) {
    double seconds = -1;
    gpucoll_group_start();
    EXPECT_OK(sum_up(buffer, count, world));
    if (sends) gpucoll_send(buffer.data(), count, MPI_FLOAT, (rank + 1) % ranks, world, stream);
    EXPECT_OK(gpucoll_group_estimate(&seconds));
    return seconds;
  };
  EXPECT_GT(estimate(1, false), 1e-6);
  EXPECT_GT(estimate(4'000'000, false), 2 * estimate(1, false));
  EXPECT_GT(estimate(4'000'000, true), estimate(4'000'000, false));
  EXPECT_EQ(counted(counter_stream_launches), 0);
  EXPECT_TRUE(stream.read(buffer) == std::vector(4'000'000, own));
}

TEST_F(Streams, BadArgumentsAndBadUsageAreNamed) {
  const Array<float> buffer(64, own);
  float* data = buffer.data();
  float on_host = 0;
  int device = -1;
  MPI_Datatype gappy = MPI_DATATYPE_NULL;
  MPI_Type_vector(2, 1, 2, MPI_FLOAT, &gappy);
  MPI_Type_commit(&gappy);
  const auto argument = [](gpucoll_result result, const char* words) {
    expect_error(result, GPUCOLL_ERR_ARGUMENT, words);
  };
  argument(gpucoll_bcast(data, 1, MPI_FLOAT, ranks, world, stream), "no rank");
  argument(gpucoll_bcast(data, 1, MPI_FLOAT, 0, MPI_COMM_NULL, stream), "null");
  argument(gpucoll_bcast(data, 1, MPI_DATATYPE_NULL, 0, world, stream), "null");
  argument(gpucoll_bcast(data, 1, gappy, 0, world, stream), "gaps");
  argument(gpucoll_bcast(&on_host, 1, MPI_FLOAT, 0, world, stream), "device buffers");
  argument(gpucoll_bcast(nullptr, 1, MPI_FLOAT, 0, world, stream), "device buffers");
  argument(gpucoll_bcast(data, 1 << 28, MPI_FLOAT, 0, world, stream), "past the end");
  argument(gpucoll_bcast(data, SIZE_MAX, MPI_FLOAT, 0, world, stream), "too large");
  argument(gpucoll_allgather(data, 1, MPI_FLOAT, data + 8, 2, MPI_FLOAT, world, stream),
           "different sizes");
  for (MPI_Op op : {MPI_BAND, MPI_MINLOC, MPI_REPLACE, MPI_OP_NULL}) {
    argument(gpucoll_allreduce(MPI_IN_PLACE, data, 1, MPI_FLOAT, op, world, stream), "no kernel");
  }
  argument(gpucoll_allreduce(MPI_IN_PLACE, data, 1, gpucoll_bfloat16(), MPI_LOR, world, stream),
           "no kernel");
  argument(
      gpucoll_allreduce(MPI_IN_PLACE, data, 1, MPI_C_FLOAT_COMPLEX, gpucoll_avg(), world, stream),
      "real numbers");
  const std::vector<size_t> ones(ranks, 1);
  const std::vector<ptrdiff_t> zeros(ranks);
  argument(
      gpucoll_allgatherv(data, 1, MPI_FLOAT, data, ones.data(), nullptr, MPI_FLOAT, world, stream),
      "is null");
  argument(gpucoll_allgatherv(data, 2, MPI_FLOAT, data, ones.data(), zeros.data(), MPI_FLOAT, world,
                              stream),
           "different sizes");
  argument(gpucoll_alltoallv(MPI_IN_PLACE, nullptr, nullptr, nullptr, data, ones.data(),
                             zeros.data(), MPI_DATATYPE_NULL, world, stream),
           "null or empty");
  std::vector<size_t> steep(ranks);
  steep[0] = 1;
  steep[1] = 1025;
  const Array<float> room(1026, 0);
  argument(gpucoll_reduce_scatterv(MPI_IN_PLACE, room.data(), steep.data(), MPI_FLOAT, MPI_SUM,
                                   world, stream),
           "1024 times");
  argument(gpucoll_send(data, 1, MPI_FLOAT, MPI_ANY_SOURCE, world, stream), "no rank");
  MPI_Type_free(&gappy);

  expect_error(gpucoll_group_end(), GPUCOLL_ERR_USAGE, "no group");
  expect_error(gpucoll_send(data, 1, MPI_FLOAT, 0, world, stream), GPUCOLL_ERR_USAGE,
               "gpucoll_comm_prepare");
  expect_error(gpucoll_comm_device(world, &device), GPUCOLL_ERR_USAGE, "not been prepared");
  gpucoll_group_start();
  EXPECT_OK(sum_up(buffer, 64, world));
  gpucoll_bcast(data, 1, MPI_FLOAT, -7, world, stream);
  argument(gpucoll_group_end(), "no rank -7");
  EXPECT_EQ(stream.read(buffer), std::vector(64, own));

  EXPECT_OK(sum_up(buffer, 64, world));
  EXPECT_EQ(stream.read(buffer), std::vector(64, sum));
  expect_error(gpucoll_send(data, 1, MPI_FLOAT, rank, world, stream), GPUCOLL_ERR_USAGE, "itself");
  argument(gpucoll_window_release(data, world), "no window");
  expect_error(gpucoll_window_register(data, rank == 1 ? 8 : 16, world), GPUCOLL_ERR_USAGE,
               "same size");
  EXPECT_EQ(gpucoll_window_register(rank == 1 ? &on_host : data, 4, world),
            rank == 1 ? GPUCOLL_ERR_ARGUMENT : GPUCOLL_ERR_REMOTE);
}

TEST_F(Streams, EveryResultCodeHasItsOwnString) {
  std::set<std::string> words;
  for (int result = 0; result <= GPUCOLL_IN_PROGRESS; ++result)
    words.insert(gpucoll_result_string(static_cast<gpucoll_result>(result)));
  EXPECT_EQ(words.size(), 8);
}

TEST_F(Streams, ANonblockingSetUpProgressesInTheBackground) {
  // The others are late, so rank 0 cannot have finished.
  if (rank == 0) {
    EXPECT_EQ(gpucoll_comm_iprepare(world), GPUCOLL_IN_PROGRESS);
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank > 0) {
    EXPECT_OK(gpucoll_comm_prepare(world));
  }
  MPI_Barrier(MPI_COMM_WORLD);
  while (gpucoll_comm_state(world) == GPUCOLL_IN_PROGRESS) std::this_thread::yield();
  int device = -1;
  EXPECT_OK(gpucoll_comm_state(world));
  EXPECT_OK(gpucoll_comm_device(world, &device));
  EXPECT_GE(device, 0);
}

TEST_F(Streams, AnAbortEndsCallsThatAPeerNeverMakes) {
  const Array<float> buffer(2'000'000, own);
  const Array<float> other(1000, own);
  EXPECT_OK(gpucoll_comm_prepare(world));
  MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
  if (rank == 0) {
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(MPI_IN_PLACE, other.data(), 1000, MPI_FLOAT, MPI_SUM, world, &request);
    auto watchdog = std::async([&] {
      std::this_thread::sleep_for(100ms);
      return gpucoll_comm_abort(world);
    });
    // On the CPU backend the call itself waits, and so returns the error.
    EXPECT_EQ(sum_up(buffer, 2'000'000, world),
              settings().backend == GPUCOLL_BACKEND_CUDA ? GPUCOLL_SUCCESS : GPUCOLL_ERR_USAGE);
    stream.wait();
    EXPECT_EQ(watchdog.get(), GPUCOLL_SUCCESS);
    // Open MPI 4.1 gives a collective request's error to MPI_COMM_WORLD's handler.
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
    EXPECT_NE(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_SUCCESS);
    MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
    expect_error(gpucoll_comm_state(world), GPUCOLL_ERR_USAGE, "aborted");
    expect_error(sum_up(buffer, 1, world), GPUCOLL_ERR_USAGE, "aborted");
  }
  MPI_Barrier(MPI_COMM_WORLD);
  if (node_ranks()[0] == 0 && rank > 0)
    expect_error(gpucoll_comm_state(world), GPUCOLL_ERR_REMOTE, "rank 0 has aborted");
  MPI_Barrier(MPI_COMM_WORLD);

  renew({});
  expect_allreduce(world);
  other.fill(own);
  EXPECT_OK(sum_up(other, 1000, world));
  EXPECT_EQ(stream.read(other), std::vector(1000, sum));
}

TEST_F(Streams, AnAbortEndsTheCallsOfOtherRanks) {
  const Array<float> buffer(1000, own);
  EXPECT_OK(gpucoll_comm_prepare(world));
  MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
  if (rank == ranks - 1) {
    std::this_thread::sleep_for(300ms);
    EXPECT_OK(gpucoll_comm_abort(world));
  } else {
    const gpucoll_result begun = sum_up(buffer, 1000, world);
    stream.wait();
    expect_error(begun != GPUCOLL_SUCCESS ? begun : gpucoll_comm_state(world), GPUCOLL_ERR_REMOTE,
                 "aborted");
    EXPECT_EQ(MPI_Allreduce(MPI_IN_PLACE, buffer.data(), 1, MPI_FLOAT, MPI_SUM, world),
              MPI_ERR_OTHER);
  }
  renew({});
  expect_allreduce(world);
}

TEST_F(Streams, AnAbortEndsASetUp) {
  if (rank == 0) {
    EXPECT_EQ(gpucoll_comm_iprepare(world), GPUCOLL_IN_PROGRESS);
    EXPECT_OK(gpucoll_comm_abort(world));
    expect_error(gpucoll_comm_prepare(world), GPUCOLL_ERR_USAGE, "aborted");
  }
  renew({});
  EXPECT_OK(gpucoll_comm_prepare(world));
}

TEST_F(Streams, LinksFallBackToHostMemoryWithoutPeerAccess) {
  inject(rank == 1 ? GPUCOLL_FAULT_MAP : GPUCOLL_FAULT_NONE);
  const Array<float> buffer(300'000, own);
  EXPECT_OK(gpucoll_window_register(buffer.data(), 300'000 * sizeof(float), world));
  EXPECT_OK(sum_up(buffer, 300'000, world));
  EXPECT_EQ(stream.read(buffer), std::vector(300'000, sum));
  EXPECT_EQ(counted(counter_zero_copy_calls), 0);

  renew({});
  inject(rank == 1 ? GPUCOLL_FAULT_MAP_AND_PIN : GPUCOLL_FAULT_NONE);
  EXPECT_EQ(sum_up(buffer, 1, world), rank == 1 ? GPUCOLL_ERR_CUDA : GPUCOLL_ERR_REMOTE);
}

}  // namespace
}  // namespace gpucoll::test
