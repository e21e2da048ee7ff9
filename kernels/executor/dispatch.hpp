// One block of a program, where the choice of protocol is not made by the choice of kernel.
#pragma once

#include "kernels/executor/executor.hpp"
#include "kernels/executor/ll_direct.hpp"
#include "kernels/executor/ll_ring.hpp"
#include "kernels/executor/zero_copy_static.hpp"
#include "kernels/protocol/ll128.hpp"
#include "kernels/protocol/simple.hpp"

namespace gpucoll {

union SharedMemory {
  BlockState executor;
  LlDirectState ll_direct;
};

/// Gives a form of program a function of its own. Inlined, all forms share one allocation of
/// registers, and a change to one can make another wait for its loads too early.
template <class Run>
GPUCOLL_OUTLINE void apart(Run run) {
  run();
}

/// For any program that neither relays nor multicasts.
template <class Machine>
GPUCOLL_INLINE void dispatch(Machine& machine, const Program& program, SharedMemory& shared) {
  if (program.kernel == KernelKind::ll_direct)
    return apart([&] { run_ll_direct(machine, program, shared.ll_direct); });
  if (program.kernel == KernelKind::zero_copy_static)
    return apart([&] { zero_copy_static(machine, program); });
  if (program.kernel == KernelKind::ll_ring)
    return apart([&] { LlRing<Machine>(machine, program).run(); });
  BlockState& state = shared.executor;
  switch (program.protocol) {
    case Protocol::simple:
      return apart([&] { Executor<Machine, Simple>(machine, program, state).run(); });
    case Protocol::ll: return apart([&] { Executor<Machine, Ll>(machine, program, state).run(); });
    case Protocol::ll128:
      return apart([&] { Executor<Machine, Ll128>(machine, program, state).run(); });
  }
}

}  // namespace gpucoll
