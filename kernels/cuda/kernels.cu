// The entry points of all kernels. They make one fat binary, which backends/cuda/module.cpp loads.

#include "kernels/cuda/multimem.cuh"
#include "kernels/executor/persistent.hpp"
#include "kernels/layout/copy.hpp"
#include "kernels/program/occupy.hpp"

namespace gpucoll {

/// A kernel that is launched with `Module::Start::early` may begin before the previous one ends.
__device__ __forceinline__ void await_previous_kernel() {
#if __CUDA_ARCH__ >= 900
  asm volatile("griddepcontrol.wait;" ::: "memory");
#endif
}

__device__ __forceinline__ bool takes_time(const Program& program, uint32_t bit) {
  return program.unattended && (program.launch & bit) != 0 && blockIdx.x == 0 && threadIdx.x == 0;
}

#define GPUCOLL_ENTRY_POINT(name, condition, persistent, Machine, ...)                        \
  __global__ void __launch_bounds__(Machine::kMaxBlockThreads, 1)                             \
      gpucoll_##name(const __grid_constant__ Program program) {                               \
    using M = Machine;                                                                        \
    __shared__ __VA_ARGS__::State state;                                                      \
    await_previous_kernel();                                                                  \
    M machine;                                                                                \
    if (takes_time(program, kBeginsTimedRun)) begin_timed_run(machine, program.launch_state); \
    __VA_ARGS__{machine, program, state}.run();                                               \
    if (takes_time(program, kEndsTimedRun))                                                   \
      end_timed_run(machine, program.launch_state, program.host_flags, program.launch);       \
  }

extern "C" {

GPUCOLL_PROGRAM_KERNELS(GPUCOLL_ENTRY_POINT)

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

__global__ void gpucoll_emulated_probe(const __grid_constant__ ProbeBatch batch) {
  EmulatedSwitchMachine machine;
  Multicast::probe(machine, *batch.nvls.buffer, batch.probes[blockIdx.x]);
}

__global__ void __launch_bounds__(TransferBatch::kThreads, 4)
    gpucoll_copy(const __grid_constant__ TransferBatch batch) {
  __shared__ CopyState state;
  CudaMachine machine;
  copy(machine, batch.transfers[blockIdx.y], state);
}

__global__ void gpucoll_upload_args(const __grid_constant__ UploadArgs args) {
  args.to[threadIdx.x] = args.packs[threadIdx.x];
}

__global__ void gpucoll_signal_proxy(HostFlags* host_flags, uint32_t job, uint32_t label) {
  const CudaMachine machine;
  hand_to_proxy(machine, host_flags, job, label);
}

__global__ void gpucoll_occupy(const OccupyArgs args) {
  const CudaMachine machine;
  if (threadIdx.x == 0) {
    const auto all_have_started = [&] { return machine.load_signal(args.arrivals) == args.goal; };
    atomicAdd(args.arrivals, 1);
    const uint64_t end = machine.now_ns() + OccupyArgs::kTimeoutNs;
    while (!all_have_started()) {
      if (machine.now_ns() < end) continue;
      machine.report(args.missed, 1);
      break;
    }
  }
  __syncthreads();  // a warp that exited early would free its thread slots
}

}  // extern "C"

}  // namespace gpucoll
