// A launch on the CPU. Blocks run one after another, on the calling thread. That is sound because
// each gives way when it has to wait.
#pragma once

#include "kernels/launcher.hpp"

namespace gpucoll {

/// One launch of a program that its launcher has prepared.
void run_grid(Program& program);
/// As many as it takes to finish, unless the mailbox says to abort.
void run_grid_to_end(Program& program, Launcher& launcher);

}  // namespace gpucoll
