// Calls in quick succession, which the persistent kernel runs. All of these tests need a GPU.

#include <thread>

#include "tests/mpi/stream_fixture.hpp"
#include "tests/support/draw.hpp"
#include "tools/forms.hpp"

#ifdef GPUCOLL_WITH_CUDA

namespace gpucoll::test {
namespace {

class CudaStandby : public StreamTest {
 protected:
  static constexpr int kCalls = 300;

  /// The calls that a persistent kernel has served: the maximum over ranks, as a delegate may run
  /// all.
  [[nodiscard]] uint64_t served() const {
    uint64_t calls = counted(counter_standby_calls);
    MPI_Allreduce(MPI_IN_PLACE, &calls, 1, MPI_UINT64_T, MPI_MAX, MPI_COMM_WORLD);
    return calls;
  }

  void sum_often(const Array<float>& send, const Array<float>& recv) const {
    for (int call = 0; call < kCalls; ++call)
      MPI_Allreduce(send.data(), recv.data(), 1, MPI_FLOAT, MPI_SUM, world);
  }
};

/// Each call reads the last one's result. Some pauses are about as long as the idle timeout.
TEST_F(CudaStandby, RunsEachCallOnceInEveryForm) {
  Draw draw({static_cast<uint64_t>(rank)});
  uint64_t before = 0;
  for (const int count : {1, 1000, 20'001, 100'000}) {
    for (const Form form : {Form::blocking, Form::nonblocking, Form::persistent}) {
      const Array<uint32_t> buffer(count, rank);
      uint32_t expected = ranks * (ranks - 1) / 2;
      MPI_Request request = MPI_REQUEST_NULL;
      const auto call = [&] {
        GPUCOLL_MPI(form, &request, Allreduce, allreduce, MPI_IN_PLACE, buffer.data(), count,
                    MPI_UINT32_T, MPI_SUM, world);
      };
      if (form == Form::persistent) call();
      for (int run = 0; run < kCalls; ++run) {
        const double pause = draw.percent(2) ? draw.between(20, 70) * 1e-6 : 0;
        for (const double end = MPI_Wtime() + pause; MPI_Wtime() < end;) {
        }
        form == Form::persistent ? static_cast<void>(MPI_Start(&request)) : call();
        wait(request);
        if (run > 0) expected *= ranks;
      }
      if (form == Form::persistent) MPI_Request_free(&request);
      ASSERT_NE(expected, 0U) << "it needs an odd number of ranks";
      EXPECT_TRUE(buffer.read() == std::vector(count, expected)) << count << " elements";
    }
    EXPECT_GT(served(), before) << count << " elements";
    before = served();
  }
}

/// Single words are loaded through the L1, which no launch has emptied. Without MPS the copies
/// take longer than the idle timeout.
TEST_F(CudaStandby, SeesWhatOtherStreamsHaveWrittenMeanwhile) {
  settings().standby = 1000;
  // The policy needs credit for so long an idle timeout, and earns 1% of the time that passes.
  std::this_thread::sleep_for(std::chrono::milliseconds(150));
  const Array<int> send(1, 0);
  const Array<int> recv(kCalls, 0);
  for (int call = 0; call < kCalls; ++call) {
    gpu::check(cudaMemcpyAsync(send.data(), &call, sizeof call, cudaMemcpyDefault, stream));
    stream.wait();
    MPI_Allreduce(send.data(), recv.data() + call, 1, MPI_INT, MPI_SUM, world);
  }
  const std::vector<int> sums = recv.read();
  for (int call = 0; call < kCalls; ++call) EXPECT_EQ(sums[call], call * ranks);
  EXPECT_GT(served(), 0);
}

TEST_F(CudaStandby, StillFollowsTheDefaultStream) {
  const Array<float> send(1, 0);
  const Array<float> recv(1, 0);
  for (int round = 1; round <= 2 * ranks; ++round) {
    sum_often(send, recv);
    const auto factor = static_cast<float>(round);
    gpu::launch_slow_fill(send.data(), own * factor, round % ranks == rank ? 5 : 0);
    MPI_Allreduce(send.data(), recv.data(), 1, MPI_FLOAT, MPI_SUM, world);
    EXPECT_EQ(recv.read()[0], sum * factor);
  }
  EXPECT_GT(served(), 0);
}

TEST_F(CudaStandby, LetsAnotherThreadSynchronizeWhileCallsKeepComing) {
  constexpr int kMaxRounds = 200;
  const Array<float> send(1, own);
  const Array<float> recv(1, 0);
  int device = 0;
  gpu::check(cudaGetDevice(&device));
  sum_often(send, recv);
  std::atomic<int> synchronized = 0;
  const std::jthread other([&] {
    gpu::check(cudaSetDevice(device));
    for (int i = 0; i < 5; ++i) gpu::check(cudaDeviceSynchronize());
    synchronized = 1;
  });
  int all = 0;
  for (int round = 0; round < kMaxRounds && all == 0; ++round) {
    sum_often(send, recv);
    all = synchronized;
    MPI_Allreduce(MPI_IN_PLACE, &all, 1, MPI_INT, MPI_MIN, world);
  }
  EXPECT_EQ(all, 1);
  EXPECT_GT(served(), 0);
}

TEST_F(CudaStandby, CanBeTurnedOff) {
  settings().standby = 0;
  const Array<float> send(1, own);
  const Array<float> recv(1, 0);
  sum_often(send, recv);
  EXPECT_EQ(recv.read()[0], sum);
  EXPECT_EQ(served(), 0);
}

TEST_F(CudaStandby, SpoilsNoCapture) {
  const Array<float> send(1, own);
  const Array<float> recv(1, 0);
  const Array<int> count(1, 0);
  sum_often(send, recv);
  gpu::launch_increment(count.data(), stream);
  stream.wait();
  for (const unsigned flags : {cudaStreamDefault, cudaStreamNonBlocking}) {
    cudaStream_t captured = nullptr;
    cudaGraph_t graph = nullptr;
    gpu::check(cudaStreamCreateWithFlags(&captured, flags));
    const uint64_t before = served();
    gpu::check(cudaStreamBeginCapture(captured, cudaStreamCaptureModeGlobal));
    gpu::launch_increment(count.data(), captured);
    sum_often(send, recv);
    EXPECT_EQ(cudaStreamEndCapture(captured, &graph), cudaSuccess);
    EXPECT_GT(served(), before) << "stream flags " << flags;
    cudaGraphDestroy(graph);
    gpu::check(cudaStreamDestroy(captured));
  }
  EXPECT_EQ(recv.read()[0], sum);
}

}  // namespace
}  // namespace gpucoll::test

#endif
