// The launches of grid.hpp, for any machine that derives from `CpuMachine`.
#pragma once

#include <algorithm>
#include <vector>

#include "backends/cpu/grid.hpp"
#include "backends/cpu/machine.hpp"
#include "kernels/executor/dispatch.hpp"
#include "kernels/executor/persistent.hpp"

namespace gpucoll {

template <class Machine>
struct GridOn {
  static void run(Program& program) {
    // The sendrecv kernel resumes from each block's shared memory, and always on the same thread.
    const bool keeps_state = program.kernel == KernelKind::sendrecv;
    thread_local std::vector<SharedMemory> shared(1);
    if (keeps_state && shared.size() < program.channels) shared.resize(program.channels);
    program.spin_timeout_ns = std::min(program.spin_timeout_ns, kCpuSpinTimeoutNs);
    for (uint32_t block = 0; block < program.channels; ++block) {
      Machine machine(block, program.channels);
      dispatch<false>(machine, program, shared[keeps_state ? block : 0]);
    }
  }

  /// The blocks keep yielding here, so this function reports the wait and the times in their place.
  static void run_unattended(Program& program) {
    const CpuMachine host(0, 1);
    const uint32_t label = program.launch;
    Launcher launcher(program.host_flags, program.launch_state);
    WaitReporter reporter;
    if ((label & kBeginsTimedRun) != 0) begin_timed_run(host, program.launch_state);
    program.spin_timeout_ns = kCpuSpinTimeoutNs;
    for (program.resume = false; !launcher.aborted(); program.resume = true) {
      launcher.prepare(program);
      run(program);
      if (launcher.poll() == Device::Outcome::finished) break;
      reporter.report(host, program.host_flags, label, CpuMachine::now_ns());
    }
    if ((label & kEndsTimedRun) != 0)
      end_timed_run(host, program.launch_state, program.host_flags, label);
  }

  static void run_persistent_block(const PersistentArgs& args, uint32_t block, uint32_t blocks) {
    thread_local PersistentState state;
    Machine machine(block, blocks);
    PersistentKernel(machine, args, state).run();
  }
};

}  // namespace gpucoll
