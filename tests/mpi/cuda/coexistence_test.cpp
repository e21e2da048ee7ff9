// gpucoll beside the application's other CUDA work. All of it needs a GPU.

#include <functional>
#include <latch>
#include <thread>

#include "tests/mpi/stream_fixture.hpp"

#ifdef GPUCOLL_WITH_CUDA

namespace gpucoll::test {
namespace {

using namespace std::chrono_literals;

constexpr int kCount = 1 << 22;
constexpr std::array<unsigned, 2> kStreamFlags = {cudaStreamNonBlocking, cudaStreamDefault};

class CudaCoexistence : public StreamTest {
 protected:
  using Step = std::pair<const char*, std::function<void()>>;

  /// What a program might do, in this order. None uses the legacy default stream.
  std::vector<Step> ordinary_steps() {
    const auto allreduce = [this](int count, MPI_Op op, MPI_Comm comm) {
      EXPECT_EQ(MPI_Allreduce(send.data(), recv.data(), count, MPI_INT, op, comm), MPI_SUCCESS);
    };
    // The pause lets the progress thread release what the call has left idle.
    const auto pause_and_call = [=, this] {
      std::this_thread::sleep_for(700ms);
      allreduce(256, MPI_SUM, world);
    };
    return {{"a short call", [=, this] { allreduce(256, MPI_SUM, world); }},
            {"repeated calls, which become a graph",
             [=, this] {
               const int count = ++repeated_count;
               for (int call = 0; call < 12; ++call) {
                 std::this_thread::sleep_for(200us);
                 allreduce(count, MPI_SUM, world);
               }
             }},
            {"long calls, which map their buffers",
             [=, this] {
               for (int call = 0; call < 5; ++call) allreduce(kCount, MPI_SUM, world);
             }},
            {"a nonblocking call on pool memory",
             [this] {
               MPI_Request request = MPI_REQUEST_NULL;
               MPI_Ialltoall(pooled.data(), kCount / ranks, MPI_INT, recv.data(), kCount / ranks,
                             MPI_INT, world, &request);
               EXPECT_EQ(MPI_Wait(&request, MPI_STATUS_IGNORE), MPI_SUCCESS);
             }},
            {"a packed call, and MPI_Type_free",
             [this] {
               const std::array lengths = {1, 2, 5};
               const std::array offsets = {0, 3, 9};
               MPI_Datatype type = MPI_DATATYPE_NULL;
               MPI_Type_indexed(3, lengths.data(), offsets.data(), MPI_INT, &type);
               MPI_Type_commit(&type);
               EXPECT_EQ(MPI_Bcast(recv.data(), 50'000, type, 0, world), MPI_SUCCESS);
               MPI_Type_free(&type);
             }},
            {"a staged call, one with a host buffer, and a pause",
             [=, this] {
               MPI_Op add = make_user_sum();
               allreduce(256'000, add, world);
               MPI_Op_free(&add);
               std::vector host(1000, 1);
               MPI_Allreduce(host.data(), recv.data(), 1000, MPI_INT, MPI_SUM, world);
               pause_and_call();
             }},
            {"a communicator with stream calls, and MPI_Comm_free", [=, this] {
               MPI_Comm comm = MPI_COMM_NULL;
               MPI_Comm_dup(world, &comm);
               allreduce(kCount, MPI_SUM, comm);
               EXPECT_OK(gpucoll_comm_prepare(comm));
               MPI_Comm_free(&comm);
             }}};
  }

  int repeated_count = 0;

  /// Leaves each rank with mappings of memory that its peers have freed.
  void map_and_free() const {
    const Array<int> buffer(kCount, 0);
    for (int call = 0; call < 4; ++call)
      MPI_Allreduce(MPI_IN_PLACE, buffer.data(), kCount, MPI_INT, MPI_SUM, world);
  }

  void expect_right_sums() const {
    MPI_Allreduce(send.data(), recv.data(), kCount, MPI_INT, MPI_SUM, world);
    EXPECT_TRUE(recv.read() == std::vector(kCount, static_cast<int>(sum)));
  }

  void run_steps_during_captures(unsigned stream_flags) {
    MPI_Comm_set_errhandler(world, MPI_ERRORS_RETURN);
    const gpu::StreamHandle captured = gpu::make_stream(stream_flags);
    const Array<int> counter(1, 0);
    int ordinal = 0;
    gpu::check(cudaGetDevice(&ordinal));
    for (const auto& [name, step] : ordinary_steps()) {
      std::latch begun(1);
      std::latch done(1);
      std::jthread capturer([&, name = name] {
        cudaGraph_t graph = nullptr;
        cudaSetDevice(ordinal);
        gpu::launch_increment(counter.data(), captured.get());
        cudaStreamBeginCapture(captured.get(), cudaStreamCaptureModeGlobal);
        gpu::launch_increment(counter.data(), captured.get());
        begun.count_down();
        done.wait();
        EXPECT_EQ(cudaStreamEndCapture(captured.get(), &graph), cudaSuccess) << name;
        if (graph != nullptr) cudaGraphDestroy(graph);
      });
      begun.wait();
      step();
      done.count_down();
    }
    expect_right_sums();
  }

  const Array<int> send{kCount, rank + 1};
  const Array<int> recv{kCount, 0};
  const Array<int> pooled{kCount, 0, Memory::pool};
};

TEST_F(CudaCoexistence, NothingWaitsForAKernelOnAnotherStream) {
  expect_allreduce(world);
  for (const unsigned flags : kStreamFlags) {
    for (const auto& [name, step] : ordinary_steps()) {
      const gpu::ResidentKernel kernel(flags);
      step();
      MPI_Barrier(world);
      EXPECT_TRUE(kernel.running()) << name << ", beside a stream with flags " << flags;
    }
  }
  expect_right_sums();
}

TEST_F(CudaCoexistence, NorDoesACallAfterAMappedBufferWasFreed) {
  map_and_free();
  const Array<int> successor(kCount, 1);
  {
    const gpu::ResidentKernel kernel(cudaStreamNonBlocking);
    for (int call = 0; call < 5; ++call) {
      MPI_Allreduce(successor.data(), recv.data(), kCount, MPI_INT, MPI_SUM, world);
      std::this_thread::sleep_for(100ms);
    }
    EXPECT_TRUE(kernel.running());
  }
  EXPECT_TRUE(recv.read() == std::vector(kCount, ranks));
}

TEST_F(CudaCoexistence, MpiCallsEndWhileAStreamCallIsPending) {
  const Array<int> values(256, 0);
  EXPECT_OK(gpucoll_comm_prepare(world));
  for (const unsigned flags : kStreamFlags) {
    const gpu::StreamHandle own_stream = gpu::make_stream(flags);
    const bool early = rank == (flags == cudaStreamDefault ? 1 : 0);
    const auto stream_call = [&] {
      EXPECT_OK(gpucoll_allreduce(send.data(), values.data(), 256, MPI_INT, MPI_SUM, world,
                                  own_stream.get()));
    };
    for (const auto& [name, step] : ordinary_steps()) {
      values.fill(0);
      if (early) stream_call();
      step();
      if (!early) stream_call();
      gpu::check(cudaStreamSynchronize(own_stream.get()));
      EXPECT_EQ(values.read()[255], sum) << name;
    }
  }
}

TEST_F(CudaCoexistence, ACaptureOnABlockingStreamSurvivesCallsAndUnmapping) {
  map_and_free();
  run_steps_during_captures(cudaStreamDefault);
}

#if CUDA_VERSION >= 12040
/// A green context with a few multiprocessors, which is current while this object lives.
class GreenContext {
 public:
  GreenContext() {
    CUdevice device = 0;
    CUdevResource all{};
    CUdevResource part{};
    CUdevResourceDesc description = nullptr;
    CUcontext context = nullptr;
    unsigned parts = 1;
    gpu::check(cudaGetDevice(&device));
    CUDA_DRIVER(cuDeviceGetDevResource, device, &all, CU_DEV_RESOURCE_TYPE_SM);
    CUDA_DRIVER(cuDevSmResourceSplitByCount, &part, &parts, &all, nullptr, 0, 16);
    CUDA_DRIVER(cuDevResourceGenerateDesc, &description, &part, 1);
    CUDA_DRIVER(cuGreenCtxCreate, &green_, description, device, CU_GREEN_CTX_DEFAULT_STREAM);
    CUDA_DRIVER(cuCtxFromGreenCtx, &context, green_);
    CUDA_DRIVER(cuCtxPushCurrent, context);
  }

  ~GreenContext() {  // NOLINT(bugprone-exception-escape): it ends the job
    CUcontext context = nullptr;
    CUDA_DRIVER(cuCtxPopCurrent, &context);
    CUDA_DRIVER(cuGreenCtxDestroy, green_);
  }

  GreenContext(const GreenContext&) = delete;
  GreenContext& operator=(const GreenContext&) = delete;

 private:
  CUgreenCtx green_ = nullptr;
};

TEST_F(CudaCoexistence, ACallFollowsTheDefaultStreamOfAGreenContext) {
  enum { kBlocking, kNonblocking, kStaged, kOnStream, kWays };
  {
    const GreenContext green;
    for (const Memory kind : {Memory::device, Memory::vmm}) {
      for (int way = 0; way < 2 * kWays; ++way) {
        const Array<float> buffer(1, 0, kind);
        const Array<float> result(1, 0, way % kWays == kStaged && rank == 0 ? Memory::host : kind);
        gpu::launch_slow_fill(buffer.data(), own, 20);
        MPI_Request request = MPI_REQUEST_NULL;
        if (way % kWays == kNonblocking) {
          MPI_Iallreduce(buffer.data(), result.data(), 1, MPI_FLOAT, MPI_SUM, world, &request);
        } else if (way % kWays == kOnStream) {
          EXPECT_OK(gpucoll_allreduce(buffer.data(), result.data(), 1, MPI_FLOAT, MPI_SUM, world,
                                      nullptr));
        } else {
          const float* input = way % kWays == kStaged && rank == 0 ? &own : buffer.data();
          MPI_Allreduce(input, result.data(), 1, MPI_FLOAT, MPI_SUM, world);
        }
        wait(request);
        gpu::check(cudaStreamSynchronize(nullptr));
        EXPECT_EQ(result.read()[0], sum) << name_of(kind) << ", way " << way;
      }
    }
  }
  std::this_thread::sleep_for(300ms);
  expect_allreduce(world, 1, Memory::vmm);
}
#endif

// Each of these needs a job of its own, in which gpucoll has not yet loaded its kernels.
using CudaFirstCall = CudaCoexistence;

TEST_F(CudaFirstCall, SpoilsNoCapture) { run_steps_during_captures(cudaStreamNonBlocking); }

TEST_F(CudaFirstCall, NamesTheKernelThatItsLoadingWaitsFor) {
  settings().warn_after = 1;
  std::optional<gpu::ResidentKernel> kernel;
  if (rank == 0) kernel.emplace(cudaStreamNonBlocking);
  MPI_Barrier(world);
  testing::internal::CaptureStderr();
  expect_right_sums();
  const std::string log = testing::internal::GetCapturedStderr();
  const char* words =
      rank == 0 ? "has waited 1 s to load gpucoll's kernels" : "which is loading gpucoll's kernels";
  EXPECT_EQ(log.find(words) != std::string::npos, rank < 2) << log;
}

}  // namespace
}  // namespace gpucoll::test

#endif
