// What the CPU has in place of the GPU's kernels: one block of a program, on any CPU machine.
#pragma once

#include "kernels/executor/dispatch.hpp"
#include "kernels/protocol/multicast.hpp"

namespace gpucoll {

template <class Machine>
void run_block(Machine& machine, const Program& program, SharedMemory& shared) {
  if (program.nvls.buffer == nullptr) return dispatch(machine, program, shared);
  Executor<Machine, Multicast>(machine, program, shared.executor).run();
}

}  // namespace gpucoll
