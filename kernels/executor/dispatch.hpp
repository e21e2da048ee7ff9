// One block of a program, where the choice of protocol is not made by the choice of kernel.
#pragma once

#include "kernels/executor/brigade.hpp"
#include "kernels/executor/burst.hpp"
#include "kernels/executor/executor.hpp"
#include "kernels/executor/sprint.hpp"
#include "kernels/protocol/ll128.hpp"
#include "kernels/protocol/simple.hpp"

namespace gpucoll {

union SharedMemory {
  BlockState executor;
  BurstState burst;
};

/// For any program that neither relays nor multicasts.
template <class Machine>
GPUCOLL_INLINE void dispatch(Machine& machine, const Program& program, SharedMemory& shared) {
  if (program.legs > 0) return run_burst(machine, program, shared.burst);
  if (program.sprints) return sprint(machine, program);
  if (program.handoffs > 0) return Brigade<Machine>(machine, program).run();
  switch (program.protocol) {
    case Protocol::simple:
      return Executor<Machine, Simple>(machine, program, shared.executor).run();
    case Protocol::ll: return Executor<Machine, Ll>(machine, program, shared.executor).run();
    case Protocol::ll128: return Executor<Machine, Ll128>(machine, program, shared.executor).run();
  }
}

}  // namespace gpucoll
