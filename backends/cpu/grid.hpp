// A launch on the CPU. Blocks run one after another, on the calling thread. That is sound because
// each gives way when it has to wait.
#pragma once

#include "backends/launcher.hpp"
#include "kernels/program/doorbell.hpp"

namespace gpucoll {

/// A block that waits holds up the others, and perhaps its peer's core.
inline constexpr uint32_t kCpuSpinTimeoutNs = 2000;

/// One launch of a program that its launcher has prepared.
void run_grid(Program& program);
/// As many as it takes to finish, unless the mailbox says to abort.
void run_grid_to_end(Program& program, Launcher& launcher);
/// One block of the standby kernel.
void stand_by(const PersistentArgs& args, uint32_t block, uint32_t blocks);

}  // namespace gpucoll
