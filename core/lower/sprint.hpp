// Makes a short zero-copy program a sprint: each step on the same number of blocks.
#pragma once

#include "core/tuning/route.hpp"

namespace gpucoll {

/// `steps` and `operands` are the program's body. It stays the executor's if a step is not in whole
/// packs, or the steps are too many or too unequal.
void fit_static_schedule(std::span<const BoundStep> steps, std::span<const BoundOperand> operands,
                         const Route& route, Program& program);

}  // namespace gpucoll
