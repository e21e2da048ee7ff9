// Every kernel that gpucoll has. They are compiled to one fat binary, which `module.cpp` loads.

#include "kernels/cuda/multimem.cuh"
#include "kernels/executor/executor.hpp"
#include "kernels/executor/ll_direct.hpp"
#include "kernels/executor/ll_ring.hpp"
#include "kernels/executor/persistent.hpp"
#include "kernels/executor/sendrecv.hpp"
#include "kernels/executor/zero_copy_static.hpp"
#include "kernels/layout/copy.hpp"
#include "kernels/program/occupation.hpp"
#include "kernels/protocol/ll.hpp"
#include "kernels/protocol/ll128.hpp"
#include "kernels/protocol/multicast.hpp"

namespace gpucoll {

/// Any program's kernel may be launched `Module::Start::early`, and so begins with this.
__device__ __forceinline__ void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

template <class Machine, class Wire>
__device__ __forceinline__ void execute(const Program& program) {
  __shared__ BlockState state;
  Machine machine;
  Executor<Machine, Wire>(machine, program, state).run();
}

template <class Machine>
__device__ __forceinline__ void ll_direct(const Program& program) {
  __shared__ LlDirectState state;
  Machine machine;
  run_ll_direct<Machine, kLlDirectPacks>(machine, program, state);
}

__device__ __forceinline__ void ll_ring(const Program& program) {
  CudaMachine machine;
  LlRing<CudaMachine>(machine, program).run();
}

__device__ __forceinline__ void zero_copy_static(const Program& program) {
  CudaMachine machine;
  zero_copy_static(machine, program);
}

__device__ __forceinline__ void sendrecv(const Program& program) {
  __shared__ SendRecvState state;
  CudaMachine machine;
  SendRecv<CudaMachine>(machine, program, state).run();
}

#define GPUCOLL_KERNEL(name, threads, ...)                                                      \
  __global__ void __launch_bounds__(threads, 1) name(const __grid_constant__ Program program) { \
    await_previous_kernel();                                                                    \
    __VA_ARGS__(program);                                                                       \
  }

extern "C" {

GPUCOLL_KERNEL(gpucoll_simple, kMaxThreads, execute<CudaMachine, Simple>)
GPUCOLL_KERNEL(gpucoll_ll, kMaxThreads, execute<CudaMachine, Ll>)
GPUCOLL_KERNEL(gpucoll_ll128, kMaxThreads, execute<CudaMachine, Ll128>)
GPUCOLL_KERNEL(gpucoll_ll_direct, kLlDirectPacks, ll_direct<CudaMachine>)
GPUCOLL_KERNEL(gpucoll_wide_simple, kMaxThreads, execute<WideAccumulateMachine, Simple>)
GPUCOLL_KERNEL(gpucoll_wide_ll, kMaxThreads, execute<WideAccumulateMachine, Ll>)
GPUCOLL_KERNEL(gpucoll_wide_ll128, kMaxThreads, execute<WideAccumulateMachine, Ll128>)
GPUCOLL_KERNEL(gpucoll_wide_ll_direct, kLlDirectPacks, ll_direct<WideAccumulateMachine>)
GPUCOLL_KERNEL(gpucoll_mean_simple, kMaxThreads, execute<AveragingMachine, Simple>)
GPUCOLL_KERNEL(gpucoll_mean_ll, kMaxThreads, execute<AveragingMachine, Ll>)
GPUCOLL_KERNEL(gpucoll_mean_ll128, kMaxThreads, execute<AveragingMachine, Ll128>)
GPUCOLL_KERNEL(gpucoll_mean_ll_direct, kLlDirectPacks, ll_direct<AveragingMachine>)
GPUCOLL_KERNEL(gpucoll_ll_ring, kMaxThreads, ll_ring)
GPUCOLL_KERNEL(gpucoll_zero_copy_static, kMaxThreads, zero_copy_static)
GPUCOLL_KERNEL(gpucoll_sendrecv, kMaxThreads, sendrecv)
GPUCOLL_KERNEL(gpucoll_nvls, kMaxThreads,
               execute<MultimemMachine<WideAccumulateMachine>, Multicast>)
GPUCOLL_KERNEL(gpucoll_mean_nvls, kMaxThreads,
               execute<MultimemMachine<AveragingMachine>, Multicast>)

__global__ void __launch_bounds__(kMaxThreads, 1)
    gpucoll_persistent(const __grid_constant__ PersistentArgs args) {
  __shared__ PersistentState state;
  CudaMachine machine;
  PersistentKernel<CudaMachine>(machine, args, state).run();
}

__global__ void gpucoll_probe(const __grid_constant__ ProbeBatch batch) {
  MultimemMachine<CudaMachine> machine;
  Multicast::probe(machine, *batch.nvls.buffer, batch.probes[blockIdx.x]);
}

__global__ void __launch_bounds__(TransferBatch::kThreads, 4)
    gpucoll_copy(const __grid_constant__ TransferBatch batch) {
  __shared__ CopyState state;
  CudaMachine machine;
  copy(machine, batch.transfers[blockIdx.y], state);
}

__global__ void gpucoll_upload_args(const __grid_constant__ UploadArgs upload_args) {
  upload_args.to[threadIdx.x] = upload_args.packs[threadIdx.x];
}

__global__ void gpucoll_signal_proxy(HostFlags* host_flags, uint32_t job) {
  const CudaMachine machine;
  machine.report(&host_flags->proxy_job, job);
  while (machine.load_signal(&host_flags->proxy_job) != 0 &&
         machine.load_signal(&host_flags->abort) == 0) {
  }
}

__global__ void gpucoll_occupy(const Occupation occupation) {
  const CudaMachine machine;
  if (threadIdx.x == 0) {
    const auto all_have_started = [&] {
      return machine.load_signal(occupation.arrivals) == occupation.goal;
    };
    atomicAdd(occupation.arrivals, 1);
    const uint64_t end = machine.now_ns() + Occupation::kTimeoutNs;
    while (!all_have_started()) {
      if (machine.now_ns() < end) continue;
      machine.report(occupation.missed, 1);
      break;
    }
  }
  __syncthreads();  // a warp that has ended would give its slots back
}

}  // extern "C"

}  // namespace gpucoll
