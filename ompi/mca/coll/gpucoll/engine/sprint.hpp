// Binds a short zero-copy plan as a sprint: each step on the same number of blocks.
#pragma once

#include "engine/binder.hpp"

namespace gpucoll {

/// Returns false if a step is not in whole packs, or the steps are too many or too unequal.
bool bind_sprint(const Plan& plan, const Route& route, Addresses& addresses, Program& program);

}  // namespace gpucoll
