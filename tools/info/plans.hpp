// The route that each call of a job would take, and how long the cost model says that it takes.
#pragma once

#include "tools/info/machine.hpp"
#include "tools/info/options.hpp"

namespace gpucoll::info {

void print_plans(const Job& job, const Options& options);

}  // namespace gpucoll::info
