// Tests that need real CUDA streams: the order between streams, and graphs.

#include "tests/mpi/stream_fixture.hpp"

#ifdef GPUCOLL_WITH_CUDA

namespace gpucoll::test {
namespace {

using gpu::check;

class CudaStreams : public StreamTest {
 protected:
  template <class Enqueue>
  [[nodiscard]] std::shared_ptr<CUgraph_st> capture(Enqueue enqueue) const {
    cudaGraph_t graph = nullptr;
    check(cudaStreamBeginCapture(stream, cudaStreamCaptureModeGlobal));
    enqueue();
    check(cudaStreamEndCapture(stream, &graph));
    return {graph, cudaGraphDestroy};
  }

  void replay(const std::shared_ptr<CUgraph_st>& graph, int times) const {
    cudaGraphExec_t executable = nullptr;
    check(cudaGraphInstantiate(&executable, graph.get(), 0));
    for (int time = 0; time < times; ++time) check(cudaGraphLaunch(executable, stream));
    stream.wait();
    check(cudaGraphExecDestroy(executable));
  }

  void sum_up(float* buffer, size_t count, gpucoll_stream on) const {
    EXPECT_OK(gpucoll_allreduce(MPI_IN_PLACE, buffer, count, MPI_FLOAT, MPI_SUM, world, on));
  }
};

TEST_F(CudaStreams, AnEventCarriesALargeSumToAnotherStream) {
  constexpr size_t kCount = 16 << 20;
  const Array<float> buffer(kCount, own);
  const Array<float> consumed(kCount, -1);
  const TestStream consumer;
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event));
  sum_up(buffer.data(), kCount, stream);
  check(cudaEventRecord(event, stream));
  check(cudaStreamWaitEvent(consumer, event, 0));
  check(cudaMemcpyAsync(consumed.data(), buffer.data(), kCount * sizeof(float), cudaMemcpyDefault,
                        consumer));
  EXPECT_TRUE(consumer.read(consumed) == std::vector(kCount, sum));
  check(cudaEventDestroy(event));
}

TEST_F(CudaStreams, ACallReturnsBeforeItsPeersHaveMadeIt) {
  const Array<float> buffer(1000, own);
  EXPECT_OK(gpucoll_comm_prepare(world));
  if (rank == 0) sum_up(buffer.data(), 1000, stream);
  if (rank == 0) {
    EXPECT_EQ(cudaStreamQuery(stream), cudaErrorNotReady);
  }
  MPI_Barrier(world);
  if (rank > 0) sum_up(buffer.data(), 1000, stream);
  EXPECT_EQ(stream.read(buffer), std::vector(1000, sum));
}

TEST_F(CudaStreams, ACallBehindTheApplicationsKernelDoesNotTimeOut) {
  const Array<float> buffer(1, 0);
  EXPECT_OK(gpucoll_comm_prepare(world));
  gpu::launch_slow_fill(buffer.data(), 0, 1, stream);  // This loads the kernel.
  stream.wait();
  MPI_Barrier(world);
  settings().timeout = 0.5;
  gpu::launch_slow_fill(buffer.data(), own, 1000, stream);
  sum_up(buffer.data(), 1, stream);
  EXPECT_EQ(stream.read(buffer)[0], sum);
  EXPECT_OK(gpucoll_comm_state(world));
}

TEST_F(CudaStreams, AGraphThatAPeerNeverLaunchesTimesOut) {
  const Array<float> buffer(4, 0);
  EXPECT_OK(gpucoll_comm_prepare(world));
  const std::shared_ptr graph = capture([&] { sum_up(buffer.data(), 4, stream); });
  replay(graph, 3);
  MPI_Barrier(MPI_COMM_WORLD);
  if (rank == 0) {
    settings().timeout = 0.5;
    replay(graph, 1);
    EXPECT_EQ(gpucoll_comm_state(world), GPUCOLL_ERR_SYSTEM);
    EXPECT_TRUE(std::string_view(gpucoll_last_error())
                    .starts_with("timeout: stream_allreduce of 16 bytes, sum on float"));
  }
  MPI_Barrier(MPI_COMM_WORLD);
}

TEST_F(CudaStreams, ACallWaitsForAKernelThatTriggersItsDependentsEarly) {
  EXPECT_OK(gpucoll_comm_prepare(world));
  for (const size_t count : {1, 1 << 20}) {
    const Array<float> buffer(count, 0);
    gpu::launch_slow_fill(buffer.data(), own, 20, stream);
    sum_up(buffer.data(), count, stream);
    EXPECT_EQ(stream.read(buffer)[0], sum) << count << " elements";
  }
}

TEST_F(CudaStreams, CallsOnTwoStreamsRunInTheOrderOfTheCalls) {
  const Array<float> buffer(1, 0);
  const TestStream second;
  EXPECT_OK(gpucoll_comm_prepare(world));
  gpu::launch_slow_fill(buffer.data(), own, 20);
  sum_up(buffer.data(), 1, nullptr);
  sum_up(buffer.data(), 1, second);
  EXPECT_EQ(second.read(buffer)[0], sum * static_cast<float>(ranks));

  // A group waits for all of its streams, and later work on each of them waits for the group.
  const Array<float> other(1, own);
  gpu::launch_slow_fill(buffer.data(), own, 20);
  gpucoll_group_start();
  sum_up(other.data(), 1, second);
  sum_up(buffer.data(), 1, nullptr);
  EXPECT_OK(gpucoll_group_end());
  EXPECT_EQ(buffer.read()[0], sum);
}

TEST_F(CudaStreams, ACaptureMayForkAllocateAndMakeTheFirstCall) {
  const Array<float> buffer(1000, own);
  const TestStream branch;
  cudaEvent_t event = nullptr;
  check(cudaEventCreate(&event));
  const auto graph = capture([&] {
    void* own_memory = nullptr;
    check(cudaMallocAsync(&own_memory, 4000, stream));
    check(cudaEventRecord(event, stream));
    check(cudaStreamWaitEvent(branch, event, 0));
    EXPECT_OK(
        gpucoll_allreduce(buffer.data(), own_memory, 1000, MPI_FLOAT, MPI_SUM, world, branch));
    EXPECT_OK(
        gpucoll_allreduce(own_memory, buffer.data(), 1000, MPI_FLOAT, MPI_MAX, world, stream));
    check(cudaFreeAsync(own_memory, stream));
  });
  replay(graph, 2);
  EXPECT_EQ(buffer.read(), std::vector(1000, sum * static_cast<float>(ranks)));
  check(cudaEventDestroy(event));
}

TEST_F(CudaStreams, AKernelIsLaunchedWithTheRequestedClusterSize) {
  renew({{"cluster_size", "2"}, {"algorithm", "ring"}});
  const Array<float> buffer(1'000'000, own);
  const auto graph = capture([&] { sum_up(buffer.data(), 1'000'000, stream); });
  std::array<cudaGraphNode_t, 2> nodes{};
  size_t count = nodes.size();
  check(cudaGraphGetNodes(graph.get(), nodes.data(), &count));
  CUkernelNodeAttrValue value{};
  CUDA_DRIVER(cuGraphKernelNodeGetAttribute, nodes.at(count - 1),
              CU_LAUNCH_ATTRIBUTE_CLUSTER_DIMENSION, &value);
  int has_clusters = 0;
  check(cudaDeviceGetAttribute(&has_clusters, cudaDevAttrClusterLaunch, 0));
  EXPECT_EQ(value.clusterDim.x == 2, has_clusters != 0);
  replay(graph, 1);
  EXPECT_TRUE(buffer.read() == std::vector(1'000'000, sum));
}

using CudaGraphs = CudaStreams;

// Each replay makes its own data, and counts its own wrong elements.
TEST_F(CudaGraphs, TenThousandReplaysOnChangingDataAreRight) {
  constexpr int kCount = 40'000;
  constexpr int kReplays = 10'000;
  const Array<int> input(kCount, 0);
  const Array<int> output(kCount, 0);
  const Array<int> window(2 * kCount, 0);
  const Array<int> counters(2, 0);
  int* round = counters.data();
  EXPECT_OK(gpucoll_window_register(window.data(), sizeof(int) * 2 * kCount, world));
  const int all = ranks * (ranks + 1) / 2;
  const auto expect = [&](const int* values, int count, int factor) {
    gpu::launch_check(values, count, factor, round, round + 1, stream);
  };
  const auto graph = capture([&] {
    gpu::launch_pattern(input.data(), kCount, rank + 1, round, stream);
    gpu::launch_pattern(window.data(), kCount, rank + 1, round, stream);
    for (const int count : {3, kCount}) {
      EXPECT_OK(
          gpucoll_allreduce(input.data(), output.data(), count, MPI_INT, MPI_SUM, world, stream));
      expect(output.data(), count, all);
    }
    EXPECT_OK(gpucoll_allreduce(window.data(), window.data() + kCount, kCount, MPI_INT, MPI_SUM,
                                world, stream));
    expect(window.data() + kCount, kCount, all);

    const int previous = (rank + ranks - 1) % ranks;
    gpucoll_group_start();
    gpucoll_send(input.data(), kCount, MPI_INT, (rank + 1) % ranks, world, stream);
    gpucoll_recv(output.data(), kCount, MPI_INT, previous, world, stream);
    for (int i = 0; i < 20; ++i)
      gpucoll_allreduce(MPI_IN_PLACE, window.data() + i * 5, 5, MPI_INT, MPI_MAX, world, stream);
    EXPECT_OK(gpucoll_group_end());
    expect(output.data(), kCount, previous + 1);
    expect(window.data(), 100, ranks);
    gpu::launch_increment(round, stream);
  });
  replay(graph, kReplays);
  EXPECT_EQ(counters.read(), std::vector({kReplays, 0}));
  EXPECT_OK(gpucoll_window_release(window.data(), world));
}

}  // namespace
}  // namespace gpucoll::test

#endif
