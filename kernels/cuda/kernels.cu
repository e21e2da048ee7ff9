// Every kernel that gpucoll has. They are compiled to one fat binary, which `device.cpp` loads.

#include "kernels/cuda/multimem.cuh"
#include "kernels/executor/burst.hpp"
#include "kernels/executor/executor.hpp"
#include "kernels/layout/copy.hpp"
#include "kernels/protocol/ll.hpp"
#include "kernels/protocol/ll128.hpp"
#include "kernels/protocol/multicast.hpp"

namespace gpucoll {

template <class Wire>
__device__ __forceinline__ void execute(const Program& program) {
  __shared__ BlockState state;
  CudaMachine machine;
  Executor<CudaMachine, Wire>(machine, program, state).run();
}

extern "C" {

__global__ void __launch_bounds__(kMaxThreads, 1)
    gpucoll_simple(const __grid_constant__ Program program) {
  execute<Simple>(program);
}

__global__ void __launch_bounds__(kMaxThreads, 1)
    gpucoll_ll(const __grid_constant__ Program program) {
  execute<Ll>(program);
}

__global__ void __launch_bounds__(kMaxThreads, 1)
    gpucoll_ll128(const __grid_constant__ Program program) {
  execute<Ll128>(program);
}

__global__ void __launch_bounds__(kMaxThreads, 1)
    gpucoll_nvls(const __grid_constant__ Program program) {
  __shared__ BlockState state;
  MultimemMachine machine;
  Executor<MultimemMachine, Multicast>(machine, program, state).run();
}

__global__ void gpucoll_probe(const __grid_constant__ ProbeBatch batch) {
  MultimemMachine machine;
  Multicast::probe(machine, *batch.window, batch.probes[blockIdx.x]);
}

__global__ void __launch_bounds__(kBurstPacks, 1)
    gpucoll_burst(const __grid_constant__ Program program) {
  __shared__ BurstState state;
  CudaMachine machine;
  Burst<CudaMachine>(machine, program, state).run();
}

__global__ void __launch_bounds__(TransferBatch::kThreads, 4)
    gpucoll_copy(const __grid_constant__ TransferBatch batch) {
  __shared__ CopyState state;
  CudaMachine machine;
  copy(machine, batch.transfers[blockIdx.y], state);
}

}  // extern "C"

}  // namespace gpucoll
