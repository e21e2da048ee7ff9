#include "backends/cpu/grid.hpp"

#include <algorithm>

#include "backends/cpu/machine.hpp"
#include "backends/cpu/run_block.hpp"
#include "kernels/executor/persistent.hpp"
#include "kernels/executor/sendrecv.hpp"

namespace gpucoll {

void run_grid(Program& program) {
  thread_local SharedMemory shared;
  // A relay resumes only in `run_grid_to_end`, and so on the same thread.
  thread_local std::vector<SendRecvState> relays;
  if (program.kernel == KernelKind::sendrecv && relays.size() < program.channels)
    relays.resize(program.channels);
  program.spin_timeout_ns = std::min(program.spin_timeout_ns, kCpuSpinTimeoutNs);
  for (uint32_t block = 0; block < program.channels; ++block) {
    CpuMachine machine(block, program.channels);
    program.kernel == KernelKind::sendrecv ? SendRecv(machine, program, relays[block]).run()
                                           : run_block(machine, program, shared);
  }
}

void run_grid_to_end(Program& program, Launcher& launcher) {
  program.spin_timeout_ns = kCpuSpinTimeoutNs;
  for (program.resume = false; !launcher.aborted(); program.resume = true) {
    launcher.prepare(program);
    run_grid(program);
    if (launcher.poll() == Device::Outcome::finished) return;
  }
}

void stand_by(const PersistentArgs& args, uint32_t block, uint32_t blocks) {
  thread_local PersistentState state;
  CpuMachine machine(block, blocks);
  PersistentKernel(machine, args, state).run();
}

}  // namespace gpucoll
