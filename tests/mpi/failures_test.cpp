// Stalls, timeouts, mismatched calls and bad buffers.

#include <unistd.h>

#include <csignal>
#include <fstream>
#include <functional>
#include <thread>

#include "tests/mpi/fixture.hpp"
#include "tests/mpi/usage.hpp"
#include "tests/support/gpu.hpp"

namespace gpucoll::test {
namespace {

class Failures : public MpiTest {
 protected:
  void SetUp() override {
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    MPI_Comm_set_name(world, "ocean");
    expect_allreduce(world, kCount);
  }

  /// Runs an Allreduce, stores its error class in `error`, and returns what this rank printed.
  std::string sum_up(int count = kCount) {
    testing::internal::CaptureStderr();
    MPI_Error_class(MPI_Allreduce(MPI_IN_PLACE, buffer.data(), count, MPI_FLOAT, MPI_SUM, world),
                    &error);
    return testing::internal::GetCapturedStderr();
  }

  static void expect_words(const std::string& log, const std::string& words) {
    EXPECT_NE(log.find(words), std::string::npos) << log;
  }

  static constexpr int kCount = 4'000'000;
  const Array<float> buffer{kCount, own};
  int error = MPI_SUCCESS;
};

/// Stops this process, as a debugger would.
void stop_for_four_seconds() {
  ASSERT_EQ(std::system("(sleep 4; kill -CONT $PPID) &"), 0);
  raise(SIGSTOP);
}

TEST_F(Failures, AStoppedRankIsReportedOnceAndLosesNothing) {
  const std::vector<int> node = node_ranks();
  const bool follows_late_rank = node[0] == 0 && rank == node.at(1);
  const bool leads_other_node = node[0] > 0 && rank == node[0];
  settings().warn_after = 1;
  MPI_Barrier(world);
  if (rank == 0) stop_for_four_seconds();
  const std::string log = sum_up();
  EXPECT_EQ(error, MPI_SUCCESS);
  EXPECT_TRUE(buffer.read() == std::vector(kCount, sum));
  if (follows_late_rank) {
    expect_words(log, "allreduce of 16000000 bytes, sum on float on " + std::to_string(ranks) +
                          " ranks [ocean] has waited 1 s for rank 0 on ");
    expect_words(log, ", which last called barrier on this communicator\n");
  }
  if (leads_other_node) expect_words(log, "for the node of rank 0 ");
  EXPECT_EQ(log.find("has waited"), log.rfind("has waited")) << log;
  EXPECT_EQ(log.empty(), !follows_late_rank && !leads_other_node) << log;
}

TEST_F(Failures, AStagedCallReportsItsStall) {
  const Array<long double> values(1, 1);
  const std::vector<int> node = node_ranks();
  settings().warn_after = 1;
  MPI_Barrier(world);
  if (rank == 0) std::this_thread::sleep_for(std::chrono::milliseconds(2500));
  testing::internal::CaptureStderr();
  MPI_Allreduce(MPI_IN_PLACE, values.data(), 1, MPI_LONG_DOUBLE, MPI_SUM, world);
  const std::string log = testing::internal::GetCapturedStderr();
  EXPECT_EQ(values.read()[0], ranks);
  if (rank == 1 && node[0] == 0) expect_words(log, " ranks [ocean] has waited 1 s for rank 0 on ");
  if (rank == node[0] && rank > 0) expect_words(log, "has waited 1 s for the node of rank 0");
}

// Only the last rank has a timeout. Rank 0 enters the call after all others have given up.
TEST_F(Failures, ATimeoutOnOneRankFailsTheCallOnAll) {
  const int last = ranks - 1;
  settings().timeout = rank == last ? 1 : 0;
  for (int other = 1; rank == 0 && other < ranks; ++other)
    MPI_Recv(nullptr, 0, MPI_BYTE, other, 0, world, MPI_STATUS_IGNORE);
  const std::string log = sum_up();
  if (rank != 0) MPI_Send(nullptr, 0, MPI_BYTE, 0, 0, world);
  settings().timeout = 0;
  EXPECT_EQ(error, MPI_ERR_OTHER);
  expect_words(log, (rank == last ? "" : "the call has failed on rank " + std::to_string(last)) +
                        ": timeout: allreduce of 16000000 bytes");
  expect_allreduce(world, kCount);
}

bool is_stopped(pid_t process) {
  std::string status;
  std::getline(std::ifstream("/proc/" + std::to_string(process) + "/stat"), status);
  return status.find(") T ") != std::string::npos;
}

// Rank 0 stops after publishing its call descriptor and before voting. On a delegated route it
// later finds all peers' votes in favour, although their buffers are back with the application.
TEST_F(Failures, AStoppedRankDoesNotWriteToPeersThatGaveUp) {
  settings().algorithm = GPUCOLL_ALGORITHM_DELEGATED;
  for (int use = 0; use < 4; ++use) sum_up();
  pid_t late = getpid();
  MPI_Bcast(&late, 1, MPI_INT, 0, world);
  while (rank != 0 && !is_stopped(late)) std::this_thread::yield();

  settings().timeout = rank == 0 ? 0 : 1;
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  MPI_Request request = MPI_REQUEST_NULL;
  testing::internal::CaptureStderr();
  MPI_Iallreduce(MPI_IN_PLACE, buffer.data(), kCount, MPI_FLOAT, MPI_SUM, world, &request);
  if (rank == 0) raise(SIGSTOP);
  EXPECT_EQ(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_ERR_OTHER);
  expect_words(testing::internal::GetCapturedStderr(), "timeout: allreduce of 16000000 bytes");
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);

  buffer.fill(-1);
  if (rank > 1) MPI_Recv(nullptr, 0, MPI_BYTE, rank - 1, 0, world, MPI_STATUS_IGNORE);
  if (rank > 0 && rank < ranks - 1) MPI_Send(nullptr, 0, MPI_BYTE, rank + 1, 0, world);
  if (rank == ranks - 1) kill(late, SIGCONT);
  MPI_Barrier(world);
  EXPECT_TRUE(buffer.read() == std::vector(kCount, -1.F));
}

TEST_F(Failures, ACountPastItsAllocationFailsOnAllRanksAndWritesNothing) {
  const Array<float> shorter(kCount / 2, own);
  for (const bool on_all : {false, true}) {
    float* data = on_all || rank == 1 ? shorter.data() : buffer.data();
    testing::internal::CaptureStderr();
    EXPECT_EQ(MPI_Allreduce(MPI_IN_PLACE, data, kCount, MPI_FLOAT, MPI_SUM, world), MPI_ERR_ARG);
    expect_words(testing::internal::GetCapturedStderr(), "runs past the end of its allocation");
  }
  EXPECT_TRUE(buffer.read() == std::vector(kCount, own));
  expect_allreduce(world);
}

TEST_F(Failures, MismatchedCallsAreReportedAndWriteNothing) {
  const Array<float> result(kCount, -1);
  const bool odd = rank == ranks - 1;
  const auto reduce = [&](int count, MPI_Datatype type, MPI_Op op, int root) {
    return MPI_Reduce(buffer.data(), result.data(), count, type, op, root, world);
  };
  const std::vector<std::pair<std::string, std::function<int()>>> mismatches = {
      {"reduce of 36 bytes, sum on float", [&] { return reduce(9, MPI_FLOAT, MPI_SUM, 0); }},
      {"reduce of 32 bytes, sum on int32", [&] { return reduce(8, MPI_INT, MPI_SUM, 0); }},
      {"reduce of 32 bytes, max on float", [&] { return reduce(8, MPI_FLOAT, MPI_MAX, 0); }},
      {"reduce of 32 bytes, sum on float, root 1",
       [&] { return reduce(8, MPI_FLOAT, MPI_SUM, 1); }},
      {"bcast of 32 bytes", [&] { return MPI_Bcast(result.data(), 8, MPI_FLOAT, 0, world); }}};
  for (const auto& [words, call] : mismatches) {
    testing::internal::CaptureStderr();
    EXPECT_EQ(odd ? call() : reduce(8, MPI_FLOAT, MPI_SUM, 0), MPI_ERR_ARG);
    expect_words(testing::internal::GetCapturedStderr(),
                 "rank 0 called reduce of 32 bytes, sum on float, and rank " +
                     std::to_string(ranks - 1) + " called " + words + '\n');
  }
  EXPECT_TRUE(result.read() == std::vector(kCount, -1.F));
  expect_allreduce(world);
}

TEST_F(Failures, AFreedBufferFailsOnAllRanksAndKeepsLaterCallsInStep) {
  const Array<float> values(8, own);
  std::optional<Array<float>> gone(std::in_place, 8, own);
  float* data = gone->data();
  MPI_Allreduce(MPI_IN_PLACE, data, 8, MPI_FLOAT, MPI_SUM, world);
  if (rank == 1) gone.reset();
  // Open MPI 4.1 gives a collective request's error to MPI_COMM_WORLD's handler.
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_RETURN);
  testing::internal::CaptureStderr();
  EXPECT_EQ(MPI_Allreduce(MPI_IN_PLACE, data, 8, MPI_FLOAT, MPI_SUM, world), MPI_ERR_ARG);

  // On rank 1 the second call fails before the ranks have agreed on the first.
  std::array<MPI_Request, 3> requests{MPI_REQUEST_NULL, MPI_REQUEST_NULL, MPI_REQUEST_NULL};
  const auto start = [&](float* operand, MPI_Request& request) {
    return MPI_Iallreduce(MPI_IN_PLACE, operand, 8, MPI_FLOAT, MPI_SUM, world, &request);
  };
  if (rank == 0) MPI_Recv(nullptr, 0, MPI_BYTE, 1, 0, world, MPI_STATUS_IGNORE);
  start(buffer.data(), requests[0]);
  const int at_start = start(data, requests[1]);
  start(values.data(), requests[2]);
  if (rank == 1) MPI_Send(nullptr, 0, MPI_BYTE, 0, 0, world);
  EXPECT_EQ(MPI_Wait(&requests[2], MPI_STATUS_IGNORE), MPI_SUCCESS);
  EXPECT_EQ(rank == 1 ? at_start : MPI_Wait(&requests[1], MPI_STATUS_IGNORE), MPI_ERR_ARG);
  EXPECT_EQ(MPI_Wait(requests.data(), MPI_STATUS_IGNORE), MPI_SUCCESS);
  MPI_Comm_set_errhandler(MPI_COMM_WORLD, MPI_ERRORS_ARE_FATAL);
  expect_words(testing::internal::GetCapturedStderr(), "a buffer of iallreduce has been freed");
  EXPECT_EQ(buffer.read()[7], sum);
  EXPECT_EQ(values.read(), std::vector(8, sum));
}

#ifdef GPUCOLL_WITH_CUDA
class CudaFailures : public Failures {
 protected:
  /// The late rank has voted, so its peers' kernels have filled their FIFOs and are waiting.
  void time_out_and_go_on(double timeout, int late_milliseconds) {
    settings().timeout = rank == 0 ? 0 : timeout;
    if (rank == 0) gpu::launch_slow_fill(buffer.data(), own, late_milliseconds);
    sum_up();
    EXPECT_EQ(error, MPI_ERR_OTHER);
    settings().timeout = 0;
    EXPECT_EQ(cudaDeviceSynchronize(), cudaSuccess);
    MPI_Barrier(MPI_COMM_WORLD);
    expect_allreduce(world, kCount);
  }
};

TEST_F(CudaFailures, ATimeoutEndsWaitingKernelsAndLeavesTheGpuUsable) {
  settings().algorithm = GPUCOLL_ALGORITHM_RING;
  expect_allreduce(world, kCount);
  time_out_and_go_on(1, 1700);
}

// Each failure poisons about 20 MiB of links on every rank.
TEST_F(CudaFailures, PoisonedLinksAreFreed) {
  settings().algorithm = GPUCOLL_ALGORITHM_RING;
  settings().zero_copy = false;
  expect_allreduce(world, kCount);
  const int64_t before = settled_device_bytes(world);
  for (int failure = 0; failure < 3; ++failure) time_out_and_go_on(0.2, 700);
  EXPECT_LT((settled_device_bytes(world) - before) / ranks, 16 << 20);
}
#endif

}  // namespace
}  // namespace gpucoll::test
