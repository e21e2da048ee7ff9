// Every kernel that gpucoll has. They are compiled to one fat binary, which `module.cpp` loads.

#include "kernels/cuda/multimem.cuh"
#include "kernels/executor/executor.hpp"
#include "kernels/executor/flood.hpp"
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
__device__ __forceinline__ void burst(const Program& program) {
  __shared__ BurstState state;
  Machine machine;
  run_burst<Machine, kBurstPacks>(machine, program, state);
}

__device__ __forceinline__ void brigade(const Program& program) {
  CudaMachine machine;
  Brigade<CudaMachine>(machine, program).run();
}

__device__ __forceinline__ void sprint(const Program& program) {
  CudaMachine machine;
  sprint(machine, program);
}

__device__ __forceinline__ void relay(const Program& program) {
  __shared__ RelayState state;
  CudaMachine machine;
  Relay<CudaMachine>(machine, program, state).run();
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
GPUCOLL_KERNEL(gpucoll_burst, kBurstPacks, burst<CudaMachine>)
GPUCOLL_KERNEL(gpucoll_refined_simple, kMaxThreads, execute<RefiningMachine, Simple>)
GPUCOLL_KERNEL(gpucoll_refined_ll, kMaxThreads, execute<RefiningMachine, Ll>)
GPUCOLL_KERNEL(gpucoll_refined_ll128, kMaxThreads, execute<RefiningMachine, Ll128>)
GPUCOLL_KERNEL(gpucoll_refined_burst, kBurstPacks, burst<RefiningMachine>)
GPUCOLL_KERNEL(gpucoll_mean_simple, kMaxThreads, execute<AveragingMachine, Simple>)
GPUCOLL_KERNEL(gpucoll_mean_ll, kMaxThreads, execute<AveragingMachine, Ll>)
GPUCOLL_KERNEL(gpucoll_mean_ll128, kMaxThreads, execute<AveragingMachine, Ll128>)
GPUCOLL_KERNEL(gpucoll_mean_burst, kBurstPacks, burst<AveragingMachine>)
GPUCOLL_KERNEL(gpucoll_brigade, kMaxThreads, brigade)
GPUCOLL_KERNEL(gpucoll_sprint, kMaxThreads, sprint)
GPUCOLL_KERNEL(gpucoll_relay, kMaxThreads, relay)
GPUCOLL_KERNEL(gpucoll_nvls, kMaxThreads, execute<MultimemMachine<RefiningMachine>, Multicast>)
GPUCOLL_KERNEL(gpucoll_mean_nvls, kMaxThreads,
               execute<MultimemMachine<AveragingMachine>, Multicast>)

__global__ void __launch_bounds__(kMaxThreads, 1)
    gpucoll_standby(const __grid_constant__ Vigil vigil) {
  __shared__ StandbyState state;
  CudaMachine machine;
  Standby<CudaMachine>(machine, vigil, state).run();
}

// Few enough registers to fill a multiprocessor. These GPUs' hold 2,048 threads.
#if __CUDA_ARCH__ == 800 || __CUDA_ARCH__ == 900 || __CUDA_ARCH__ / 100 == 10
#define GPUCOLL_FLOOD_BLOCKS 8
#else
#define GPUCOLL_FLOOD_BLOCKS 4
#endif

__global__ void __launch_bounds__(kFloodPacks, GPUCOLL_FLOOD_BLOCKS)
    gpucoll_flood(const __grid_constant__ Program program) {
  CudaMachine machine;
  flood(machine, program, blockIdx.y, blockIdx.x);
}

__global__ void gpucoll_probe(const __grid_constant__ ProbeBatch batch) {
  MultimemMachine<CudaMachine> machine;
  Multicast::probe(machine, *batch.window, batch.probes[blockIdx.x]);
}

__global__ void __launch_bounds__(TransferBatch::kThreads, 4)
    gpucoll_copy(const __grid_constant__ TransferBatch batch) {
  __shared__ CopyState state;
  CudaMachine machine;
  copy(machine, batch.transfers[blockIdx.y], state);
}

__global__ void gpucoll_deposit(const __grid_constant__ Deposit deposit) {
  deposit.to[threadIdx.x] = deposit.packs[threadIdx.x];
}

__global__ void gpucoll_summon(Mailbox* mailbox, uint32_t job) {
  const CudaMachine machine;
  machine.report(&mailbox->summons, job);
  while (machine.load_signal(&mailbox->summons) != 0 && machine.load_signal(&mailbox->abort) == 0) {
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
