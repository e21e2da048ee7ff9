// A speculative kernel writes its output before the ranks know that their calls match, and that all
// can use kernels. The output may also be the input. So the kernel saves the output first.
#pragma once

#include "backends/device.hpp"
#include "core/algorithms/task.hpp"

namespace gpucoll {

/// Adds steps to a plan that copy the task's output, whose offsets count from `output`, to
/// `backup`. Returns the copies that bring the output back.
std::vector<Copy2d> back_up_output(Plan& plan, const Task& task, uint32_t chunk_bytes,
                                   uintptr_t output, uintptr_t backup);

}  // namespace gpucoll
