// The table of kernels. The entry points in kernels.cu, the loading of the module, and the choice
// of code on the GPU, on the CPU and within the persistent kernel all follow from it.
#pragma once

#include "kernels/program/program.hpp"

/// The kernels that run a `Program`. A program gets the first row whose condition holds. A row has
/// - the kernel's name, without "gpucoll_";
/// - the condition, over the variables of `kernel_for`;
/// - whether the persistent kernel contains this code too;
/// - the CUDA machine, which sets the arithmetic and the maximum number of threads in a block;
/// - the class that runs one block on a machine `M`: see kernels/executor/dispatch.hpp.
/// The executor's rows serve `KernelKind::zero_copy_pipelined` as well.
#define GPUCOLL_PROGRAM_KERNELS(X)                                                          \
  X(sendrecv, kind == sendrecv, false, CudaMachine, SendRecv<M>)                            \
  X(zero_copy_static, kind == zero_copy_static, true, CudaMachine, StaticZeroCopy<M>)       \
  X(ll_ring, kind == ll_ring, true, CudaMachine, LlRing<M>)                                 \
  X(mean_ll_direct, kind == ll_direct && mean, false, LargeBlock<MeanMachine>, LlDirect<M>) \
  X(wide_ll_direct, kind == ll_direct && wide, false, LargeBlock<WideMachine>, LlDirect<M>) \
  X(ll_direct, kind == ll_direct, true, LargeBlock<CudaMachine>, LlDirect<M>)               \
  X(emulated_nvls, nvls&& emulated, false, EmulatedSwitchMachine, Executor<M, Multicast>)   \
  X(mean_nvls, nvls&& mean, false, MultimemMachine<MeanMachine>, Executor<M, Multicast>)    \
  X(nvls, nvls, false, MultimemMachine<WideMachine>, Executor<M, Multicast>)                \
  X(mean_ll128, protocol == ll128 && mean, false, MeanMachine, Executor<M, Ll128>)          \
  X(wide_ll128, protocol == ll128 && wide, false, WideMachine, Executor<M, Ll128>)          \
  X(ll128, protocol == ll128, true, CudaMachine, Executor<M, Ll128>)                        \
  X(mean_ll, protocol == ll && mean, false, MeanMachine, Executor<M, Ll>)                   \
  X(wide_ll, protocol == ll && wide, false, WideMachine, Executor<M, Ll>)                   \
  X(ll, protocol == ll, true, CudaMachine, Executor<M, Ll>)                                 \
  X(mean_simple, mean, false, MeanMachine, Executor<M, Simple>)                             \
  X(wide_simple, wide, false, WideMachine, Executor<M, Simple>)                             \
  X(simple, protocol == simple, true, CudaMachine, Executor<M, Simple>)

/// Those, and the kernels with other parameters, whose entry points kernels.cu spells out.
#define GPUCOLL_KERNELS(X)   \
  GPUCOLL_PROGRAM_KERNELS(X) \
  X(persistent) X(copy) X(probe) X(emulated_probe) X(upload_args) X(signal_proxy) X(occupy)

namespace gpucoll {

#define GPUCOLL_ID(name, ...) name,
enum class KernelId : uint8_t { GPUCOLL_KERNELS(GPUCOLL_ID) count };

/// With `kPersistent`, only the rows that the persistent kernel contains are considered.
template <bool kPersistent = false>
GPUCOLL_ANYWHERE KernelId kernel_for(const Program& program) {
  using enum KernelKind;
  using enum Protocol;
  const KernelKind kind = program.kernel;
  const Protocol protocol = program.protocol;
  const bool mean = program.scaled == kAverages;
  const bool wide = program.wide_accumulate;
  const bool nvls = program.nvls.buffer != nullptr;
  const bool emulated = program.nvls.emulated;
#define GPUCOLL_CHOOSE(name, condition, persistent, ...) \
  if (((persistent) || !kPersistent) && (condition)) return KernelId::name;
  GPUCOLL_PROGRAM_KERNELS(GPUCOLL_CHOOSE)
  return KernelId::simple;
}

}  // namespace gpucoll
