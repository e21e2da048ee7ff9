// Binds a small direct plan as a burst: by peer, not by step.
#pragma once

#include "core/lower/binder.hpp"

namespace gpucoll {

/// Returns false if the plan sends to one peer twice, or receives from one twice.
bool bind_ll_direct(const Plan& plan, const Route& route, const Task& task, Addresses& addresses,
                    Program& program);

}  // namespace gpucoll
