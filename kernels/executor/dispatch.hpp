// Runs one block of a program where no launch has chosen the kernel: on the CPU, and within the
// persistent kernel. Each class in the table of kernels is included here. Such a class has a type
// `State` for its shared memory, and is run as `Block{machine, program, state}.run()`.
#pragma once

#include "kernels/executor/executor.hpp"
#include "kernels/executor/ll_direct.hpp"
#include "kernels/executor/ll_ring.hpp"
#include "kernels/executor/sendrecv.hpp"
#include "kernels/executor/zero_copy_static.hpp"
#include "kernels/program/kernel_table.hpp"
#include "kernels/protocol/ll128.hpp"
#include "kernels/protocol/multicast.hpp"

namespace gpucoll {

/// Room for the largest `State`.
struct SharedMemory {
  alignas(Pack) std::byte bytes[sizeof(SendRecvState)];
};

/// If this were inlined, all kernels would share one register allocation, and a change to one could
/// make another wait for its loads too early.
template <class Block, class Machine>
GPUCOLL_OUTLINE void run_outlined(Machine& machine, const Program& program, SharedMemory& shared) {
  static_assert(sizeof(typename Block::State) <= sizeof shared);
  Block{machine, program, *reinterpret_cast<typename Block::State*>(shared.bytes)}.run();
}

template <bool kPersistent, class M>
GPUCOLL_INLINE void dispatch(M& machine, const Program& program, SharedMemory& shared) {
  const KernelId id = kernel_for<kPersistent>(program);
#define GPUCOLL_RUN(name, condition, persistent, Machine, ...)                            \
  if constexpr ((persistent) || !kPersistent) {                                           \
    if (id == KernelId::name) return run_outlined<__VA_ARGS__>(machine, program, shared); \
  }
  GPUCOLL_PROGRAM_KERNELS(GPUCOLL_RUN)
}

}  // namespace gpucoll
