// Contexts, streams and the application's own kernels. All of it needs a GPU.

#include "tests/mpi/fixture.hpp"
#include "tests/support/gpu.hpp"
#include "tools/forms.hpp"

#ifdef GPUCOLL_WITH_CUDA

namespace gpucoll::test {
namespace {

class Cuda : public MpiTest {
 protected:
  static CUcontext current_context() {
    CUcontext context = nullptr;
    CUDA_DRIVER(cuCtxGetCurrent, &context);
    return context;
  }

  static CUcontext push_new_context(int ordinal) {
    CUcontext context = nullptr;
    const auto create = reinterpret_cast<CUresult (*)(CUcontext*, unsigned, CUdevice)>(
        gpu::driver_function("cuCtxCreate_v2"));
    gpu::check(create(&context, 0, ordinal));
    return context;
  }

  /// Reads through a stream that waits for nothing.
  static float peek(const float* address) {
    cudaStream_t stream = nullptr;
    float value = 0;
    gpu::check(cudaStreamCreateWithFlags(&stream, cudaStreamNonBlocking));
    gpu::check(cudaMemcpyAsync(&value, address, sizeof value, cudaMemcpyDefault, stream));
    gpu::check(cudaStreamSynchronize(stream));
    gpu::check(cudaStreamDestroy(stream));
    return value;
  }
};

TEST_F(Cuda, TheCurrentContextMayChangeBetweenCalls) {
  const Array<float> send(1, own);
  const Array<float> recv(1, 0);
  int ordinal = 0;
  gpu::check(cudaGetDevice(&ordinal));
  expect_allreduce(world);
  CUcontext other = push_new_context(ordinal);
  MPI_Allreduce(send.data(), recv.data(), 1, MPI_FLOAT, MPI_SUM, world);
  EXPECT_EQ(current_context(), other);
  EXPECT_EQ(path("allreduce"), "kernels");
  CUDA_DRIVER(cuCtxDestroy, other);
  EXPECT_EQ(recv.read()[0], sum);
}

/// On another GPU if there is one, and otherwise in another context on the same.
TEST_F(Cuda, CommunicatorsMayUseDifferentContexts) {
  int ordinal = 0;
  int gpus = 0;
  gpu::check(cudaGetDevice(&ordinal));
  gpu::check(cudaGetDeviceCount(&gpus));
  MPI_Comm second = MPI_COMM_NULL;
  MPI_Comm_dup(world, &second);
  const Array<float> here(1000, own);
  CUcontext other = push_new_context((ordinal + 1) % gpus);
  {
    const Array<float> there(1000, 2 * own);
    take_statistics();
    MPI_Request request = MPI_REQUEST_NULL;
    MPI_Iallreduce(MPI_IN_PLACE, there.data(), 1000, MPI_FLOAT, MPI_SUM, second, &request);
    MPI_Allreduce(MPI_IN_PLACE, here.data(), 1000, MPI_FLOAT, MPI_SUM, world);
    wait(request);
    EXPECT_EQ(there.read(), std::vector(1000, 2 * sum));
    const Statistics::Table table = take_statistics();
    EXPECT_EQ(kinds_of(table, "allreduce") + kinds_of(table, "iallreduce"), "kernelskernels");
  }
  MPI_Comm_free(&second);
  MPI_Barrier(world);
  CUDA_DRIVER(cuCtxDestroy, other);
  EXPECT_EQ(here.read(), std::vector(1000, sum));
}

/// Only one rank is slow, and it is a different one each time.
TEST_F(Cuda, ACallFollowsTheDefaultStream) {
  int slow_rank = 0;
  for (const int count : {1, 1 << 18, 1 << 22}) {
    const Array<float> send(count, 0);
    const Array<float> recv(count, 0);
    for (const Form form : {Form::blocking, Form::nonblocking, Form::persistent}) {
      MPI_Request request = MPI_REQUEST_NULL;
      const auto call = [&] {
        GPUCOLL_MPI(form, &request, Allreduce, allreduce, send.data(), recv.data(), count,
                    MPI_FLOAT, MPI_SUM, world);
      };
      if (form == Form::persistent) call();
      for (int run = 1; run <= 4; ++run) {
        const auto factor = static_cast<float>(++slow_rank);
        MPI_Barrier(world);
        gpu::launch_slow_fill(send.data() + count - 1, own * factor,
                              slow_rank % ranks == rank ? 20 : 0);
        form == Form::persistent ? static_cast<void>(MPI_Start(&request)) : call();
        wait(request);
        EXPECT_EQ(peek(recv.data() + count - 1), sum * factor) << count << " elements, run " << run;
      }
      if (form == Form::persistent) MPI_Request_free(&request);
    }
  }
  EXPECT_EQ(path("allreduce"), "kernels");
}

TEST_F(Cuda, AStagedCallFollowsTheDefaultStream) {
  for (const Form form : {Form::blocking, Form::nonblocking}) {
    const Array<float> buffer(1, rank == 0 ? own : 0, rank == 0 ? Memory::host : Memory::device);
    if (rank > 0) gpu::launch_slow_fill(buffer.data(), own, 20);
    MPI_Request request = MPI_REQUEST_NULL;
    GPUCOLL_MPI(form, &request, Allreduce, allreduce, MPI_IN_PLACE, buffer.data(), 1, MPI_FLOAT,
                MPI_SUM, world);
    wait(request);
    EXPECT_EQ(buffer.read()[0], sum);
  }
}

TEST_F(Cuda, APendingCallDoesNotWaitForLaterKernels) {
  const Array<float> buffer(1, own);
  const Array<float> other(1, 0);
  gpu::launch_slow_fill(other.data(), 0, 0);
  // Mapping a buffer may wait for running kernels, so that is done first.
  MPI_Allreduce(MPI_IN_PLACE, buffer.data(), 1, MPI_FLOAT, MPI_SUM, world);
  buffer.fill(own);
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank > 0) MPI_Barrier(MPI_COMM_WORLD);
  MPI_Iallreduce(MPI_IN_PLACE, buffer.data(), 1, MPI_FLOAT, MPI_SUM, world, &request);
  if (rank == 0) {
    gpu::launch_slow_fill(other.data(), 1, 500);
    MPI_Barrier(MPI_COMM_WORLD);
  }
  wait(request);
  EXPECT_EQ(peek(buffer.data()), sum);
  EXPECT_EQ(peek(other.data()), 0);
}

TEST_F(Cuda, APendingCallHoldsUpNeitherLoadingNorFreeing) {
  const Array<float> buffer(1, own);
  expect_allreduce(world);
  MPI_Request request = MPI_REQUEST_NULL;
  if (rank == 1) MPI_Recv(nullptr, 0, MPI_INT, 0, 0, world, MPI_STATUS_IGNORE);
  MPI_Iallreduce(MPI_IN_PLACE, buffer.data(), 1, MPI_FLOAT, MPI_SUM, world, &request);
  if (rank == 0) {
    gpu::launch_unloaded_kernel();
    allocate(1 << 22, Memory::device).reset();
    MPI_Send(nullptr, 0, MPI_INT, 1, 0, world);
  }
  wait(request);
  EXPECT_EQ(buffer.read()[0], sum);
  EXPECT_EQ(path("iallreduce"), "kernels");
}

// These need a job of their own: they are about its beginning and its end.
class CudaLifetime : public MpiTest {};

TEST_F(CudaLifetime, MpiMakesNoContext) {
  int value = 1;
  MPI_Allreduce(MPI_IN_PLACE, &value, 1, MPI_INT, MPI_SUM, world);
  int gpus = 0;
  CUDA_DRIVER(cuInit, 0);
  CUDA_DRIVER(cuDeviceGetCount, &gpus);
  for (CUdevice device = 0; device < gpus; ++device) {
    unsigned flags = 0;
    int active = 0;
    CUDA_DRIVER(cuDevicePrimaryCtxGetState, device, &flags, &active);
    EXPECT_EQ(active, 0);
  }
  gpu::select_device();
  expect_allreduce(world);
}

TEST_F(CudaLifetime, TheDeviceMayBeResetBeforeTheEnd) {
  for (int life = 0; life < 2; ++life) {
    gpu::select_device();
    expect_allreduce(world);
    expect_allreduce(world, 1 << 20);
    gpu::check(cudaDeviceReset());
  }
}

}  // namespace
}  // namespace gpucoll::test

#endif
