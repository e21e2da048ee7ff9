// Runs one block of any program on a CPU machine.
#pragma once

#include "kernels/executor/dispatch.hpp"

namespace gpucoll {

template <class Machine>
void run_block(Machine& machine, const Program& program, SharedMemory& shared) {
  dispatch<false>(machine, program, shared);
}

}  // namespace gpucoll
