// What the CPU has in place of the GPU's kernels: one block of a program, on any CPU machine.
#pragma once

#include "kernels/executor/burst.hpp"
#include "kernels/executor/executor.hpp"
#include "kernels/protocol/ll128.hpp"
#include "kernels/protocol/multicast.hpp"

namespace gpucoll {

struct SharedMemory {
  BlockState executor;
  BurstState burst;
};

template <class Machine>
void run_block(Machine& machine, const Program& program, SharedMemory& shared) {
  if (program.legs > 0) return run_burst(machine, program, shared.burst);
  if (program.window != nullptr) {
    return Executor<Machine, Multicast>(machine, program, shared.executor).run();
  }
  switch (program.protocol) {
    case Protocol::simple:
      return Executor<Machine, Simple>(machine, program, shared.executor).run();
    case Protocol::ll: return Executor<Machine, Ll>(machine, program, shared.executor).run();
    case Protocol::ll128: return Executor<Machine, Ll128>(machine, program, shared.executor).run();
  }
}

}  // namespace gpucoll
