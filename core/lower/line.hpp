// Binds a small ring plan as a brigade: each step as a handoff between the same two links.
#pragma once

#include "core/lower/binder.hpp"

namespace gpucoll {

/// Returns false if the plan is too long, or a step is no handoff.
bool bind_ll_ring(const Plan& plan, const Route& route, Addresses& addresses, Program& program);

}  // namespace gpucoll
