// The cost model: how long a route takes, from its plans' work and the hardware's rates.
#pragma once

#include "tuning/route.hpp"
#include "tuning/work.hpp"

namespace gpucoll {

/// In microseconds, for a blocking call that all ranks make at once. It uses only operations that
/// IEEE 754 defines exactly, so all ranks get the same bits.
double estimate(const Route& route, const Situation& situation, std::span<const RankWork> works);

}  // namespace gpucoll
