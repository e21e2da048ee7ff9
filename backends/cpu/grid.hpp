// A launch on the CPU. Blocks run one after another on the calling thread, which cannot deadlock
// because a block that has to wait times out and is resumed later.
#pragma once

#include "backends/launcher.hpp"
#include "kernels/program/doorbell.hpp"

namespace gpucoll {

/// Short, since a waiting block holds up the other blocks, and perhaps the core of its peer.
inline constexpr uint32_t kCpuSpinTimeoutNs = 2000;

/// One launch of a program that its launcher has prepared.
void run_grid(Program& program);
/// Launches a stream call's program until it finishes, or until its `StreamFlags` say to abort.
void run_unattended(Program& program);
void run_persistent_block(const PersistentArgs& args, uint32_t block, uint32_t blocks);

}  // namespace gpucoll
